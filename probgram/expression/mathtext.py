"""Prints formulas in Matplotlib's subset of LaTeX, compactly and in pieces that can go on separate lines."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from probgram.expression.latex import LatexPrinter, format_latex_name, join_factors, parenthesize_latex
from probgram.expression.tree import NAMED_PARAMETER, VARIABLE, Factor, Formula

MAX_NAME_LENGTH = 20  # characters
# Between two names, of which one has several letters, a space would not read as a product.
_SPACE_AT_WORD = re.compile(r"(?<=[A-Za-z}]) \\, (?=\\mathrm)|(?<=[A-Za-z]{2}\}) \\, (?=[A-Za-z])")


def format_column_symbol(name: str) -> str | None:
    """Format a column's name literally, or return None if it would not read as one symbol."""
    if not re.fullmatch(r"[A-Za-zΑ-Ωα-ω][A-Za-z0-9_.]*", name) or len(name) > MAX_NAME_LENGTH:  # noqa: RUF001
        return None
    return name if len(name) == 1 else r"\mathrm{" + name.replace("_", r"\_") + "}"


def format_mathtext(
    formula: Formula,
    format_parameter: Callable[[float], str],
    symbols: Mapping[str, str],
    is_stacked: bool = False,
    uses_names: bool = False,
) -> str:
    """Format `formula` with `symbols` for its columns. `is_stacked` stacks the outermost quotients."""
    printer = (_StackedPrinter if is_stacked else _InlinePrinter)(format_parameter, uses_names, symbols)
    source = printer.format_sum(formula).replace(r"\left(", "(").replace(r"\right)", ")")
    return _SPACE_AT_WORD.sub(r" \\cdot ", source)


def generate_splits(source: str) -> Iterator[list[str]]:
    """Split `source` ever more finely: at the outermost signs, then their factors, and so on inwards."""
    breaks: list[tuple[int, int]] = []  # priority and index
    group_depth = parenthesis_depth = 0
    for token in re.finditer(r"[{}()]|\\left|\\right| [-+] | \\, | \\cdot ", source):
        group_depth += (token[0] in ("{", r"\left")) - (token[0] in ("}", r"\right"))
        parenthesis_depth += (token[0] == "(") - (token[0] == ")")
        if group_depth == 0 and token[0].startswith(" "):
            breaks.append((2 * parenthesis_depth + ("\\" in token[0]), token.start()))
    for limit in sorted({0, *(priority for priority, _ in breaks)}):
        starts = [index for priority, index in breaks if priority <= limit]
        yield [source[start:stop] for start, stop in itertools.pairwise([0, *starts, len(source)])]


@dataclass(frozen=True)
class _InlinePrinter(LatexPrinter):
    symbols: Mapping[str, str] = field(default_factory=dict)

    def format_base(self, factor: Factor) -> str:
        if factor.kind == VARIABLE and factor.name in self.symbols:
            return self.symbols[factor.name]
        if factor.kind == NAMED_PARAMETER and self.uses_names:
            return format_latex_name(factor.name)
        return super().format_base(factor)

    def format_ratio(self, numerator: Sequence[str], denominator: Sequence[str]) -> str:
        if not denominator:
            return join_factors(numerator)
        is_product = len(denominator) > 1 or re.match(r"[\d.]+ \\times", denominator[0]) is not None
        return f"{join_factors(numerator)}/{parenthesize_latex(join_factors(denominator), is_product)}"


class _StackedPrinter(_InlinePrinter):
    def format_factor(self, factor: Factor, power: float) -> str:
        inline = _InlinePrinter(self.format_parameter, self.uses_names, self.symbols)
        return inline.format_factor(factor, power)

    def format_ratio(self, numerator: Sequence[str], denominator: Sequence[str]) -> str:
        return LatexPrinter.format_ratio(self, numerator, denominator).replace(r"\frac", r"\dfrac", 1)
