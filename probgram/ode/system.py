"""A system of first-order equations, its parameter vector, and its integration."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.expression.constructors import make_sum, make_term, make_variable
from probgram.expression.parameters import (
    get_named_parameters,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.expression.tokens import BACKTICKED_PATTERN, remove_backticks
from probgram.expression.tree import Formula, Free
from probgram.kernels import autodiff
from probgram.kernels.integrator import SystemTape, integrate_lanes
from probgram.kernels.tape import TapeCompiler
from probgram.runtime.errors import InputError

PRIME = "'"  # after a state's name, it names its derivative
MAX_PARAMETER_COUNT = 100
EXAMPLE = """{"S": "-b*S*I", "I": "b*S*I - g*I"}"""
_DERIVATIVE = re.compile(r"d(.+?)\s*/\s*d.+")

get_compiler = lru_cache(maxsize=8)(TapeCompiler)


@dataclass(frozen=True, eq=False)
class System:
    """A right-hand side for each state, with its parameters' values. Equal names are one parameter."""

    states: tuple[str, ...]
    formulas: tuple[Formula, ...]
    columns: tuple[str, ...]  # the states, the time and the inputs
    # Generated terms of these shapes share their parameters across equations, but for the coefficient's sign.
    tied_shapes: frozenset[str] = frozenset()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tape"}

    @cached_property
    def key(self) -> tuple[str, ...]:
        """Equal for systems that differ only in their parameters' values."""
        return *(formula.key for formula in self.formulas), *sorted(self.tied_shapes)

    @cached_property
    def _layout(self) -> tuple[list[Any], list[list[tuple[int, float]]], Floats]:
        """The parameters' identifiers; each formula's own as (index, multiplier); and the values."""
        indices: dict[Any, int] = {}
        links = []
        values: list[float] = []
        for equation_index, formula in enumerate(self.formulas):
            identifiers: list[Any] = list(get_named_parameters(formula))
            signed = set()
            for term in formula.terms:
                alone = Formula(term.key, (term,))
                count = len(get_parameter_values(alone)) - len(get_named_parameters(alone))
                owner = None if term.shape in self.tied_shapes else equation_index
                identifiers += [(owner, term.shape, position) for position in range(count)]
                if type(term.coefficient) is Free:
                    signed.add(identifiers[-1])
            own = []
            for identifier, value in zip(identifiers, get_parameter_values(formula), strict=True):
                if (index := indices.setdefault(identifier, len(indices))) == len(values):
                    values.append(float(value))
                own.append((index, -1.0 if identifier in signed and value * values[index] < 0 else 1.0))
            links.append(own)
        return list(indices), links, np.array(values)

    @property
    def parameter_names(self) -> list[str]:
        """In the order of `parameters`. A generated parameter's name is empty."""
        return [one if isinstance(one, str) else "" for one in self._layout[0]]

    @property
    def links(self) -> list[list[tuple[int, float]]]:
        """For each formula's own parameters: the index in `parameters`, and the multiplier."""
        return self._layout[1]

    @property
    def parameters(self) -> Floats:
        return self._layout[2]

    def replace_parameters(self, parameters: Floats) -> System:
        formulas = tuple(
            replace_parameter_values(formula, [multiplier * parameters[index] for index, multiplier in own])
            for formula, own in zip(self.formulas, self.links, strict=True)
        )
        return replace(self, formulas=formulas)

    def replace_formula(self, index: int, formula: Formula) -> System:
        """Return the system with another right-hand side, and the ties that still join two equations."""
        formulas = (*self.formulas[:index], formula, *self.formulas[index + 1 :])
        shapes = [term.shape for one in formulas for term in one.terms]
        tied_shapes = frozenset(shape for shape in self.tied_shapes if shapes.count(shape) > 1)
        return replace(self, formulas=formulas, tied_shapes=tied_shapes)

    @cached_property
    def tape(self) -> SystemTape:
        """The tape of the formulas' sum, in which each formula has slots of its own."""
        compiler, roots = get_compiler(self.columns), []
        parts: list[Floats] = []
        named: list[tuple[int, int, float]] = []
        generated = []  # they follow the named ones in the tape
        for equation_index, (formula, own) in enumerate(zip(self.formulas, self.links, strict=True)):
            part = compiler.compile_tape(formula)
            part[part[:, 0] == autodiff.NAMED, 1] += len(named)
            roots.append(sum(map(len, parts)) + len(part) - 1)
            parts += [part, np.array([[autodiff.ADD, 0.0]])] if equation_index else [part]
            count = len(get_named_parameters(formula))
            named += [(equation_index, *link) for link in own[:count]]
            generated += [(equation_index, *link) for link in own[count:]]
        tape, slots = np.vstack(parts), np.reshape(named + generated, (-1, 3)).T
        indices = slots[0].astype(np.intp), slots[1].astype(np.intp)
        return SystemTape(
            tape, autodiff.build_node_table(tape), np.array(roots, np.intp), *indices, slots[2].astype(float)
        )

    def integrate(
        self,
        parameters: Floats,
        times: Floats,
        inputs: Floats,
        lanes: Indices,
        initial: Floats,
        tolerances: Floats,
        max_steps: int,
        has_sensitivities: bool = False,
    ) -> Floats:
        """Return the `out` of `kernels.integrator.integrate_lanes`, which describes the arguments."""
        width = 1 + has_sensitivities * (len(parameters) + len(self.states))
        out = np.empty((len(times), len(self.states), width))
        # One memory layout, so that the kernel is compiled once.
        parameters, times, inputs, initial = (
            np.require(one, float, ["C", "W"]) for one in (parameters, times, inputs, initial)
        )
        lanes = np.require(lanes, np.intp, ["C", "W"])
        max_steps += len(times) * bool(len(inputs))
        integrate_lanes(
            self.tape,
            parameters,
            times,
            inputs,
            lanes,
            initial,
            tolerances,
            max_steps,
            out,
        )
        return out

    def evaluate_slopes(self, x: Floats) -> Floats:
        """Evaluate the right-hand sides, shape (states, points), at x of shape (columns, points)."""
        x = np.ascontiguousarray(x)
        return np.array(
            [get_compiler(self.columns).evaluate_formula(formula, x) for formula in self.formulas]
        )


