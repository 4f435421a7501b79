"""The legend's text for equations and groups."""

import itertools
import re
from collections.abc import Iterator

from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.export.plots.data import PlotData
from probgram.export.plots.series import Series
from probgram.export.plots.text import measure_width, wrap_text
from probgram.export.typesetting import compute_rounding_errors
from probgram.expression.grouping import format_group_parameter_name, list_varying_parameters
from probgram.expression.latex import format_latex_name, make_parameter_formatter
from probgram.expression.mathtext import format_column_symbol, format_mathtext, generate_splits
from probgram.expression.parameters import get_named_parameters, index_parameters
from probgram.expression.printing import extract_signs, get_parameter_names
from probgram.expression.rounding import format_percent, round_to_uncertainty

MAX_LINE_COUNT = 4  # of the best equation; an alternative has one
MAX_LISTED_PARAMETERS = 2  # that differ between groups, and are given beside each group's label
MAX_SOURCE_LENGTH = 800  # characters; more never fit, and are slow to parse


def assign_symbols(view: PlotData) -> dict[str, str]:
    """Map each shown column to mathtext: its name, or else x, y or an indexed x."""
    used = {name for equation in (view.best, *view.alternatives) for name in equation.law.variables}
    target = None if view.is_ratio else format_column_symbol(view.data.target)
    symbols = {view.data.target: target or next(_generate_symbols(view, "y", 0))}
    unused = _generate_symbols(view, "x", int(len(used) > 1))
    for name in filter(used.__contains__, view.data.input_names):
        symbols[name] = format_column_symbol(name) or next(unused)
    return symbols


def _generate_symbols(view: PlotData, stem: str, start: int) -> Iterator[str]:
    """Yield `stem` with indices from `start`, where 0 is no index, except the names that are in use."""
    reserved = set(view.data.names)
    reserved.update(*(get_named_parameters(equation.law) for equation in (view.best, *view.alternatives)))
    names = (f"{stem}{index or ''}" for index in itertools.count(start))
    return (format_latex_name(name) for name in names if name not in reserved)


def list_symbol_definitions(view: PlotData, symbols: dict[str, str]) -> list[tuple[str, str]]:
    """List each substitute symbol with its column, unless the one input on the axis makes it obvious."""
    inputs = [name for name in symbols if name != view.data.target]
    if inputs == [view.column]:
        return []
    return [(symbols[name], name) for name in inputs if format_column_symbol(name) is None]


def format_equation_label(
    view: PlotData, equation: FittedFormula, symbols: dict[str, str], size: float, max_width: float
) -> str:
    """Typeset `equation` with its name and probability, in the first form that fits `max_width` points."""
    probability = format_percent(equation.probability) if view.alternatives else None
    caption = ", ".join(filter(None, [(equation.name or "").replace("$", ""), probability]))
    is_best = equation is view.best
    for pieces in _generate_forms(view, equation, symbols):
        if lines := _break_lines(pieces, size, max_width, MAX_LINE_COUNT if is_best else 1):
            break
    else:
        description = caption if equation.name else ", ".join(filter(None, ["fitted equation", probability]))
        return wrap_text(description, size, max_width)
    if not caption:
        return "\n".join(lines)
    last_line = f"{lines[-1]}  ({caption})"
    if measure_width(last_line, size, is_math=True) <= max_width:
        return "\n".join([*lines[:-1], last_line])
    is_name_enough = equation.name and not is_best
    return "\n".join([wrap_text(caption, size, max_width), *([] if is_name_enough else lines)])


def _generate_forms(view: PlotData, equation: FittedFormula, symbols: dict[str, str]) -> Iterator[list[str]]:
    """Yield the equation as pieces between line breaks: with its parameters' values, then their names."""
    formula = equation.display_formula
    format_value = make_parameter_formatter(formula, compute_rounding_errors(equation))
    prefix = ""
    if equation is view.best:
        stacked = format_mathtext(extract_signs(formula), format_value, symbols, is_stacked=True)
        left_side = r"\mathrm{log\ odds}" if view.is_classifier else symbols[view.data.target]
        yield [f"{left_side} = {stacked}"]
        if not view.is_classifier and len(left_side) > 1:  # the axis names the target
            left_side = next(_generate_symbols(view, "y", 0))
        prefix = f"{left_side} = "
        yield [prefix + stacked]
    yield from generate_splits(prefix + format_mathtext(extract_signs(formula), format_value, symbols))
    names = [format_latex_name(name) for name in get_parameter_names(equation.law, view.data.names)]
    law = index_parameters(equation.law)
    yield from generate_splits(
        prefix + format_mathtext(law, lambda i: names[int(i)], symbols, uses_names=True)
    )


def _break_lines(pieces: list[str], size: float, max_width: float, max_count: int) -> list[str]:
    """Join `pieces` into lines of mathtext. Return none if they do not fit or cannot be typeset."""

    def fits(line: str) -> bool:
        return measure_width(f"${line}$", size, is_math=True) <= max_width

    source = "".join(pieces)
    if len(source) > MAX_SOURCE_LENGTH:
        return []
    try:
        if fits(source):
            return [f"${source}$"]
        if max_count == 1 or measure_width(f"${source}$", size, is_math=True) > max_count * max_width:
            return []
        lines = pieces[:1]
        for piece in pieces[1:]:
            if fits(lines[-1] + piece):
                lines[-1] += piece
            else:
                lines.append(r"\quad{}" + re.sub(r"^ \\(,|cdot)", r" \\times", piece))
        return [f"${line}$" for line in lines] if len(lines) <= max_count and all(map(fits, lines)) else []
    except ValueError, RecursionError:
        return []


def format_series_label(view: PlotData, series: Series) -> str:
    levels = view.data.decode_inputs(series.levels).items()
    parts = [f"{name} = {value if isinstance(value, str) else format(value, 'g')}" for name, value in levels]
    return ", ".join(parts if series.group is None else [series.group, *parts])


def format_group_parameters(equation: FittedFormula, group: str | None) -> str:
    """Format the values in `group` of the parameters that stay names in the legend, if those are few."""
    names = list_varying_parameters(equation.law, equation.formula)
    named = get_named_parameters(equation.formula).items()
    texts = {
        name: round_to_uncertainty(value, error)
        for (name, value), error in zip(named, equation.fit.errors.tolist(), strict=False)
    }
    parts = [
        f"{name} = {texts[key]}"
        for name in names
        if (key := format_group_parameter_name(name, group or "")) in texts
    ]
    return ": " + ", ".join(parts) if 0 < len(parts) <= MAX_LISTED_PARAMETERS else ""
