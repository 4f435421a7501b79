"""The bounded space of formulas that `rank` scores, and a table of their scores."""

import contextlib
import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.expression.tree import Formula
from probgram.grammar.enumeration import FormulaEnumerator
from probgram.inference.problem import Problem
from probgram.runtime.deadline import Deadline, DeadlineExceeded

FALLBACK_COUNT = 200  # simplest formulas, scored if the deadline expires before the enumeration starts
FALLBACK_SECONDS = 0.4  # reserved for scoring them
FALLBACK_SECONDS_PER_ROW = 4e-7

# The last complete enumeration, by grammar and bounds, so that a loop over data sets enumerates only once.
_enumerator_cache: dict[tuple[object, ...], FormulaEnumerator] = {}


class FormulaSpace:
    """Iteration enumerates the formulas and assigns their indices. Added formulas follow them."""

    def __init__(
        self, problem: Problem, max_depth: int | None, count: int | None, deadline: Deadline
    ) -> None:
        self.problem = problem
        self._count = count
        self._key = (problem.grammar, problem.max_size, max_depth, count)
        self._enumerate = partial(problem.grammar.listing, problem.max_size, max_depth=max_depth)
        deadline = deadline.reserve_seconds(FALLBACK_SECONDS + FALLBACK_SECONDS_PER_ROW * len(problem.data))
        self._enumerator = _enumerator_cache.get(self._key) or self._enumerate(count=count, deadline=deadline)
        self._added: list[Formula] = []
        self.log_priors = array("d")
        self.is_complete = False

    def __iter__(self) -> Iterator[Formula]:
        with contextlib.suppress(DeadlineExceeded):
            yield from self._generate_formulas()
            self.is_complete = True
            _enumerator_cache.clear()
            _enumerator_cache[self._key] = self._enumerator
        if not (self.is_complete or self.log_priors):
            self._enumerator = self._enumerate(count=min(self._count or FALLBACK_COUNT, FALLBACK_COUNT))
            yield from self._generate_formulas()

    def _generate_formulas(self) -> Iterator[Formula]:
        for formula, log_prior in self._enumerator:
            self.log_priors.append(log_prior + self.problem.compute_log_prior_odds(formula))
            yield formula

    def __len__(self) -> int:
        """The number of enumerated formulas, without the added ones."""
        return len(self.log_priors) - len(self._added)

    def __getitem__(self, index: int) -> Formula:
        return self._enumerator[index] if index < len(self) else self._added[index - len(self)]

    def truncate_formulas(self, count: int) -> None:
        """Keep the first `count` formulas. The deadline expired before the others were scored."""
        self.is_complete &= count == len(self)
        del self.log_priors[count:]

    def add_formulas(self, log_priors: Mapping[Formula, float]) -> Indices:
        self._added += log_priors
        self.log_priors.extend(log_priors.values())
        return np.arange(len(self.log_priors) - len(log_priors), len(self.log_priors))

    @property
    def leaf_counts(self) -> Indices:
        """A lower bound on each formula's number of variables and numbers."""
        return np.concatenate([self._enumerator.leaf_counts[: len(self)], np.ones(len(self._added), np.intp)])

    @property
    def prior_mass(self) -> float:
        """The prior probability of the enumerated formulas, by the grammar alone."""
        return math.fsum(map(math.exp, self._enumerator.log_priors[: len(self)]))

    @property
    def estimated_count(self) -> int:
        """The total of a progress bar. While it is unknown, it exceeds the number enumerated."""
        return max(len(self), 1) if self.is_complete else self._count or len(self) + 100_000


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """One row for each scored formula of `space`, in any order."""

    space: FormulaSpace
    indices: Indices  # into `space`
    log_priors: Floats
    log_evidences: Floats
    losses: Floats

    @classmethod
    def from_output(cls, space: FormulaSpace, output: Floats, indices: Indices | None = None) -> ScoreTable:
        """`output` is that of `Problem.score_batch` for a prefix of `indices`, by default of the space."""
        indices = np.arange(output.shape[1]) if indices is None else indices[: output.shape[1]]
        return cls(space, indices, np.array(space.log_priors)[indices], *output)

    def __add__(self, other: ScoreTable) -> ScoreTable:
        return ScoreTable(self.space, *map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    def select_rows(self, rows: Indices) -> ScoreTable:
        return ScoreTable(self.space, *(column[rows] for column in self._columns))

    def get_formula(self, row: int) -> Formula:
        return self.space[int(self.indices[row])]

    @property
    def scores(self) -> Floats:
        return self.log_priors + self.log_evidences

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.indices, self.log_priors, self.log_evidences, self.losses


def argsort_above(values: Floats, threshold: float) -> Indices:
    """Return the indices of the `values` above `threshold`, in order of decreasing value."""
    return np.argsort(-values, kind="stable")[: np.count_nonzero(values > threshold)]
