"""Searches for one law across groups.

Row-wise engines propose: on the largest groups alone, on all rows as one group, and on all rows once the best
law has aligned them with one group's curve. The grouped problem then scores each proposal.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from probgram.data.dataset import Dataset
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.candidates import CandidateSet
from probgram.inference.forward.grouped import GroupedModel
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.inference.surrogates.grouped_candidates import BEST_COUNT, GroupedCandidates
from probgram.inference.surrogates.proposals import (
    Proposer,
    replace_candidates,
    screen_then_rescore,
    select_proposals,
)
from probgram.runtime.deadline import Deadline

MIN_GROUP_ROW_COUNT = 5  # for a group to be searched alone
MAX_ALIGNMENTS = 2


def search_across_groups(
    preview: Proposer,
    search: Proposer,
    problem: Problem,
    starts: Sequence[Formula],
    deadline: Deadline,
    explores_neighbours: bool,
) -> InferenceResult:
    """Propose by `preview` on single groups and by `search` on the aligned rows.

    Without `explores_neighbours`, only the proposers' own formulas are scored.
    """
    return screen_then_rescore(
        partial(_run_rounds, preview, search, starts, explores_neighbours), problem, deadline
    )


def _run_rounds(
    preview: Proposer,
    search: Proposer,
    starts: Sequence[Formula],
    explores_neighbours: bool,
    problem: Problem,
    deadline: Deadline,
) -> InferenceResult:
    assert isinstance(problem.forward_model, GroupedModel)
    grouped = GroupedCandidates(problem, deadline, explores_neighbours)
    if explores_neighbours:
        grouped.add_formulas(starts)
    previews = _select_preview_data(problem.data)
    round_count, candidates = len(previews) + MAX_ALIGNMENTS, CandidateSet(problem.evidence)
    for index in range(round_count):
        is_aligned = index >= len(previews)
        data = align_groups(problem.evidence, candidates.best.fit.formula) if is_aligned else previews[index]
        surrogate = problem.make_surrogate(data, problem.forward_model.within_group)
        round_deadline = deadline.take_fraction(1 / (round_count + 1 - index))
        if is_aligned:
            result = search(
                surrogate, [candidate.formula for candidate in candidates[:BEST_COUNT]], round_deadline
            )
        else:
            result = preview(surrogate, starts, round_deadline)
        grouped.add_proposals(select_proposals(result.candidates))
        previous_law = candidates.best.law if candidates else None
        result = replace_candidates(result, grouped.explore_best(deadline.take_fraction(0.5)))
        candidates = result.candidates
        if deadline.has_expired or (is_aligned and candidates.best.law == previous_law):
            break
    return result


def _select_preview_data(data: Dataset) -> list[Dataset]:
    """Select the two largest groups, or the largest and all rows as one group."""
    assert data.groups
    codes, pooled = data.groups.codes, data.drop_groups()
    largest_codes = np.argsort(-np.bincount(codes), kind="stable")[:2]
    groups = [pooled.select_rows(np.flatnonzero(codes == code)) for code in largest_codes]
    groups = [group for group in groups if len(group) >= MIN_GROUP_ROW_COUNT]
    # An input that is constant within each group shows its effect only across them.
    if len(groups) == 2 and np.ptp(groups[0].x, axis=1).all():
        return groups
    return [*groups[:1], pooled]


def align_groups(evidence: MarginalLikelihood, formula: Formula) -> Dataset:
    """Move every row to the largest group: that group's curve plus the row's rescaled residual."""
    data = evidence.data
    assert data.groups
    is_largest = np.arange(len(data.groups.labels)) == np.bincount(data.groups.codes).argmax()
    x = data.x.copy()
    x[len(data.input_names) :] = is_largest[:, None]
    own_curve, common_curve = (
        evidence.compute_predictions(formula),
        evidence.compiler.evaluate_formula(formula, x),
    )
    scale_factors = np.ones(len(data))
    for rows in data.groups.indicators.astype(bool):
        scale_factor = np.std(common_curve[rows]) / np.std(own_curve[rows])
        scale_factors[rows] = scale_factor if 0 < scale_factor < np.inf else 1.0
    y = common_curve + scale_factors * (data.y - own_curve)
    noise = data.rescale_noise(scale_factors)
    return replace(data.drop_groups(), y=y, **noise).select_rows(np.flatnonzero(np.isfinite(y)))
