"""One local search from start to finish, as a task that any worker can run."""

import heapq
import math
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from probgram.expression.tree import Formula
from probgram.inference.problem import Candidate, Problem
from probgram.inference.search.archive import Archive, QueueItem
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.implicit import Relation, solve_relation, transform_problem
from probgram.inference.search.local_search import LocalSearch
from probgram.inference.search.refinement import prune_candidates, refine_candidates
from probgram.inference.search.subsample import Subsample, Weighting
from probgram.runtime.deadline import Deadline
from probgram.runtime.seeds import make_rng


@dataclass(frozen=True, eq=False)
class RestartTask:
    problem: Problem
    config: SearchConfig
    row_count: int
    seed: int = 0
    index: int = 0
    work: int = 1  # the maximum number of formulas that it expands
    weighting: Weighting = Weighting.UNIFORM
    temperature: float = 1.0
    # It informs the rows and their weights, the columns, an oracle and the effort on snapping, but no start.
    best_candidate: Candidate | None = None
    starts: tuple[Formula, ...] = ()
    deadline: Deadline = field(default_factory=Deadline)
    worst_row_count: int = 0  # of its rows, that are those which the best candidate fits worst
    tree_fraction: float = 0.0  # of its work, that goes to the compiled search
    relation: Relation | None = None  # for which it searches a formula, to solve that for the target

    @property
    def is_independent(self) -> bool:
        """Whether it may confirm the best candidate. The compiled search may keep its first formula."""
        return not (self.starts or self.relation or self.tree_fraction)


def run_restart(task: RestartTask) -> list[Candidate]:
    """Return the restart's candidates, scored on all rows of its problem, best first."""
    config, best = task.config, task.best_candidate
    if task.index > 0 and task.deadline.subtract_seconds(config.min_restart_seconds).has_expired:
        return []
    rng = make_rng(task.seed, task.index)
    with np.errstate(all="ignore"):
        if relation := task.relation:
            transformed = transform_problem(task.problem, relation, rng, config)
            found = _search_formulas(replace(task, problem=transformed, best_candidate=None), rng)
            formulas = solve_relation(task.problem, relation, found, config)
        else:
            formulas = _search_formulas(task, rng)
        if not formulas:
            return []
        candidates = refine_candidates(
            task.problem, formulas, config, task.deadline, best.score if best else -math.inf
        )
        return list(prune_candidates(candidates, config))


def _search_formulas(task: RestartTask, rng: np.random.Generator) -> list[Formula]:
    config, best = task.config, task.best_candidate
    deadline = task.deadline.subtract_seconds(config.refinement_seconds)
    sample = Subsample.from_problem(
        replace(task.problem, has_plain_prior=True),
        task.row_count,
        task.weighting,
        best.fit if best else None,
        rng,
        config,
        task.worst_row_count,
    )
    # A restart that searches trees leaves the costly initial formulas to the others.
    breadth = min(task.index / config.full_breadth_index, 1.0 - task.tree_fraction)
    search = LocalSearch(sample, rng, breadth, task.temperature)
    search.fit_initial_formulas(task.starts, deadline if task.index > 0 else task.deadline)
    greediness = config.continuation_greediness if task.starts else config.fresh_greediness
    tree_work = round(task.tree_fraction * task.work)
    work = task.work - tree_work
    search.run_steps(work, max(work // 2, config.min_stalled_iterations), greediness, deadline)
    search.run_tree_steps(tree_work, not (best or task.relation), deadline)
    return select_formulas(search.archive, len(task.problem.data), config)


def select_formulas(archive: Archive, row_count: int, config: SearchConfig) -> list[Formula]:
    """Select the best formulas, those that `row_count` rows and snapping could favour, and simple ones."""
    items = sorted(archive.items_by_key.values())
    row_ratio = min(row_count / len(archive.sample.evidence.data), config.max_row_ratio)

    def estimate_full_data_priority(item: QueueItem) -> float:
        return (
            row_ratio * item.fit.loss + item.complexity - config.snapping_gain_per_parameter * item.fit.rank
        )

    selected = items[: config.best_count]
    selected += [item for item in items if item.is_feasible][: config.best_count]
    selected += heapq.nsmallest(
        config.promising_count, items[config.best_count :], estimate_full_data_priority
    )
    selected = [
        item
        for item in selected
        if item.fit.loss < items[0].fit.loss + config.max_selected_loss_excess or not items[0].is_feasible
    ]
    lowest_loss = math.inf
    loss_range = min(items, key=attrgetter("complexity")).fit.loss - items[0].fit.loss if items else 0.0
    min_decrease = max(config.min_simple_loss_decrease, loss_range / config.max_simple_count)
    for item in sorted(items, key=attrgetter("complexity")):
        if item.complexity < items[0].complexity and item.fit.loss < lowest_loss - min_decrease:
            selected.append(item)
            lowest_loss = item.fit.loss
    return list(dict.fromkeys(item.fit.formula for item in selected))
