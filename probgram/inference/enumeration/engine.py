"""Ranks a bounded space of formulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp

from probgram.config import RunConfig
from probgram.expression.constructors import ONE, make_sum
from probgram.expression.tree import Formula
from probgram.fitting.batches import TapeBatch
from probgram.fitting.subset_bounds import compute_loss_bounds
from probgram.grammar.scientific import ScientificPrior
from probgram.inference.candidates import CandidateSet
from probgram.inference.compare import load_multistart_kernels
from probgram.inference.correction import load_correction_kernels
from probgram.inference.enumeration.batch_runner import BatchRunner
from probgram.inference.enumeration.branch_and_bound import MIN_ROW_COUNT, score_with_pruning
from probgram.inference.enumeration.candidates import EnumeratedCandidates, select_feasible_candidates
from probgram.inference.enumeration.snapping import add_snapped_formulas
from probgram.inference.enumeration.space import FormulaSpace, ScoreTable, argsort_above
from probgram.inference.forward.base import HASHED_FIT, ROW_WISE, PlugInModel
from probgram.inference.forward.shifted import find_origins
from probgram.inference.problem import Problem
from probgram.inference.result import Convergence, EnumerationResult, InferenceResult, Termination
from probgram.inference.standard_curves.engine import CurveScorer, load_curve_kernels, reserve_curve_time
from probgram.inference.standard_curves.merging import merge_named_candidates
from probgram.inference.surrogates.groups import search_across_groups
from probgram.inference.surrogates.input_errors import search_with_input_errors
from probgram.inference.surrogates.proposals import Proposer
from probgram.inference.surrogates.shifted import shift_problem
from probgram.runtime.deadline import NO_DEADLINE, Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.progress import Progress
from probgram.runtime.workers import get_core_count

DEFAULT_COUNT = 50_000  # of formulas, when no bound is given
MAX_DROPPED_MASS = 0.01  # that formulas whose constraints were not checked may hold in a complete ranking
CONSTRAINT_TIME_FRACTION = 0.3  # of a time limit, left for checking constraints
PREVIEW_COUNT = 2000  # of formulas, the best of which weights the rows under x_sigma
SORTING_SECONDS = 0.1  # reserved for sorting the scores


@dataclass(frozen=True)
class EnumerationConfig:
    """The bounds of the space beside `Problem.max_size`, and how many candidates must be exact."""

    max_depth: int | None = None
    count: int | None = None
    top: int | None = None


NO_FURTHER_BOUNDS = EnumerationConfig()
ONE_CORE = RunConfig(n_jobs=1)


def rank_problem(
    problem: Problem, deadline: Deadline, run: RunConfig, config: EnumerationConfig
) -> InferenceResult:
    """Rank the space, and the standard curves within its bounds."""
    if not problem.has_standard_curves:
        return _rank_grammar(problem, deadline, run, config)
    result = _rank_grammar(problem, reserve_curve_time(problem, deadline), run, config)
    scored = CurveScorer(problem).score_around(result.candidates, deadline)
    curves = [curve for curve in scored if curve.formula.depth < (config.max_depth or math.inf)]
    if not curves:
        return result
    found = result.candidates
    merged = (
        found.add_curves(curves)
        if isinstance(found, EnumeratedCandidates)
        else merge_named_candidates(found, curves)
    )
    note = f"Standard curves share the probability too: {len(curves)} of them."
    return replace(result, candidates=merged, notes=(*result.notes, note))


def _rank_grammar(
    problem: Problem, deadline: Deadline, run: RunConfig, config: EnumerationConfig
) -> InferenceResult:
    """Rank the space under the problem's forward model, or under the shifted one if that scores higher."""
    if problem.data.groups:
        return _rank_across_groups(problem, deadline, run, config)
    if problem.forward_model is not ROW_WISE or not find_origins(problem.data):
        return _rank_row_wise(problem, deadline, run, config)
    results = [_rank_row_wise(shift_problem(problem), deadline.take_fraction(0.5), run, config)]
    if not deadline.was_interrupted:
        results.insert(0, _rank_row_wise(problem, deadline, run, config))
    return max(results, key=lambda result: result.candidates.scores[0])


def _rank_row_wise(
    problem: Problem, deadline: Deadline, run: RunConfig, config: EnumerationConfig
) -> InferenceResult:
    """Rank the space, through a surrogate if the inputs have errors."""
    if not problem.data.true_inputs:
        return rank_space(problem, deadline, run, config)

    def make_proposer(config: EnumerationConfig) -> Proposer:
        return lambda surrogate, _, deadline: rank_space(surrogate, deadline, run, config)

    preview = make_proposer(replace(config, count=min(config.count or PREVIEW_COUNT, PREVIEW_COUNT)))
    result = search_with_input_errors(preview, make_proposer(config), problem, (), deadline)
    note = (
        "With x_sigma the ranking is not exact: the space was ranked with fixed row weights, and the"
        f" probabilities are over the best {len(result.candidates)} formulas, scored with the inputs' errors."
    )
    return replace(result, notes=(note,))


