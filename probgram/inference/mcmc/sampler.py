"""Runs the chains through three stages: independent exploration, warm-up with jumps, and sampling."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from probgram.expression.tree import Formula
from probgram.inference.forward.base import ROW_WISE
from probgram.inference.mcmc import chain as mcmc
from probgram.inference.mcmc.archive import Archive, find_simplest_forms
from probgram.inference.mcmc.moves import MOVES
from probgram.inference.mcmc.subtree_proposal import SubtreeProposal
from probgram.inference.mcmc.target import Target
from probgram.inference.problem import Candidate, Problem
from probgram.runtime.deadline import Deadline
from probgram.runtime.seeds import make_rng
from probgram.runtime.workers import Workers

PRIOR_SAMPLE_COUNT = 100  # formulas that adapt the proposal and start the chains
INDEPENDENT_DRAWS = 50  # per chain, like the next three
WARM_UP_DRAWS = 200
MIN_DRAWS_PER_ROUND = 500
EXTRA_DRAWS_PER_ROUND = 25  # to replace discarded draws of equivalent forms
MAX_ROUNDS = 40
MAX_RESTARTS = 3
MIN_RESTART_SECONDS = 0.5  # the remaining time that a restart needs
MIN_SEGMENT_SECONDS = 0.02
NEW_MODE_WINDOW = 2.0  # nats below the best score, within which a formula must join the archive
NEW_MODE_FREQUENCY = 0.01  # the fraction of the draws above which it must, too


class Sampler:
    """One seed gives one result on any number of cores, as each chain carries its own generator."""

    def __init__(
        self,
        problem: Problem,
        modes: Sequence[Candidate],
        chain_count: int,
        seed: int,
        workers: Workers,
        curves: Sequence[Candidate] = (),
    ) -> None:
        """`modes` are the search's candidates, best first."""
        target = Target(problem, modes, curves)
        # The chains start overdispersed, from the prior. A small max_size may leave only `modes`.
        prior_samples = problem.grammar.sample(PRIOR_SAMPLE_COUNT, seed)
        starts = [mcmc.State(formula, target.log_prior(formula)) for formula in prior_samples]
        starts = [state for state in starts if state.log_prior > -math.inf]
        examples = [state.formula for state in starts]
        examples += [mode.formula for mode in modes[: PRIOR_SAMPLE_COUNT // 4]]
        proposal = SubtreeProposal(problem.grammar, examples)
        self.kernel = mcmc.Kernel(target, proposal, MOVES, mcmc.compute_inverse_temperatures(target))
        self._workers = workers
        self.candidates = {mode.key: target.score_formula(mode.formula) for mode in modes}
        starts = starts or [mcmc.State(mode.formula, mode.log_prior) for mode in self.candidates.values()]
        self.candidates |= target.curves
        rngs = [Random(make_rng(seed, 1, index).bytes(16)) for index in range(chain_count)]
        self.chains = [mcmc.Chain(rng, rng.choices(starts, k=mcmc.HOT_REPLICA_COUNT + 1)) for rng in rngs]
        self.independent_formulas: list[list[Formula]] = []  # what each chain visited before any jump
        self.was_truncated = False
        self._discard_draws()

    def explore_independently(self, deadline: Deadline) -> None:
        """Make local moves only, on the surrogate's rows, so that the chains share no information."""
        target = self.kernel.target
        problem = replace(target.problem, evidence=target.surrogate, forward_model=ROW_WISE)
        kernel = replace(self.kernel, target=Target(problem))
        reported = self._advance_chains(kernel, [INDEPENDENT_DRAWS] * len(self.chains), deadline)
        self.independent_formulas = [[each.formula for each in by_key.values()] for by_key in reported]

    def warm_up(self, deadline: Deadline) -> None:
        self._rebuild_archive()
        self._extend_chains([WARM_UP_DRAWS] * len(self.chains), deadline)
        self._rebuild_archive()

    def collect_draws(self, draw_count: int, deadline: Deadline, report: Callable[[float], None]) -> None:
        """Run until each chain has `draw_count` retained draws. A new mode restarts the count."""
        restart_count = 0
        round_size = max(MIN_DRAWS_PER_ROUND, draw_count // 8)
        for _ in range(MAX_ROUNDS):
            missing = [min(max(draw_count - len(draws), 0), round_size) for draws in self.select_draws()]
            if not any(missing):
                return
            counts = [count + EXTRA_DRAWS_PER_ROUND if count else 0 for count in missing]
            self._extend_chains(counts, deadline)
            can_restart = restart_count < MAX_RESTARTS and deadline.remaining_seconds > MIN_RESTART_SECONDS
            if can_restart and self._has_new_mode():
                self._rebuild_archive()
                restart_count += 1
            report(min(map(len, self._draws)) / draw_count)
            if deadline.has_expired:
                return

    def select_draws(self) -> list[list[mcmc.Draw]]:
        """Return each chain's draws, except those of formulas with a simpler equivalent form."""
        keys = {candidate.key for candidate in find_simplest_forms(self.candidates.values()).values()}
        return [[(key, rate) for key, rate in draws if key in keys] for draws in self._draws]

    def _advance_chains(
        self, kernel: mcmc.Kernel, counts: list[int], deadline: Deadline
    ) -> list[dict[str, Candidate]]:
        """Add `counts` draws. The remaining time is divided equally, so that every chain gets some."""
        reported: list[dict[str, Candidate]] = [{} for _ in self.chains]
        while any(counts) and not deadline.has_expired:
            pending = [i for i, count in enumerate(counts) if count]
            seconds = max(deadline.remaining_seconds / len(pending), MIN_SEGMENT_SECONDS)
            tasks = [mcmc.ChainTask(kernel, self.chains[i], counts[i], seconds, deadline) for i in pending]
            segments = self._workers.map(mcmc.run_chain_segment, tasks, deadline)
            for i, (chain, draws, candidates) in zip(pending, segments, strict=False):
                self.chains[i] = chain
                self._draws[i] += draws
                counts[i] -= len(draws)
                reported[i] |= candidates
        self.was_truncated |= any(counts)
        return reported

    def _extend_chains(self, counts: list[int], deadline: Deadline) -> None:
        """Advance the chains on the posterior, and record the candidates that they report."""
        likelihoods = self.kernel.target.problem.evidence.likelihoods
        for reported in self._advance_chains(self.kernel, counts, deadline):
            for key, candidate in reported.items():
                if key not in self.candidates and candidate.score > -math.inf:
                    # A worker's fit has its own copy of the likelihood.
                    fit = replace(candidate.fit, likelihood=likelihoods[candidate.fit.likelihood.name])
                    self.candidates[key] = replace(candidate, fit=fit)

    def _has_new_mode(self) -> bool:
        """A chain seldom jumps from a formula outside the archive, so even a poor one can trap it."""
        archive = self.kernel.archive
        visits = Counter(key for draws in self._draws for key, _ in draws)
        max_visits = NEW_MODE_FREQUENCY * visits.total()
        return any(
            self.candidates[key].score > archive.best_score - NEW_MODE_WINDOW or visits[key] > max_visits
            for key in self.candidates.keys() - archive.formulas.keys()
        )

    def _rebuild_archive(self) -> None:
        self.kernel = replace(self.kernel, archive=Archive(self.candidates.values()))
        self._discard_draws()

    def _discard_draws(self) -> None:
        self._draws: list[list[mcmc.Draw]] = [[] for _ in self.chains]
        for chain in self.chains:
            chain.proposed.clear()
            chain.accepted.clear()
