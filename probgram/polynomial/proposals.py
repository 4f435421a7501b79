"""Scores the extensions of a tree by a node or a term, without refitting it.

A new term t at a site where the output has slope g changes the output by g*t, to first order. With
the current coefficients projected out, one small Gram matrix per new node then gives the decrease in
deviance for each of its polynomials. An extension's score is that decrease minus its penalty.
"""

from collections.abc import Iterator

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.polynomial.basis import CONSTANT, UU, UV, VV, V
from probgram.polynomial.candidate import CandidateTree
from probgram.polynomial.joint_fit import JointFit, fill_term_column
from probgram.polynomial.nodes import solve_terms
from probgram.runtime.compilation import compile_kernel

NEW_TERMS = (V, UV, UU, VV)  # that a new node may have
MAX_SCREENED_COLUMNS = 64  # that are scored as the input of a new node
MAX_SCREENED_FACTORS = 128  # columns whose pairwise products are screened
MAX_SCREENED_PRODUCTS = 8  # products that are scored
NODE_PENALTY = 0.5  # in deviance
# The decrease in deviance that each term must achieve. There are far more quadratic terms than linear
# ones to select from, so the best of them has a larger selection bias.
TERM_PENALTIES = np.array([0.0, 1.0, 1.0, 7.0, 7.0, 7.0])
CUBE_PENALTY = 2 * TERM_PENALTIES[UV]
Proposal = tuple[float, CandidateTree]  # a score and the extended tree


def propose_extensions(fit: JointFit, max_nodes: int, count: int) -> Iterator[CandidateTree]:
    """Yield the `count` extensions with the highest positive scores."""
    spare_nodes = max_nodes - fit.tree.node_count
    proposals = _propose_terms(fit, count)
    if spare_nodes >= 1:
        sites = _InsertionSites(fit)
        proposals += _propose_nodes(fit, sites, count)
    if spare_nodes >= 2:
        proposals += [_propose_product(fit), _propose_cube(fit, sites)]
    proposals.sort(key=lambda proposal: -proposal[0])
    return (tree for score, tree in proposals[:count] if score > 0)


def get_penalties(tree: CandidateTree) -> Floats:
    """Return each parameter's penalty. The coefficient of a bare product or square counts as quadratic."""
    penalties = np.tile(TERM_PENALTIES, (len(tree.free), 1))
    is_product = (~tree.free & (tree.coefficients == 1))[:, UV:].any(axis=1)
    penalties[np.isin(tree.inputs[:, 1], tree.column_count + np.flatnonzero(is_product)), V] = TERM_PENALTIES[
        UV
    ]
    return penalties[tree.free]


class _InsertionSites:
    """The inputs that the output depends on: each one's (step, side), its values and the output's slope."""

    def __init__(self, fit: JointFit) -> None:
        is_active = fit.linear.slopes.any(axis=2)
        self.positions = np.argwhere(is_active).tolist()
        self.slopes = fit.linear.slopes[is_active]
        sources = [*fit.x, *fit.values]
        self.values = np.array([sources[index] for index in fit.tree.inputs[is_active]])


def _propose_terms(fit: JointFit, count: int) -> list[Proposal]:
    absent = ~fit.tree.free & (fit.tree.coefficients == 0)
    absent[:, CONSTANT] = absent[-1] = False
    steps, terms = np.nonzero(absent)
    scores = _score_columns(fit, *fit.compute_term_columns(fit.linear.adjoints, absent), 0.0)
    scores -= TERM_PENALTIES[terms]
    return [(scores[i], fit.tree.add_terms(steps[i], [terms[i]])) for i in _select_top(scores, count)]


def _propose_cube(fit: JointFit, sites: _InsertionSites) -> Proposal:
    cubes = sites.values * sites.values**2
    scores = _score_columns(fit, sites.slopes * cubes, np.mean(cubes**2, axis=1), CUBE_PENALTY)
    return scores.max(), fit.tree.insert_cube(*sites.positions[scores.argmax()])


def _propose_nodes(fit: JointFit, sites: _InsertionSites, count: int) -> list[Proposal]:
    x = fit.x[:-1]
    pairs = _screen_pairs(x, sites, fit.linear.residuals)
    mean_squares = np.empty((len(pairs), len(NEW_TERMS)))
    columns = np.empty((*mean_squares.shape, x.shape[1]))
    _fill_node_columns(x, sites.slopes, sites.values, pairs, columns, mean_squares)
    scores, masks = _score_groups(fit, columns, mean_squares, TERM_PENALTIES[list(NEW_TERMS)])
    proposals = []
    for i in _select_top(scores, count):
        step, side = sites.positions[pairs[i, 0]]
        terms = [term for bit, term in enumerate(NEW_TERMS) if masks[i] >> bit & 1]
        proposals.append((scores[i] - NODE_PENALTY, fit.tree.insert_node(step, side, pairs[i, 1], terms)))
    return proposals


