"""Evaluation of formulas in JAX, and the check that JAX's precision is sufficient for a fitted formula."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probgram.data.columns import Floats, find_named_columns
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import get_parameter_values, index_parameters
from probgram.expression.printing import get_parameter_names
from probgram.expression.tree import (
    BRACKET,
    CALL,
    NAMED_PARAMETER,
    VARIABLE,
    Factor,
    Formula,
    Free,
    Term,
    is_fixed_at,
    is_fixed_integer,
)
from probgram.kernels.parameter_prior import EXPONENT_SCALE
from probgram.kernels.tape import TapeCompiler
from probgram.runtime.errors import InputError, make_unknown_name_error

Array = jax.Array
# For an additive offset: the mean of the logarithmic terms in its sum, and the mean of the other terms.
OffsetMeans = tuple[Any, Any]
NO_OFFSET: OffsetMeans = (0.0, 0.0)
# Returns a parameter's value from its index, the scale of its prior (None if it is named) and those means.
ParameterGetter = Callable[[int, Any, OffsetMeans], Any]

# The largest accepted single-precision error, relative to a prediction's magnitude plus the median one.
MAX_RELATIVE_ERROR = 1e-4
# The largest accepted rounding error of an observation, relative to the range of the observations.
MAX_TARGET_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class JaxFunction:
    """A fitted formula as `f(X, constants=None)`, where `constants` replaces fitted values by name.

    The result has JAX's configured precision. Concrete arguments are evaluated in double precision and
    rounded once. Traced ones are already rounded, so the formula must tolerate that on the fitted rows.
    """

    formula: Formula
    names: Sequence[str]
    fitted_x: Floats  # shape (columns, rows)

    def __call__(self, X: Any, constants: Mapping[str, Any] | None = None) -> Array:
        for name in constants or {}:
            if name not in self._fitted_values:
                raise make_unknown_name_error("constant", name, self._fitted_values)
        values = self._fitted_values | dict(constants or {})
        if jax.config.jax_enable_x64 or _is_traced((X, values)):
            self.check_precision(X)
            return self._evaluate(X, values)
        exact = self._evaluate_eagerly(X, values, use_double=True)
        with np.errstate(over="ignore"):
            rounded = exact.astype(np.float32)
        if not self._is_close(rounded, exact):
            raise _make_precision_error("the equation's values on X")
        return jnp.asarray(rounded)

    def check_precision(self, X: Any = None) -> None:
        """Raise if JAX's precision changes the predictions on the fitted rows, or on a concrete `X`."""
        if jax.config.jax_enable_x64:
            return
        if not self._is_accurate_on_fitted_rows:
            raise _make_precision_error("the equation's computation on the fitted rows")
        if X is None or _is_traced(X):
            return
        if not self._is_accurate(X, self._evaluate_eagerly(X, self._fitted_values, use_double=True)):
            raise _make_precision_error("the equation's computation on X")

    @cached_property
    def _fitted_values(self) -> dict[str, float]:
        values = map(float, get_parameter_values(self.formula))
        return dict(zip(get_parameter_names(self.formula, self.names), values, strict=True))

    @cached_property
    def _predictions(self) -> Floats:
        return TapeCompiler(self.names).evaluate_formula(self.formula, self.fitted_x)

    @cached_property
    def _is_accurate_on_fitted_rows(self) -> bool:
        return self._is_accurate(self.fitted_x.T, self._predictions)

    def _is_accurate(self, X: Any, expected: Floats) -> bool:
        return self._is_close(self._evaluate_eagerly(X, self._fitted_values, use_double=False), expected)

    def _is_close(self, actual: Any, expected: Floats) -> bool:
        # Without the absolute tolerance, the check would fail near every root of the formula.
        tolerance = MAX_RELATIVE_ERROR * np.median(np.abs(self._predictions))
        return np.allclose(actual, expected, rtol=MAX_RELATIVE_ERROR, atol=tolerance, equal_nan=True)

    def _evaluate_eagerly(self, X: Any, values: Mapping[str, Any], use_double: bool) -> Floats:
        with jax.ensure_compile_time_eval(), jax.enable_x64(use_double), np.errstate(over="ignore"):
            return np.asarray(self._evaluate(X, values), dtype=float)

    def _evaluate(self, X: Any, values: Mapping[str, Any]) -> Array:
        vector = [jnp.asarray(value, dtype=float) for value in values.values()]
        columns, shape = extract_columns(X, self.names, self.formula.variables)
        return evaluate_formula(self.formula, columns, shape, lambda index, *_: vector[index])


def check_target_precision(y: Floats, noise_bounds: Sequence[float]) -> None:
    """Raise if JAX's precision cannot resolve the observations `y` or represent `noise_bounds`."""
    if jax.config.jax_enable_x64:
        return
    limits = np.finfo(np.float32)
    if 0 < MAX_TARGET_ROUNDING * np.ptp(y) < float(limits.eps) * np.abs(y).max():
        raise _make_precision_error("the differences between the observations")
    if not all(float(limits.tiny) <= bound <= float(limits.max) for bound in noise_bounds if bound):
        raise _make_precision_error("the prior range of the noise level")


