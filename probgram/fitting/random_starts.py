"""Random initial values of named parameters, on scales inferred from the formula and the data."""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.dimensions import infer_dimensions
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import get_named_parameters, get_parameter_values, index_parameters
from probgram.expression.tree import BRACKET, FREE_MARK, NAMED_PARAMETER, Formula, Free

NONLINEAR = 2  # stands for every degree above 1
NEGATIVE_PROBABILITY = 0.3  # of a draw's sign
TYPICAL_PROBABILITY = 0.8  # that a dimensionless parameter is drawn from TYPICAL_DECADES, not WIDE_DECADES
TYPICAL_DECADES = (-1, 1.3)
WIDE_DECADES = (-4, 4)
ROLE_PROBABILITIES = (0.4, 0.4, 0.2)  # that a parameter is a location, a width, or another scale of a column
WIDTH_ROLE = 1
UNIFORM_FREQUENCY_PROBABILITY = 0.5  # that a periodic formula's parameter is drawn uniformly in frequency
RESOLVED_GAP_QUANTILE = 0.25  # of the gaps between rows: it sets the Nyquist frequency of irregular sampling


def find_linear_parameters(formula: Formula) -> NDArray[np.bool_]:
    """Mark a maximal set of named parameters and outermost coefficients in which `formula` is linear."""
    linear_names: set[str] = set()
    # The coefficients of the outermost terms come first, since they tend to form the largest set.
    outermost = [f.name for term in formula.terms for f in term.factors if f.kind == NAMED_PARAMETER]
    for name in [*outermost, *get_named_parameters(formula)]:
        if _compute_degree(formula, linear_names | {name}) < NONLINEAR:
            linear_names.add(name)
    is_linear = np.zeros(len(get_parameter_values(formula)), dtype=bool)
    is_linear[[i for i, name in enumerate(get_named_parameters(formula)) if name in linear_names]] = True
    for term in index_parameters(formula).terms if FREE_MARK in formula.key else ():
        if type(term.coefficient) is Free and not _compute_degree(Formula(term.key, (term,)), linear_names):
            is_linear[int(term.coefficient)] = True
    return is_linear


def _compute_degree(formula: Formula, names: set[str]) -> int:
    """Compute the polynomial degree of `formula` in the parameters `names`, or at least NONLINEAR."""
    degrees = [0] * len(formula.terms)
    for index, term in enumerate(formula.terms):
        for factor in term.factors:
            own_degree = int(factor.kind == NAMED_PARAMETER and factor.name in names)
            degree = max([own_degree, *(_compute_degree(argument, names) for argument in factor.args)])
            is_linear = factor.kind in (NAMED_PARAMETER, BRACKET) and factor.power == 1
            degrees[index] += degree if is_linear or not degree else NONLINEAR
    return max(degrees, default=0)


def is_periodic(formula: Formula) -> bool:
    """Return whether a named parameter occurs in the argument of a periodic function."""
    calls = (factor for factor in formula.iter_factors() if factor.function)
    return any(OPERATORS[call.name].period and any(map(get_named_parameters, call.args)) for call in calls)


class StartSampler:
    """Treats each column as a base dimension, so k in exp(-k*t) is drawn on the scale of 1/t."""

    def __init__(self, formula: Formula, data: Dataset, bounds: Floats, rng: np.random.Generator) -> None:
        basis = np.eye(len(data.names) + 1)
        dimensions = infer_dimensions(formula, dict(zip(data.names, basis, strict=False)), basis[-1])
        self._powers = dimensions.parameter_dimensions
        self._columns, self._bounds, self._rng = np.vstack([data.x, data.y]), bounds, rng
        self._is_periodic = is_periodic(formula)
        self._min_log_width = -np.log10(3 * len(data)) if self._is_periodic else -2.0  # over the range

    def draw_starts(self, count: int) -> Floats:
        points = np.empty((count, len(self._powers)))
        with np.errstate(all="ignore"):
            for index, powers in enumerate(self._powers):
                values = self._draw_values(powers, count)
                points[:, index] = self._apply_bounds(values, *self._bounds[:, index])
        return points

    def _draw_values(self, powers: Floats, count: int) -> Floats:
        rng = self._rng
        signs = np.where(rng.random(count) < NEGATIVE_PROBABILITY, -1.0, 1.0)
        if not powers.any():
            typical, wide = rng.uniform(*TYPICAL_DECADES, count), rng.uniform(*WIDE_DECADES, count)
            return signs * 10.0 ** np.where(rng.random(count) < TYPICAL_PROBABILITY, typical, wide)
        values = np.ones(count)
        roles = rng.choice(3, count, p=ROLE_PROBABILITIES)
        for column, power in zip(self._columns[powers != 0], powers[powers != 0], strict=True):
            span = np.ptp(column) or abs(column[0]) or 1.0
            weight = rng.random(count) ** 4  # interpolates between two rows, mostly close to the second
            location = weight * rng.choice(column, count) + (1 - weight) * rng.choice(column, count)
            width = span * 10 ** rng.uniform(self._min_log_width, 0.3, count)
            if self._is_periodic and np.ptp(column):  # the optima are evenly spaced in frequency
                gap = np.quantile(np.diff(np.unique(column)), RESOLVED_GAP_QUANTILE)
                is_uniform = rng.random(count) < UNIFORM_FREQUENCY_PROBABILITY
                width = np.where(is_uniform, gap / np.pi / rng.random(count), width)
                roles = np.where(is_uniform, WIDTH_ROLE, roles)
            sizes = np.choose(roles, [location, width, location * 10 ** rng.uniform(-3, 3, count)])
            values *= np.sign(sizes) * np.abs(np.where(sizes == 0, span, sizes)) ** power
        return values * signs

    def _apply_bounds(self, values: Floats, low: float, high: float) -> Floats:
        values = np.where((low <= values) & (values <= high), values, -values)
        if np.isfinite(high - low):
            replacements = self._rng.uniform(low, high, len(values))
        else:
            replacements = low + np.abs(values) if np.isfinite(low) else high - np.abs(values)
        return np.where((low <= values) & (values <= high), values, replacements)
