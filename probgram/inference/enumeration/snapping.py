"""Adds the variants of the best formulas in which coefficients are fixed at 2, 1/2, 2*pi and so on.

There are hundreds for each coefficient, too many to enumerate. But a variant's loss exceeds its parent's
by an amount that grows with the distance from the fitted value to the number. That bounds its score, and
only the variants whose bound is near the best score are fitted.
"""

import contextlib
import heapq
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

import numpy as np

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.parameters import fix_parameter, index_parameters, replace_parameter_values
from probgram.expression.tree import FREE_MARK, Formula, Free
from probgram.fitting.initialization import fit_from_scratch
from probgram.grammar import scientific
from probgram.inference.candidates import find_representatives
from probgram.inference.enumeration.batch_runner import BatchRunner
from probgram.inference.enumeration.space import ScoreTable, argsort_above
from probgram.runtime.deadline import DeadlineExceeded
from probgram.runtime.timeout import call_with_deadline

SCORE_WINDOW = 8.0  # nats below the best score; the bound itself is a few nats too high
DUPLICATE_WINDOW = 32.0  # nats below the best score, within which equivalent forms are merged
LOSS_TOLERANCE = 0.01  # nats between the losses of equivalent forms
# The limits of one round, which fixes one more coefficient.
MAX_PARENTS = 300
MAX_VARIANTS = 4000
MAX_ROW_FITS = 4e6  # variants times rows

Snap = tuple[float, Formula, int, float]  # the score bound, the parent, the parameter's index and its value


def add_snapped_formulas(table: ScoreTable, runner: BatchRunner) -> ScoreTable:
    """Fix one more coefficient in each round, until no variant's bound is within SCORE_WINDOW of the best."""
    problem = table.space.problem
    parents = table
    visited: set[Formula] = set()
    max_count = min(MAX_VARIANTS, int(MAX_ROW_FITS / len(problem.data)) + 100)
    while len(parents.indices) and not runner.deadline.has_expired:
        snaps = _propose_snaps(
            parents, runner, table.scores.max() - SCORE_WINDOW, min(MAX_PARENTS, max_count)
        )
        log_priors = {}
        for _, formula, index, value in heapq.nlargest(max_count, snaps, key=itemgetter(0)):
            if runner.deadline.has_expired:
                break
            with contextlib.suppress(*UNDEFINED_ERRORS):
                variant = fix_parameter(formula, index, value)
                if variant not in visited and (log_prior := problem.log_prior(variant)) > -np.inf:
                    log_priors[variant] = log_prior
        visited.update(log_priors)
        output = runner.run_kernel(problem.score_batch, log_priors)
        parents = ScoreTable.from_output(table.space, output, table.space.add_formulas(log_priors))
        table += parents
    return _merge_equivalent_forms(table) if visited else table


def _propose_snaps(table: ScoreTable, runner: BatchRunner, threshold: float, limit: int) -> Iterator[Snap]:
    """Yield the snaps of the best `limit` formulas of `table` whose score bound exceeds `threshold`."""
    values, priors = np.array([item for item in scientific.FIXED_COEFFICIENTS.items() if abs(item[0]) != 1]).T
    log_odds = np.log(priors * (1 / min(scientific.P_FREE_COEFFICIENT, scientific.BRACKETED.p_free) - 1))
    row_count = len(runner.evidence.data)
    parent_bounds = table.log_priors - table.losses
    rows = (row for row in argsort_above(parent_bounds, threshold) if FREE_MARK in table.get_formula(row).key)
    for row in islice(rows, limit):
        formula = table.get_formula(row)
        try:
            fit = call_with_deadline(runner.deadline, fit_from_scratch, runner.evidence, formula)
        except DeadlineExceeded:
            return
        # The variants get hashed starts, so any nonzero values serve.
        parent = replace_parameter_values(formula, range(1, len(fit.parameters) + 1))
        for index in _find_coefficient_indices(index_parameters(formula)):
            with np.errstate(all="ignore"):
                z_scores = np.nan_to_num((values - fit.parameters[index]) / fit.errors[index])
                bounds = parent_bounds[row] + log_odds - row_count / 2 * np.log1p(z_scores**2 / row_count)
            for i in np.flatnonzero(bounds > threshold).tolist():
                yield float(bounds[i]), parent, index, float(values[i])


def _find_coefficient_indices(indexed: Formula) -> list[int]:
    sums = [indexed, *(argument for factor in indexed.iter_factors() for argument in factor.args)]
    return [int(term.coefficient) for part in sums for term in part.terms if type(term.coefficient) is Free]


def _merge_equivalent_forms(table: ScoreTable) -> ScoreTable:
    """Of 2*x + 2*y and 2*(x + y), keep the likelier. Only formulas with tied losses need to be compared."""
    order = np.argsort(table.losses, kind="stable")
    with np.errstate(invalid="ignore"):
        is_tied = np.abs(np.diff(table.losses[order])) < LOSS_TOLERANCE
    is_near = (table.log_priors - table.losses)[order] > table.scores.max() - DUPLICATE_WINDOW
    tied_rows = order[(np.append(is_tied, False) | np.append(False, is_tied)) & is_near]
    rows = {table.get_formula(row): row for row in tied_rows.tolist()}
    pairs = find_representatives((formula, table.log_priors[row]) for formula, row in rows.items())
    duplicates = [rows[formula] for formula, representative in pairs if formula != representative]
    return table.select_rows(np.delete(np.arange(len(order)), duplicates))