def _screen_pairs(x: Floats, sites: _InsertionSites, residuals: Floats) -> Indices:
    """Select (site, column) pairs by score tests without projection. The root is the last site."""
    squares = x * x

    def compute_statistic(factors: Floats, terms: Floats, term_squares: Floats) -> Floats:
        return ((factors * residuals) @ terms.T) ** 2 / (factors**2 @ term_squares.T + 1e-9)

    scores = compute_statistic(sites.slopes, x, squares)
    scores += compute_statistic(sites.slopes * sites.values, x, squares)
    scores += compute_statistic(sites.slopes, squares, squares**2)
    columns = _select_top(scores.max(axis=0), MAX_SCREENED_COLUMNS)
    is_selected = np.zeros(scores.shape, bool)
    is_selected[np.arange(len(scores)), scores.argmax(axis=1)] = True
    is_selected[scores.argmax(axis=0)[columns], columns] = True
    is_selected[-1, columns] = True
    return np.ascontiguousarray(np.argwhere(is_selected))


def _propose_product(fit: JointFit) -> Proposal:
    """Propose an interaction of two columns, which need not have main effects."""
    x = fit.x[:-1]
    gradients = fit.linear.root_weights * fit.linear.residuals
    # A factor of a missing product is large where the residuals are large.
    factors = _select_top(x**2 @ (gradients**2 - np.mean(gradients**2)), MAX_SCREENED_FACTORS)
    correlations = np.abs(np.triu((x[factors] * gradients) @ x[factors].T, 1))
    top = _select_top(correlations.max(axis=1), MAX_SCREENED_PRODUCTS)
    firsts, seconds = factors[top], factors[correlations[top].argmax(axis=1)]
    products = x[firsts] * x[seconds]
    mean_squares = np.mean(products**2, axis=1)
    scores = _score_columns(fit, products * fit.linear.root_weights, mean_squares, TERM_PENALTIES[UV])
    best = scores.argmax()
    return scores[best] - 2 * NODE_PENALTY, fit.tree.add_product(firsts[best], seconds[best])


def _select_top(scores: Floats, count: int) -> Indices:
    return np.argsort(-scores, kind="stable")[:count]


def _score_columns(fit: JointFit, columns: Floats, mean_squares: Floats, penalty: float) -> Floats:
    return _score_groups(fit, columns[:, None], mean_squares, np.array([penalty]))[0]


def _score_groups(
    fit: JointFit, groups: Floats, mean_squares: Floats, penalties: Floats
) -> tuple[Floats, Indices]:
    """Return the score and the bit mask of the best subset in each group of new Jacobian columns."""
    columns = groups.reshape(-1, groups.shape[2])
    projections = columns @ fit.linear.whitened.T
    moments = columns @ fit.linear.unexplained
    ridge = (fit.loss.prior_precision * mean_squares).ravel()
    scores, masks = np.empty(len(groups)), np.empty(len(groups), np.intp)
    _select_subsets(columns, projections, moments, ridge, penalties, scores, masks)
    return scores, masks


@compile_kernel
def _fill_node_columns(
    x: Floats, slopes: Floats, values: Floats, pairs: Indices, columns: Floats, mean_squares: Floats
) -> None:
    ones = np.ones(x.shape[1])
    for i in range(len(pairs)):
        slope, u, v = slopes[pairs[i, 0]], values[pairs[i, 0]], x[pairs[i, 1]]
        for j, term in enumerate(NEW_TERMS):
            mean_squares[i, j] = fill_term_column(term, u, v, ones, slope, columns[i, j])


@compile_kernel
def _compute_dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compile_kernel
def _select_subsets(
    columns: Floats,
    projections: Floats,
    moments: Floats,
    ridge: Floats,
    penalties: Floats,
    scores: Floats,
    masks: Indices,
) -> None:
    width = len(penalties)
    gram, work, a = np.empty((width, width)), np.empty((width, width)), np.empty(width)
    for group in range(len(scores)):
        start = group * width
        for i in range(width):
            for j in range(i + 1):
                dot = _compute_dot(columns[start + i], columns[start + j])
                gram[i, j] = dot - _compute_dot(projections[start + i], projections[start + j])
            gram[i, i] += ridge[start + i] + 1e-10 * dot  # exceeds the rounding error of the line above
        scores[group], masks[group] = -np.inf, 0
        for mask in range(1, 1 << width):
            score = solve_terms(gram, moments[start : start + width], mask, 0.0, work, a)
            for i in range(width):
                score -= penalties[i] * (mask >> i & 1)
            if score > scores[group]:
                scores[group], masks[group] = score, mask
