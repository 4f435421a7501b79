"""The candidates of a whole space, each of which is fitted again only when it is accessed."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.expression.tree import Formula
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, CandidateSet, find_pareto_front
from probgram.inference.curves import LOSS_TOLERANCE
from probgram.inference.enumeration.space import FormulaSpace, ScoreTable
from probgram.inference.forward.base import HASHED_FIT
from probgram.inference.problem import Candidate, Problem
from probgram.inference.standard_curves.merging import merge_named_candidates
from probgram.runtime.deadline import Deadline

MAX_CONDITIONED_COUNT = 5000  # formulas whose constraints are checked
MAX_CACHED_COUNT = 10_000
MAX_TIED_COUNT = 8  # most probable formulas with a curve's loss that are compared with it
EXACT_FIT_COUNT = 20  # the same for an exact fit, whose loss is rounding error


class _LazyCandidates(CandidateSet):
    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Candidate]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return (
            list(map(self._get_candidate, index)) if isinstance(index, range) else self._get_candidate(index)
        )

    def replace_candidates(self, replacements: Mapping[int, Candidate]) -> tuple[CandidateSet, Indices]:
        indices = sorted(replacements, key=lambda index: -replacements[index].score)
        kept_indices = np.delete(np.arange(len(self)), indices)
        extended = _ExtendedCandidates(
            self, kept_indices, CandidateSet(self.evidence, map(replacements.__getitem__, indices))
        )
        return extended, np.append(np.arange(len(self)), indices)[extended._sources]

    @abstractmethod
    def _get_candidate(self, index: int) -> Candidate: ...


class EnumeratedCandidates(_LazyCandidates):
    """`table` is in order of decreasing score. A hashed fit is deterministic, so it repeats exactly."""

    def __init__(self, problem: Problem, table: ScoreTable) -> None:
        self.evidence = problem.evidence
        self.log_priors = table.log_priors
        self.losses = table.losses
        self.scores = table.scores
        self._problem = problem
        self._formulas: FormulaSpace | Mapping[int, Formula] = table.space
        self._space_indices = table.indices
        self._leaf_counts = table.space.leaf_counts[table.indices]
        self._cache: dict[int, Candidate] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A space is a running enumeration, so a pickle holds its formulas instead."""
        formulas = {index: self._formulas[index] for index in self._space_indices.tolist()}
        return vars(self) | {"_formulas": formulas, "_cache": {}}

    def _get_candidate(self, index: int) -> Candidate:
        if index in self._cache:
            return self._cache[index]
        formula = self.get_formula(index)
        # The enumerator knows the formula's derivation, which a grammar read from text is slow to find.
        problem = replace(self._problem, explicit_log_priors={formula: float(self.log_priors[index])})
        candidate = problem.score(formula, HASHED_FIT)
        if len(self._cache) < MAX_CACHED_COUNT:
            self._cache[index] = candidate
        return candidate

    def find_pareto_front(self) -> list[int]:
        indices, smallest_size = [], math.inf
        order = np.argsort(self.losses, kind="stable")
        for index, leaf_count in zip(order.tolist(), self._leaf_counts[order].tolist(), strict=True):
            # The number of leaves rules out nearly every formula without building it.
            if 2 * leaf_count <= smallest_size and (size := self.get_formula(index).size) < smallest_size:
                smallest_size = size
                indices.append(index)
        return find_pareto_front({index: (self[index].size, self[index].fit.loss) for index in indices})

    def add_curves(self, curves: Sequence[Candidate]) -> CandidateSet:
        """Add `curves`, each of which absorbs the formulas that only reparametrize it."""
        tied = (
            {*range(min(EXACT_FIT_COUNT, len(self)))}
            if any(c.fit.is_within_resolution for c in curves)
            else set()
        )
        for curve in curves:
            tied.update(
                np.flatnonzero(np.abs(self.losses - curve.fit.loss) < LOSS_TOLERANCE)[
                    :MAX_TIED_COUNT
                ].tolist()
            )
        merged = merge_named_candidates(
            CandidateSet(self.evidence, map(self.__getitem__, sorted(tied))), curves
        )
        return _ExtendedCandidates(self, np.delete(np.arange(len(self)), sorted(tied)), merged)

    def get_formula(self, index: int) -> Formula:
        return self._formulas[int(self._space_indices[index])]


class _ExtendedCandidates(_LazyCandidates):
    """The `kept_indices` of a space, and further candidates."""

    def __init__(self, space: _LazyCandidates, kept_indices: Indices, others: CandidateSet) -> None:
        self.evidence = space.evidence
        self._space, self._others = space, others
        scores = np.concatenate([space.scores[kept_indices], others.scores])
        order = np.argsort(-scores, kind="stable")
        self.scores = scores[order]
        self.log_priors = np.concatenate([space.log_priors[kept_indices], others.log_priors])[order]
        self.losses = np.concatenate([space.losses[kept_indices], others.losses])[order]
        self._sources = np.concatenate([kept_indices, len(space) + np.arange(len(others))])[order]

    def _get_candidate(self, index: int) -> Candidate:
        source = int(self._sources[index])
        return self._space[source] if source < len(self._space) else self._others[source - len(self._space)]

    def find_pareto_front(self) -> list[int]:
        is_eligible = np.isin(self._sources, self._space.find_pareto_front()) | (
            self._sources >= len(self._space)
        )
        indices = np.flatnonzero(is_eligible).tolist()
        return find_pareto_front({index: (self[index].size, self[index].fit.loss) for index in indices})


def select_feasible_candidates(space: CandidateSet, deadline: Deadline) -> tuple[CandidateSet, Floats]:
    """Score the formulas of `space` under the constraints, best first, while one could still matter.

    The scores of `space` ignore the constraints, and so are upper bounds. Those of the rest are returned too.
    """
    feasible: list[Candidate] = []
    best_score, count = -math.inf, 0
    for bound in space.scores[:MAX_CONDITIONED_COUNT].tolist():
        if bound < best_score - LOG_POSTERIOR_WINDOW or (feasible and deadline.has_expired):
            break
        candidate, count = space[count], count + 1
        if candidate.score > -math.inf:
            feasible.append(candidate)
            best_score = max(best_score, candidate.score)
    return CandidateSet(space.evidence, feasible), space.scores[count:]
