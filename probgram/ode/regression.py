"""Proposes right-hand sides by sparse regression of the observations on their responses to library terms."""

import heapq
import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from probgram.data.columns import Floats
from probgram.expression.constructors import make_sum, replace_coefficient
from probgram.expression.tree import Formula, Free
from probgram.ode.library import Family, LibraryTerm
from probgram.ode.linearization import Linearization
from probgram.ode.system import get_compiler
from probgram.runtime.deadline import Deadline

MAX_TERM_COUNT = 10  # of a right-hand side
EXTRA_TERM_COUNT = 3  # beyond the best subset, up to which the beam grows
BEAM_WIDTH, BRANCH_COUNT, PASS_COUNT = 30, 8, 2
COEFFICIENT_PENALTY = 2.5  # nats; about what a further coefficient costs in evidence
MIN_PIVOT = 1e-11  # of a column's square that is independent of the selected ones
MIN_SQUARES = 1e-12  # of the target's, below which the normal equations resolve nothing
BEST_COUNT, COUNT_PER_SIZE = 5, 2  # proposals from each library
MAX_DEFICIT = 60.0  # nats behind the best subset, within which a smaller one is proposed

type Subset = tuple[int, ...]


class TermRegression:
    """The normal equations of one right-hand side, with unit columns and a unit target."""

    def __init__(
        self, library: Sequence[LibraryTerm], model: Linearization, index: int, max_row_count: float
    ) -> None:
        """Replace the equation `index`, while the others' parameters adapt.

        The observations weigh as at most `max_row_count`, which allows for the reference trajectory's error.
        """
        compiler = get_compiler(model.system.columns)
        values = np.array([compiler.evaluate_formula(make_sum([one.term]), model.x) for one in library])
        design = model.compute_responses(np.vstack([values, model.slopes[:, index]]), index)
        design[:, -1] += model.residuals
        basis = model.compute_parameter_basis(set(range(len(model.system.states))) - {index})
        design = (design - basis @ (basis.T @ design)).T
        self._library, self._row_count = (
            library,
            min(model.degrees_of_freedom - basis.shape[1], max_row_count),
        )
        self._norms = np.linalg.norm(design, axis=1)
        design /= np.where(self._norms > 0, self._norms, 1.0)[:, None]
        products = design @ design.T
        self._gram, self._projections = products[:-1, :-1], products[:-1, -1]
        self._penalties = np.array([one.penalty + COEFFICIENT_PENALTY for one in self._library])
        self._shape_codes = np.unique([one.term.shape for one in self._library], return_inverse=True)[1]

    def propose_formulas(self, deadline: Deadline) -> list[Formula]:
        """List the best subsets of each library, overall and of each size, the best first."""
        scores: dict[Subset, float] = {}
        for family in Family:
            is_allowed = np.array([one.family <= family for one in self._library], bool)
            pools = self._search_subsets(np.where(is_allowed, self._penalties, np.inf), deadline)
            union = {subset: score for pool in pools[1:] for subset, score in pool.items()}
            subsets = heapq.nsmallest(BEST_COUNT, union, union.__getitem__)
            for pool in pools[1 : len(subsets[0]) + 2] if subsets else ():
                subsets += heapq.nsmallest(COUNT_PER_SIZE, pool, pool.__getitem__)
            scores |= {subset: union[subset] for subset in subsets}
        ranked = sorted(scores, key=scores.__getitem__)
        close = [subset for subset in ranked if scores[subset] < scores[ranked[0]] + MAX_DEFICIT]
        return list(dict.fromkeys(map(self._build_formula, close)))

    def _search_subsets(self, penalties: Floats, deadline: Deadline) -> list[dict[Subset, float]]:
        """Run a beam search that adds terms and then drops them. Return the scores of each size's subsets."""
        max_size = min(MAX_TERM_COUNT, max(int(self._row_count) // 2, 1))
        pools: list[dict[Subset, float]] = [{(): 0.0}, *({} for _ in range(max_size))]
        visited: set[Subset] = set()
        for size in [*range(max_size + 1), *range(max_size - 1, 0, -1)] * PASS_COUNT:
            best_scores = [min(pool.values(), default=math.inf) for pool in pools[1:]]
            if size > np.argmin(best_scores) + EXTRA_TERM_COUNT:
                continue
            for subset in heapq.nsmallest(BEAM_WIDTH, pools[size], pools[size].__getitem__):
                if subset not in visited:
                    visited.add(subset)
                    self._add_neighbours(subset, penalties, pools)
            if deadline.has_expired:
                break
        return pools

    def _add_neighbours(self, subset: Subset, penalties: Floats, pools: list[dict[Subset, float]]) -> None:
        indices = list(subset)
        rows = self._gram[indices]
        inverse = (
            lapack.dtrtri(lapack.dpotrf(rows[:, indices], lower=1)[0], lower=1)[0]
            if subset
            else np.empty((0, 0))
        )
        loadings, target = inverse @ rows, inverse @ self._projections[indices]
        squares, penalty = 1 - target @ target, penalties[indices].sum()
        if len(subset) > 1:
            increases = (target @ inverse) ** 2 / (inverse**2).sum(axis=0)
            scores = self._compute_loss(squares + increases) + penalty - penalties[indices]
            for position, score in enumerate(scores.tolist()):
                pools[len(subset) - 1].setdefault(
                    subset[:position] + subset[position + 1 :], score if score == score else math.inf
                )
        if len(subset) + 1 < len(pools):
            pivots = self._gram.diagonal() - (loadings**2).sum(axis=0)
            decreases = (self._projections - target @ loadings) ** 2 / np.maximum(pivots, MIN_PIVOT)
            scores = self._compute_loss(squares - decreases) + penalty + penalties
            scores[
                ~(pivots > MIN_PIVOT) | (self._shape_codes == self._shape_codes[indices, None]).any(axis=0)
            ] = np.inf
            for index in np.argsort(scores)[: BRANCH_COUNT if subset else BEAM_WIDTH].tolist():
                if scores[index] < np.inf:
                    pools[len(subset) + 1].setdefault(tuple(sorted((*subset, index))), scores[index])

    def _compute_loss(self, squares: Floats) -> Floats:
        return self._row_count / 2 * np.log(np.maximum(squares, MIN_SQUARES))

    def _build_formula(self, subset: Subset) -> Formula:
        indices = list(subset)
        coefficients = np.linalg.lstsq(
            self._gram[np.ix_(indices, indices)], self._projections[indices], rcond=0.0
        )[0]
        coefficients *= self._norms[-1] / self._norms[indices]
        return make_sum(
            replace_coefficient(self._library[index].term, Free(value or 1e-300))
            for index, value in zip(indices, coefficients.tolist(), strict=True)
        )