def split_equations(equations: Any) -> dict[str, tuple[int, str]]:
    """Map each state to its equation's order and right-hand side.

    `equations` is a dict by `x`, `x'`, `dx/dt` or `x''`, or a text such as "S' = -b*S*I; I' = b*S*I - g*I".
    """
    if isinstance(equations, str):
        pairs = [part.partition("=")[::2] for part in re.split(r"[;\n]", equations) if part.strip()]
    else:
        pairs = list(equations.items()) if isinstance(equations, Mapping) else []
    if not pairs or not all(isinstance(text, str) and text.strip() for text in itertools.chain(*pairs)):
        raise InputError(
            f"Give each state's right-hand side, as in {EXAMPLE} or \"S' = -b*S*I; I' = b*S*I - g*I\"."
        )
    by_state = {}
    for left, right in pairs:
        left = match[1] if (match := _DERIVATIVE.fullmatch(left.strip())) else left.strip()
        name = left.rstrip(PRIME)
        order = max(len(left) - len(name), 1)
        name = remove_backticks(name) if re.fullmatch(BACKTICKED_PATTERN, name) else name
        if name in by_state:
            raise InputError(f"There are two equations for {name!r}. Keep one.")
        by_state[name] = order, right
    return by_state


def list_states(orders: Mapping[str, int]) -> tuple[str, ...]:
    """List each variable, followed by its derivatives below the order of its equation."""
    return tuple(name + PRIME * count for name, order in orders.items() for count in range(order))


def build_system(orders: Mapping[str, int], formulas: Mapping[str, Formula], others: Sequence[str]) -> System:
    """Reduce equations of any order to a first-order system. `others` are the time and the inputs."""
    states, right_sides = list_states(orders), []
    for name, order in orders.items():
        right_sides += [
            make_sum([make_term(1.0, [make_variable(name + PRIME * count)])]) for count in range(1, order)
        ]
        right_sides.append(formulas[name])
    system = System(states, tuple(right_sides), (*states, *others))
    if len(system.parameters) > MAX_PARAMETER_COUNT:
        raise InputError(
            f"The system has {len(system.parameters)} constants. The limit is {MAX_PARAMETER_COUNT}."
        )
    return system


def parse_right_sides(
    equations: Mapping[str, tuple[int, str]], columns: Collection[str], functions: Collection[str] = ()
) -> dict[str, Formula]:
    return {name: parse_formula(text, columns, functions) for name, (_, text) in equations.items()}
