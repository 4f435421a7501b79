"""Chooses the arguments and prefactors on which the standard curves are scored.

A polynomial of the argument, times the prefactor, shows how well any smooth curve of it could fit.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.polynomial import legendre

from probgram.data.columns import Floats
from probgram.expression.constructors import make_monomial, make_sum, make_term, make_variable
from probgram.expression.tree import VARIABLE, Formula, Free, Term
from probgram.fitting.fit import Fit
from probgram.fitting.residuals import standardize_residuals
from probgram.grammar.curve_prior import score_argument, score_prefactor
from probgram.grammar.scientific import ScientificPrior
from probgram.inference.forward.shifted import ORIGIN_PRIOR_ODDS, ShiftedModel, find_origins
from probgram.inference.problem import Problem
from probgram.inference.standard_curves.proposals import NO_PREFACTOR, Binding

BINDING_COUNT = 3  # with several inputs, that a polynomial fits best
EXTRACTED_BINDING_COUNT = 2  # that the best formula suggests
SIGNAL_COLUMN_COUNT = 2  # columns in which a signal is looked for in the residuals
# A binding is skipped if its polynomial's error is above this multiple of the best formula's, plus this
# fraction of the target's variation, which a polynomial may miss.
MAX_ERROR_RATIO, POLYNOMIAL_ERROR_FRACTION = 2.0, 0.05
MAX_ENUMERATED_INPUT_COUNT = 4  # with more, products are only taken from the leading formulas
ROWS_PER_DEGREE = 4
MIN_DEGREE, MAX_DEGREE = 2, 10
LOGARITHMIC_RATIO = 8.0  # of a positive argument's extremes, above which the polynomial is in its logarithm
RIDGE = 1e-12  # relative to the diagonal of the normal equations


def bind_column(problem: Problem, name: str) -> list[Binding]:
    """Bind the column itself and, if it lies far from zero, the column less its origin."""
    grammar = problem.grammar
    assert isinstance(grammar, ScientificPrior)
    argument = make_sum([make_term(1.0, [make_variable(name)])])
    log_prior = score_argument(grammar, argument) + score_prefactor(grammar, NO_PREFACTOR)
    bindings = [Binding(argument, log_prior)]
    if name in (origins := find_origins(problem.data)):
        shifted = ShiftedModel(origins).expand_formula(argument)
        bindings.append(Binding(shifted, log_prior + math.log(ORIGIN_PRIOR_ODDS), is_shifted=True))
    return bindings


@np.errstate(all="ignore")
def select_bindings(problem: Problem, best: Fit, leading: Sequence[Formula]) -> list[Binding]:
    """Select the bindings on which a curve could fit as well as `best`, the fit of `leading[0]`."""
    y, predictions = problem.evidence.response, problem.evidence.get_fitted_values(best)
    weights = best.likelihood.compute_row_weights(predictions)
    weights = weights / np.abs(y * weights).max()
    best_error = np.std((y - predictions) * weights) * math.sqrt(len(y) / max(best.degrees_of_freedom, 1))
    max_error = MAX_ERROR_RATIO * best_error + POLYNOMIAL_ERROR_FRACTION * np.std((y - np.mean(y)) * weights)
    ranked = _rank_bindings(problem, leading, y, weights)[:BINDING_COUNT]
    extracted = itertools.islice(_extract_bindings(problem, leading[0]), EXTRACTED_BINDING_COUNT)
    return [*(binding for binding, error in ranked if error <= max_error**2), *extracted]


def select_residual_columns(problem: Problem, fit: Fit) -> list[str]:
    """Name the inputs whose polynomials explain most of the residuals of `fit`."""
    residuals = standardize_residuals(problem.evidence, fit)
    columns, ones = dict(zip(problem.data.names, problem.data.x, strict=True)), np.ones((1, len(residuals)))
    errors = {
        name: _compute_polynomial_errors(columns[name], ones, residuals)[0] for name in problem.grammar.names
    }
    return sorted(errors, key=errors.__getitem__)[:SIGNAL_COLUMN_COUNT]


def _rank_bindings(
    problem: Problem, leading: Sequence[Formula], target: Floats, weights: Floats
) -> list[tuple[Binding, float]]:
    """List each argument with its best prefactor and their weighted mean square error, the best first."""
    grammar, evaluate = problem.grammar, problem.evidence.compute_predictions
    assert isinstance(grammar, ScientificPrior)
    arguments, prefactors = _list_products(grammar.names, leading)
    values = np.array([evaluate(prefactor) * weights for prefactor in prefactors])
    values /= np.abs(values).max(axis=1, keepdims=True)
    prefactor_log_priors = np.array([score_prefactor(grammar, prefactor) for prefactor in prefactors])
    prefactor_log_priors[~np.isfinite(values).all(axis=1)] = -np.inf
    variables = [prefactor.variables for prefactor in prefactors]
    ranked = []
    for argument in arguments:
        # A curve of one column absorbs that column's powers.
        is_separate = [
            len(argument.variables) > 1 or names.isdisjoint(argument.variables) for names in variables
        ]
        rows = np.flatnonzero(is_separate & np.isfinite(prefactor_log_priors))
        errors = _compute_polynomial_errors(evaluate(argument), values[rows], target * weights)
        log_priors = prefactor_log_priors[rows] + score_argument(grammar, argument)
        scores = log_priors - (len(target) - _choose_degree(len(target)) - 1) / 2 * np.log(errors)
        ranked += [
            (scores[i], Binding(argument, log_priors[i], prefactors[rows[i]]), errors[i])
            for i in np.argsort(-scores)[:2]
            if scores[i] > -np.inf
        ]
    return [(binding, error) for _, binding, error in sorted(ranked, key=lambda entry: -entry[0])]


def _extract_bindings(problem: Problem, formula: Formula) -> Iterator[Binding]:
    """Yield each argument of a lone term's functions, with the term's other columns as the prefactor.

    No polynomial of a low degree follows an oscillation, but a formula that was found may.
    """
    grammar = problem.grammar
    assert isinstance(grammar, ScientificPrior)
    if len(formula.terms) != 1:
        return
    (product,) = _extract_products(formula.terms)
    inner_terms = [
        term for factor in formula.terms[0].factors for argument in factor.args for term in argument.terms
    ]
    for inner in _extract_products(inner_terms):
        argument = make_sum([inner])
        prefactor = make_sum(
            [make_term(1.0, [f for f in product.factors if f.name not in argument.variables])]
        )
        if inner.factors:
            yield Binding(
                argument, score_argument(grammar, argument) + score_prefactor(grammar, prefactor), prefactor
            )


def _choose_degree(row_count: int) -> int:
    return min(max(row_count // ROWS_PER_DEGREE, MIN_DEGREE), MAX_DEGREE)


def _compute_polynomial_errors(u: Floats, multipliers: Floats, target: Floats) -> Floats:
    """Regress `target` on each row of `multipliers` times a polynomial of `u`. Return the mean squares."""
    if not (np.isfinite(u).all() and np.ptp(u) > 0):
        return np.full(len(multipliers), np.inf)
    if 0 < LOGARITHMIC_RATIO * u.min() < u.max():
        u = np.log(u)
    basis = legendre.legvander(2 * (u - u.min()) / np.ptp(u) - 1, _choose_degree(len(u)))
    size = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None, :]).reshape(len(u), -1)
    matrices = (multipliers**2 @ products).reshape(-1, size, size)
    matrices += RIDGE * matrices[:, :1, :1] * np.eye(size)
    coefficients = np.linalg.solve(matrices, (multipliers * target @ basis)[..., None])[..., 0]
    residuals = target - multipliers * (coefficients @ basis.T)
    return np.mean(residuals**2, axis=1) + np.finfo(float).tiny


def _list_products(names: Sequence[str], leading: Sequence[Formula]) -> tuple[list[Formula], list[Formula]]:
    """List the possible arguments and prefactors."""
    arguments = [make_monomial([name], [1.0]) for name in names]
    prefactors = [*NO_PREFACTOR.terms]
    if len(names) <= MAX_ENUMERATED_INPUT_COUNT:
        prefactors += [
            make_monomial(names, powers) for powers in itertools.product((0.0, 1.0, -1.0), repeat=len(names))
        ]
        arguments += [make_monomial(pair, (1.0, 1.0)) for pair in itertools.combinations(names, 2)]
        arguments += [make_monomial(pair, (1.0, -1.0)) for pair in itertools.permutations(names, 2)]
    for formula in leading:
        for product in _extract_products(formula.terms):
            prefactors += [
                product,
                *(make_term(1.0, [f for f in product.factors if f is not one]) for one in product.factors),
            ]
        inner_terms = (
            term for factor in formula.iter_factors() for argument in factor.args for term in argument.terms
        )
        arguments += [product for product in _extract_products(inner_terms) if len(product.factors) > 1]
    return [make_sum([term]) for term in dict.fromkeys(arguments)], [
        make_sum([term]) for term in dict.fromkeys(prefactors)
    ]


def _extract_products(terms: Iterable[Term]) -> Iterator[Term]:
    """Yield each term's product of fixed powers of columns."""
    for term in terms:
        yield make_term(1.0, [f for f in term.factors if f.kind == VARIABLE and type(f.power) is not Free])
