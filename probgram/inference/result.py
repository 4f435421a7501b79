"""What an engine returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from probgram.data.columns import Floats
from probgram.inference.candidates import CandidateSet
from probgram.inference.chains import Chains
from probgram.inference.problem import Candidate
from probgram.runtime.deadline import Deadline


class Termination(Enum):
    """Why a run ended."""

    COMPLETED = auto()
    TIME_LIMIT = auto()
    INTERRUPTED = auto()

    @classmethod
    def from_deadline(cls, deadline: Deadline, was_cut_short: bool = True) -> Termination:
        if not was_cut_short:
            return cls.COMPLETED
        return cls.INTERRUPTED if deadline.was_interrupted else cls.TIME_LIMIT


class Convergence(Enum):
    """Whether more work could change the result, and why."""

    CONVERGED = auto()
    RESTARTS_DISAGREE = auto()
    NOT_RESCORED = auto()  # on all rows
    SPACE_NOT_SCORED = auto()
    NO_DRAWS = auto()
    TOO_FEW_DRAWS = auto()
    CHAINS_NOT_MIXED = auto()
    CHAINS_NOT_CONFIRMED = auto()


@dataclass(frozen=True, eq=False)
class InferenceResult:
    candidates: CandidateSet
    termination: Termination = Termination.COMPLETED
    convergence: Convergence = Convergence.CONVERGED
    notes: tuple[str, ...] = ()
    log_weights: Floats | None = None  # unnormalized log probabilities, if they are not the scores
    chains: Chains | None = None
    curves: Sequence[Candidate] = ()  # standard curves that are not yet among the candidates

    @property
    def has_converged(self) -> bool:
        return self.convergence is Convergence.CONVERGED


@dataclass(frozen=True, eq=False, kw_only=True)
class EnumerationResult(InferenceResult):
    formula_count: int  # including those that are undefined or were dropped
    coverage: float  # a lower bound on the prior probability of the space
    dropped_mass: float  # an upper bound on the probability of the formulas that were dropped early
