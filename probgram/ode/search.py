"""The search for a system: rounds of proposals for each equation, around the best system so far."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from probgram.config import RunConfig
from probgram.inference.search.row_wise import load_search_kernels
from probgram.ode.candidates import (
    SystemCandidate,
    is_same_structure,
)
from probgram.ode.initialization import find_best_fits
from probgram.ode.linearization import Linearization
from probgram.ode.noise import NoiseModel, list_noise_models
from probgram.ode.prior import SystemPrior
from probgram.ode.proposals import (
    Method,
    run_proposal_task,
)
from probgram.ode.search_state import SearchState
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import Shooting
from probgram.ode.smoothing import Reference
from probgram.ode.system import System, build_system, parse_right_sides
from probgram.runtime.deadline import Deadline
from probgram.runtime.progress import Progress
from probgram.runtime.workers import Workers

MAX_ROUND_COUNT = 12  # without max_time
ROW_WISE_ROUND_COUNTS = (1, 3)  # that must leave the best system as it is, if it fits the data and if not
FINAL_TIME_FRACTION, MAX_FINAL_SECONDS = 0.15, 3.0


@dataclass(frozen=True, eq=False)
class SearchResult:
    candidates: list[SystemCandidate]  # the best first, with named parameters
    has_converged: bool


def search_systems(
    shooting: Shooting,
    models: Sequence[NoiseModel],
    template: System,
    prior: SystemPrior,
    run: RunConfig,
    deadline: Deadline,
) -> SearchResult:
    """Search for the right-hand sides `prior.searched_indices` of `template`."""
    search_deadline = deadline.reserve_seconds(
        min(FINAL_TIME_FRACTION * deadline.remaining_seconds, MAX_FINAL_SECONDS)
    )
    workers = Workers(run.n_jobs, load_ode_kernels)
    state = SearchState(shooting, models, template, prior, run, search_deadline)
    round_count = MAX_ROUND_COUNT if deadline.end_time == math.inf else None
    method, total_seconds = Method.INTEGRAL, search_deadline.remaining_seconds
    stable_methods: list[Method] = []  # of the latest rounds, which left the best structure as it was
    with Progress("Searching", run.progress) as progress:
        for index in itertools.islice(itertools.count(), round_count):
            previous, tasks = state.best.system, state.plan_tasks(method, index)
            state.add_results(tasks, list(workers.map(run_proposal_task, tasks, deadline)))
            if search_deadline.has_expired:
                break
            stable_methods = [*stable_methods, method] * is_same_structure(previous, state.best.system)
            fraction = (
                (index + 1) / round_count
                if round_count
                else 1 - search_deadline.remaining_seconds / total_seconds
            )
            progress.update(fraction, "; ".join(map(str, state.best.system.formulas)))
            if stable_methods.count(Method.ROW_WISE) >= ROW_WISE_ROUND_COUNTS[not state.fits_data]:
                break
            # The cheapest method that has not yet failed on this system comes next.
            method = next((one for one in Method if one not in stable_methods), Method.ROW_WISE)
    is_stable = is_same_structure(previous, state.best.system) and bool(stable_methods)
    candidates, is_complete = state.finish_candidates(deadline)
    return SearchResult(candidates, is_stable and is_complete)


@cache
def load_ode_kernels(includes_search: bool = True) -> None:
    """Compile the kernels that fitting and searching systems call, or load them from the cache."""
    series = TimeSeries.from_user_input({"t": [0, 1, 2, 3, 4], "x": [9, 5, 3, 2, 1]}, "t", ["x"])
    system = build_system({"x": 1}, parse_right_sides({"x": (1, "-k*x")}, ["x"]), ["t"])
    shooting = Shooting(series, system.states, list_noise_models("constant", series, system.states)[0])
    with np.errstate(all="ignore"):
        find_best_fits(
            shooting, system, reference := Reference.from_splines(series, system.states), {}, Deadline()
        )
        Linearization(shooting, reference, system)
    if includes_search:
        load_search_kernels()
