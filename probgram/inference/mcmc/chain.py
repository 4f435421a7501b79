"""One parallel-tempering chain: a cold replica on the posterior, hot replicas, and the acceptance rule."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np

from probgram.expression.tree import Formula
from probgram.inference.mcmc.archive import Archive, is_curve
from probgram.inference.mcmc.exact_constructors import InvalidProposal
from probgram.inference.mcmc.moves import Move
from probgram.inference.mcmc.subtree_proposal import Categorical, SubtreeProposal
from probgram.inference.mcmc.target import Target
from probgram.inference.problem import Candidate
from probgram.runtime.deadline import Deadline, DeadlineExceeded

JUMP = "jump"
COLD_STEPS_PER_DRAW = 5  # local moves, beside one jump and one swap
HOT_STEPS_PER_DRAW = 2  # of one hot replica, in rotation
HOT_REPLICA_COUNT = 4
HOTTEST_ROW_COUNT = 3.0  # the hottest replica weighs the data as this many rows
MAX_HOTTEST_POWER = 0.3  # the bound on its inverse temperature, for short tables
SURROGATE_TOLERANCE = 3.0  # nats of the surrogate's log ratio that the first stage ignores
MAX_FIRST_STAGE_LOG_RATIO = 12.0  # nats
REPORT_WINDOW = 10.0  # nats below the archive's best score, within which a proposed formula is reported

type Draw = tuple[str, float]  # a formula's key, and the acceptance rate since the previous draw


def sample_delayed_acceptance(rng: Random, estimate: float, compute_log_ratio: Callable[[], float]) -> bool:
    """Apply delayed-acceptance Metropolis-Hastings (Christen and Fox 2005), given a log ratio's `estimate`.

    The first stage is an odd function of the estimate, and the second corrects it. So detailed balance
    holds for any estimate, and a poor proposal is seldom fitted on all rows.
    """
    magnitude = min(max(abs(estimate) - SURROGATE_TOLERANCE, 0.0), MAX_FIRST_STAGE_LOG_RATIO)
    first_stage = math.copysign(magnitude, estimate)
    return first_stage > -rng.expovariate(1) and compute_log_ratio() - first_stage > -rng.expovariate(1)


def compute_inverse_temperatures(target: Target) -> list[float]:
    """Compute the hot replicas' powers of the surrogate evidence, densest near the cold replica."""
    row_count = len(target.problem.data)
    hottest = min(HOTTEST_ROW_COUNT / row_count, MAX_HOTTEST_POWER)
    powers = [hottest ** ((k / HOT_REPLICA_COUNT) ** 1.5) for k in range(1, HOT_REPLICA_COUNT + 1)]
    return [min(power * row_count / len(target.surrogate.data), 1.0) for power in powers]


class State(NamedTuple):
    formula: Formula
    log_prior: float


@dataclass(eq=False)
class Chain:
    """A chain's state. Its counters are keyed by a move's name, or by the colder replica of a swap."""

    rng: Random
    replicas: list[State]  # coldest first
    draw_count: int = 0
    proposal_count: int = 0  # in all replicas
    proposed: Counter[str | int] = field(default_factory=Counter)
    accepted: Counter[str | int] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class Kernel:
    """The transition kernel, which all chains share."""

    target: Target
    proposal: SubtreeProposal
    moves: Mapping[str, tuple[Move[Formula], float]]
    inverse_temperatures: list[float]
    archive: Archive = field(default_factory=Archive)


class ChainTask(NamedTuple):
    """A segment of one chain, which any worker can run."""

    kernel: Kernel
    chain: Chain
    draw_count: int
    max_seconds: float
    deadline: Deadline


def run_chain_segment(task: ChainTask) -> tuple[Chain, list[Draw], dict[str, Candidate]]:
    """Advance `task.chain` in place by `task.draw_count` draws, or until its time expires.

    Return the chain, its draws, and the candidates outside the archive that were drawn or in REPORT_WINDOW.
    """
    stepper = _ChainStepper(task)
    deadline = task.deadline.limit_duration(task.max_seconds)
    draws: list[Draw] = []
    with np.errstate(all="ignore"), contextlib.suppress(DeadlineExceeded):
        while len(draws) < task.draw_count and not deadline.has_expired:
            draws.append(stepper.make_draw())
    return task.chain, draws, stepper.candidates


