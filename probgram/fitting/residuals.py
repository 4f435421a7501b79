"""Lack-of-fit tests on residuals."""

import math
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import special
lazy from scipy.spatial import KDTree

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.printing import format_decimal
from probgram.fitting.difference_noise import estimate_difference_noise, select_informative_rows
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.model.likelihoods.counts import CountLikelihood
from probgram.model.likelihoods.dispersed import make_dispersed_likelihood
from probgram.runtime.seeds import make_rng

FALSE_POSITIVE_RATE = 1e-3  # of each kind of test
RUNS_FALSE_POSITIVE_RATE = 0.01  # higher, as three outliers in 30 rows cannot reach that
MAX_CHECKED_ROWS = 3000  # in the correlation tests; more add little power
NEIGHBOUR_COUNT = 4
OUTLIER_CUTOFF = 5.0  # noise levels
EXACT_OUTLIER_CUTOFF = 5000.0  # noise levels, where those are floating-point rounding
MAX_OUTLIER_FRACTION = 0.12  # of the rows
MIN_NOISE_RATIO = 1.5  # to the formula-free level, whose error heteroscedastic noise understates
RESIDUAL_CLIP = 2.5  # noise levels; limits the influence of one row on a correlation

_lack_of_fit_cache: WeakKeyDictionary[Fit, tuple[Dataset, str | None]] = WeakKeyDictionary()


def standardize_residuals(evidence: MarginalLikelihood, fit: Fit) -> Floats:
    """Compute each row's residual in noise levels."""
    return fit.likelihood.standardize(evidence.data.y, evidence.get_fitted_values(fit), fit.sigma)


def compute_unexplained_fraction(evidence: MarginalLikelihood, fit: Fit) -> float:
    """Compute the median absolute residual over the target's median absolute deviation."""
    rows = fit.likelihood.find_measured_rows(evidence.data.y)
    y = evidence.response[rows]
    error = np.median(np.abs(y - evidence.get_fitted_values(fit)[rows]))
    return float(error and error / np.median(np.abs(y - np.median(y))))


def is_exact(fit: Fit) -> bool:
    """Whether the formula matches the data to the rounding of floats."""
    return fit.sigma**2 < 100 * fit.likelihood.floor


def check_lack_of_fit(evidence: MarginalLikelihood, fit: Fit) -> str | None:
    """Explain, as a clause, why the residuals are not noise. None if they pass every test."""
    data, reason = _lack_of_fit_cache.get(fit, (None, None))
    if data is not evidence.data:
        reason = _run_residual_tests(evidence, fit)
        _lack_of_fit_cache[fit] = evidence.data, reason
    return reason


def _run_residual_tests(evidence: MarginalLikelihood, fit: Fit) -> str | None:
    data = evidence.data
    if fit.likelihood.has_random_zeros and _is_clustered(data.y == 0, data.x):
        return "the zeros that it takes for dropouts have similar inputs"
    if (is_exact(fit) and not fit.likelihood.has_heavy_tails) or fit.degrees_of_freedom < 2:
        return None
    z = standardize_residuals(evidence, fit)
    kept = np.flatnonzero(data.y) if fit.likelihood.has_random_zeros else np.arange(len(z))
    if fit.likelihood.is_binary and (evidence.response * evidence.get_fitted_values(fit) > 0).all():
        return None
    if fit.likelihood.has_heavy_tails:
        if is_exact(fit):  # on most rows, whose errors are then the rounding of floats
            return _check_outliers(z, EXACT_OUTLIER_CUTOFF, data.x)
        if reason := _check_outliers(z, OUTLIER_CUTOFF, data.x):
            return reason
        kept = kept[np.abs(z) <= OUTLIER_CUTOFF]
    if reason := _check_overdispersion(evidence, fit):
        return reason
    dof = max(len(kept) - fit.rank, 1)
    if data.sigma is not None and special.chdtrc(dof, squares := np.sum(z[kept] ** 2)) < FALSE_POSITIVE_RATE:
        return f"its residuals are {np.sqrt(squares / dof):.2g} times the given noise level"
    kept = kept if len(kept) <= MAX_CHECKED_ROWS else _subsample_blocks(kept)
    kept = kept[np.sort(select_informative_rows(data.x[:, kept], data.y[kept]))]
    z, x = z[kept], data.x[:, kept]
    used = [i for i, name in enumerate(data.names) if name in fit.formula.variables] or list(range(len(x)))
    is_censored = fit.likelihood.has_zero_mass and not fit.likelihood.has_random_zeros
    is_additive = not (is_censored or fit.likelihood.is_discrete)
    is_normal = is_additive and not fit.likelihood.has_heavy_tails
    if is_normal and (excess := _check_noise_ratio(evidence, fit, z, kept, used)):
        return excess
    if is_additive and _exceeds_replicates(z, x, fit.rank):
        return "its residuals exceed the scatter of replicates"
    # Clipping would bias the residuals of labels, so they are taken as label minus probability.
    z = z * np.abs(z) / (1 + z * z) if fit.likelihood.is_binary else np.clip(z, -RESIDUAL_CLIP, RESIDUAL_CLIP)
    if _is_spatially_correlated(z, x, used):
        return "its residuals resemble those of rows with similar inputs"
    if _compute_correlation_p_value(z, _pair_adjacent_rows(np.arange(len(z)))) < FALSE_POSITIVE_RATE:
        return "its residuals resemble those of the rows before and after"
    return None


