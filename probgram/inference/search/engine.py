"""The search on any problem: each forward model reaches the row-wise search through its surrogates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from probgram.config import RunConfig
from probgram.expression.tree import Formula
from probgram.fitting.residuals import check_lack_of_fit
from probgram.inference.compare import load_multistart_kernels
from probgram.inference.correction import load_correction_kernels
from probgram.inference.forward.grouped import GroupedModel
from probgram.inference.forward.shifted import find_origins
from probgram.inference.forward.template import TemplateModel
from probgram.inference.problem import Candidate, Problem
from probgram.inference.result import Convergence, InferenceResult, Termination
from probgram.inference.search.config import DEFAULT_CONFIG, SearchConfig, make_preview_config
from probgram.inference.search.flat.loading import load_tree_kernels
from probgram.inference.search.planning import allows_further_restarts
from probgram.inference.search.row_wise import load_search_kernels, search_row_wise
from probgram.inference.standard_curves.engine import CurveScorer, load_curve_kernels, reserve_curve_time
from probgram.inference.standard_curves.merging import merge_named_candidates
from probgram.inference.surrogates.dimensionless import search_with_units
from probgram.inference.surrogates.groups import search_across_groups
from probgram.inference.surrogates.input_errors import search_with_input_errors
from probgram.inference.surrogates.proposals import Proposer
from probgram.inference.surrogates.shifted import search_with_origins
from probgram.inference.surrogates.template import search_in_template
from probgram.runtime.deadline import Deadline
lazy from probgram.inference.enumeration.engine import load_enumeration_kernels
lazy from probgram.inference.search.text_grammar import ENUMERATION, search_text_grammar

SINGLE_INPUT_TIME_FRACTION = 0.4  # of the time limit, at most, for the curves before the search
GROUP_PREVIEW_ROUNDS = 1  # of a search on one group, which only proposes
TEXT_PREVIEW_ROUNDS = 3  # of a search that proposes to a grammar read from text
INPUT_ERROR_PREVIEW_ROUNDS = 1  # of a search whose best formula weights the rows
UNSHIFTED_PREVIEW_ROUNDS = 3  # of a search on the columns as they are, after one from their origins


def search_problem(
    problem: Problem,
    starts: Sequence[Formula],
    deadline: Deadline,
    run: RunConfig,
    config: SearchConfig | None = None,
    earlier: Sequence[Candidate] = (),
) -> InferenceResult:
    """Search `problem`, building on `starts`, which have no named parameters, and add the standard curves.

    `earlier` are the candidates of a result that is resumed.
    """
    result = search_with_curves(problem, starts, deadline, run, config, earlier)
    if not result.curves:
        return result
    candidates = merge_named_candidates(result.candidates, result.curves).merge([])
    return replace(result, candidates=candidates, curves=())


def search_with_curves(
    problem: Problem,
    starts: Sequence[Formula],
    deadline: Deadline,
    run: RunConfig,
    config: SearchConfig | None = None,
    earlier: Sequence[Candidate] = (),
) -> InferenceResult:
    """Search `problem`, and score the standard curves beside the result's candidates."""
    config = config or DEFAULT_CONFIG
    scorer = CurveScorer(problem)
    scorer.resume_from(earlier)
    curve_deadline = deadline.take_fraction(SINGLE_INPUT_TIME_FRACTION)
    scorer.score_single_input(curve_deadline)
    curves = scorer.score_on_rows(
        problem.subsample_rows(config.max_search_row_count, run.seed), None, curve_deadline
    )
    curve_score = (
        curves.best.score if curves and not check_lack_of_fit(curves.evidence, curves.best.fit) else -math.inf
    )
    search_deadline = reserve_curve_time(problem, deadline) if problem.has_standard_curves else deadline
    result = _search_grammar(problem, starts, search_deadline, run, config, curve_score)
    curves = scorer.score_around(result.candidates, deadline)
    # Every curve is scored, so one that leads needs no restart to find it again.
    if (
        curves
        and curves.best.score > result.candidates.best.score
        and result.convergence is Convergence.RESTARTS_DISAGREE
    ):
        result = replace(result, convergence=Convergence.CONVERGED)
    if deadline.has_expired or deadline.shared_state.has_truncated_work:
        result = replace(result, termination=Termination.from_deadline(deadline))
    return replace(result, curves=curves)


def load_engine_kernels(problem: Problem) -> None:
    """Compile the kernels that searching `problem` calls, or load them from the cache."""
    load_search_kernels()
    load_correction_kernels(problem)
    load_curve_kernels()
    if problem.data.groups:
        load_multistart_kernels()
    if not problem.grammar.has_closed_form_prior:
        load_enumeration_kernels(problem, ENUMERATION)
    for load_kernels in list_background_loaders(problem):
        load_kernels()


def list_background_loaders(problem: Problem) -> list[Callable[[], None]]:
    """List the last steps of `load_engine_kernels`, with which a second process can begin."""
    has_trees = allows_further_restarts(problem, DEFAULT_CONFIG) and problem.grammar.has_closed_form_prior
    return [load_tree_kernels] if has_trees else []


def _search_grammar(
    problem: Problem,
    starts: Sequence[Formula],
    deadline: Deadline,
    run: RunConfig,
    config: SearchConfig,
    curve_score: float,
) -> InferenceResult:
    model = problem.forward_model
    has_template = isinstance(model.within_group if isinstance(model, GroupedModel) else model, TemplateModel)

    def make_row_wise_proposer(max_rounds: int | None) -> Proposer:
        is_preview = max_rounds or not problem.grammar.has_closed_form_prior
        row_config = make_preview_config(config) if is_preview else config
        row_wise = partial(search_row_wise, run=run, config=row_config, curve_score=curve_score)
        if problem.grammar.has_closed_form_prior:
            return partial(row_wise, max_rounds=max_rounds)
        return partial(
            search_text_grammar, partial(row_wise, max_rounds=max_rounds or TEXT_PREVIEW_ROUNDS), run
        )

    def make_proposer(max_rounds: int | None = None) -> Proposer:
        preview, search = map(make_row_wise_proposer, (INPUT_ERROR_PREVIEW_ROUNDS, max_rounds))
        row_wise = partial(search_with_input_errors, preview, search)
        return partial(search_in_template if has_template else search_with_units, row_wise)

    if isinstance(model, GroupedModel):
        preview = make_proposer(GROUP_PREVIEW_ROUNDS)
        result = search_across_groups(preview, make_proposer(), problem, starts, deadline, not has_template)
    elif not has_template and find_origins(problem.data):
        result = search_with_origins(
            make_proposer(UNSHIFTED_PREVIEW_ROUNDS), make_proposer(), problem, starts, deadline
        )
    else:
        result = make_proposer()(problem, starts, deadline)
    return (
        replace(result, termination=Termination.from_deadline(deadline)) if deadline.has_expired else result
    )
