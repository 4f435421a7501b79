"""The predictive distribution of new counts: a mixture over equations and over their parameters."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats, Indices
from probgram.model.likelihoods.counts import MAX_RATE, CountLikelihood

MIN_NODE_COUNT, MAX_NODE_COUNT = 5, 41  # of the quadrature over one linearized curve
MAX_DEVIATE = 4.0  # that those nodes reach
# Draws in one bin are merged, which loses at most a twelfth of its squared width from the variance.
MEAN_BIN_WIDTH = 0.25  # of the noise's standard deviation, or of the distance to a bound if that is less
MEAN_BIN_COUNT = 48  # about a row's median; draws beyond them are not merged
LOG_DISPERSION_BIN_WIDTH = 0.4
MEDIAN_DRAW_COUNT = 16  # from which that median is estimated
FIRST_STEP = 0.02  # standard deviations from the guess of a quantile, but at least one count


class CountDraws(NamedTuple):
    """Weighted draws of a count's mean. `masses` and `means` have the shape (draws, rows)."""

    likelihood: CountLikelihood
    masses: Floats  # at each row they sum to the hypothesis's probability, or to 0 where it is undefined
    means: Floats
    levels: Floats  # one for each draw

    @classmethod
    def from_values(
        cls, probability: float, likelihood: CountLikelihood, values: Floats, levels: Floats, weights: Floats
    ) -> CountDraws:
        """Clip the formula's `values` to the range of the mean. `likelihood` has their rows."""
        masses = weights[:, None] * ~np.isnan(values)
        totals = masses.sum(axis=0)
        masses *= np.where(totals > weights.sum() / 2, probability / totals, 0.0)
        means = np.fmax(likelihood.clip_predictions(values), 0.0)
        return cls(likelihood, masses, np.minimum(means, MAX_RATE / likelihood.denominators), levels)

    @classmethod
    def from_curve(
        cls,
        probability: float,
        likelihood: CountLikelihood,
        level: float,
        location: Floats,
        scale: Floats,
        dof: Floats,
    ) -> CountDraws:
        """Integrate over a curve that has Student's t distribution at each row."""
        count = max(2 * round(min(2 * probability, 1) * (MAX_NODE_COUNT // 2)) + 1, MIN_NODE_COUNT)
        deviates = np.linspace(-1, 1, count) * min(math.sqrt(count), MAX_DEVIATE)
        values = location + scale * special.stdtrit(dof.min(), special.ndtr(deviates))[:, None]
        return cls.from_values(
            probability, likelihood, values, np.full(count, level), np.exp(-(deviates**2) / 2)
        )


class CountNodes(NamedTuple):
    """A quadrature over one likelihood's mean and level, with any number of nodes for each row."""

    likelihood: CountLikelihood
    rows: Indices
    masses: Floats
    means: Floats
    levels: Floats

    @classmethod
    def from_draws(cls, draws: CountDraws) -> CountNodes:
        """Merge the draws whose means are too close for the noise to resolve. Their levels must be close."""
        likelihood, masses, means, levels = draws
        row_count = means.shape[1]
        centers = np.median(means[:: max(len(means) // MEDIAN_DRAW_COUNT, 1)], axis=0)
        margins = np.minimum(centers, likelihood.prediction_bounds[1] - centers)
        widths = MEAN_BIN_WIDTH * np.minimum(likelihood.compute_noise_std(centers, levels.mean()), margins)
        offsets = np.where(means == centers, 0.0, (means - centers) / widths)
        is_binned = np.abs(offsets) < MEAN_BIN_COUNT / 2
        draw_indices, outer_rows = np.nonzero(~is_binned & (masses > 0))
        bins = np.where(is_binned, offsets + MEAN_BIN_COUNT / 2, MEAN_BIN_COUNT).astype(np.intp)
        bins = (bins * row_count + np.arange(row_count)).ravel()
        bin_masses, mean_sums, level_sums = (
            np.bincount(bins, weights.ravel())[: MEAN_BIN_COUNT * row_count]
            for weights in (masses, masses * means, masses * levels[:, None])
        )
        used = np.flatnonzero(bin_masses)
        return cls(
            likelihood,
            np.append(used % row_count, outer_rows),
            np.append(bin_masses[used], masses[draw_indices, outer_rows]),
            np.append(mean_sums[used] / bin_masses[used], means[draw_indices, outer_rows]),
            np.append(level_sums[used] / bin_masses[used], levels[draw_indices]),
        )

    def sum_by_row(self, values: Floats | float, nodes: Indices | slice = slice(None)) -> Floats:
        """Sum mass times `values` over the `nodes` of each row."""
        return np.bincount(self.rows[nodes], self.masses[nodes] * values, len(self.likelihood.denominators))

    def compute_masses_below(self, counts: Floats) -> Floats:
        """Return each row's mass at or below `counts`. A row whose count is NaN is skipped."""
        nodes = np.flatnonzero(~np.isnan(counts)[self.rows])
        likelihood = self.likelihood.replace_denominators(self.likelihood.denominators[self.rows[nodes]])
        means = likelihood.clip_predictions(self.means[nodes])  # averaging can round beyond a bound
        return self.sum_by_row(
            likelihood.compute_cdf(counts[self.rows[nodes]], means, self.levels[nodes]), nodes
        )

    def compute_moments(self) -> Floats:
        """Return three rows: the mass, and the mass times the count's first two moments."""
        likelihood = self.likelihood.replace_denominators(self.likelihood.denominators[self.rows])
        counts = self.means * likelihood.denominators
        squares = counts**2 + likelihood.compute_variance(self.means, self.levels)
        return np.array([self.sum_by_row(values) for values in (1.0, counts, squares)])


class RoundedMeasurement(NamedTuple):
    """A continuous kind's Student's t, rounded to the nearest count."""

    probability: float
    location: Floats
    scale: Floats
    dof: Floats

    def compute_masses_below(self, counts: Floats) -> Floats:
        cdf = special.stdtr(self.dof, (counts + 0.5 - self.location) / self.scale)
        return self.probability * np.nan_to_num(cdf) * (counts >= 0)

    def compute_moments(self) -> Floats:
        moments = [np.ones(len(self.location)), self.location, self.location**2 + self.scale**2]
        return np.where(np.isfinite(self.location), self.probability * np.array(moments), 0.0)


def merge_draws(draw_sets: Sequence[CountDraws]) -> list[CountNodes]:
    """Pool the draws of all hypotheses by likelihood and by level, and merge them within each pool."""
    pools = defaultdict[tuple[str, int], list[CountDraws]](list)
    for likelihood, masses, means, levels in draw_sets:
        log_dispersions = np.log(levels**2 - 1) if likelihood.has_level else np.zeros(len(levels))
        level_bins = np.nan_to_num(np.floor(log_dispersions / LOG_DISPERSION_BIN_WIDTH))
        for level_bin in np.unique(level_bins):
            kept = level_bins == level_bin
            pool = pools[likelihood.name, level_bin]
            pool.append(CountDraws(likelihood, masses[kept], means[kept], levels[kept]))
    nodes = []
    for pool in pools.values():
        likelihoods, *arrays = zip(*pool, strict=True)
        nodes.append(CountNodes.from_draws(CountDraws(likelihoods[0], *map(np.concatenate, arrays))))
    return nodes


class CountMixture:
    """The distribution of each new row's count. It is undefined where the components hold half or less."""

    @np.errstate(all="ignore")
    def __init__(
        self, components: Sequence[CountNodes | RoundedMeasurement], denominators: Floats, max_counts: Floats
    ) -> None:
        self._components, self._denominators, self._max_counts = components, denominators, max_counts
        totals, first, second = np.sum([component.compute_moments() for component in components], axis=0)
        self._totals = np.where(totals > 0.5, totals, np.nan)
        self._means = np.nan_to_num(first / totals)
        self._stds = np.sqrt(np.fmax(second / totals - self._means**2, 0.0)).clip(max=MAX_RATE)

    @np.errstate(all="ignore")
    def compute_cdf(self, counts: Floats) -> Floats:
        """Return the probability of at most `counts`. A row whose count is NaN is skipped."""
        masses = sum(component.compute_masses_below(counts) for component in self._components)
        return np.where(counts >= self._max_counts, self._totals, masses) / self._totals

    def compute_interval(self, level: float) -> tuple[Floats, Floats]:
        """Return the central interval on the formula's scale.

        A count that straddles a tail's edge is inside if most of its mass is.
        """
        tail = (1 - level) / 2
        (low, low_middle), (high, high_middle) = self._find_quantile(tail), self._find_quantile(1 - tail)
        low = np.minimum(low + (low_middle < tail), high)
        high = np.maximum(high - (high_middle > 1 - tail), low)
        denominators = np.where(np.isnan(self._totals + high_middle), np.nan, self._denominators)
        return low / denominators, high / denominators

    def _find_quantile(self, probability: float) -> tuple[Floats, Floats]:
        """Find the least count whose CDF reaches `probability`, and the CDF at the middle of its mass.

        Steps from a normal approximation double until they bracket it, and then bisect.
        """
        guess = self._means + special.ndtri(probability) * self._stds
        counts = np.rint(guess.clip(0.0, np.minimum(self._max_counts, MAX_RATE)))
        low, high = np.full(len(counts), -1.0), np.where(np.isnan(self._totals), 0.0, np.inf)
        low_cdf, high_cdf = np.zeros(len(counts)), np.ones(len(counts))
        steps = np.floor(np.maximum(FIRST_STEP * self._stds, 1.0))
        while (is_active := high - low > 1).any():
            cdf = self.compute_cdf(np.where(is_active, counts, np.nan))
            is_short = (cdf < probability) & (counts < MAX_RATE)
            low, low_cdf = np.where(is_active & is_short, (counts, cdf), (low, low_cdf))
            high, high_cdf = np.where(is_active & ~is_short, (counts, cdf), (high, high_cdf))
            middle = np.floor((low + high) / 2)
            counts = np.where(is_short, np.minimum(low + steps, middle), np.maximum(high - steps, middle))
            steps = np.minimum(2 * steps, MAX_RATE)
        return high, (low_cdf + high_cdf) / 2
