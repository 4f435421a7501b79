"""The noise about one fitted formula under `x_sigma`: y's own, plus what the inputs' errors propagate."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import Likelihood, Scales
from probgram.model.likelihoods.constant import ConstantLikelihood

OWN_LEVEL_FRACTIONS = (0.01, 0.5, 0.75, 0.9, 1.0)  # of the estimate, which lies above the likelihood's peak
DIGIT_SETTINGS = [kernel.RESOLUTION, kernel.ROUNDING, kernel.ZERO_RESOLUTION]  # which y's digits determine
PROFILE_NODE_COUNT = 200
PROFILE_LOG_RANGE = 12.0  # nats below the peak, at which the posterior of y's own level is cut off
PROFILE_LOG_OFFSETS = np.array([-20.0, 8.0])  # of its first grid, from the log of the total level


@dataclass(frozen=True, eq=False, kw_only=True)
class PropagatedLikelihood(AdditiveLikelihood):
    """`own` with fixed row weights that include the propagated variances. Its level is the total one.

    It has the name and the tails of `own`, and belongs to one fit on one set of rows.
    """

    name: str  # type: ignore[misc]
    degrees_of_freedom: float  # type: ignore[misc]
    information: float  # type: ignore[misc]
    sigma_information: float  # type: ignore[misc]

    own: AdditiveLikelihood  # y's noise at exact inputs
    own_level: float
    total_level: float  # a geometric mean over the rows
    variances: Floats  # the propagated ones, in the squared unit of its level
    own_residuals: Floats  # in that unit, and inflated for the fitted parameters
    residual_count: int  # the rows minus the fitted parameters
    level_fraction: float  # of their information on y's own level, that the population's uncertainty leaves
    offsets: Floats  # the expected y minus the formula at the calibrated inputs
    population_loadings: Floats  # shape (coordinates, rows): the change in the expected y per standard error
    population_gains: Floats  # the same shape: maps residuals to the coordinates' estimates

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        raise TypeError("A PropagatedLikelihood depends on a fitted formula. Use `from_own_likelihood`.")

    @classmethod
    def from_own_likelihood(
        cls, own: AdditiveLikelihood, own_weights: Floats, own_level: float, variances: Floats, **fields: Any
    ) -> Self:
        """Combine y's noise, of scale `own_level / own_weights`, with the propagated `variances`."""
        totals = own_level**2 + variances
        level = math.exp(np.log(totals).mean() / 2) if own.has_level else own_level
        weights = own_weights * level / np.sqrt(totals)
        bounds = low, high = own.level_bounds
        if own.has_level:  # the total level cannot be below the propagated one
            low = math.exp(np.log(low**2 + variances).mean() / 2)
            bounds = low, low + high
        fixed_weight_kind = own if own.has_heavy_tails else ConstantLikelihood
        settings = fixed_weight_kind.pack_settings(bounds, own.floor, np.log(weights).sum())
        settings[DIGIT_SETTINGS] = own.settings[DIGIT_SETTINGS]
        return cls(
            weights,
            settings,
            own.sigma_unit,
            name=own.name,
            degrees_of_freedom=own.degrees_of_freedom,
            information=own.information,
            sigma_information=own.sigma_information,
            own=own,
            own_level=own_level,
            total_level=level,
            variances=variances,
            **fields,
        )

    def compute_level_log_ratio(self, fitted_level: float) -> float:
        """Return the nats that y's own level gains over a total level, which scales the variances too.

        Under Jeffreys' priors both integrals have one width, so this is the ratio of their peaks.
        """
        if not self.has_level:
            return 0.0
        own_levels = self.own_level * np.array(OWN_LEVEL_FRACTIONS)[:, None]
        scaled = (self.own_level**2 + self.variances) * (fitted_level / self.total_level) ** 2
        scores = self._score_variances(np.vstack([own_levels**2 + self.variances, scaled]))
        # The kernel normalizes the prior over a range that is narrower than that of y's own level.
        width, own_width = (
            math.log(each.level_bounds[1] / each.level_bounds[0]) for each in (self, self.own)
        )
        return float(scores[:-1].max() - scores[-1]) + math.log(width / own_width)

    @cached_property
    def own_level_profile(self) -> Floats:
        """Two rows: a grid in the log of y's own level, and its posterior CDF under Jeffreys' prior."""
        center = math.log(np.mean(self.own_residuals**2 + self.variances) + self.own_level**2) / 2
        low, high = center + PROFILE_LOG_OFFSETS
        low, high = np.clip([low, high], *np.log(self.own.level_bounds))
        for _ in range(2):  # the first grid locates the posterior
            edges = np.linspace(low, high, PROFILE_NODE_COUNT + 1)
            log_masses = np.array(
                [self._score_own_level(level) for level in np.exp(edges[:-1] + np.diff(edges) / 2)]
            )
            kept = np.flatnonzero(log_masses > log_masses.max() - PROFILE_LOG_RANGE)
            low, high = edges[max(kept[0] - 1, 0)], edges[min(kept[-1] + 2, PROFILE_NODE_COUNT)]
        cdf = np.r_[0.0, np.cumsum(np.exp(log_masses - log_masses.max()))]
        return np.array([edges, cdf / cdf[-1]])

    def _score_own_level(self, level: float) -> float:
        totals = level**2 + self.variances
        return float(
            self.level_fraction * self._score_variances(totals)
            + np.log(np.mean((level**2 / totals) ** 2)) / 2
        )

    def _score_variances(self, totals: Floats) -> Floats:
        """Return the restricted log likelihood of the rows' total variances, which are the last axis."""
        log_probs = self._compute_standard_log_prob(self.own_residuals**2 / totals) - np.log(totals) / 2
        return log_probs.mean(axis=-1) * self.residual_count

    def describe(self, level: Any) -> str:
        return self.own.describe(level)

    def _compute_standard_log_prob(self, squares: Floats) -> Floats:
        return self.own._compute_standard_log_prob(squares)

    def _sample_standard(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return self.own._sample_standard(rng, shape)

    def _make_distribution(self, location: Any, scale: Any) -> Any:
        return self.own._make_distribution(location, scale)


def get_own_likelihood(likelihood: Likelihood) -> Likelihood:
    """Return y's noise at exact inputs."""
    return likelihood.own if isinstance(likelihood, PropagatedLikelihood) else likelihood


def subtract_offsets(y: Floats, likelihood: Likelihood) -> Floats:
    """Return the target that the formula at the calibrated inputs must match."""
    return y - likelihood.offsets if isinstance(likelihood, PropagatedLikelihood) else y


def draw_own_levels(likelihood: Likelihood, total_levels: Floats, rng: np.random.Generator) -> Floats:
    """Return draws of y's own level, in the order of the posterior draws `total_levels`."""
    if not (isinstance(likelihood, PropagatedLikelihood) and likelihood.has_level):
        return total_levels
    log_levels, cdf = likelihood.own_level_profile
    probabilities = np.sort(rng.random(len(total_levels)))[total_levels.argsort().argsort()]
    return np.exp(np.interp(probabilities, cdf, log_levels))
