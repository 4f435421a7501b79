"""Samples formulas: a search finds the modes, and chains that jump between them give the probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from probgram.config import RunConfig
from probgram.expression.constructors import ONE, make_sum
from probgram.fitting.initialization import fit_from_scratch
from probgram.inference.candidates import CandidateSet
from probgram.inference.chains import compute_mixing
from probgram.inference.forward.shifted import find_origins
from probgram.inference.mcmc.sampler import Sampler
from probgram.inference.mcmc.summary import has_mixed, summarize_draws
from probgram.inference.problem import Problem
from probgram.inference.result import Convergence, InferenceResult, Termination
from probgram.inference.search.engine import load_engine_kernels, search_with_curves
from probgram.inference.search.row_wise import load_search_kernels
from probgram.inference.standard_curves.merging import merge_named_candidates
from probgram.inference.surrogates.shifted import shift_problem
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.errors import InputError, check_counts
from probgram.runtime.progress import Progress
from probgram.runtime.timeout import call_with_deadline
from probgram.runtime.workers import Workers

SEARCH_TIME_FRACTION = 0.7  # of the remaining time, at most; likewise the next two
INDEPENDENT_TIME_FRACTION = 0.15
WARM_UP_TIME_FRACTION = 0.3
THINNINGS = (1, 2, 4)  # chains that have not mixed run this many times as long
SUMMARY_SECONDS = 0.1  # reserved for the diagnostics
MAX_DRAWS = 10**7  # in all chains
MAX_CHAINS = 1000


@dataclass(frozen=True)
class SamplerConfig:
    draws: int
    chains: int

    def __post_init__(self) -> None:
        check_counts(draws=self.draws, chains=self.chains)
        if self.draws * self.chains > MAX_DRAWS or self.chains > MAX_CHAINS:
            raise InputError(f"The limit is {MAX_CHAINS:,} chains and {MAX_DRAWS:,} draws in all. Use fewer.")


def sample_problem(
    problem: Problem, deadline: Deadline, run: RunConfig, config: SamplerConfig
) -> InferenceResult:
    searched = search_with_curves(problem, (), deadline.take_fraction(SEARCH_TIME_FRACTION), run)
    origins = {} if problem.data.groups else find_origins(problem.data)
    # The chains follow one forward model: that of the best candidate.
    is_shifted = bool(origins) and searched.candidates.best.structure is not None
    modes = [
        candidate
        for candidate in searched.candidates
        if candidate.formula.variables.isdisjoint(origins) or (candidate.structure is not None) == is_shifted
    ]
    modes_result = replace(searched, candidates=CandidateSet(problem.evidence, modes))
    sampled_problem = shift_problem(problem) if is_shifted else problem
    result = run_chains(sampled_problem, modes_result, deadline, run, config)
    note = "These are the search's probabilities, not draws."
    return result or InferenceResult(
        merge_named_candidates(searched.candidates, searched.curves),
        Termination.from_deadline(deadline),
        Convergence.NO_DRAWS,
        (note,),
    )


def run_chains(
    problem: Problem, searched: InferenceResult, deadline: Deadline, run: RunConfig, config: SamplerConfig
) -> InferenceResult | None:
    """Sample `problem`, given a search's result on it. Return None if there was no time to draw."""
    deadline = deadline.subtract_seconds(SUMMARY_SECONDS)
    result = None
    with Progress("Sampling", run.progress) as progress:
        workers = Workers(run.n_jobs, load_search_kernels, config.chains)
        try:
            sampler = call_with_deadline(
                deadline,
                Sampler,
                problem,
                searched.candidates,
                config.chains,
                run.seed,
                workers,
                searched.curves,
            )
        except DeadlineExceeded:
            return None
        sampler.explore_independently(deadline.take_fraction(INDEPENDENT_TIME_FRACTION))
        sampler.warm_up(deadline.take_fraction(WARM_UP_TIME_FRACTION))
        for thinning in THINNINGS:
            sampler.collect_draws(config.draws * thinning, deadline, progress.update)
            result = summarize_draws(sampler, searched, config.draws, thinning) or result
            if deadline.has_expired or not (result and result.chains) or has_mixed(result.chains):
                break
    was_truncated = deadline.was_interrupted or sampler.was_truncated
    was_truncated |= searched.termination is not Termination.COMPLETED
    return result and replace(result, termination=Termination.from_deadline(deadline, was_truncated))


def load_sampler_kernels(problem: Problem) -> None:
    """Compile the kernels that sampling `problem` calls, or load them from the cache."""
    compute_mixing(np.eye(4))  # imports ArviZ's statistics before the time limit is divided
    load_engine_kernels(problem)
    fit_from_scratch(problem.evidence.select_rows(np.arange(2)), make_sum([ONE]))
