"""Sets of candidates: deduplication, the Pareto front, and rescoring on more rows."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.structure import get_structure_key, have_same_structure
from probgram.expression.tree import Formula
from probgram.fitting.grouped_fit import is_shrunk
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.curves import is_same_curve, is_same_loss
from probgram.inference.forward.base import FitConfig
from probgram.inference.problem import Candidate, Problem
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.timeout import call_with_deadline

LOG_POSTERIOR_WINDOW = 20.0  # nats behind the best candidate, within which another could still matter
LOSS_BIN_WIDTH = 0.01  # nats; only candidates in the same or adjacent bins are compared as curves
MIN_FRONT_LOSS_DECREASE = 1e-3  # nats by which a larger formula must fit better to join the Pareto front
SINGLE_STEP_SECONDS_PER_ROW = 7e-7  # for one step of a fit, and the checks on its residuals
SINGLE_STEP_FIT = FitConfig(max_steps=1, explores_choices=False)


class CandidateSet(Sequence[Candidate]):
    """Candidates that were scored on the data of `evidence`, in order of decreasing score."""

    def __init__(self, evidence: MarginalLikelihood, candidates: Iterable[Candidate] = ()) -> None:
        self.evidence = evidence
        self._candidates = sorted(candidates, key=lambda candidate: -candidate.score)

    def __len__(self) -> int:
        return len(self._candidates)

    @overload
    def __getitem__(self, index: int) -> Candidate: ...

    @overload
    def __getitem__(self, index: slice) -> list[Candidate]: ...

    def __getitem__(self, index: Any) -> Any:
        return self._candidates[index]

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._candidates)

    @property
    def best(self) -> Candidate:
        return self[0]

    @cached_property
    def log_priors(self) -> Floats:
        return np.array([candidate.log_prior for candidate in self])

    @cached_property
    def scores(self) -> Floats:
        return np.array([candidate.score for candidate in self])

    @cached_property
    def losses(self) -> Floats:
        return np.array([candidate.fit.loss for candidate in self])

    def merge(self, candidates: Iterable[Candidate]) -> CandidateSet:
        """Return the deduplicated union with `candidates`."""
        return deduplicate_candidates(self.evidence, [*self, *candidates])

    def replace_candidates(
        self, replacements: Mapping[int, Candidate]
    ) -> tuple[CandidateSet, NDArray[np.intp]]:
        """Return the set with `replacements` by index, and the former index of each of its candidates."""
        candidates = [replacements.get(index, candidate) for index, candidate in enumerate(self)]
        order = np.argsort([-candidate.score for candidate in candidates], kind="stable")
        return CandidateSet(self.evidence, candidates), order

    def find_pareto_front(self) -> list[int]:
        """Find the indices of the best fit at each size that fits better than every smaller one."""
        return find_pareto_front({index: (one.size, one.fit.loss) for index, one in enumerate(self)})

    def rescore(
        self, problem: Problem, config: FitConfig, deadline: Deadline, max_count: float = math.inf
    ) -> CandidateSet:
        """Score the best `max_count` candidates that are defined on the rows of `problem`, as time allows."""
        rescored: list[Candidate] = []
        with contextlib.suppress(DeadlineExceeded):
            for candidate in self:
                if len(rescored) >= max_count:
                    break
                new = call_with_deadline(deadline, problem.score, candidate.formula, config, candidate)
                if new.score > -math.inf:
                    rescored.append(new)
        return deduplicate_candidates(problem.evidence, rescored)

    def rescore_single_step(self, problem: Problem) -> CandidateSet:
        """Score the best candidate that is defined on all rows after one step: the result when time is up."""
        for candidate in self:
            restricted = problem.restrict_likelihoods(
                problem.evidence.list_plausible_likelihoods(candidate.fit)
            )
            new = restricted.score(candidate.formula, SINGLE_STEP_FIT, candidate)
            if new.score > -math.inf:
                return CandidateSet(problem.evidence, [new])
        return CandidateSet(problem.evidence)


def deduplicate_candidates(evidence: MarginalLikelihood, candidates: Iterable[Candidate]) -> CandidateSet:
    """Keep the best candidate of each family of curves, unless it has a redundant parameter."""
    ranked = [candidate for candidate in CandidateSet(evidence, candidates) if candidate.score > -math.inf]
    kept: list[Candidate] = []
    kept_by_loss: defaultdict[int, list[Candidate]] = defaultdict(list)
    seen_keys: set[str] = set()
    for candidate in ranked:
        fit = candidate.fit
        is_interpolant = len(fit.parameters) >= len(evidence.data) and not is_shrunk(fit)
        if is_interpolant or fit.initial_formula.key in seen_keys:
            continue
        if _is_rank_deficient(candidate) and (kept or _has_identifiable_equal(candidate, ranked)):
            continue
        seen_keys.add(fit.initial_formula.key)
        loss_bin = 0 if fit.is_within_resolution else round(fit.loss / LOSS_BIN_WIDTH)
        peers = (peer for offset in (-1, 0, 1) for peer in kept_by_loss.get(loss_bin + offset, ()))
        if not any(_is_duplicate(evidence, candidate, peer) for peer in peers):
            kept.append(candidate)
            kept_by_loss[loss_bin].append(candidate)
    return CandidateSet(evidence, kept)


def find_pareto_front(sizes_and_losses: dict[int, tuple[int, float]]) -> list[int]:
    """Find the keys of the Pareto front, smallest size first."""
    front, lowest_loss = [], math.inf
    for key, (_, loss) in sorted(sizes_and_losses.items(), key=itemgetter(1)):
        if loss < lowest_loss - MIN_FRONT_LOSS_DECREASE:
            front.append(key)
            lowest_loss = loss
    return front


def find_representatives(log_priors: Iterable[tuple[Formula, float]]) -> Iterator[tuple[Formula, Formula]]:
    """Pair each formula with its algebraically equivalent form of the highest prior.

    Unlike `deduplicate_candidates` this ignores the data, as the exactness of `rank` and `sample` requires.
    """
    representatives: dict[int, Formula] = {}
    for formula, _ in sorted(log_priors, key=lambda pair: (-round(pair[1], 9), pair[0].key)):
        yield formula, representatives.setdefault(compute_equivalence_key(formula), formula)


def is_same_structure(first: Candidate, second: Candidate) -> bool:
    """Return whether the formulas differ only in which of their numbers are fixed."""
    return have_same_structure(get_structure_key(first.formula), get_structure_key(second.formula))


def _is_rank_deficient(candidate: Candidate) -> bool:
    return candidate.fit.rank < len(candidate.fit.parameters)


def _has_identifiable_equal(candidate: Candidate, others: Iterable[Candidate]) -> bool:
    equals = (other for other in others if is_same_loss(other.fit, candidate.fit))
    return not all(map(_is_rank_deficient, equals))


def _is_duplicate(evidence: MarginalLikelihood, candidate: Candidate, better: Candidate) -> bool:
    """Freeing a fixed number makes a real alternative even if the curve stays. Other additions only pad."""
    is_close = candidate.score > better.score - LOG_POSTERIOR_WINDOW / 2
    if is_close and candidate.fit.rank != better.fit.rank and is_same_structure(candidate, better):
        return False
    return is_same_curve(evidence, candidate.fit, better.fit)
