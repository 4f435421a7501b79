"""A model as a list of named steps, from which its text, plot and exports are generated."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from probgram.data.columns import Floats
from probgram.expression.printing import format_decimal, quote_name
from probgram.polynomial.basis import CONSTANT, POWERS
from probgram.polynomial.scaling import Scaling
from probgram.polynomial.tree import Tree

DIGITS = 4  # significant digits in the text
MAX_ALIGNED_WIDTH = 72  # characters; a longer line is ignored when the limits are aligned


@dataclass(frozen=True, eq=False)
class ScaledColumn:
    column: str
    centre: float
    scale: float
    limits: Floats

    @property
    def name(self) -> str:
        return f"{quote_name(self.column)}'"

    def to_text(self) -> str:
        centre = _format_number(abs(self.centre), self.scale)
        sign = "+" if self.centre < 0 else "-"
        return f"({quote_name(self.column)} {sign} {centre})/{format_decimal(self.scale, DIGITS)}"


@dataclass(frozen=True, eq=False)
class Step:
    """A polynomial of two inputs. One that it does not use is None."""

    name: str
    inputs: tuple[ScaledColumn | Step | None, ...]
    coefficients: Floats
    limits: Floats

    def to_text(self) -> str:
        terms = [
            (self.coefficients[term], self._format_term(term)) for term in [*range(1, len(POWERS)), CONSTANT]
        ]
        line = " ".join(f"{'-' if a < 0 else '+'} {text}" for a, text in terms if a and text != "0") or "+ 0"
        return line[2:] if line[0] == "+" else "-" + line[2:]

    def _format_term(self, term: int) -> str:
        """Format a term without its sign."""
        magnitude = abs(self.coefficients[term])
        if term == CONSTANT:
            return _format_number(magnitude, self.limits[1] - self.limits[0])
        powers = zip(self.inputs, POWERS[term], strict=True)
        product = "*".join(f"{v.name}**2" if power == 2 else v.name for v, power in powers if v and power)
        return product if magnitude == 1 else f"{format_decimal(magnitude, DIGITS)}*{product}"


@dataclass(frozen=True, eq=False)
class Program:
    columns: list[ScaledColumn]
    trees: list[list[Step]]  # the last step of each is its output
    target: str
    classes: Sequence[Any] | None

    @classmethod
    def from_trees(
        cls,
        names: Sequence[str],
        target: str,
        classes: Sequence[Any] | None,
        scaling: Scaling,
        trees: Sequence[Tree],
    ) -> Program:
        columns = list(
            map(ScaledColumn, names, scaling.centres, scaling.scales, scaling.limits, strict=False)
        )
        step_names = (f"z{i}" for i in itertools.count(1) if f"z{i}" not in (*names, target))
        output_names = (
            [quote_name(target)] if classes is None else [f"score({c})" for c in classes[-len(trees) :]]
        )
        tree_steps = []
        for tree, output_name in zip(trees, output_names, strict=True):
            values: list[Any] = list(columns)
            for step in range(len(tree)):
                used = tree.get_used_inputs(step)
                inputs = tuple(values[i] if i in used else None for i in tree.inputs[step])
                name = output_name if step == len(tree) - 1 else next(step_names)
                values.append(Step(name, inputs, tree.coefficients[step], tree.limits[step]))
            tree_steps.append(values[len(columns) :])
        used_values = {value for steps in tree_steps for step in steps for value in step.inputs}
        return cls([column for column in columns if column in used_values], tree_steps, target, classes)

    def to_text(self) -> str:
        blocks = [block for block in (_format_block(self.columns), *map(_format_block, self.trees)) if block]
        notes = ["Each value is held within the limits on its right."]
        if self.classes is not None and len(self.trees) == 1:
            notes.append(f"P({self.classes[1]}) = 1/(1 + exp(-{self.trees[0][-1].name}))")
        elif self.classes is not None:
            notes.append("Each class's probability is proportional to exp(its score).")
        return "\n\n".join([*blocks, "\n".join(notes)])


def _format_block(values: Sequence[ScaledColumn | Step]) -> str:
    lines = [f"{value.name} = {value.to_text()}" for value in values]
    width = max((len(line) for line in lines if len(line) <= MAX_ALIGNED_WIDTH), default=0)
    ranges = [
        ", ".join(_format_number(end, 10 * (v.limits[1] - v.limits[0])) for end in v.limits) for v in values
    ]
    return "\n".join(f"{line:{width}}   [{ends}]" for line, ends in zip(lines, ranges, strict=True))


def _format_number(number: float, spread: float) -> str:
    """Use more digits if `number` is far larger than its `spread`, as a year or a pressure may be."""
    extra_digits = math.log10(abs(number)) - math.log10(spread) if number and 0 < spread < math.inf else 0
    if extra_digits < -2 * DIGITS:
        return "0"
    return format_decimal(number, min(DIGITS + max(math.ceil(extra_digits), -1), 17))
