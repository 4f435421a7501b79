"""Conversions between formulas and flat trees."""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    UNDEFINED_ERRORS,
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    scale_terms,
)
from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, VARIABLE, Factor, Formula, Free, Term
from probgram.inference.search.flat.tree import MAX_NODE_COUNT, OFFSET
from probgram.kernels import autodiff
from probgram.kernels.autodiff import ABS, ADD, COLUMN, FREE_POWER, LOG, MULTIPLY, POWER

type Nodes = list[tuple[float, float]]
type Evaluator = Callable[[Formula], Floats]

OPCODES = {name: getattr(autodiff, name.upper()) for name, each in OPERATORS.items() if each.arity == 1}
_FUNCTION_NAMES = {opcode: name for name, opcode in OPCODES.items()}


def build_formula(tree: Floats, names: Sequence[str], evaluate: Evaluator) -> Formula:
    """Build the formula of `tree`, with free coefficients. `evaluate` tells where it needs an `abs`."""
    stack: list[Formula] = []

    def pop_absolute() -> Formula:
        formula = stack.pop()
        return make_absolute(formula, evaluate(formula))

    for kind, number in tree.tolist():
        if kind == COLUMN:
            terms = [make_term(1.0, [make_variable(names[int(number)])])]
        elif kind == MULTIPLY:
            terms = [make_product(make_power(stack.pop()), make_power(stack.pop()))]
        elif kind in (ADD, OFFSET):
            terms = scale_terms(stack.pop().terms, Free(number))
            terms += stack.pop().terms if kind == ADD else [ONE]
        elif kind == POWER and number.is_integer():
            terms = [make_power(stack.pop(), number)]
        elif kind in (POWER, FREE_POWER):
            terms = [make_power(pop_absolute(), number if kind == POWER else Free(number))]
        elif kind == LOG:
            terms = [make_call("log", pop_absolute())]
        else:
            argument = stack.pop() if kind == ABS else make_sum(scale_terms(stack.pop().terms, Free(number)))
            terms = [make_call(_FUNCTION_NAMES[kind], argument)]
        stack.append(make_sum(terms))
    return stack.pop()


def make_absolute(formula: Formula, values: Floats) -> Formula:
    """Make the absolute value of `formula`, with `abs` only if its `values` have both signs."""
    if values.min() < 0 < values.max():
        return make_sum([make_call("abs", formula)])
    return make_sum(scale_terms(formula.terms, -1.0)) if values.min() < 0 else formula


def flatten_formula(formula: Formula, names: Sequence[str]) -> Floats | None:
    """Return the tree of a multiple of `formula`, or None if no tree can express it."""
    with contextlib.suppress(KeyError, *UNDEFINED_ERRORS):
        nodes, _ = _flatten_sum(formula, names)
        if 0 < len(nodes) <= MAX_NODE_COUNT:
            return np.array(nodes, float)
    return None


def _flatten_sum(formula: Formula, names: Sequence[str]) -> tuple[Nodes, float]:
    """Return the nodes, of which a constant has none, and the multiple of them that `formula` is."""
    nodes: Nodes = []
    scale = 1.0
    for summand in formula.terms:  # a constant comes last
        term_nodes, term_scale = _flatten_term(summand, names)
        if not nodes:
            nodes, scale = term_nodes, term_scale
        elif term_nodes:
            nodes += [*term_nodes, (ADD, term_scale / scale)]
        else:
            nodes, scale = [*nodes, (OFFSET, scale / term_scale)], term_scale
    return nodes, scale


def _flatten_term(summand: Term, names: Sequence[str]) -> tuple[Nodes, float]:
    nodes: Nodes = []
    scale = float(summand.coefficient)
    for factor in summand.factors:
        factor_nodes, base_scale = _flatten_base(factor, names)
        power = float(factor.power)
        is_free = type(factor.power) is Free
        if is_free or power != 1:
            factor_nodes.append((FREE_POWER if is_free else POWER, power))
        scale *= math.pow(base_scale if power.is_integer() and not is_free else abs(base_scale), power)
        nodes += [*factor_nodes, (MULTIPLY, 0.0)] if nodes else factor_nodes
    return nodes, scale


def _flatten_base(factor: Factor, names: Sequence[str]) -> tuple[Nodes, float]:
    if factor.kind == VARIABLE:
        return [(COLUMN, names.index(factor.name))], 1.0
    opcode = None if factor.kind == BRACKET else OPCODES[factor.name]
    nodes, scale = _flatten_sum(factor.args[0], names)
    if opcode is None:
        return nodes, scale
    nodes.append((opcode, scale))
    if opcode == LOG and (offset := math.log(abs(scale))):
        return [*nodes, (OFFSET, 1 / offset)], offset
    return nodes, abs(scale) if opcode == ABS else 1.0
