"""Converts a model's steps to SymPy, from which its code is generated."""

from collections.abc import Callable
from functools import cache

import sympy

from probgram.polynomial.basis import CONSTANT, UU, UV, VV, U, V
from probgram.polynomial.steps import Program, ScaledColumn, Step
from probgram.runtime.errors import InputError

MAX_EXPRESSION_LEAVES = 20_000  # occurrences of columns
MAX_EXPRESSION_DEPTH = 32  # SymPy and Python's parser are both recursive
Assignments = list[tuple[sympy.Symbol, sympy.Expr]]


def to_assignments(program: Program) -> tuple[Assignments, list[sympy.Symbol]]:
    """Return the assignments in order of evaluation, and the symbols of the outputs."""
    assignments: Assignments = []

    def assign_symbol(name: str, value: sympy.Expr) -> sympy.Symbol:
        assignments.append((sympy.Dummy(name), value))
        return assignments[-1][0]

    return assignments, _build_outputs(program, assign_symbol)


def to_expressions(program: Program) -> list[sympy.Expr]:
    """Return the outputs with every step inlined. Each square doubles the length of its operand."""

    @cache
    def measure_expression(value: ScaledColumn | Step | None) -> tuple[int, int]:
        if not isinstance(value, Step):
            return 1, 0
        (u_leaves, u_depth), (v_leaves, v_depth) = map(measure_expression, value.inputs)
        u_count, v_count = (1 + sum(1 for t in terms if value.coefficients[t]) for terms in ([UU], [UV, VV]))
        return u_leaves * u_count + v_leaves * v_count, 1 + max(u_depth, v_depth)

    measures = [measure_expression(step) for steps in program.trees for step in steps]
    if any(leaves > MAX_EXPRESSION_LEAVES or depth > MAX_EXPRESSION_DEPTH for leaves, depth in measures):
        raise InputError("This tree is too large to write as one expression. Use sympy_steps().")
    return _build_outputs(program, lambda _, value: value)


def _build_outputs(program: Program, bind: Callable[[str, sympy.Expr], sympy.Expr]) -> list[sympy.Expr]:
    values: dict[ScaledColumn | Step | None, sympy.Expr] = {None: sympy.S.Zero}
    for column in program.columns:
        scaled = (sympy.Symbol(column.column) - _to_literal(column.centre)) / _to_literal(column.scale)
        values[column] = bind(f"{column.column} scaled", _clip_expression(scaled, column))
    for steps in program.trees:
        for step in steps:
            u, v = (values[source] for source in step.inputs)
            a = list(map(_to_literal, step.coefficients))
            value = a[CONSTANT] + u * (a[U] + a[UV] * v + a[UU] * u) + v * (a[V] + a[VV] * v)
            name = program.target if program.classes is None and step is steps[-1] else step.name
            values[step] = bind(name, _clip_expression(value, step))
    outputs = [values[steps[-1]] for steps in program.trees]
    if program.classes is None:
        return outputs
    odds = [sympy.exp(score, evaluate=False) for score in outputs]
    if len(odds) == 1:
        odds.insert(0, sympy.S.One)
    normalizer = bind("total odds", sympy.Add(*odds))
    return [
        bind(f"P({label})", value / normalizer) for label, value in zip(program.classes, odds, strict=True)
    ]


def _clip_expression(value: sympy.Expr, source: ScaledColumn | Step) -> sympy.Expr:
    low, high = (sympy.Float(float(limit)) for limit in source.limits)
    return low if low == high else sympy.Min(sympy.Max(value, low, evaluate=False), high, evaluate=False)


def _to_literal(value: float) -> sympy.Expr:
    return sympy.Integer(int(value)) if value in (0, 1) else sympy.Float(float(value))