def _make_precision_error(subject: str) -> InputError:
    return InputError(
        f"JAX's default single precision cannot represent {subject}. Call"
        ' jax.config.update("jax_enable_x64", True) before creating any array, or work inside'
        " `with jax.enable_x64(True):`, for double precision."
    )


def _is_traced(arguments: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))


def extract_columns(X: Any, names: Sequence[str], needed: frozenset[str]) -> tuple[dict[str, Array], Any]:
    """Return the `needed` columns of `X` and their shape. Values may be traced, so they are not validated."""
    available = find_named_columns(X, names)
    if available is None:
        X = jnp.asarray(X, dtype=float)
        X = X[..., None] if len(names) == 1 and X.ndim < 2 else X
        if X.shape[-1:] != (len(names),):
            raise InputError(f"X has shape {X.shape}, but it needs {len(names)} columns: {', '.join(names)}.")
        available = {name: X[..., i] for i, name in enumerate(names)}
    for name in needed.difference(available):
        raise make_unknown_name_error("column", name, available)
    columns = {name: jnp.asarray(available[name], dtype=float) for name in needed}
    shapes = map(np.shape, columns.values() or list(available.values())[:1])
    return columns, jnp.broadcast_shapes(*shapes)


def evaluate_formula(
    formula: Formula,
    columns: Mapping[str, Array],
    shape: Any,
    get_parameter: ParameterGetter,
    target_scale: float = 1.0,
    target_spread: float = 1.0,
) -> Array:
    """Evaluate `formula`. Inner parameters are requested first, as the outer ones' priors depend on them."""
    indexed = index_parameters(formula)
    (values,) = _Evaluator(columns, get_parameter, indexed).evaluate_sums(
        [indexed], target_scale, target_spread
    )
    return jnp.broadcast_to(values, shape)


def apply_operator(name: str, *args: Array) -> Array:
    """Apply the built-in or user-defined operator `name` to `args`."""
    operator = OPERATORS[name]
    if name == "heaviside":
        return (1 + jnp.sign(*args)) / 2
    if name == "erf":
        return jax.scipy.special.erf(*args)
    if not operator.body:
        return getattr(jnp, operator.get_export_name("numpy"))(*args)
    columns = dict(zip(operator.parameters, args, strict=True))
    return _Evaluator(columns, lambda *_: None, operator.body).evaluate_sum(operator.body)


class _Product(NamedTuple):
    """A term's coefficient, and the value and mean magnitude of the product of its factors."""

    coefficient: float
    value: Array
    magnitude: Array
    is_logarithm: bool  # in a sum that has an offset


