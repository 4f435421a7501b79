"""Initial formulas that are power laws, or random variations on one."""

import itertools
import math

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    make_monomial,
    make_power,
    make_sum,
    make_term,
    make_variable,
)
from probgram.expression.cursor import make_free_product
from probgram.expression.tree import VARIABLE, Factor, Formula, Free, Term
from probgram.inference.search.subsample import Subsample
from probgram.model.likelihoods.base import compute_small_magnitude

# A random start draws the powers of its brackets and the exponents in them from these. Repeats are weights.
BRACKET_POWERS = ((1, -1), (1, -1), (1, -0.5), (-1,), (0.5,), (-0.5,), (1, 1), (-1, -1), (1,))
INITIAL_EXPONENTS = (-1.0, -0.5, 0.0, 0.0, 0.0, 0.5, 1.0)
LOG_OFFSET = 1e-6  # of a column's small values; it keeps the logarithm of 0 finite


def fit_power_laws(sample: Subsample) -> list[Term]:
    """Fit a power law by log-log regression. Return it with free, integer and half-integer exponents."""
    logs, log_weights = _center_logs(sample)
    weighted_logs = logs * log_weights
    bound = sample.config.max_power_law_exponent
    slopes = np.linalg.lstsq(weighted_logs[:-1].T, weighted_logs[-1], rcond=1e-6)[0].clip(-bound, bound)
    integers = slopes.round().tolist()
    weighted_y = sample.evidence.response * sample.noise.weights
    columns = list(enumerate(sample.columns))
    laws = []
    for options in (list(map(Free, slopes)), integers, ((2 * slopes).round() / 2).tolist()):
        # A column with negative values takes only an integer exponent.
        exponents = [options[i] if name in sample.log_columns else integers[i] for i, name in columns]
        law = make_monomial(sample.columns, exponents)
        values = sample.evaluate_terms(law) * sample.noise.weights
        peak = np.abs(values).max()
        values /= peak
        laws.append(make_term(Free(values @ weighted_y / (values @ values) / peak), law.factors))
    return [law for law in laws if math.isfinite(law.coefficient)]


def select_log_linear_factors(sample: Subsample, law: Term) -> list[Factor]:
    """Select the factors of `law` whose columns have no significant curvature on log-log axes."""
    logs, weights = _center_logs(sample)
    pairs = list(itertools.combinations_with_replacement(range(len(logs) - 1), 2))
    design = np.array([np.ones(len(weights)), *logs[:-1], *(logs[i] * logs[j] for i, j in pairs)]) * weights
    if len(design) > sample.row_count / sample.config.min_rows_per_term:
        return []
    target = logs[-1] * weights
    inverse = np.linalg.pinv(design @ design.T, hermitian=True)
    coefficients = inverse @ (design @ target)
    variances = np.mean((target - coefficients @ design) ** 2) * np.diag(inverse)
    is_significant = coefficients**2 > sample.config.curvature_threshold**2 * variances
    curved = {i for pair in itertools.compress(pairs, is_significant[-len(pairs) :]) for i in pair}
    linear_names = {name for i, name in enumerate(sample.columns) if i not in curved}
    return [factor for factor in law.factors if factor.name in linear_names]


def _center_logs(sample: Subsample) -> tuple[Floats, Floats]:
    """Return the centered log magnitudes of the columns and, last, the target; and each row's weight."""
    y = sample.evidence.response
    logs = np.array(
        [np.log(np.abs(c) + LOG_OFFSET * compute_small_magnitude(c)) for c in (*sample.columns.values(), y)]
    )
    weights = np.minimum(np.abs(y) * sample.noise.weights, 1.0)
    return logs - (logs @ weights**2 / (weights @ weights or 1.0))[:, None], weights


def find_separable_factors(formula: Formula) -> list[Factor]:
    """Find the powers of columns that multiply every term, and are in no argument within the first."""
    first = formula.terms[0]
    nested = {name for factor in first.factors for argument in factor.args for name in argument.variables}
    common = [f for f in first.factors if all(f in summand.factors for summand in formula.terms)]
    exponents = {
        f.name: round(2 * f.power) / 2 for f in common if f.kind == VARIABLE and f.name not in nested
    }
    return [make_variable(name, exponent) for name, exponent in exponents.items() if exponent]


def draw_random_start(sample: Subsample, law: Term, rng: np.random.Generator) -> Formula:
    """Multiply `law` by powers of (1 ± monomial), each with random free exponents.

    A fit from random exponents reaches laws to which no greedy path leads, such as (a*x + b*y)/(a + b).
    """
    brackets = []
    scale_factor = 1.0
    for power in map(float, BRACKET_POWERS[rng.integers(len(BRACKET_POWERS))]):
        is_positive = rng.random() < sample.config.positive_bracket_probability
        exponents = rng.choice(INITIAL_EXPONENTS, len(sample.log_columns))
        log_values = exponents @ np.array(list(sample.log_columns.values()))
        if is_positive:  # the bracket is 2 at the monomial's geometric mean
            coefficient = 1 / np.exp(log_values.mean())
            scale_factor /= 2.0**power
        else:
            coefficient = -sample.config.negative_bracket_peak / np.exp(log_values.max())
        factors = [
            make_variable(name, Free(p)) for name, p in zip(sample.log_columns, exponents, strict=True)
        ]
        brackets.append(make_power(make_sum([ONE, make_term(Free(coefficient), factors)]), power))
    return make_sum([make_free_product(scale_factor, law, *brackets)])
