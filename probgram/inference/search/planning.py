"""Plans the restarts of one round from the candidates so far."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from probgram.expression.tree import VARIABLE, Formula
from probgram.fitting.residuals import check_lack_of_fit, compute_unexplained_fraction
from probgram.inference.candidates import CandidateSet
from probgram.inference.problem import Candidate, Problem
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.implicit import ColumnExchange, Relation, list_target_functions
from probgram.inference.search.restart import RestartTask
from probgram.inference.search.screening import list_usable_columns
from probgram.inference.search.subsample import Weighting
from probgram.runtime.deadline import Deadline

UNIFORM, RELATIVE, BEST_FIT, ORACLE = Weighting
ORACLE_NOISES = ("constant", "relative", "mixed", "robust", "lognormal")  # whose level is a plain sigma
# By the best candidate's likelihood, the weightings that restarts take in turn while it lacks fit.
WEIGHTING_CYCLES = {
    "constant": (UNIFORM, UNIFORM, UNIFORM, RELATIVE, UNIFORM),
    "relative": (RELATIVE, BEST_FIT, UNIFORM, RELATIVE, BEST_FIT),
    "mixed": (RELATIVE, BEST_FIT, UNIFORM, RELATIVE, UNIFORM),
    "robust": (RELATIVE, UNIFORM, BEST_FIT, RELATIVE, UNIFORM),
    **dict.fromkeys(("lognormal", "negative_binomial"), (RELATIVE, BEST_FIT, UNIFORM, RELATIVE, BEST_FIT)),
    **dict.fromkeys(
        ("poisson", "binomial", "beta_binomial"), (BEST_FIT, UNIFORM, BEST_FIT, RELATIVE, UNIFORM)
    ),
}
# Those of the further restarts. Relative weights suit clean data, but magnify constant noise.
CLEAN_CYCLE, NOISY_CYCLE = (UNIFORM, RELATIVE, RELATIVE), (UNIFORM, UNIFORM, RELATIVE)


class RoundPlanner:
    """Numbers the restarts, each of which has its own random stream."""

    def __init__(
        self, problem: Problem, config: SearchConfig, seed: int, starts: Sequence[Formula], deadline: Deadline
    ) -> None:
        self._problem, self._config, self._starts = problem, config, tuple(starts)
        self._template = RestartTask(problem, config, config.restart_row_count, seed, deadline=deadline)
        self._task_indices = itertools.count()
        self._relations: Iterator[Relation] | None = None
        self._has_further_restarts = allows_further_restarts(problem, config)

    def plan_round(self, round_index: int, candidates: CandidateSet) -> list[RestartTask]:
        config = self._config
        count, work = _get_entry(config.rounds, round_index)
        width = config.width if round_index >= config.first_wide_round else 1
        if self._is_imitation(candidates):
            count = max(round(config.lack_of_fit_share * count), min(count, 2))
        tasks = [
            self._plan_restart(round_index, work, position % 2 == 0, candidates)
            for position in range(width * count)
        ]
        for _ in range(width if self._has_further_restarts else 0):
            tasks += self._plan_further_restarts(round_index, work, candidates)
        return sorted(tasks, key=lambda task: -task.row_count * task.work)  # which balances the load

    def plan_simplifications(self, candidates: CandidateSet) -> list[RestartTask]:
        """Plan the round for an exact fit, of which only a shorter form is left to find."""
        config = self._config
        starts = tuple(each.formula for each in candidates[: config.exact_start_count])
        return [
            replace(self._make_tempered_task(config.exact_fit_work, candidates), starts=starts)
            for _ in range(config.exact_restart_count)
        ]

    def _is_imitation(self, candidates: CandidateSet) -> bool:
        """Return whether the best candidate lacks fit, on a table that suits the further restarts."""
        return self._has_further_restarts and bool(candidates and self._check_lack_of_fit(candidates.best))

    def _check_lack_of_fit(self, best: Candidate) -> str | None:
        return check_lack_of_fit(self._problem.evidence, best.fit)

    def _make_task(self, work: int, candidates: CandidateSet) -> RestartTask:
        best = candidates.best if candidates else None
        return replace(self._template, index=next(self._task_indices), work=work, best_candidate=best)

    def _plan_restart(
        self, round_index: int, work: int, is_fresh: bool, candidates: CandidateSet
    ) -> RestartTask:
        config, task = self._config, self._make_task(work, candidates)
        if not (best := task.best_candidate):
            return replace(task, starts=self._starts)
        task = replace(task, starts=() if is_fresh else self._select_starts(candidates))
        row_count = task.row_count if is_fresh else config.continuation_row_count
        residual = compute_unexplained_fraction(self._problem.evidence, best.fit)
        is_moderate = config.clean_data_residual < residual <= config.poor_fit_residual
        if is_moderate and not self._check_lack_of_fit(best):
            # Its residuals are the data's noise, so only small gains are left.
            weighting = UNIFORM if best.fit.likelihood.is_least_squares else BEST_FIT
            return replace(task, weighting=weighting, row_count=row_count)
        weightings = WEIGHTING_CYCLES.get(best.fit.likelihood.name, (UNIFORM,))
        task = replace(task, weighting=weightings[(task.index - 1) % len(weightings)])
        period = config.hot_restart_period
        if residual < config.clean_data_residual or (is_fresh and task.index % period == period // 2):
            return replace(task, temperature=config.high_temperature)
        needs_rows = residual > config.max_imitation_residual and round_index > config.first_wide_round
        return (
            task if self._is_imitation(candidates) and not needs_rows else replace(task, row_count=row_count)
        )

    def _plan_further_restarts(
        self, round_index: int, work: int, candidates: CandidateSet
    ) -> list[RestartTask]:
        """Plan the searches for subexpressions and implicit relations, which find what an imitation hides."""
        config, row_count = self._config, len(self._problem.data)
        tree_count = _get_entry(config.tree_restart_counts, round_index)
        starts = self._select_starts(candidates) if candidates else self._starts

        def plan_tree_restart() -> RestartTask:
            return replace(self._make_tempered_task(work, candidates), starts=starts, tree_fraction=1.0)

        if not candidates:
            return [plan_tree_restart() for _ in range(tree_count if row_count > config.few_row_count else 0)]
        if not self._is_imitation(candidates):
            best = candidates.best
            may_imitate = compute_complexity(best, config) > config.base_complexity
            has_oracle = may_imitate and best.fit.likelihood.name in ORACLE_NOISES
            count = (tree_count + 1) // 2 if has_oracle and row_count >= config.min_oracle_row_count else 0
            return [replace(plan_tree_restart(), weighting=ORACLE, temperature=1.0) for _ in range(count)]
        tasks = [plan_tree_restart() for _ in range(tree_count)]
        for _ in range(_get_entry(config.implicit_restart_counts, round_index)):
            self._relations = self._relations or itertools.cycle(self._list_relations(candidates.best))
            task = self._make_tempered_task(_get_entry(config.implicit_works, round_index), candidates)
            if relation := next(self._relations, None):
                fraction = config.implicit_tree_fraction
                tasks.append(replace(task, relation=relation, temperature=1.0, tree_fraction=fraction))
        return tasks

    def _make_tempered_task(self, work: int, candidates: CandidateSet) -> RestartTask:
        config, task = self._config, self._make_task(work, candidates)
        best, evidence = task.best_candidate, self._problem.evidence
        is_clean = best and compute_unexplained_fraction(evidence, best.fit) < config.tree_clean_residual
        cycle = CLEAN_CYCLE if is_clean else NOISY_CYCLE
        return replace(
            task,
            weighting=cycle[task.index % len(cycle)],
            temperature=config.high_temperature,
            worst_row_count=config.worst_row_count if is_clean and task.index % 2 else 0,
        )

    def _list_relations(self, best: Candidate) -> list[Relation]:
        """List the functions of the target, then the columns: first those that `best` repeats the most."""
        problem = self._problem
        counts = Counter(factor.name for factor in best.formula.iter_factors() if factor.kind == VARIABLE)
        names = [problem.data.names[index] for index in list_usable_columns(problem)]
        names = sorted(names, key=lambda name: -counts[name])[: self._config.max_column_count]
        return [*list_target_functions(problem), *map(ColumnExchange, names)]

    def _select_starts(self, candidates: CandidateSet) -> tuple[Formula, ...]:
        """Select the best candidates, and each other one that outscores all with a higher prior."""
        count = self._config.continuation_best_count
        selected, best_score = candidates[:count], -math.inf
        for candidate in sorted(candidates[count:], key=lambda candidate: -candidate.log_prior):
            if candidate.score > best_score:
                selected.append(candidate)
                best_score = candidate.score
        return tuple(candidate.formula for candidate in selected)


def allows_further_restarts(problem: Problem, config: SearchConfig) -> bool:
    """Return whether `problem` is searched for subexpressions and implicit relations too."""
    is_binary = any(likelihood.is_binary for likelihood in problem.evidence.likelihoods.values())
    is_long = len(problem.data) >= config.min_tree_row_count
    allows_long_formulas = (problem.max_size or math.inf) >= config.min_tree_max_size
    return is_long and allows_long_formulas and not is_binary and any(config.tree_restart_counts)


def compute_complexity(candidate: Candidate, config: SearchConfig) -> float:
    """The more complex a formula, in nats, the more simpler ones it could be imitating."""
    return config.snapping_gain_per_parameter * candidate.fit.rank - candidate.log_prior


def _get_entry[Entry](table: Sequence[Entry], round_index: int) -> Entry:
    """The last entry repeats."""
    return table[min(round_index, len(table) - 1)]
