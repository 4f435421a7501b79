"""Shapes: curves of one argument u, such as exp(s*u) or 1/(1 + s*u), with the scales s to try."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    make_call,
    make_power,
    make_sum,
    make_term,
    make_variable,
    replace_coefficient,
    scale_terms,
)
from probgram.expression.operators import OPERATORS
from probgram.expression.tree import Free, Term
from probgram.grammar.grammar import Grammar
from probgram.kernels.tape import TapeCompiler

# A scale is a multiple divided by a statistic of u: 1, the median, maximum or minimum of |u|, or a range.
UNITY, MEDIAN, MAXIMUM, MINIMUM, INTERDECILE_RANGE = range(5)
type Scales = tuple[tuple[int, float], ...]  # (statistic, multiple) pairs

_ARGUMENT = make_term(1.0, [make_variable("u")])
_COMPILER = TapeCompiler(["u"])


@dataclass(frozen=True)
class Shape:
    build: Callable[[list[Term]], Term]  # from the terms of s*u
    scales: Scales
    function_name: str = ""  # that the grammar must offer

    def apply_to(self, argument: Sequence[Term], scale: float) -> Term:
        return self.build(scale_terms(argument, Free(scale)))

    def compute_values(self, scaled_arguments: Floats) -> Floats:
        return self._evaluator(scaled_arguments.reshape(1, -1)).reshape(scaled_arguments.shape)

    def is_allowed(self, grammar: Grammar) -> bool:
        return not self.function_name or self.function_name in grammar.functions

    @cached_property
    def _evaluator(self) -> Callable[[Floats], Floats]:
        return _COMPILER.make_evaluator(make_sum([self.build([_ARGUMENT])]))


def compute_statistics(u: Floats) -> Floats:
    """Reduce the last axis of `u` to the five statistics, indexed from `UNITY` to `INTERDECILE_RANGE`."""
    count = u.shape[-1]
    magnitudes = np.sort(np.abs(u), axis=-1)
    ordered = np.sort(u, axis=-1)
    interdecile_range = ordered[..., -1 - count // 10] - ordered[..., count // 10]
    order_statistics = (magnitudes[..., index] for index in (count // 2, -1, 0))
    return np.stack([np.ones(u.shape[:-1]), *order_statistics, interdecile_range], axis=-1)


def _make_scales(statistic: int, *multiples: float) -> Scales:
    return tuple((statistic, multiple) for multiple in multiples)


def _make_call_shape(name: str, power: float, scales: Scales) -> Shape:
    """name(s*u)**power"""
    return Shape(lambda terms: make_call(name, make_sum(terms), power=power), scales, name)


def _make_bracket_shape(offset: float, power: float, scales: Scales) -> Shape:
    """(offset + s*u)**power"""
    return Shape(lambda terms: make_power(make_sum([make_term(offset), *terms]), power), scales)


def _build_log1p(terms: list[Term]) -> Term:
    return make_call("log", make_sum([ONE, *terms]))


def _build_unscaled_log(terms: list[Term]) -> Term:
    return make_call("log", make_sum([replace_coefficient(terms[0], 1.0)]))


def _build_offset_exp(offset: float, power: float, terms: list[Term]) -> Term:
    return make_power(make_sum([make_term(offset), make_call("exp", make_sum(terms))]), power)


def _build_hyperbolic(sign: float, power: float, terms: list[Term]) -> Term:
    decay = make_call("exp", make_sum(scale_terms(terms, -1.0)))
    return make_power(make_sum([make_call("exp", make_sum(terms)), *scale_terms([decay], sign)]), power)


def _build_clamp(name: str, terms: list[Term]) -> Term:
    return make_call(name, make_sum(terms), make_sum([make_term(Free(1.0))]))


UNSCALED = _make_scales(UNITY, 1)
POSITIVE = _make_scales(MEDIAN, 0.12, 0.3, 0.6, 1.2, 2.5, 6)
NEGATIVE = tuple((statistic, -multiple) for statistic, multiple in POSITIVE)
BELOW_ONE = _make_scales(MAXIMUM, 0.35, 0.6, 0.8, 0.97)
ABOVE_MINUS_ONE = _make_scales(MAXIMUM, -0.2, -0.4, -0.6, -0.8, -0.97)
ABOVE_ONE = _make_scales(MINIMUM, 1.1, 2)
LOW_FREQUENCIES = _make_scales(UNITY, 0.5, 1, 2) + _make_scales(MAXIMUM, 1.5, 3)
ALL_FREQUENCIES = _make_scales(INTERDECILE_RANGE, *np.arange(2.0, 50.0, 2.0).tolist())
EXP_RATES = NEGATIVE + _make_scales(MAXIMUM, -1, -3, 1, 3, 8) + _make_scales(INTERDECILE_RANGE, -3, 3)

OSCILLATIONS = tuple(_make_call_shape(name, 1.0, ALL_FREQUENCIES) for name in ("sin", "cos"))

# For wrapper moves, which try them all on one argument.
WRAPPER_SHAPES = (
    *(
        _make_bracket_shape(1.0, p, POSITIVE + ABOVE_MINUS_ONE)
        for p in (1.0, 2.0, 0.5, -0.5, -1.0, -1.5, -2.0)
    ),
    *(_make_bracket_shape(-1.0, p, UNSCALED + ABOVE_ONE) for p in (1.0, 2.0, 0.5, -0.5, -1.0, -2.0)),
    _make_call_shape("exp", 1.0, EXP_RATES),
    *(
        Shape(partial(_build_offset_exp, offset, p), POSITIVE + NEGATIVE, "exp")
        for offset in (1.0, -1.0)
        for p in (1.0, -1.0, 2.0)
    ),
    *(Shape(partial(_build_hyperbolic, s, p), POSITIVE, "exp") for s in (1.0, -1.0) for p in (1.0, -1.0)),
    _make_call_shape("log", 1.0, UNSCALED + POSITIVE),
    _make_call_shape("log", -1.0, UNSCALED + ABOVE_ONE),
    _make_call_shape("log", 2.0, UNSCALED + POSITIVE),
    Shape(_build_log1p, POSITIVE + ABOVE_MINUS_ONE, "log"),
    *(
        _make_call_shape(name, p, LOW_FREQUENCIES)
        for name in ("sin", "cos")
        for p in (1.0, 2.0, -1.0, -2.0, 4.0, -4.0)
    ),
    *(_make_call_shape("tan", p, UNSCALED + BELOW_ONE) for p in (1.0, -1.0)),
    *(_make_call_shape(name, 1.0, POSITIVE) for name in ("tanh", "atan", "sinh", "cosh")),
    _make_call_shape("cosh", -1.0, POSITIVE),
    *(_make_call_shape(name, 1.0, BELOW_ONE) for name in ("asin", "acos")),
    *(_make_call_shape(name, 1.0, UNSCALED) for name in ("abs", "cbrt")),
    *(
        Shape(partial(_build_clamp, n), _make_scales(MEDIAN, 0.6, 0.8, 1, 1.4, 2.5), n)
        for n in ("min", "max")
    ),
    *OSCILLATIONS,
)

# For the term library, which tries them on many arguments. The values are penalties, in nats.
MONOMIAL_SHAPES = {
    Shape(_build_unscaled_log, UNSCALED, "log"): 2.5,
    Shape(_build_log1p, UNSCALED, "log"): 5.0,
    **{_make_call_shape(name, 1.0, UNSCALED): 2.0 for name in ("sin", "cos")},
    **{_make_call_shape(name, 1.0, _make_scales(UNITY, 0.5, 2)): 5.0 for name in ("sin", "cos")},
    _make_call_shape("sin", 2.0, _make_scales(UNITY, 0.5, 1)): 4.5,
    _make_call_shape("cos", 2.0, UNSCALED): 4.5,
    _make_call_shape("sin", -2.0, _make_scales(UNITY, 0.5, 1)): 6.5,
    **{_make_call_shape("tan", power, UNSCALED): 6.0 for power in (1.0, -1.0)},
    _make_call_shape("exp", 1.0, _make_scales(MEDIAN, -1)): 3.5,
    _make_call_shape("exp", 1.0, _make_scales(MEDIAN, -0.3, -3) + _make_scales(MAXIMUM, 3)): 5.5,
    _make_call_shape("tanh", 1.0, _make_scales(MEDIAN, 1)): 6.5,
    _make_call_shape("abs", 1.0, UNSCALED): 5.0,
    _make_bracket_shape(1.0, -1.0, _make_scales(MEDIAN, 1)): 4.0,
    _make_bracket_shape(1.0, -1.0, _make_scales(MEDIAN, 0.3, 3) + _make_scales(MAXIMUM, -0.8)): 6.0,
    _make_bracket_shape(-1.0, -1.0, UNSCALED): 5.5,
    **{_make_bracket_shape(-1.0, power, UNSCALED): 4.5 for power in (1.0, 2.0)},  # a fraction's complement
    _make_bracket_shape(1.0, 2.0, _make_scales(MEDIAN, -1)): 6.0,
}
BINOMIAL_SHAPES = {
    **{
        _make_bracket_shape(0.0, power, UNSCALED): penalty
        for power, penalty in {1.0: 1, 2.0: 1, -1.0: 2, -2.0: 3.5, 0.5: 3, -0.5: 3.5}.items()
    },
    **{_make_call_shape(name, 1.0, UNSCALED): 1.5 for name in ("sin", "cos")},
    _make_call_shape("abs", 1.0, UNSCALED): 4.0,
    _make_call_shape("sin", 2.0, _make_scales(UNITY, 0.5)): 4.0,
}


def list_default_shapes(grammar: Grammar) -> list[Shape]:
    """List shapes for those functions of `grammar`, new or user-defined, that `WRAPPER_SHAPES` lacks."""
    tabulated = {shape.function_name for shape in WRAPPER_SHAPES}
    return [shape for name in grammar.functions if name not in tabulated for shape in _derive_shapes(name)]


@cache
def _derive_shapes(name: str) -> list[Shape]:
    """With several arguments, each in turn takes u, and the others are parameters."""
    arity = OPERATORS[name].arity
    if arity == 1:
        scales = UNSCALED + POSITIVE
        return [
            _make_call_shape(name, 1.0, scales + _make_scales(MEDIAN, -1) + _make_scales(MAXIMUM, 0.9)),
            _make_call_shape(name, -1.0, scales),
        ]

    def build_call(argument_index: int, initial_value: float, is_scaled: bool, terms: list[Term]) -> Term:
        arguments = [make_sum([make_term(Free(initial_value))])] * arity
        fixed_terms = (replace_coefficient(summand, float(summand.coefficient)) for summand in terms)
        arguments[argument_index] = make_sum(terms if is_scaled else fixed_terms)
        return make_call(name, *arguments)

    return [
        Shape(partial(build_call, index, initial_value, is_scaled), POSITIVE if is_scaled else UNSCALED, name)
        for index in range(arity)
        for initial_value in (1.0, 3.0)
        for is_scaled in (False, True)
    ]
