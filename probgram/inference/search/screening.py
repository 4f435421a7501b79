"""Feature screening: selects the columns of a wide table that one local search may use."""

import math

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.fitting.fit import Fit
from probgram.inference.problem import Problem
from probgram.inference.search.config import SearchConfig

# The number of cosines in each test of one column, and for each column in a test of a pair.
ORDERS = (1, 2, 4, 8, 16)
PAIR_ORDERS = (1, 2, 4)
USED_COLUMN_BONUS = 100.0  # exceeds any log significance, so the best formula's columns rank first


def list_usable_columns(problem: Problem) -> list[int]:
    """List the indices of the grammar's columns that vary."""
    data = problem.data
    if data.y.min() == data.y.max():  # a column could only give a longer form of that constant
        return []
    return [
        i
        for i, name in enumerate(data.names)
        if name in problem.grammar.names and data.x[i].min() < data.x[i].max()
    ]


def select_columns(
    problem: Problem, best_fit: Fit | None, rng: np.random.Generator, config: SearchConfig
) -> list[int]:
    """Select all usable columns, or else those of `best_fit` and those that best explain its residuals."""
    data = problem.data
    usable = list_usable_columns(problem)
    if len(usable) <= config.max_column_count:
        return usable
    used_names = best_fit.formula.variables if best_fit else frozenset()
    is_used = np.array([data.names[i] in used_names for i in usable])
    y = problem.evidence.response
    target = y - problem.evidence.compute_predictions(best_fit.formula) if best_fit else y
    rows = rng.permutation(len(data))[: config.screening_row_count]  # shuffled, so that ties rank at random
    bonuses = rng.gumbel(size=len(usable)) * config.screening_jitter
    bonuses[is_used] += USED_COLUMN_BONUS
    x = data.x[np.ix_(np.array(usable), rows)]
    significance = _compute_significance(x, target[rows], bonuses, config.max_paired_column_count)
    is_significant = significance > math.log(len(usable)) + config.screening_significance
    significant_count = np.sum(is_used | is_significant)
    column_count = max(config.screened_column_count, len(used_names) + config.min_new_column_count)
    # Every irrelevant column multiplies the size of the term library.
    if significant_count >= config.min_significant_column_count:
        column_count = min(column_count, significant_count + config.spare_column_count)
    return sorted(usable[i] for i in _sort_columns(significance, bonuses)[:column_count])


def _sort_columns(significance: Floats, bonuses: Floats) -> NDArray[np.intp]:
    """Return the columns' indices by decreasing log chi-squared statistic plus `bonuses`."""
    return np.argsort(-np.log1p(2 * significance) - bonuses)


def _compute_significance(x: Floats, target: Floats, bonuses: Floats, paired_count: int) -> Floats:
    """Return each column's negative log p-value for independence from `target` and from its magnitude.

    Columns are expanded in cosines of their ranks, which detect oscillations as well as trends. The
    `paired_count` best are also tested in pairs, since in sin(a + b) neither has a marginal effect.
    """
    row_count = len(target)
    angles = np.pi / row_count * np.outer(np.arange(ORDERS[-1]) + 1, np.arange(row_count) + 0.5)
    cosines = (math.sqrt(2) * np.cos(angles)).astype(np.float32)
    ranks = _compute_ranks(x)
    target_ranks = _compute_ranks(np.array([target, np.abs(target)]))
    scores = (target_ranks - (row_count - 1) / 2) * (math.sqrt(12) / row_count)  # of unit variance
    squares = np.array([(scores[:, order] @ cosines.T) ** 2 / row_count for order in ranks.argsort(axis=1)])
    significance = np.array([_bound_log_tail(squares[..., :k].sum(axis=2), k) for k in ORDERS]).max((0, 2))

    paired = _sort_columns(significance, bonuses)[:paired_count]
    features = cosines[: PAIR_ORDERS[-1], ranks[paired]].reshape(-1, row_count)
    for score in scores.astype(np.float32):
        weighted = features * score
        squares = (weighted @ features.T) ** 2 / (weighted**2 @ (features**2).T + 1e-9)
        squares = squares.reshape(PAIR_ORDERS[-1], len(paired), PAIR_ORDERS[-1], len(paired))
        joint = np.max([_bound_log_tail(squares[:k, :, :k].sum(axis=(0, 2)), k * k) for k in PAIR_ORDERS], 0)
        np.fill_diagonal(joint, 0)
        significance[paired] = np.maximum(significance[paired], joint.max(axis=1) - math.log(len(paired)))
    return significance


def _compute_ranks(values: Floats) -> NDArray[np.intp]:
    return values.argsort(axis=-1).argsort(axis=-1)


def _bound_log_tail(chi_squared: Floats, degrees_of_freedom: int) -> Floats:
    """Return the negative log of Chernoff's bound on the tail probability."""
    ratio = np.maximum(chi_squared / degrees_of_freedom, 1.0)
    return degrees_of_freedom / 2 * (ratio - 1 - np.log(ratio))
