"""Compiles formulas to tapes, and evaluates tapes with their derivatives."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import get_named_parameters, get_parameter_values
from probgram.expression.tree import CALL, NAMED_PARAMETER, VARIABLE, Factor, Formula, Free, Term
from probgram.kernels import autodiff

MAX_CACHED_FRAGMENTS = 100_000
_pack_node = struct.Struct("dd").pack
_NODE_BYTES = 16
_FUNCTION_NODES = {name: _pack_node(getattr(autodiff, name.upper()), 0) for name in OPERATORS}
_ADD, _MULTIPLY, _COEFFICIENT, _FREE_POWER = (
    _pack_node(operation, 0)
    for operation in (autodiff.ADD, autodiff.MULTIPLY, autodiff.COEFFICIENT, autodiff.FREE_POWER)
)


class Trace(NamedTuple):
    """Every node's value and adjoint, and the Jacobian: one row each, one column per measurement."""

    value: Floats
    adjoint: Floats
    jacobian: Floats


class TapeCompiler:
    """Compiles tapes for one order of columns, and caches their fragments."""

    def __init__(self, names: Sequence[str]) -> None:
        self._column_indices = {name: i for i, name in enumerate(names)}
        self._fragments: dict[str, bytes] = {}

    def __reduce__(self) -> tuple[type, tuple[tuple[str, ...]]]:
        return TapeCompiler, (tuple(self._column_indices),)  # without the cache

    def compile_tape(self, formula: Formula) -> Floats:
        rows = self._compile_formula(formula)
        return np.ndarray((len(rows) // _NODE_BYTES, 2), buffer=bytearray(rows))

    def compile_tapes(self, formulas: Sequence[Formula]) -> tuple[Floats, autodiff.NodeTable]:
        """Return the concatenated tapes, and the offset of each one and of the end."""
        tapes = list(map(self._compile_formula, formulas))
        offsets = np.cumsum([0, *map(len, tapes)]) // _NODE_BYTES
        return np.ndarray((offsets[-1], 2), buffer=bytearray().join(tapes)), offsets

    def count_nodes(self, part: Term | Factor) -> int:
        """Count the nodes of a term or factor that has no named parameters."""
        return (
            len(self._compile_term(part, {}) if isinstance(part, Term) else self._compile_factor(part, {}))
            // _NODE_BYTES
        )

    def evaluate_formula(self, formula: Formula, x: Floats) -> Floats:
        """Evaluate `formula` at each column of x. It is NaN or infinite where it is undefined."""
        return self.make_evaluator(formula)(x)

    def make_evaluator(self, formula: Formula) -> Callable[[Floats], Floats]:
        """Return `evaluate_formula` as a function of x alone, for repeated calls."""
        tape = self.compile_tape(formula)
        parameters = np.array(get_parameter_values(formula), dtype=float)
        return partial(evaluate_tape, tape, autodiff.build_node_table(tape), parameters)

    def differentiate_formula(self, formula: Formula, x: Floats, weights: Floats | float = 1.0) -> Trace:
        """Differentiate `weights` times `formula` at each column of x."""
        tape = self.compile_tape(formula)
        parameters = np.array(get_parameter_values(formula), dtype=float)
        return differentiate_tape(tape, autodiff.build_node_table(tape), parameters, x, weights)

    def _compile_formula(self, formula: Formula) -> bytes:
        if len(self._fragments) > MAX_CACHED_FRAGMENTS:
            self._fragments.clear()
        names = get_named_parameters(formula)
        return self._compile_sum(formula, {name: slot for slot, name in enumerate(names)} if names else {})

    def _compile_sum(self, formula: Formula, slots: Mapping[str, int]) -> bytes:
        rows = b""
        for part in formula.terms:
            fragment = self._compile_term(part, slots)
            rows = rows + fragment + _ADD if rows else fragment
        return rows or _pack_node(autodiff.NUMBER, 0)

    def _compile_term(self, part: Term, slots: Mapping[str, int]) -> bytes:
        if not slots and (rows := self._fragments.get(part.key)):
            return rows
        rows = b""
        for factor in part.factors:
            fragment = self._compile_factor(factor, slots)
            rows = rows + fragment + _MULTIPLY if rows else fragment
        if type(part.coefficient) is Free:
            rows = (rows or _pack_node(autodiff.NUMBER, 1)) + _COEFFICIENT
        elif not rows or part.coefficient != 1:
            rows += _pack_node(autodiff.SCALE if rows else autodiff.NUMBER, part.coefficient)
        return rows if slots else self._fragments.setdefault(part.key, rows)

    def _compile_factor(self, factor: Factor, slots: Mapping[str, int]) -> bytes:
        if not slots and (rows := self._fragments.get(factor.key)):
            return rows
        if factor.kind == VARIABLE:
            rows = _pack_node(autodiff.COLUMN, self._column_indices[factor.name])
        elif factor.kind == NAMED_PARAMETER:
            rows = _pack_node(autodiff.NAMED, slots[factor.name])
        else:
            args = [self._compile_sum(argument, slots) for argument in factor.args]
            rows = b"".join(args)
            if factor.kind == CALL:
                rows += _FUNCTION_NODES.get(factor.name) or _compile_body(factor.name, tuple(map(len, args)))
        if type(factor.power) is Free:
            rows += _FREE_POWER
        elif factor.power != 1:
            rows += _pack_node(autodiff.POWER, factor.power)
        return rows if slots else self._fragments.setdefault(factor.key, rows)


def differentiate_tape(
    tape: Floats, nodes: autodiff.NodeTable, parameters: Floats, x: Floats, weights: Floats | float = 1.0
) -> Trace:
    n = x.shape[1]
    trace = Trace(np.empty((len(tape), n)), np.empty((len(tape), n)), np.empty((len(parameters), n)))
    autodiff.evaluate_block(tape, nodes, parameters, x, 0, trace.value, False)
    trace.adjoint[-1] = weights
    autodiff.backpropagate(tape, nodes, parameters, trace.value, n, trace.adjoint, trace.jacobian, True)
    trace.jacobian[np.isnan(trace.jacobian)] = 0.0  # as in a fit
    return trace


def evaluate_tape(tape: Floats, nodes: autodiff.NodeTable, parameters: Floats, x: Floats) -> Floats:
    value = np.empty((len(tape), min(x.shape[1], 8 * autodiff.BLOCK_SIZE) or 1))
    values = np.empty(x.shape[1])
    for start in range(0, len(values), value.shape[1]):
        row_count = autodiff.evaluate_block(tape, nodes, parameters, x, start, value, False)
        values[start : start + row_count] = value[-1, :row_count]
    return values


@lru_cache(maxsize=1024)
def _compile_body(definition: str, lengths: tuple[int, ...]) -> bytes:
    """Compile the body of a user's function, to follow arguments of `lengths` bytes."""
    function = OPERATORS[definition]
    assert function.body
    tape = TapeCompiler(function.parameters).compile_tape(function.body)
    for k in np.flatnonzero(tape[:, 0] == autodiff.COLUMN):
        tape[k] = autodiff.ARGUMENT, k + 1 + sum(lengths[int(tape[k, 1]) + 1 :]) // _NODE_BYTES
    return tape.tobytes() + _pack_node(autodiff.APPLY, 0) * len(lengths)
