"""The search on a problem whose formulas are evaluated row by row."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from probgram.config import RunConfig
from probgram.expression.constructors import ONE, make_sum
from probgram.expression.tree import Formula
from probgram.inference.candidates import CandidateSet
from probgram.inference.problem import Problem
from probgram.inference.result import Convergence, InferenceResult, Termination
from probgram.inference.search.config import DEFAULT_CONFIG, SearchConfig
from probgram.inference.search.device import get_jax_device
from probgram.inference.search.full_data_scores import score_on_all_rows
from probgram.inference.search.moves.univariate_library import fit_curves
from probgram.inference.search.restart import RestartTask, run_restart
from probgram.inference.search.state import SearchState
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.progress import Progress
from probgram.runtime.workers import DEFAULT_CONCURRENT_TASKS, Workers, get_worker_count, run_single_threaded


def search_row_wise(
    problem: Problem,
    starts: Sequence[Formula],
    deadline: Deadline,
    *,
    run: RunConfig,
    config: SearchConfig = DEFAULT_CONFIG,
    max_rounds: int | None = None,
    curve_score: float = -math.inf,
) -> InferenceResult:
    """Search `problem`, building on `starts`, which have no named parameters.

    `curve_score` is that of a standard curve that leaves only noise, on the rows that restarts compare.
    """
    n_jobs = run.n_jobs
    if problem.device != "cpu":
        get_jax_device(problem.device)
        n_jobs = 1  # JAX gives most of a GPU's memory to one process
    # Only a time limit makes the amount of work depend on the machine.
    if max_rounds is None and deadline.end_time < math.inf:
        config = replace(config, width=math.ceil(get_worker_count(n_jobs) / DEFAULT_CONCURRENT_TASKS))
    workers = Workers(n_jobs, load_search_kernels, config.width * DEFAULT_CONCURRENT_TASKS)
    if max_rounds is None and deadline.end_time == math.inf:
        max_rounds = config.max_rounds
    subsample = problem.subsample_rows(config.max_search_row_count, run.seed)
    state = SearchState(replace(subsample, is_provisional=True), config, run.seed, starts, curve_score)
    rescoring_seconds = config.rescoring_seconds + config.rescoring_seconds_per_row * len(problem.data)
    search_deadline = deadline if subsample is problem else deadline.reserve_seconds(rescoring_seconds)
    with Progress("Searching", run.progress) as progress:
        was_cut_short = _run_rounds(state, workers, search_deadline, progress, max_rounds, config)
        candidates, is_rescored = score_on_all_rows(problem, state.candidates, config, run.seed, deadline)
    if not candidates:
        raise InputError(
            f"No formula that the grammar allows {problem.describe_requirement()}."
            " Allow more, or larger ones."
        )
    convergence = Convergence.CONVERGED if is_rescored else Convergence.NOT_RESCORED
    if not state.is_confirmed():
        convergence = Convergence.RESTARTS_DISAGREE
    termination = Termination.from_deadline(deadline, was_cut_short or not is_rescored)
    return InferenceResult(CandidateSet(problem.evidence, candidates), termination, convergence)


def _run_rounds(
    state: SearchState,
    workers: Workers,
    deadline: Deadline,
    progress: Progress,
    max_rounds: int | None,
    config: SearchConfig,
) -> bool:
    """Run rounds until the state converges. Return whether the deadline ended them instead."""
    total_seconds = max(deadline.remaining_seconds, 1e-9)
    for round_index, tasks in enumerate(itertools.islice(state.generate_rounds(deadline), max_rounds)):
        results = workers.map(run_restart, tasks, deadline)
        was_solved = state.is_solved()
        for index, (task, candidates) in enumerate(zip(tasks, results, strict=False)):
            state.record_result(task, candidates)
            if max_rounds:
                fraction_done = (round_index + index / len(tasks)) / max_rounds
            else:
                fraction_done = 1 - deadline.remaining_seconds / total_seconds
            progress.update(fraction_done, str(state.candidates.best.formula) if state.candidates else "")
            if state.is_solved() and not was_solved and len(tasks) > 2:
                break
        if not state.candidates and deadline.has_expired:  # the first restart's worker was not waited for
            state.record_result(tasks[0], run_single_threaded(run_restart, tasks[0]))
        if deadline.subtract_seconds(config.min_round_seconds).has_expired:
            return True
        is_out_of_rounds = deadline.end_time == math.inf and round_index + 1 >= config.max_few_row_rounds
        if state.has_converged() or (is_out_of_rounds and state.is_limited_by_noise()):
            break
    return False


@cache
def load_search_kernels() -> None:
    """Compile every kernel that a row-wise search calls, or load it from the cache."""
    x = np.arange(1.0, 7.0)
    run_single_threaded(
        run_restart,
        RestartTask(Problem.from_user_input(x, x**2 + x % 2, functions=[]), DEFAULT_CONFIG, len(x)),
    )
    fit_curves([make_sum([ONE])], x, x, x, 0, DEFAULT_CONFIG)
