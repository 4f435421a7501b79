"""The parameter vectors at which a derived quantity is evaluated, to get its value, error and interval."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.diagnostics.distribution import FittedResult
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.fixed_numbers import fit_released_numbers
from probgram.diagnostics.intervals import MAX_SAMPLED_COUNT, select_representatives
from probgram.diagnostics.mixture import Component
from probgram.diagnostics.predictive import CurveComponent
from probgram.diagnostics.predictive_draws import measure_boundary_error, sample_parameters
from probgram.expression.printing import get_parameter_names
from probgram.fitting.projection import evaluate_points
from probgram.fitting.truncation import find_truncation
from probgram.inference.problem import Candidate
from probgram.kernels.autodiff import build_node_table
from probgram.runtime.seeds import make_rng

NULL_SPACE_TOLERANCE = 1e-3  # the least component of a unit null vector that leaves a parameter undetermined
DIFFERENCE_STEP = 1e-3  # standard errors, for the delta method's central differences
RELATIVE_STEP_BOUNDS = (1e-8, 1e-4)  # of that step, as fractions of a parameter's size
DRAWS_PER_PROBABILITY = 8192  # kept of an equation's draws, so that an improbable one is cheap
MIN_DRAW_COUNT = 32

type CatchAllComponents = Sequence[tuple[float, CurveComponent]]


class ParameterSample:
    """`points` holds the fit, a step either way along each axis of its covariance, then posterior draws."""

    @np.errstate(all="ignore")
    def __init__(self, equation: FittedFormula, weight: float, allows_importance: bool = True) -> None:
        self.equation, self.weight = equation, weight
        fit = equation.fit
        draws = sample_parameters(equation.evidence, fit, weight * allows_importance, is_required=True)
        assert draws
        count = max(round(weight * DRAWS_PER_PROBABILITY), MIN_DRAW_COUNT)
        kept = make_rng(0).permutation(len(draws.sigma))[:count]
        self.sigmas = draws.sigma[kept]

        norms, singular_values, self._axes = fit.decompose_jacobian()
        self._units = fit.parameter_units / norms
        self._axis_errors = fit.unbiased_sigma / math.sqrt(fit.likelihood.information) / singular_values
        directions = self._axes.T * self._units
        sizes = np.hypot(fit.parameters, fit.parameter_units)
        rates = np.abs(directions / sizes).max(axis=1, initial=0.0)
        self._steps = np.clip(DIFFERENCE_STEP * self._axis_errors * rates, *RELATIVE_STEP_BOUNDS) / rates
        offsets = self._steps[:, None] * directions
        self.points = np.vstack(
            [fit.parameters, fit.parameters + offsets, fit.parameters - offsets, draws.parameters[kept]]
        )
        self.first_draw_index = len(self.points) - len(kept)

    @cached_property
    def names(self) -> list[str]:
        return get_parameter_names(self.equation.formula, self.equation.evidence.data.names)

    def get_values(self, name: str) -> Floats:
        """Return the parameter `name` at each point."""
        return self.points[:, self.names.index(name)]

    def evaluate_curves(self, x: Floats, point_count: int | None = None) -> Floats:
        """Evaluate the equation as `predict` does, with a row for each point and the columns of x."""
        tape = self.equation.evidence.compiler.compile_tape(self.equation.clipped_formula)
        return evaluate_points(tape, build_node_table(tape), self.points[:point_count], x)

    def make_component(self, values: Floats) -> Component:
        """Summarize a quantity's `values` at `points`."""
        draws = values[self.first_draw_index :]
        return Component(self.weight, float(values[0]), self._propagate_error(values), draws)

    @np.errstate(all="ignore")
    def _propagate_error(self, values: Floats) -> float:
        """Apply the delta method. The error is infinite if the quantity varies along an undetermined axis."""
        if not math.isfinite(values[0]):
            return math.nan
        fit = self.equation.fit
        differences = np.reshape(values[1 : self.first_draw_index] - values[0], (2, -1))
        is_finite = np.isfinite(differences)  # at the edge of its domain, the difference is one-sided
        forward, backward = np.where(is_finite, differences, 0.0)
        slopes = (forward - backward) / self._steps / np.maximum(is_finite.sum(axis=0), 1)
        null_count = len(slopes) - fit.rank
        if not slopes.any():
            return 0.0
        if (np.abs(slopes[:null_count]) > NULL_SPACE_TOLERANCE * np.hypot.reduce(slopes)).any():
            return math.inf
        error = float(np.hypot.reduce((slopes * self._axis_errors)[null_count:], initial=0.0))
        if fit.is_on_boundary:
            return measure_boundary_error(values[self.first_draw_index :] - values[0], error)
        if truncation := find_truncation(self.equation.evidence, fit):
            error *= truncation.compute_error_ratios((self._axes @ slopes / self._units)[:, None]).item()
        return math.inf if math.isnan(error) else error


def sample_equation(equation: FittedFormula) -> list[ParameterSample]:
    """Sample `equation`, and the variant in which its fixed coefficients are fitted, if that is probable."""
    if (released := fit_released_numbers(equation)) is None:
        return [ParameterSample(equation, 1.0)]
    probability = equation.release_probability
    variant = FittedFormula(equation.evidence, Candidate(released, released.log_evidence, log_prior=0.0), 0.0)
    return [ParameterSample(equation, 1 - probability), ParameterSample(variant, probability)]


def sample_equations(equations: Sequence[FittedFormula]) -> list[ParameterSample]:
    """Sample the representatives of a posterior's `equations`, the most probable first."""
    selected, weights = select_representatives(equations)
    return [
        ParameterSample(selected[index], float(weights[index]), rank < MAX_SAMPLED_COUNT)
        for rank, index in enumerate(np.argsort(-weights, kind="stable").tolist())
    ]


def sample_result(result: FittedResult) -> tuple[list[ParameterSample], CatchAllComponents | None]:
    """Sample an equation or a posterior. The catch-all components are None for an equation."""
    if isinstance(result, FittedFormula):
        return sample_equation(result), None
    return sample_equations(result.probable_equations), result.list_catch_all_curves()


def make_stratified_uniforms(count: int, seed: int) -> Floats:
    """Return the middles of `count` equal strata, shuffled so as to be independent of other draws."""
    return (make_rng(seed).permutation(count) + 0.5) / count


@np.errstate(all="ignore")
def sample_catch_all(components: CatchAllComponents, x: Floats) -> list[tuple[float, Floats]]:
    """Return each component's probability and curves at the columns of x: its median, then its draws.

    A draw is a pointwise quantile curve, so that results agree with the band of `Posterior.interval`.
    """
    samples = []
    for probability, predict in components:
        count = max(round(probability * DRAWS_PER_PROBABILITY / 4), MIN_DRAW_COUNT)
        location, scale, dof = predict(x)
        scores = special.stdtrit(np.min(dof), np.append(0.5, make_stratified_uniforms(count, 1)))
        samples.append((probability, location + scores[:, None] * scale))
    return samples


def add_catch_all(listed: Sequence[Component], catch_all: Sequence[tuple[float, Floats]]) -> list[Component]:
    """Add the values on the curves of `sample_catch_all`. The `listed` equations share what remains."""
    remainder = max(1 - sum(probability for probability, _ in catch_all), np.finfo(float).eps)
    return [
        *(component._replace(weight=component.weight * remainder) for component in listed),
        *(
            Component(probability, float(values[0]), math.nan, values[1:])
            for probability, values in catch_all
        ),
    ]
