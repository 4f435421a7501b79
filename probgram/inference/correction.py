"""Corrects the evidence of an engine's leading candidates by importance sampling."""

from dataclasses import replace
from functools import cache

import numpy as np

from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.importance import MAX_ROW_COUNT
from probgram.inference.conditioning import load_constraint_kernels
from probgram.inference.forward.base import CORRECTED_FIT
from probgram.inference.problem import Candidate, Problem
from probgram.inference.result import InferenceResult

LOG_WEIGHT_WINDOW = 5.0  # nats behind the best candidate, within which another is corrected
MAX_EXAMINED_COUNT = 40
MAX_CORRECTED_COUNT = 12


def correct_leading_candidates(problem: Problem, result: InferenceResult) -> InferenceResult:
    """Rescore the most probable candidates of `result`. The sampler's weights change by the same factors."""
    candidates = result.candidates
    if len(candidates.evidence.data) > MAX_ROW_COUNT:
        return result
    problem = replace(problem, evidence=candidates.evidence)
    log_weights = (candidates.scores if result.log_weights is None else result.log_weights).copy()
    corrected: dict[int, Candidate] = {}
    best_log_weight = -np.inf
    for index in np.argsort(-log_weights, kind="stable")[:MAX_EXAMINED_COUNT].tolist():
        if (
            len(corrected) == MAX_CORRECTED_COUNT
            or not log_weights[index] > best_log_weight - LOG_WEIGHT_WINDOW
        ):
            break
        old = candidates[index]
        new = replace(problem, explicit_log_priors={old.formula: old.log_prior}).score(
            old.formula, CORRECTED_FIT, old
        )
        if new.log_evidence != old.log_evidence:
            corrected[index] = new
            log_weights[index] += new.log_evidence - old.log_evidence
        best_log_weight = max(best_log_weight, log_weights[index])
    if not corrected:
        return result
    new_candidates, order = candidates.replace_candidates(corrected)
    chains = result.chains and replace(result.chains, equations=np.argsort(order)[result.chains.equations])
    new_log_weights = None if result.log_weights is None else log_weights[order]
    return replace(result, candidates=new_candidates, log_weights=new_log_weights, chains=chains)


def load_correction_kernels(problem: Problem) -> None:
    """Compile the kernels that correct and condition the candidates of `problem`, or load them."""
    load_constraint_kernels(problem.evidence)
    if len(problem.data) <= MAX_ROW_COUNT:
        _correct_small_problem()


@cache
def _correct_small_problem() -> None:
    problem = Problem.from_user_input({"x": [1.0, 2.0, 3.0, 4.0, 5.0]}, [0.5, 0.9, 0.2, -0.9, -0.4])
    formula = erase_parameter_names(parse_formula("a*sin(b*x + c)", ["x"]))
    problem.score(formula, CORRECTED_FIT, problem.score(formula))