class _Evaluator:
    """Evaluates a formula whose parameters hold their indices, and derives the scale of each one's prior."""

    def __init__(self, columns: Mapping[str, Array], get_parameter: ParameterGetter, root: Formula) -> None:
        self._columns = columns
        self._get_parameter = get_parameter
        self._use_counts = Counter(
            factor.name for factor in root.iter_factors() if factor.kind == NAMED_PARAMETER
        )
        # An argument can be infinite where the formula is not, as in 1/(1 + (K/x)**n) at x = 0.
        self._may_diverge = any(
            (inner.kind == VARIABLE and inner.power < 0)
            or (inner.function and OPERATORS[inner.name].is_logarithm)
            for factor in root.iter_factors()
            for argument in factor.args
            for inner in argument.iter_factors()
        )

    def _apply_guarded(self, function: Callable[..., Array], *args: Any) -> Array:
        """As in the kernels, give `function` a derivative of zero, not NaN, where a value is infinite."""
        if not self._may_diverge:
            return function(*args)
        value = function(*map(jax.lax.stop_gradient, args))
        is_finite = jnp.isfinite(sum(args, start=value))
        return jnp.where(is_finite, function(*(jnp.where(is_finite, arg, 1.0) for arg in args)), value)

    def evaluate_sum(self, formula: Formula) -> Array:
        return self.evaluate_sums([formula])[0]

    def evaluate_sums(
        self, sums: list[Formula], scale: Any = None, spread: float | None = None, is_phase: bool = False
    ) -> list[Array]:
        """Evaluate sums with a common scale: `scale`, or else the magnitude of their fixed terms.

        `spread` is the typical range of a term beside the outermost sum's offset.
        """
        offsets = [None if is_phase else self._find_offset(formula) for formula in sums]
        products = [
            [
                self._evaluate_term(term, offset is not None, bool(spread))
                for term in formula.terms
                if term is not offset
            ]
            for formula, offset in zip(sums, offsets, strict=True)
        ]
        if scale is None:
            fixed = [term for terms in products for term in terms if type(term.coefficient) is not Free]
            scale = _replace_zero(sum(abs(term.coefficient) * term.magnitude for term in fixed))
        return [self._add_terms(products[i], offset, scale, spread) for i, offset in enumerate(offsets)]

    def _add_terms(
        self, products: Sequence[_Product], offset: Term | None, scale: Any, spread: float | None
    ) -> Array:
        logarithms = others = jnp.zeros(())
        for coefficient, value, magnitude, is_logarithm in products:
            if type(coefficient) is Free:
                prior_scale = scale / _replace_zero(magnitude)
                if spread and offset is not None:
                    term_range = jnp.ptp(value)
                    prior_scale = jnp.where(term_range > 0, spread / _replace_zero(term_range), prior_scale)
                coefficient = self._get_parameter(int(coefficient), prior_scale, NO_OFFSET)
            if is_logarithm:
                logarithms += value * coefficient
            else:
                others += value * coefficient
        if offset is None:
            return others
        if offset.factors:  # a named parameter times a fixed number
            index = offset.factors[0].value
            multiplier = offset.coefficient
            scale = None
        else:
            index = offset.coefficient
            multiplier = 1.0
        means = jnp.mean(logarithms) / multiplier, jnp.mean(others) / multiplier
        return logarithms + others + multiplier * self._get_parameter(int(index), scale, means)

    def _find_offset(self, formula: Formula) -> Term | None:
        """Find the last term that is a single parameter, used nowhere else."""
        for term in reversed(formula.terms):
            is_named = list(map(self._is_isolated_parameter, term.factors))
            if is_named == ([] if type(term.coefficient) is Free else [True]):
                return term
        return None

    def _is_isolated_parameter(self, factor: Factor) -> bool:
        return (
            factor.kind == NAMED_PARAMETER
            and is_fixed_at(factor.power, 1)
            and self._use_counts[factor.name] == 1
        )

    def _evaluate_term(self, term: Term, has_offset: bool, is_outermost: bool) -> _Product:
        has_named_coefficient = len(term.factors) > 1 and self._is_isolated_parameter(term.factors[0])
        if has_offset and not is_outermost and _is_logarithm(term):  # it has the scale of its offset
            has_named_coefficient = False
        factors = term.factors[has_named_coefficient:]
        values = [self._apply_power(self._evaluate_base(factor), factor.power) for factor in factors]
        if has_named_coefficient:  # it is requested with the reciprocal of its effect
            rest = math.prod(values, start=jnp.ones(()))
            effect = jnp.ptp(rest) if has_offset and is_outermost else jnp.mean(jnp.abs(rest))
            values.insert(
                0, self._get_parameter(int(term.factors[0].value), 1 / _replace_zero(effect), NO_OFFSET)
            )
        value = self._apply_guarded(lambda *args: math.prod(args, start=jnp.ones(())), *values)
        magnitude = jnp.mean(jnp.abs(value))
        is_logarithm = has_offset and _is_logarithm(term)
        if is_logarithm:
            magnitude /= _replace_zero(jnp.mean(jnp.abs(values[-1])))
        return _Product(term.coefficient, value, magnitude, is_logarithm)

    def _evaluate_base(self, factor: Factor) -> Array:
        if factor.kind == VARIABLE:
            return self._columns[factor.name]
        if factor.kind == NAMED_PARAMETER:
            return jnp.asarray(self._get_parameter(int(factor.value), None, NO_OFFSET))
        if factor.kind == BRACKET:
            return self.evaluate_sum(factor.args[0])
        if factor.name == "pow":
            return self._apply_guarded(_compute_power, *map(self.evaluate_sum, factor.args))
        operator = OPERATORS[factor.name]
        if operator.body:  # each argument has its own scale
            return apply_operator(factor.name, *map(self.evaluate_sum, factor.args))
        args = self.evaluate_sums([*factor.args], is_phase=operator.period > 0)
        return self._apply_guarded(partial(apply_operator, factor.name), *args)

    def _apply_power(self, base: Array, power: float) -> Array:
        if is_fixed_integer(power):
            return base ** int(power)
        if type(power) is not Free:
            return _compute_power(base, power)
        # As in the kernels, a free power of a negative base is undefined even at an integer value.
        exponent = self._get_parameter(int(power), EXPONENT_SCALE, NO_OFFSET)
        return jnp.where(base >= 0, _compute_power(base, exponent), jnp.nan)


def _is_logarithm(term: Term) -> bool:
    """Whether `term` is a logarithm times a number or a named parameter."""
    kinds = [factor.kind for factor in term.factors]
    has_unit_powers = all(is_fixed_at(factor.power, 1) for factor in term.factors)
    is_linear = has_unit_powers and kinds in ([CALL], [NAMED_PARAMETER, CALL])
    return is_linear and OPERATORS[term.factors[-1].name].is_logarithm


def _compute_power(base: Array, exponent: Any) -> Array:
    """Compute base**exponent. As in the kernels, its derivatives at a base of zero are zero, not NaN."""
    at_zero = 0.0 ** jax.lax.stop_gradient(jnp.asarray(exponent))
    return jnp.where(base == 0, at_zero, jnp.where(base == 0, 1.0, base) ** exponent)


def _replace_zero(magnitude: Any) -> Array:
    return jnp.where(magnitude > 0, magnitude, 1.0)
