"""Checks a user's formulas, starts and bounds against the data."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from probgram.data.columns import get_named_columns, to_finite_floats
from probgram.data.encoding import InputSelection
from probgram.data.frames import to_array
from probgram.data.groups import list_group_columns
from probgram.data.indicators import Indicator
from probgram.data.labels import format_labels, is_categorical, is_text_column
from probgram.data.naming import index_by_short_name
from probgram.expression.comparisons import replace_comparisons
from probgram.expression.parameters import get_named_parameters
from probgram.expression.parser import MAX_TEXT_LENGTH, parse_formula, split_equation
from probgram.expression.printing import quote_name
from probgram.expression.tokens import NAME_PATTERN, remove_backticks
from probgram.expression.tree import Formula
from probgram.fitting.multistart import ParameterHints
from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_PARAMETER_COUNT = 60  # of one formula
MIN_NAME_SIMILARITY = 0.4  # difflib's ratio, for suggesting a column
UNBOUNDED = (-math.inf, math.inf)


def read_formula(
    text: str,
    columns: Collection[str],
    target: str | None = None,
    allows_constant: bool = False,
    functions: Collection[str] = (),
) -> Formula:
    """Parse `formula` or `target = formula`. With `allows_constant`, it may be a single parameter."""
    left, right = split_equation(text)
    if left is not None and target not in (None, left, "y") and left != "y":
        raise InputError(f"The formula is for {left!r}, but the target is {target!r}. Correct one of them.")
    formula = parse_formula(right, columns, functions, [name for name in (left, target) if name])
    names = list(get_named_parameters(formula))
    aliases = index_by_short_name(columns)
    is_constant = formula.size == 1 and "".join(names).lower() not in aliases
    if not formula.variables and not (allows_constant and is_constant):
        matches = [(SequenceMatcher(None, a.lower(), b).ratio(), a, b) for a in names for b in aliases]
        similarity, name, alias = max(matches, default=(0.0, "", ""))
        advice = f"They are {', '.join(map(_quote_column, list(columns)[:16]))}."
        if similarity >= MIN_NAME_SIMILARITY:
            advice = f"Did you mean {_quote_column(aliases[alias])} for {name!r}?"
        raise InputError(f"The formula {right.strip()[:60]!r} uses no column. {advice}")
    target = left or target
    if target != "y" and (target in names or left in formula.variables):
        raise InputError(f"The formula uses {target!r}, which is the target. Solve it for {target!r} first.")
    if len(names) > MAX_PARAMETER_COUNT:
        raise InputError(f"The formula has {len(names)} constants. The limit is {MAX_PARAMETER_COUNT}.")
    return formula


def _quote_column(column: str) -> str:
    return repr(column) if quote_name(column) == column else quote_name(column)


def list_formula_texts(formulas: Any, argument: str, allows_empty: bool = False) -> list[str]:
    texts = [formulas] if isinstance(formulas, str) else list(formulas) if np.iterable(formulas) else []
    if not (texts or (allows_empty and np.iterable(formulas))):
        raise InputError(f"{argument} takes a list of formulas, such as ['a*x', 'a*x/(b + x)'].")
    return texts


def find_formula_inputs(
    texts: Sequence[str], columns: Collection[str], target: str | None = None
) -> InputSelection:
    """Find the columns that the formulas compute with, and the indicators that they name."""
    indicators = _list_indicators(texts, columns)
    names = [*columns, *(indicator.name for indicator in indicators)]
    used = {name for text in texts for name in read_formula(text, names, target, len(texts) > 1).variables}
    return InputSelection(indicators, [name for name in columns if name in used])


def select_used_columns(
    texts: Sequence[str], X: Any, y: Any, options: Mapping[str, Any]
) -> tuple[dict[str, Any], InputSelection, dict[str, Any]]:
    """Return the columns, their use and the `options`, without what no formula uses: it may hold anything."""
    columns, groups = get_named_columns(X), options["groups"]
    selection = find_formula_inputs(texts, columns)
    numeric_names = list(selection.numeric_names or ())
    _check_numeric_use({name: columns[name] for name in numeric_names}, is_text_column)
    used = {*numeric_names, *(indicator.column for indicator in selection.indicators)}
    group_names = list_group_columns(groups, columns)
    for name in used.intersection(group_names):
        raise InputError(f"Column {name!r} cannot be both the groups and in the formula. Choose one.")
    unused = [name for name in columns if name not in used and name not in group_names]
    options = dict(options)
    if isinstance(x_sigma := options["x_sigma"], Mapping):
        options["x_sigma"] = {name: value for name, value in x_sigma.items() if name not in unused}
    if not used or not (isinstance(X, Mapping) or hasattr(X, "columns")):  # an array keeps its layout
        columns |= {name: _replace_invalid_column(columns[name]) for name in unused}
        return columns, selection._replace(numeric_names=[*numeric_names, *unused]), options
    if isinstance(units := options["units"], Mapping):
        target = getattr(y, "name", "y")
        options["units"] = {
            name: unit for name, unit in units.items() if name not in unused or name == target
        }
    return {name: column for name, column in columns.items() if name not in unused}, selection, options


def select_all_columns(X: Any, texts: Iterable[Any] = (), allows_groups: bool = True) -> InputSelection:
    """Select every column for an engine that generates formulas. `texts` are the user's own, if any."""
    columns = get_named_columns(X)
    sources = [split_equation(text)[1][:MAX_TEXT_LENGTH] for text in texts if isinstance(text, str)]
    tokens = [token for text in sources for token in re.findall(NAME_PATTERN, replace_comparisons(text)[0])]
    names = set(map(remove_backticks, tokens))
    _check_numeric_use({name: column for name, column in columns.items() if name in names}, is_categorical)
    return InputSelection(_list_indicators(sources, columns), None, allows_groups)