def _check_overdispersion(evidence: MarginalLikelihood, fit: Fit) -> str | None:
    """The likelihood ratio test against dispersed counts. Unlike Pearson's, it holds for sparse counts."""
    data, likelihood = evidence.data, fit.likelihood
    if not isinstance(likelihood, CountLikelihood) or likelihood.has_level:
        return None
    if not (dispersed := make_dispersed_likelihood(likelihood, data, evidence.scales)):
        return None
    alternative = evidence.fit_with_likelihood(dispersed, fit.formula, max_steps=0)
    # The null hypothesis lies on the boundary, which halves the p-value.
    if special.chdtrc(1, max(2 * (fit.loss - alternative.loss), 0.0)) / 2 >= FALSE_POSITIVE_RATE:
        return None
    return (
        f"the counts are overdispersed, with {format_decimal(alternative.sigma**2, 2)} times the"
        f" {likelihood.title} variance; if no term is missing, use noise={dispersed.name!r}"
    )


def _check_outliers(z: Floats, cutoff: float, x: Floats) -> str | None:
    """Heavy tails explain a few scattered outliers, but neither many nor clustered ones."""
    is_outlier = np.abs(z) > cutoff
    if is_outlier.sum() > max(MAX_OUTLIER_FRACTION * len(is_outlier), 2):
        return f"it misses {is_outlier.mean():.0%} of the rows by far"
    if _is_clustered(is_outlier, x):
        return "the rows that it misses by far have similar inputs"
    return None


def _is_clustered(is_marked: NDArray[np.bool_], x: Floats) -> bool:
    """Whether the marked rows have similar inputs. The runs test also detects a cluster of only a few."""
    if np.count_nonzero(is_marked) < 2:
        return False
    step = -(-len(is_marked) // MAX_CHECKED_ROWS)
    is_marked, x = is_marked[::step], x[:, ::step]
    # Ties are shuffled, or a table that is sorted by y would have runs in every column.
    tie_breakers = make_rng(0).permutation(len(is_marked))
    p_values = [_compute_runs_p_value(is_marked[np.lexsort((tie_breakers, column))]) for column in x]
    if min(p_values) < RUNS_FALSE_POSITIVE_RATE / len(x):
        return True
    return _is_spatially_correlated(is_marked[tie_breakers].astype(float), x[:, tie_breakers], slice(None))


def _compute_runs_p_value(is_marked: NDArray[np.bool_]) -> float:
    """Return the probability of as few runs of marked rows in a random order (Wald and Wolfowitz)."""
    row_count, marked_count = len(is_marked), np.count_nonzero(is_marked)
    run_count = marked_count - np.count_nonzero(is_marked[1:] & is_marked[:-1])
    order_count = sum(
        math.comb(marked_count - 1, runs - 1) * math.comb(row_count - marked_count + 1, runs)
        for runs in range(1, run_count + 1)
    )
    return order_count / math.comb(row_count, marked_count) if marked_count else 1.0


def _is_spatially_correlated(z: Floats, x: Floats, used: list[int] | slice) -> bool:
    """Test `z` between rows that are near in the `used` columns together, then in each column alone."""
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in x])
    pairings = [_pair_adjacent_rows(np.argsort(row, kind="stable")) for row in ranks]
    pairings.append(_pair_nearest_rows(ranks[used]))
    p_value = min(_compute_correlation_p_value(z, pairs) for pairs in pairings)
    return p_value < FALSE_POSITIVE_RATE / len(pairings)