class _ChainStepper:
    def __init__(self, task: ChainTask) -> None:
        self.kernel = task.kernel
        self.chain = task.chain
        self.deadline = task.deadline
        self.candidates: dict[str, Candidate] = {}
        self._move_names = Categorical({name: weight for name, (_, weight) in self.kernel.moves.items()})

    def make_draw(self) -> Draw:
        chain = self.chain
        if self.kernel.inverse_temperatures:
            index = chain.draw_count % len(self.kernel.inverse_temperatures)
            for _ in range(HOT_STEPS_PER_DRAW):
                self._try_move(index + 1, self._move_names.sample_value(chain.rng))
            chain.proposed[index] += 1
            chain.accepted[index] += self._try_swap(index)
        names = [self._move_names.sample_value(chain.rng) for _ in range(COLD_STEPS_PER_DRAW)]
        if self.kernel.archive.formulas:
            names.append(JUMP)
        accepted_names = [name for name in names if self._try_move(0, name)]
        chain.proposed.update(names)
        chain.accepted.update(accepted_names)
        self._score_and_record_state(chain.replicas[0], is_drawn=True)
        chain.draw_count += 1
        return chain.replicas[0].formula.key, len(accepted_names) / len(names)

    def _try_move(self, index: int, name: str) -> bool:
        """Propose the move `name` in replica `index`, and return whether it was accepted."""
        move = self.kernel.archive.propose_jump if name == JUMP else self.kernel.moves[name][0]
        old = self.chain.replicas[index]
        self.chain.proposal_count += 1
        if name != JUMP and is_curve(old.formula):
            return False
        try:
            formula, log_ratio = move(self.kernel.proposal, self.chain.rng, old.formula)
        except InvalidProposal:
            return False
        if formula.key == old.formula.key:
            return name == JUMP  # an independent draw, whereas a local move has had no effect
        new = State(formula, self.kernel.target.log_prior(formula))
        log_ratio = log_ratio + new.log_prior - old.log_prior
        if log_ratio > -math.inf and self._sample_acceptance(index, old, new, log_ratio):
            self.chain.replicas[index] = new
            return True
        return False

    def _try_swap(self, index: int) -> bool:
        """Propose to exchange replicas `index` and `index + 1`, and return whether that was accepted."""
        colder, hotter = self.chain.replicas[index : index + 2]
        if is_curve(colder.formula):
            return False
        hotter_log_ratio = -self.kernel.inverse_temperatures[index] * self._estimate_log_evidence_ratio(
            colder, hotter
        )
        if self._sample_acceptance(index, colder, hotter, hotter_log_ratio):
            self.chain.replicas[index : index + 2] = hotter, colder
            return True
        return False

    def _sample_acceptance(self, index: int, old: State, new: State, offset: float) -> bool:
        """Decide whether replica `index` moves to `new`. `offset` is the log ratio without its evidence."""
        rng = self.chain.rng
        if index > 0:
            power = self.kernel.inverse_temperatures[index - 1]
            return sample_delayed_acceptance(
                rng, 0.0, lambda: offset + power * self._estimate_log_evidence_ratio(old, new)
            )
        is_archived = self.kernel.archive.formulas.keys() >= {old.formula.key, new.formula.key}
        has_curve = is_curve(old.formula) or is_curve(new.formula)  # the surrogate cannot fit one
        estimate = 0.0 if is_archived or has_curve else offset + self._estimate_log_evidence_ratio(old, new)
        return sample_delayed_acceptance(
            rng,
            estimate,
            lambda: offset + self._score_and_record_state(new) - self._score_and_record_state(old),
        )

    def _estimate_log_evidence_ratio(self, old: State, new: State) -> float:
        fit_surrogate = self.kernel.target.fit_surrogate
        return fit_surrogate(new.formula).log_evidence - fit_surrogate(old.formula).log_evidence

    def _score_and_record_state(self, state: State, is_drawn: bool = False) -> float:
        archive = self.kernel.archive
        candidate = self.kernel.target.score_formula(state.formula, self.deadline)
        key = state.formula.key
        if key not in archive.formulas and (is_drawn or candidate.score > archive.best_score - REPORT_WINDOW):
            self.candidates[key] = candidate
        return candidate.log_evidence - archive.penalties.get(key, 0.0)
