"""Scores the user's own formulas."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from probgram.expression.parameters import replace_parameter_values
from probgram.expression.printing import format_with_names
from probgram.expression.tree import Formula
from probgram.fitting.curve_priors import prepare_curves
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.multistart import ParameterHints
from probgram.fitting.random_starts import StartSampler
from probgram.inference.candidates import CandidateSet
from probgram.inference.curves import is_same_family
from probgram.inference.forward.base import CORRECTED_FIT, REUSED_FIT, FitConfig, Initialization
from probgram.inference.problem import Candidate, Problem
from probgram.inference.result import InferenceResult
from probgram.inference.user_formulas import read_formula, read_hints
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import make_rng

DIAGNOSIS_START_COUNT = 20  # random parameter vectors with which an undefined row is looked for


def compare_formulas(
    problem: Problem, formulas: list[Formula], hints: list[ParameterHints]
) -> InferenceResult:
    """Score `formulas` with equal prior probabilities for those that can be fitted and are distinct."""
    with np.errstate(all="ignore"):  # most random starts overflow
        candidates, notes = score_user_formulas(_assign_uniform_prior(problem, formulas), formulas, hints)
    if not candidates:
        raise InputError(notes[0])
    problem = _assign_uniform_prior(problem, list(candidates))
    scored = [problem.score(formula, REUSED_FIT, candidate) for formula, candidate in candidates.items()]
    return InferenceResult(CandidateSet(problem.evidence, scored), notes=tuple(notes))


def score_user_formulas(
    problem: Problem, formulas: Iterable[Formula], hints: Iterable[ParameterHints]
) -> tuple[dict[Formula, Candidate], list[str]]:
    """Return the candidates of those formulas that can be fitted, and a note on each of the others."""
    evidence, names = problem.evidence, problem.data.names
    candidates: dict[Formula, Candidate] = {}
    notes = []
    for formula, formula_hints in zip(formulas, hints, strict=True):
        if len(formula_hints.start) > len(evidence.data):
            notes.append(
                f"{format_with_names(formula)} has more constants than there are rows, {len(evidence.data)}."
            )
            continue
        formula, formula_hints = prepare_curves(evidence, formula, formula_hints)
        candidate = problem.score(formula, FitConfig(Initialization.MULTISTART, hints=formula_hints))
        equals = (
            key for key, other in candidates.items() if is_same_family(evidence, candidate.fit, other.fit)
        )
        if candidate.constraint_loss == math.inf:
            notes.append(
                f"No constants were found for which {format_with_names(formula, names)} satisfies"
                f" {candidate.violated_constraint!r}. Change either, or give a start."
            )
        elif candidate.fit.loss == math.inf:
            notes.append(_explain_undefined_formula(evidence, formula, formula_hints))
        elif (equal := next(equals, None)) is not None:
            notes.append(
                f"{format_with_names(formula, names)} gives the same curve as"
                f" {format_with_names(equal, names)}, so it is not counted again."
            )
        else:
            candidate = problem.score(formula, CORRECTED_FIT, candidate)
            candidates[formula] = _mark_as_user_formula(candidate, formula)
    return candidates, notes


@cache
def load_multistart_kernels() -> None:
    """Compile the kernels that a fit of named parameters calls, or load them from the cache."""
    problem = Problem.from_user_input({"x": [1.0, 2.0, 3.0]}, [1.0, 3.0, 4.0])
    formulas = [read_formula("a*x**b", ["x"])]
    compare_formulas(problem, formulas, read_hints(formulas, None, None))
    grouped = Problem.from_user_input({"x": [1.0, 2.0, 3.0]}, [1.0, 3.0, 4.0], groups=[0, 0, 1])
    grouped.score(read_formula("a*x", ["x"]))


def _assign_uniform_prior(problem: Problem, formulas: list[Formula]) -> Problem:
    return replace(problem, explicit_log_priors=dict.fromkeys(formulas, math.log(1 / len(formulas))))


def _mark_as_user_formula(candidate: Candidate, formula: Formula) -> Candidate:
    fit = candidate.fit
    if candidate.log_evidence == -math.inf:  # it has a pole between the rows, so its rank was not computed
        fit = replace(fit, rank=len(fit.parameters))
    return replace(candidate, fit=fit, prescribed=formula.variables, is_user_formula=True)


def _explain_undefined_formula(evidence: MarginalLikelihood, formula: Formula, hints: ParameterHints) -> str:
    starts = StartSampler(formula, evidence.data, hints.bounds, make_rng(0)).draw_starts(
        DIAGNOSIS_START_COUNT
    )
    is_undefined = np.all(
        [~np.isfinite(evidence.compute_predictions(replace_parameter_values(formula, s))) for s in starts],
        axis=0,
    )
    text = format_with_names(formula)
    if is_undefined.any():
        row = evidence.data.table_indices[np.argmax(is_undefined)]
        return f"{text} is undefined at row {row + 1}. Remove the row or change it."
    return f"No constants were found for which {text} is finite at every row. Give a start."