def _list_indicators(texts: Iterable[Any], columns: Collection[str]) -> list[Indicator]:
    """List the comparisons in `texts`. Invalid texts are left for the parser to report."""
    sources = [text[:MAX_TEXT_LENGTH] for text in texts if isinstance(text, str)]
    listed = dict.fromkeys(indicator for text in sources for indicator in replace_comparisons(text)[1])
    indicators = [indicator for indicator in listed if indicator.name not in columns]
    for indicator in indicators:
        if indicator.column not in columns:
            raise make_unknown_name_error("column", indicator.column, columns)
    return indicators


def _check_numeric_use(columns: Mapping[str, Any], holds_labels: Callable[[Any], bool]) -> None:
    for name, column in columns.items():
        if holds_labels(column):
            example = quote_name(Indicator(name, next(filter(None, format_labels(column)))).name)
            raise InputError(f"Column {name!r} holds labels. Compare it with one: {example} is 1 or 0.")


def _replace_invalid_column(column: Any) -> Any:
    try:
        return to_finite_floats(column, "")
    except InputError:
        return np.zeros(to_array(column).size)


def read_hints(formulas: Sequence[Formula], start: Any, bounds: Any) -> list[ParameterHints]:
    """Validate `start` and `bounds`, and select the entries of each formula's parameters."""
    known = list(dict.fromkeys(name for formula in formulas for name in get_named_parameters(formula)))
    starts = _read_mapping(start, "start", "1.0", known)
    starts = {name: _read_number(value, "start", name) for name, value in starts.items()}
    limits = _read_mapping(bounds, "bounds", "(0, None)", known)
    limits = {name: _read_bounds(pair, name) for name, pair in limits.items()}
    for name, value in starts.items():
        low, high = limits.get(name, UNBOUNDED)
        if not (low <= value <= high and math.isfinite(value)):
            raise InputError(f"The start of {name!r}, {value:g}, must be finite and within its bounds.")
    return [
        ParameterHints(
            np.array([starts.get(name, math.nan) for name in names]),
            np.array([limits.get(name, UNBOUNDED) for name in names]).reshape(-1, 2).T,
        )
        for names in map(get_named_parameters, formulas)
    ]


def _read_mapping(values: Any, argument: str, example: str, known: list[str]) -> dict[str, Any]:
    if values is not None and not hasattr(values, "items"):
        name = next(iter(known), "a")
        raise InputError(f"{argument}= takes a dict by name, such as {{{name!r}: {example}}}.")
    mapping = {} if values is None else dict(values.items())
    for name in mapping:
        if name not in known:
            raise make_unknown_name_error("constant", name, known)
    return mapping


def _read_bounds(pair: Any, name: str) -> tuple[float, float]:
    if isinstance(pair, str) or not np.iterable(pair) or len(ends := list(pair)) != 2:
        raise InputError(f"The bounds of {name!r} must be a pair, such as (0, 10) or (0, None).")
    low = -math.inf if ends[0] is None else _read_number(ends[0], "lower bound", name)
    high = math.inf if ends[1] is None else _read_number(ends[1], "upper bound", name)
    if not low < high:
        raise InputError(
            f"The lower bound of {name!r} must be below the upper."
            " To fix a constant, write its value in the formula."
        )
    return low, high


def _read_number(value: Any, role: str, name: str) -> float:
    try:
        return float(getattr(value, "value", value))  # accepts an Estimate of an earlier fit
    except TypeError, ValueError, OverflowError:
        raise InputError(f"The {role} of {name!r} must be a number, not {value!r}.") from None