def rank_space(
    problem: Problem,
    deadline: Deadline = NO_DEADLINE,
    run: RunConfig = ONE_CORE,
    config: EnumerationConfig = NO_FURTHER_BOUNDS,
) -> EnumerationResult:
    """Score every formula within the bounds, for a problem without groups."""
    final_deadline = deadline = deadline.reserve_seconds(SORTING_SECONDS)
    if problem.evidence.constraints:
        deadline = deadline.take_fraction(1 - CONSTRAINT_TIME_FRACTION)
    count = DEFAULT_COUNT if problem.max_size is config.max_depth is config.count is None else config.count
    model = problem.forward_model
    thesis_score = model.thesis_score if isinstance(model, PlugInModel) else None
    space = FormulaSpace(problem, config.max_depth, count, deadline)
    with Progress("Ranking", run.progress) as progress:

        def report_progress(scored_count: int) -> None:
            progress.update(scored_count / space.estimated_count, f"{scored_count:,} formulas")

        evidence = model.transform_evidence(problem.evidence)
        runner = BatchRunner(evidence, get_core_count(run.n_jobs), deadline, report_progress)
        log_dropped_mass = -math.inf
        if config.top and len(problem.data) >= MIN_ROW_COUNT:
            table, log_dropped_mass = score_with_pruning(space, runner, config.top)
        else:
            output = runner.run_kernel(problem.score_batch, space, needs_result=True)
            table = ScoreTable.from_output(space, output)
            space.truncate_formulas(len(table.indices))
        if not (table.scores > -np.inf).any():
            is_strict = thesis_score and thesis_score.b == math.inf
            raise _make_empty_space_error("matches every label" if is_strict else "is defined on every row")
        dropped_count = len(space) - len(table.indices)
        if isinstance(problem.grammar, ScientificPrior) and not thesis_score:
            table = add_snapped_formulas(table, runner)
    table = table.select_rows(argsort_above(table.scores, -np.inf))
    is_complete = space.is_complete and not deadline.has_expired
    covered_size = problem.max_size if is_complete and count is config.max_depth is None else None
    coverage = problem.grammar.estimate_coverage(space.prior_mass, covered_size)
    candidates: CandidateSet = EnumeratedCandidates(problem, table)
    if problem.evidence.constraints:
        candidates, remaining_scores = select_feasible_candidates(candidates, final_deadline)
        if not candidates:
            raise _make_empty_space_error(problem.describe_requirement())
        dropped_count += len(remaining_scores)
        log_dropped_mass = logsumexp([log_dropped_mass, *remaining_scores])
    dropped_mass = float(expit(log_dropped_mass - logsumexp(candidates.scores)))
    is_complete &= not (problem.evidence.constraints and dropped_mass > MAX_DROPPED_MASS)
    return EnumerationResult(
        candidates,
        Termination.from_deadline(deadline, not is_complete),
        Convergence.CONVERGED if is_complete else Convergence.SPACE_NOT_SCORED,
        _describe_space(len(space), coverage, dropped_count, dropped_mass),
        thesis_score.compute_log_posteriors(table.log_priors, table.log_evidences) if thesis_score else None,
        formula_count=len(space),
        coverage=coverage,
        dropped_mass=dropped_mass,
    )


def load_enumeration_kernels(problem: Problem, config: EnumerationConfig) -> None:
    """Compile the kernels that ranking `problem` calls, or load them from the cache."""
    load_correction_kernels(problem)
    rows = np.arange(2)
    evidence = problem.evidence.select_rows(rows)
    small_problem = replace(problem, evidence=evidence, explicit_log_priors={make_sum([ONE]): 0.0})
    if problem.data.groups:
        small_problem = replace(small_problem, forward_model=ROW_WISE)
        load_multistart_kernels()
    empty_batch = TapeBatch.from_formulas(evidence.compiler, [])
    small_problem.score(make_sum([ONE]), HASHED_FIT)
    small_problem.score_batch(empty_batch)
    if problem.has_standard_curves:
        load_curve_kernels()
    if config.top:
        compute_loss_bounds(evidence, next(iter(evidence.likelihoods.values())), rows, empty_batch)


def _rank_across_groups(
    problem: Problem, deadline: Deadline, run: RunConfig, config: EnumerationConfig
) -> InferenceResult:
    def propose_formulas(surrogate: Problem, _: Sequence[Formula], deadline: Deadline) -> InferenceResult:
        return _rank_row_wise(surrogate, deadline, run, config)

    result = search_across_groups(propose_formulas, propose_formulas, problem, (), deadline, False)
    note = (
        "With groups the ranking is not exact: the space was ranked with the groups apart and then aligned,"
        f" and the probabilities are over the best {len(result.candidates)} formulas, scored on all groups."
    )
    was_truncated = deadline.shared_state.has_truncated_work
    convergence = Convergence.SPACE_NOT_SCORED if was_truncated else Convergence.CONVERGED
    termination = Termination.from_deadline(deadline, was_truncated)
    return InferenceResult(result.candidates, termination, convergence, (note,))


def _make_empty_space_error(requirement: str) -> InputError:
    return InputError(f"No formula in that space {requirement}. Allow more, or larger ones.")


def _describe_space(count: int, coverage: float, dropped_count: int, dropped_mass: float) -> tuple[str, ...]:
    percent = math.floor(coverage * 1000) / 10
    notes = [
        f"Probabilities are shares among {count:,} formulas, which hold at least {percent:g}% of the prior."
    ]
    if dropped_count:
        mass = max(dropped_mass, 1e-12)
        notes.append(f"{dropped_count:,} were dropped early, and hold at most {mass:.2g} of the probability.")
    return tuple(notes)
