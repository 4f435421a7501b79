"""A posterior over a whole space. Only the equations that are accessed are ever made."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas

from probgram.data.columns import Floats
from probgram.diagnostics.fixed_numbers import compute_release_probabilities
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.candidates import CandidateSet
from probgram.inference.problem import Candidate
from probgram.results.equation import Equation
from probgram.results.fit_notes import describe_fit_problems
from probgram.results.posterior import Posterior
from probgram.runtime.files import FilePath

MAX_RELEASED_COUNT, MIN_RELEASED_PROBABILITY = 60, 1e-4  # of equations that can widen each other's errors
MAX_SAVED_COUNT = 1000
MAX_FRAME_COUNT = 10_000  # by default; also the number of equations that are cached


def _make_equation(
    evidence: MarginalLikelihood, candidate: Candidate, probability: float, release_probability: float
) -> Equation:
    equation = Equation(evidence, candidate, probability, candidate.notes, release_probability)
    if candidate.is_user_formula:
        return replace(equation, notes=(*equation.notes, *describe_fit_problems(equation)))
    return equation


@dataclass(eq=False, repr=False)
class LazyEquations(Sequence[Equation]):
    """The equations of `candidates`, in `order`."""

    candidates: CandidateSet
    order: NDArray[np.intp]
    probabilities: Floats
    _cache: dict[int, Equation] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def _release_probabilities(self) -> list[float]:
        """Those of the leading equations."""
        probabilities = [
            p for p in self.probabilities[:MAX_RELEASED_COUNT].tolist() if p > MIN_RELEASED_PROBABILITY
        ]
        leading = [self.candidates[index] for index in self.order[: len(probabilities)].tolist()]
        return compute_release_probabilities(leading, probabilities)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[one] for one in index]
        if index in self._cache:
            return self._cache[index]
        candidate, release_probabilities = (
            self.candidates[int(self.order[index])],
            self._release_probabilities,
        )
        equation = _make_equation(
            self.candidates.evidence,
            candidate,
            float(self.probabilities[index]),
            release_probabilities[index] if index < len(release_probabilities) else 0.0,
        )
        if index < MAX_FRAME_COUNT:
            self._cache[index] = equation
        return equation


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Posterior):
    """The result of `rank`: a `Posterior` with a few more attributes.

    Attributes
    ----------
    listed : int
        The number of formulas in the space, including those that are undefined or were dropped.
    coverage : float
        A lower bound on the prior probability of the space.
    dropped_mass : float
        With `top`, an upper bound on the probability of the formulas that were dropped early.
    """

    equations: LazyEquations
    listed: int = 0
    coverage: float = 0.0
    dropped_mass: float = 0.0

    @property
    def probabilities(self) -> Floats:
        """The probabilities of all the equations, in order."""
        return self.equations.probabilities

    @cached_property
    def front(self) -> list[Equation]:
        """The best fit at each size that fits better than every smaller one, smallest first."""
        positions = np.argsort(self.equations.order)
        return [self[int(positions[index])] for index in self.equations.candidates.find_pareto_front()]

    def to_frame(self, count: int | None = MAX_FRAME_COUNT) -> pandas.DataFrame:
        """Tabulate the most probable equations, with the columns of `Posterior.to_frame`.

        Parameters
        ----------
        count : int or None, default 10000
            The number of rows; None for all.

        Returns
        -------
        pandas.DataFrame
        """
        return Posterior(self.equations[:count]).to_frame()

    def save(self, path: FilePath) -> None:
        """Write the thousand most probable equations and the front, as JSON that `probgram.load` reads.

        Parameters
        ----------
        path : str or path-like
        """
        kept = {equation.formula: equation for equation in (*self.top(MAX_SAVED_COUNT), *self.front)}
        equations = sorted(kept.values(), key=lambda equation: -equation.probability)
        notes = self.notes
        if len(kept) < len(self):
            rest = max(1 - sum(equation.probability for equation in equations), 0.0)
            notes += (f"{len(kept):,} equations were saved. The rest held {rest:.2%} of the probability.",)
        Posterior(
            equations, self.disagreement, notes, None, self.is_approximate, has_catch_all=self.has_catch_all
        ).save(path)
