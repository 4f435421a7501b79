"""Adds the user's formulas to a search, on the same terms as those that it finds."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from probgram.expression.constructors import UNDEFINED_ERRORS, make_sum, rebuild_factor
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import erase_parameter_names, get_named_priors, map_factors, map_numbers
from probgram.expression.tree import NAMED_PARAMETER_MARK, VARIABLE, Formula, Free
from probgram.grammar.grammar import Grammar
from probgram.grammar.scientific import EXPONENTS, FIXED_MAGNITUDES
from probgram.inference.candidates import CandidateSet
from probgram.inference.compare import score_user_formulas
from probgram.inference.curves import is_same_family
from probgram.inference.problem import Candidate, Problem
from probgram.inference.standard_curves.merging import merge_named_candidates
from probgram.inference.user_formulas import list_formula_texts, read_formula, read_hints
from probgram.runtime.errors import InputError

NEG_LOG_PRIOR_PER_NODE = 2.0  # for a formula that no grammar derives: about the scientific grammar's average


class Included(NamedTuple):
    """The user's formulas, by whether each has its own prior probability or that of its structure."""

    with_probability: list[Candidate]
    with_grammar_prior: list[Candidate]
    notes: list[str]  # on each that has no fit

    @property
    def candidates(self) -> list[Candidate]:
        return self.with_probability + self.with_grammar_prior


def read_included_texts(include: Any) -> dict[str, float | None]:
    """Map each formula of `include=` to its prior probability, or to None if it has none."""
    texts = [] if include is None else list_formula_texts(include, "include", allows_empty=True)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            "include takes formulas as text, such as ['a*x'], or {'a*x': 0.3} with probabilities."
        )
    probabilities = dict(include) if isinstance(include, Mapping) else dict.fromkeys(texts)
    given = [probability for probability in probabilities.values() if probability is not None]
    if not all(isinstance(one, Real) and float(one) > 0 for one in given) or sum(given) >= 1:
        raise InputError(
            "The prior probabilities of include must be numbers above 0 whose sum is below 1."
            " To weigh your formulas against each other alone, use compare."
        )
    return probabilities


def reserve_included_probability(problem: Problem, texts: Mapping[str, float | None]) -> Problem:
    """Return the problem in which all other formulas share the probability that `texts` leave."""
    return replace(problem, log_prior_offset=math.log1p(-sum(filter(None, texts.values()))))


def score_included_formulas(problem: Problem, texts: Mapping[str, float | None]) -> Included:
    """Score each formula under its own prior probability, or else under that of its structure."""
    data, functions = problem.data, problem.grammar.functions
    probabilities: dict[Formula, float] = {}
    for text, probability in texts.items():
        formula = read_formula(text, data.input_names, data.target, True, functions)
        probabilities[formula] = probabilities.get(formula, 0.0) + (probability or 0.0)
    log_priors = {
        formula: math.log(probability)
        if probability
        else _compute_log_prior(problem, get_grammar_form(formula))
        for formula, probability in probabilities.items()
    }
    formulas = sorted(probabilities, key=lambda formula: -probabilities[formula])
    problem = replace(problem, explicit_log_priors=log_priors)
    scored, notes = score_user_formulas(problem, formulas, read_hints(formulas, None, None))
    return Included(
        [candidate for formula, candidate in scored.items() if probabilities[formula]],
        [candidate for formula, candidate in scored.items() if not probabilities[formula]],
        notes,
    )


def merge_included_candidates(candidates: CandidateSet, included: Included) -> CandidateSet:
    """Add `included`. A curve that the search found too is listed once, in the user's parametrization.

    A formula's own prior probability adds to the search's for that curve. Without one, it keeps that score.
    """
    candidates = merge_named_candidates(candidates, included.with_probability)
    others, merged = list(candidates), []
    for candidate in included.with_grammar_prior:
        equal = next(
            (one for one in others if is_same_family(candidates.evidence, candidate.fit, one.fit)), None
        )
        if equal is None:
            merged.append(candidate)
            continue
        others.remove(equal)
        parametrization = {name: getattr(candidate, name) for name in ("fit", "law", "notes", "prescribed")}
        merged.append(
            replace(equal, structure=get_grammar_form(equal.formula), is_user_formula=True, **parametrization)
        )
    return CandidateSet(candidates.evidence, [*merged, *others])


def get_grammar_form(formula: Formula) -> Formula:
    """Return `formula` with its named parameters as generated ones, if a grammar can express that."""
    with contextlib.suppress(*UNDEFINED_ERRORS):  # none has (-2)**x
        plain = _drop_origins(formula) if any(get_named_priors(formula)) else formula
        return erase_parameter_names(plain) if NAMED_PARAMETER_MARK in formula.key else formula
    return formula


def _drop_origins(formula: Formula) -> Formula:
    """Write a standard curve of t - origin, or a switch at a threshold, as one of t."""

    def drop_origin(argument: Formula) -> Formula:
        has_column = any([factor.kind for factor in term.factors] == [VARIABLE] for term in argument.terms)
        return make_sum(term for term in argument.terms if term.factors) if has_column else argument

    return map_factors(
        formula, lambda factor, args: rebuild_factor(factor, list(map(drop_origin, args)), factor.power)
    )


def _compute_log_prior(problem: Problem, formula: Formula) -> float:
    """Outside the problem's grammar, use one with every function, and count unusual numbers as fitted."""
    log_prior = -math.inf
    if NAMED_PARAMETER_MARK not in formula.key:
        log_prior = problem.log_prior(formula)
        if log_prior == -math.inf:
            functions = [name for name, function in OPERATORS.items() if function.weight]
            grammar = Grammar.scientific(problem.data.input_names, [*functions, *problem.grammar.functions])
            with contextlib.suppress(*UNDEFINED_ERRORS):
                log_prior = replace(problem, grammar=grammar, max_size=None).log_prior(
                    _free_unusual_numbers(formula)
                )
    return log_prior if log_prior > -math.inf else -NEG_LOG_PRIOR_PER_NODE * formula.size


def _free_unusual_numbers(formula: Formula) -> Formula:
    def free_coefficient(number: float) -> float:
        return number if any(math.isclose(abs(number), size) for size in FIXED_MAGNITUDES) else Free(number)

    return map_numbers(formula, free_coefficient, lambda power: power if power in EXPONENTS else Free(power))