def _subsample_blocks(rows: NDArray[np.intp], length: int = 10) -> NDArray[np.intp]:
    """Select short blocks of successive rows from all over the table."""
    starts = np.linspace(0, len(rows) - length, MAX_CHECKED_ROWS // length).astype(int)
    return rows[np.unique(starts[:, None] + np.arange(length))]


def _check_noise_ratio(
    evidence: MarginalLikelihood, fit: Fit, z: Floats, rows: NDArray[np.intp], used: list[int]
) -> str | None:
    """Compare the level of the residuals `z` of `rows` with the formula-free estimate.

    Both come from the same rows, so taking them as independent only makes the test conservative.
    """
    data, weights = evidence.data, fit.likelihood.compute_row_weights(evidence.get_fitted_values(fit))
    y, weights = fit.likelihood.stabilize_variance(data.y, weights)
    reference = estimate_difference_noise(data.x[:, rows][used], y[rows], weights[rows])
    level = fit.sigma * float(
        np.sqrt(np.mean(z**2) * fit.likelihood.measured_row_count / fit.degrees_of_freedom)
    )
    if not (reference and reference.value) or (ratio := level / reference.value) < MIN_NOISE_RATIO:
        return None
    statistic = min(ratio, 1e100) ** 2
    if special.fdtrc(fit.degrees_of_freedom, reference.degrees_of_freedom, statistic) >= FALSE_POSITIVE_RATE:
        return None
    return f"its residuals are {format_decimal(ratio, 2)} times the scatter of {reference.source}"


def _exceeds_replicates(z: Floats, x: Floats, parameter_count: int) -> bool:
    """The F test for lack of fit."""
    _, group, counts = np.unique(x, axis=1, return_inverse=True, return_counts=True)
    within, between = len(z) - len(counts), len(counts) - parameter_count
    means = np.bincount(group.ravel(), z) / counts
    pure_error = np.sum((z - means[group.ravel()]) ** 2)
    if within < 2 or between < 1 or pure_error == 0:
        return False
    statistic = (counts @ means**2 / between) / (pure_error / within)
    return bool(special.fdtrc(between, within, statistic) < FALSE_POSITIVE_RATE)


def _pair_nearest_rows(ranks: NDArray[np.intp]) -> NDArray[np.intp]:
    points = (ranks / np.maximum(ranks.max(axis=1, keepdims=True), 1)).T
    count = min(NEIGHBOUR_COUNT + 1, len(points))
    neighbours = KDTree(points).query(points, k=count)[1].reshape(len(points), count)
    pairs = np.sort([np.repeat(np.arange(len(points)), count), neighbours.ravel()], axis=0)
    codes = np.unique((pairs[0] * len(points) + pairs[1])[pairs[0] != pairs[1]])
    return np.array(np.divmod(codes, len(points)))


def _pair_adjacent_rows(order: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.array([order[:-1], order[1:]])


def _compute_correlation_p_value(z: Floats, pairs: NDArray[np.intp]) -> float:
    """The products of independent residuals are uncorrelated, whatever their spreads."""
    z = z - z.mean()
    products = z[pairs[0]] * z[pairs[1]]
    return float(special.ndtr(-products.sum() / np.sqrt(products @ products))) if products.any() else 1.0
