"""Branch and bound: fits formulas to growing subsets of rows, and prunes those whose score bound is low."""

import math
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice, takewhile

import numpy as np
from scipy.special import logsumexp

from probgram.data.columns import Floats, Indices
from probgram.fitting.initialization import shuffle_row_indices
from probgram.fitting.subset_bounds import compute_loss_bounds
from probgram.inference.enumeration.batch_runner import BatchRunner
from probgram.inference.enumeration.space import FormulaSpace, ScoreTable
from probgram.runtime.deadline import Deadline

FIRST_SUBSET_SIZE = 64  # rows
SUBSET_GROWTH = 4  # the ratio of the sizes of consecutive subsets
MIN_ROW_COUNT = 3 * FIRST_SUBSET_SIZE  # a subset has at most a third of the rows
MAX_PRUNED_MASS = 1e-3  # of the posterior, even if the top formulas hold little of it
PROBE_COUNT = 40  # formulas beyond twice `top` that each stage scores on all rows, to raise the threshold
GRACE_SECONDS = 0.1  # for the first probes, if the deadline has expired


def score_with_pruning(space: FormulaSpace, runner: BatchRunner, top: int) -> tuple[ScoreTable, float]:
    """Return the formulas scored on all rows, and a bound on the log of the others' prior times evidence."""
    evidence = runner.evidence
    likelihoods = evidence.likelihoods
    rows = shuffle_row_indices(len(evidence.data))
    # The simplest formula is scored even after the deadline, so that the result is never empty.
    formulas = iter(space)
    simplest = list(islice(formulas, 1))
    output = runner.run_kernel(space.problem.score_batch, simplest, needs_result=True)
    table = ScoreTable.from_output(space, output)
    kernel = partial(
        compute_loss_bounds, evidence, next(iter(likelihoods.values())), rows[:FIRST_SUBSET_SIZE]
    )
    first_runner = replace(runner, deadline=runner.deadline.take_fraction(0.5))
    output = first_runner.run_kernel(kernel, chain(simplest, formulas), FIRST_SUBSET_SIZE, needs_result=True)
    space.truncate_formulas(output.shape[1])
    log_priors = np.array(space.log_priors)
    score_bounds = np.full((len(likelihoods), len(space)), np.inf)
    is_unscored = np.arange(len(space)) > 0
    threshold = -np.inf

    def score_formulas(indices: Indices, runner: BatchRunner) -> None:
        nonlocal table
        output = runner.run_kernel(space.problem.score_batch, map(space.__getitem__, indices.tolist()))
        table += ScoreTable.from_output(space, output, indices)
        is_unscored[table.indices] = False

    sizes = (FIRST_SUBSET_SIZE * SUBSET_GROWTH**stage for stage in count())
    for size in takewhile(lambda size: 3 * size <= len(rows), sizes):
        for position, (name, bounds) in enumerate(zip(likelihoods, score_bounds, strict=True)):
            indices = np.flatnonzero(is_unscored & (bounds > threshold))
            probe_runner = runner
            if size == FIRST_SUBSET_SIZE and position == 0:
                output = output[:, indices]
                if runner.deadline.has_expired:
                    probe_runner = replace(runner, deadline=Deadline().limit_duration(GRACE_SECONDS))
            else:
                kernel = partial(compute_loss_bounds, evidence, likelihoods[name], rows[:size])
                output = runner.run_kernel(kernel, map(space.__getitem__, indices.tolist()), size)
            indices = indices[: output.shape[1]]
            log_weight = math.log(evidence.likelihood_priors[name])
            bounds[indices] = np.minimum(bounds[indices], log_priors[indices] + log_weight - output[0])
            by_estimate = indices[np.argsort(output[1] - log_priors[indices], kind="stable")]
            score_formulas(by_estimate[: 2 * top + PROBE_COUNT], probe_runner)
            threshold = _compute_threshold(table.scores, top, len(space)) - math.log(len(likelihoods))
        if runner.deadline.has_expired:
            break
    score_formulas(np.flatnonzero(is_unscored & (score_bounds > threshold).any(axis=0)), runner)
    return table, float(logsumexp(score_bounds[:, is_unscored])) if is_unscored.any() else -math.inf


def _compute_threshold(scores: Floats, top: int, formula_count: int) -> float:
    """Compute the score that a formula's bound must exceed for the formula to be kept."""
    if len(scores) < top or scores.max() == -np.inf:
        return -np.inf
    return float(min(np.sort(scores)[-top], logsumexp(scores) + math.log(MAX_PRUNED_MASS / formula_count)))
