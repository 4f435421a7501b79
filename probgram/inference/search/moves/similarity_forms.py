"""An exhaustive scan of c * product * shape(k * product), the form that dimensional analysis gives a law.

On a few dozen rows a power law fits nearly as well as the law, so no residual guides a greedy move there.
But so few rows make it cheap to try every pair of a prefactor and a shape, in two matrix products.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_monomial,
    make_power,
    make_product,
    make_sum,
    make_term,
    replace_coefficient,
)
from probgram.expression.definitions import substitute_variables
from probgram.expression.parser import parse_formula
from probgram.expression.tree import VARIABLE, Formula, Free, Term
from probgram.grammar.grammar import Grammar
from probgram.grammar.scientific import BASES, EXPONENTS, P_NEXT_FACTOR, ScientificPrior
from probgram.inference.problem import Problem
from probgram.inference.search.config import SearchConfig
from probgram.kernels.tape import TapeCompiler

NAMES = ("u", "v")  # the argument's numerator, with its scale, and its denominator
_BINOMIAL_POWERS = ("1", "-1", "2", "-2", "1/2", "-1/2", "3/2", "-3/2")
SHAPES = (
    *(f"(v {sign} u)**({power})" for power in _BINOMIAL_POWERS for sign in "+-"),
    *("exp(-u/v)", "exp(u/v)", "1 - exp(-u/v)", "(1 - exp(-u/v))**2", "1/(exp(u/v) - 1)", "1/(exp(u/v) + 1)"),
    *("log(u/v)", "1/log(u/v)", "log(1 + u/v)", "(u - v)/log(u/v)"),
    *("sin(u/v)", "cos(u/v)", "sin(u/v)**2", "cos(u/v)**2", "tanh(u/v)", "sqrt(tanh(u/v))", "atan(u/v)"),
)
ARGUMENT_POWERS = (0.0, 1.0, -1.0, 2.0, -2.0)
PREFACTOR_POWERS = (*ARGUMENT_POWERS, 0.5, -0.5, 3.0, -3.0, 1.5, -1.5)
FIXED_SCALES = {1.0: 0.0, 2.0: -3.5, 0.5: -3.5}  # with the log odds of each against 1
FREE_SCALES = (0.15, 0.4, 1.0, 2.2, 5.0)  # times the reciprocal of the argument's typical size
FREE_SCALE_LOG_ODDS = -3.0  # of each, for the Occam factor of a fitted scale
MIN_UNEXPLAINED_FRACTION = 1e-6  # that single precision resolves
MIN_FORM_SIZE = 8  # of c*x*exp(-k*z); the restarts find smaller formulas at once
BATCH_SHAPE_COUNT = 2048

_COMPILER = TapeCompiler(NAMES)


class _Products(NamedTuple):
    terms: list[Term]
    powers: Floats  # shape (products, columns)
    log_priors: Floats


@np.errstate(all="ignore")
def scan_similarity_forms(problem: Problem, weights: Floats, config: SearchConfig) -> list[Formula]:
    """Return the forms of the highest prior times likelihood, under normal noise with the row `weights`."""
    data, grammar = problem.data, problem.grammar
    if not isinstance(grammar, ScientificPrior) or len(grammar.names) > config.max_similarity_input_count:
        return []
    if (problem.max_size or math.inf) < MIN_FORM_SIZE:
        return []
    shapes, shape_log_priors = _list_shapes(grammar.functions)
    prefactors = _list_products(grammar.names, PREFACTOR_POWERS, config.similarity_prefactor_count)
    ratios = _list_products(grammar.names, ARGUMENT_POWERS, config.similarity_argument_count + 1)
    x = data.x[[data.names.index(name) for name in grammar.names]]
    values = np.prod(x ** prefactors.powers[:, :, None], axis=1)
    arguments = np.prod(x ** ratios.powers[1:, :, None], axis=1)  # the first product is 1
    typical_sizes = np.median(np.abs(arguments), axis=1, keepdims=True)
    scales = np.hstack([np.tile(list(FIXED_SCALES), (len(arguments), 1)), FREE_SCALES / typical_sizes])
    scale_log_odds = np.array([*FIXED_SCALES.values(), *[FREE_SCALE_LOG_ODDS] * len(FREE_SCALES)])
    denominators = np.prod(x ** np.maximum(-ratios.powers[1:, :, None], 0), axis=1)[:, None]
    numerators = scales[:, :, None] * arguments[:, None] * denominators
    points = np.array(np.broadcast_arrays(numerators, denominators)).reshape(2, -1)
    curves = np.array([_COMPILER.evaluate_formula(shape, points) for shape in shapes]).reshape(-1, len(data))
    log_priors = shape_log_priors[:, None, None] + ratios.log_priors[1:, None] + scale_log_odds

    target = problem.evidence.response * weights
    prefactor_indices, scores = _find_best_prefactors(values * weights, prefactors.log_priors, curves, target)
    scores = (scores + log_priors.ravel()).reshape(-1, len(scale_log_odds))
    scale_indices = scores.argmax(axis=1)
    formulas = []
    for index in np.argsort(-scores.max(axis=1))[: config.similarity_form_count].tolist():
        shape_index, argument_index = divmod(index, len(arguments))
        scale_index = scale_indices[index]
        if scores[index, scale_index] == -np.inf:
            break
        curve_index = index * len(scale_log_odds) + scale_index
        prefactor_index = prefactor_indices[curve_index]
        direction = values[prefactor_index] * curves[curve_index] * weights
        coefficient = Free(direction @ target / (direction @ direction))
        scale = float(scales[argument_index, scale_index])
        scale = scale if scale_index < len(FIXED_SCALES) else Free(scale)
        with contextlib.suppress(*UNDEFINED_ERRORS):
            curve = _bind_shape(shapes[shape_index], scale, grammar.names, ratios.powers[argument_index + 1])
            formulas.append(
                make_sum([make_product(make_term(coefficient), prefactors.terms[prefactor_index], curve)])
            )
    return list(dict.fromkeys(formulas))


def _bind_shape(shape: Formula, scale: float, names: Sequence[str], powers: Floats) -> Term:
    numerator, denominator = (make_monomial(names, np.maximum(sign * powers, 0).tolist()) for sign in (1, -1))
    arguments = make_sum([replace_coefficient(numerator, scale)]), make_sum([denominator])
    return make_power(substitute_variables(shape, dict(zip(NAMES, arguments, strict=True))))


def _find_best_prefactors(
    prefactors: Floats, log_priors: Floats, curves: Floats, target: Floats
) -> tuple[np.ndarray, Floats]:
    """For each curve, find the prefactor of the highest log prior plus log likelihood, and that sum."""
    unit_prefactors, unit_target = _normalize_rows(prefactors), _normalize_rows(target[None])
    left, left_squares = (unit_prefactors * unit_target).T.copy(), (unit_prefactors**2).T.copy()
    exponent = (len(target) - 1) / 2
    # Multiplying the unexplained fraction by these orders the prefactors, with no logarithm of every pair.
    penalties = np.exp(-log_priors / exponent).astype(np.float32)
    indices, costs = np.empty(len(curves), np.intp), np.empty(len(curves))
    for start in range(0, len(curves), BATCH_SHAPE_COUNT):
        batch = slice(start, start + BATCH_SHAPE_COUNT)
        unit_curves = _normalize_rows(curves[batch])
        explained = np.square(unit_curves @ left)
        explained /= np.square(unit_curves) @ left_squares + np.finfo(np.float32).tiny
        pair_costs = np.maximum(1 - explained, MIN_UNEXPLAINED_FRACTION, out=explained)
        pair_costs *= penalties
        indices[batch], costs[batch] = pair_costs.argmin(axis=1), pair_costs.min(axis=1)
    return indices, np.where(np.isfinite(curves).all(axis=1), -exponent * np.log(costs), -np.inf)


def _normalize_rows(values: Floats) -> np.ndarray:
    """Scale each row to unit length in single precision. One that is undefined anywhere becomes zero."""
    values = values / np.abs(values).max(axis=1, keepdims=True)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return np.where(np.abs(values) > 1e-9, values, 0).astype(np.float32)  # subnormal products are slow


@cache
def _list_shapes(functions: tuple[str, ...]) -> tuple[list[Formula], Floats]:
    grammar = Grammar.scientific(NAMES[:1], functions)
    shapes = [parse_formula(text, NAMES) for text in SHAPES]
    log_priors = {
        shape: grammar.log_prior(make_sum([_bind_shape(shape, 1.0, NAMES[:1], np.ones(1))]))
        for shape in shapes
    }
    allowed = [shape for shape in shapes if log_priors[shape] > -math.inf]
    return allowed, np.array([log_priors[shape] for shape in allowed])


@lru_cache(maxsize=8)
def _list_products(names: tuple[str, ...], allowed_powers: tuple[float, ...], count: int) -> _Products:
    """List 1, and then the most probable products of powers of `names`."""
    p_variable = P_NEXT_FACTOR * BASES[VARIABLE] / len(names)
    factor_log_priors = [0.0, *(math.log(p_variable * EXPONENTS[power]) for power in allowed_powers[1:])]
    choices = np.array(list(itertools.product(range(len(allowed_powers)), repeat=len(names))))
    log_priors = np.array(factor_log_priors)[choices].sum(axis=1)
    order = np.argsort(-log_priors, kind="stable")[:count]
    powers = np.array(allowed_powers)[choices[order]]
    return _Products([make_monomial(names, row) for row in powers.tolist()], powers, log_priors[order])
