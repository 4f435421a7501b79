"""The posterior of one quantity as a mixture over equations, and the `Estimate` that summarizes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.expression.rounding import format_percent
from probgram.fitting.estimate import Estimate

MIN_TAIL_DRAWS = 4  # a quantile with fewer draws beyond it is extrapolated
# A mixture's error is that of the normal with the same central interval of this many standard deviations.
# At 1 it would be zero wherever an equation with no fitted constant has most of the probability.
ERROR_SCORE = 2.0
MIN_PRINTED_PROBABILITY = 0.005  # that a quantity is undefined
MIN_DEFINED_PROBABILITY = 0.05  # of the equations whose fits define a quantity, below which it is an error
UNBOUNDED = (-math.inf, math.inf)


class Component(NamedTuple):
    """A quantity under one equation.

    Where it is undefined, it is infinite if it lies beyond every value on a known side, and otherwise NaN.
    """

    weight: float
    value: float  # at the fit
    error: float  # by the delta method
    draws: Floats


@dataclass(frozen=True)
class DerivedEstimate(Estimate):
    """The `Estimate` that `derive` and `solve` return. `value` and `error` assume that the quantity exists.

    Attributes
    ----------
    undefined_probability : float
        The probability that the quantity does not exist, as when the curve does not reach the level.
    group : str or None
        The label of the group that the estimate is for.
    input_name : str or None
        From `solve`, the input that was solved for.
    target_value : float or None
        From `solve`, the value of the curve at the solution.
    """

    undefined_probability: float = field(default=0.0, kw_only=True)
    group: str | None = field(default=None, kw_only=True)
    input_name: str | None = field(default=None, kw_only=True)
    target_value: float | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        if self.undefined_probability < MIN_PRINTED_PROBABILITY:
            return super().__str__()
        return (
            f"{super().__str__()} (undefined with probability {format_percent(self.undefined_probability)})"
        )


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weighted draws. A NaN draw counts against both ends of an interval, as its side is unknown."""

    draws: Floats
    weights: Floats  # which sum to 1
    bounds: tuple[float, float] = UNBOUNDED

    @classmethod
    def from_components(
        cls, components: Sequence[Component], bounds: tuple[float, float] = UNBOUNDED
    ) -> Mixture:
        weights = np.concatenate([np.full(len(c.draws), c.weight / len(c.draws)) for c in components])
        return cls(np.concatenate([c.draws for c in components]), weights / weights.sum(), bounds)

    @property
    def undefined_probability(self) -> float:
        return min(float(self.weights[~np.isfinite(self.draws)].sum()), 1.0)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        quantiles = [
            self._compute_lower_quantile(self.draws, probability)
            if probability < 0.5
            else -self._compute_lower_quantile(-self.draws, 1 - probability)
            for probability in probabilities.tolist()
        ]
        return np.clip(quantiles, *self.bounds) + 0.0  # never -0.0

    def compute_defined_quantiles(self, probabilities: Floats) -> Floats:
        """Compute the quantiles given that the quantity is defined. They are NaN if it never is."""
        values, cdf = self._tabulate_finite(self.draws)
        if not len(values):
            return np.full(len(probabilities), np.nan)
        return np.interp(probabilities * self.weights[np.isfinite(self.draws)].sum(), cdf, values)

    def _tabulate_finite(self, draws: Floats) -> tuple[Floats, Floats]:
        """Return the finite `draws` in order, and their cumulative weight at the middle of each."""
        order = np.argsort(draws)
        order = order[np.isfinite(draws[order])]
        return draws[order], np.cumsum(self.weights[order]) - self.weights[order] / 2

    def _compute_lower_quantile(self, draws: Floats, tail: float) -> float:
        probability_below = self.weights[~(draws > -math.inf)].sum()
        if tail <= probability_below:
            return -math.inf
        if tail >= self.weights[draws != math.inf].sum():
            return math.inf
        values, cdf = self._tabulate_finite(draws)
        resolved_tail = max(tail, MIN_TAIL_DRAWS / len(draws))
        quantile, median = np.interp([resolved_tail, 0.5], cdf + probability_below, values)
        if tail < resolved_tail:
            quantile = median + (quantile - median) * special.ndtri(tail) / special.ndtri(resolved_tail)
        return float(quantile)


def is_defined(components: Sequence[Component], is_averaged: bool) -> bool:
    """Whether the fit defines the quantity, or enough of a posterior's fits do."""
    if not is_averaged:
        return math.isfinite(components[0].value)
    return sum(c.weight for c in components if math.isfinite(c.value)) >= MIN_DEFINED_PROBABILITY


def make_derived_estimate(
    components: Sequence[Component], is_averaged: bool, bounds: tuple[float, float] = UNBOUNDED
) -> DerivedEstimate:
    """Summarize the equations of a posterior if `is_averaged`, else one equation and its variants."""
    mixture = Mixture.from_components(components, bounds)
    if is_averaged:
        low, high = mixture.compute_defined_quantiles(special.ndtr([-ERROR_SCORE, ERROR_SCORE]))
        value, error = _compute_central_value(components), float(high - low) / (2 * ERROR_SCORE)
        undetermined_weight = sum(component.weight for component in components if component.error == math.inf)
        if undetermined_weight > sum(component.weight for component in components) / 2:
            error = math.inf
    else:
        value = components[0].value
        defined = [component for component in components if math.isfinite(component.value)]
        error = math.hypot(*(math.sqrt(c.weight) * math.hypot(c.error, c.value - value) for c in defined))
        error /= math.sqrt(sum(component.weight for component in defined))
    undefined_probability = mixture.undefined_probability
    if not error < math.inf:  # only the prior confines the draws
        error, mixture = math.inf, Mixture(np.array([np.nan]), np.ones(1), bounds)
    return DerivedEstimate(
        value, error, quantile_function=mixture.compute_quantiles, undefined_probability=undefined_probability
    )


def _compute_central_value(components: Sequence[Component]) -> float:
    """Compute the median with each equation's draws centered on its fit, so that one alone gives its own."""
    centered = []
    for component in components:
        finite = component.draws[np.isfinite(component.draws)]
        shift = component.value - np.median(finite) if len(finite) and math.isfinite(component.value) else 0.0
        centered.append(component._replace(draws=component.draws + shift))
    median = float(Mixture.from_components(centered).compute_defined_quantiles(np.array([0.5]))[0])
    # A solution at the end of the curve's range, such as x = 0 for y = 0, can exist at the fit alone.
    return median if math.isfinite(median) else next(c.value for c in components if math.isfinite(c.value))
