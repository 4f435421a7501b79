"""The messages that follow a verdict: shared parameters, outliers, and where to measure next."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from probgram.data.missing import format_row_numbers
from probgram.diagnostics.distribution import FormulaDistribution
from probgram.diagnostics.effect_bound import BOUND_LEVEL, compute_trend_bound
from probgram.diagnostics.experimental_design import Suggestion, suggest_measurement
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.outliers import find_outliers, to_table_indices
from probgram.export.group_messages import describe_group_model
from probgram.expression.definitions import list_definitions
from probgram.expression.grouping import list_varying_parameters
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import format_decimal, quote_name
from probgram.expression.rounding import format_percent

MIN_EXTRAPOLATION_RATIO = 2.0  # times the information to be had within the measured ranges
MIN_INFORMATION_FRACTION = 0.01  # of the entropy over structure classes


def describe_posterior(posterior: FormulaDistribution[Any]) -> Iterator[str]:
    best = posterior.best
    if posterior.verdict.status == "decided" and not best.formula.variables and np.ptp(posterior.data.y):
        yield _describe_constant(best)
    yield from describe_equation(best)
    if posterior.verdict.status == "undecided" and (
        inside := suggest_measurement(posterior.probable_equations)
    ):
        outside = suggest_measurement(posterior.probable_equations, extrapolation=1.0)
        yield _describe_suggestions(inside, outside or inside)
    yield from posterior.notes


def describe_equation(best: FittedFormula) -> Iterator[str]:
    yield from (f"Here {definition}." for definition in list_definitions(best.formula))
    if best.candidate.law and len(best.fit.parameters) and (groups := best.evidence.data.groups):
        yield _describe_pooling(best, groups.name, len(groups.labels))
    yield from describe_group_model(best)
    if dropped := best.evidence.data.dropped:
        yield from dropped.describe()
    elif (counted := best.evidence.data.counted) is not None:
        yield f"Of the {len(counted):,} rows, {counted.sum():,} count. The others are exact copies of those."
    yield from best.notes
    rows = to_table_indices(best.evidence.data, find_outliers(best))
    if len(rows):
        noun, numbers = format_row_numbers(rows).split(" ", 1)
        yield f"Suspect {noun}, far from the curve: {numbers} (the first row is 1)."


def describe_catch_all(posterior: FormulaDistribution[Any]) -> str:
    """Caption a table of equations. It is empty if the model has no catch-all hypothesis."""
    return format_catch_all(posterior.catch_all_probability, "equations") if posterior.has_catch_all else ""


def format_catch_all(probability: float, noun: str) -> str:
    return (
        f"Probability that none of the listed {noun} is the law:"
        f" {format_percent(probability)}. The table assumes that one is."
    )


def format_curve_name(equation: FittedFormula) -> str:
    """Format a standard curve's name, to follow its formula. It is empty for any other equation."""
    name = equation.name
    return "" if name is None else f"  ({name})"


def join_words(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _describe_constant(equation: FittedFormula) -> str:
    data = equation.evidence.data
    unit = "in log odds" if equation.fit.likelihood.is_binary else (data.units or {}).get(data.target, "")
    bound = f"{format_decimal(compute_trend_bound(equation), 2)} {unit}".rstrip()
    inputs = repr(data.input_names[0]) if len(data.input_names) == 1 else "any one input"
    return (
        f"No input explains {data.target!r}: it varies like noise about a constant."
        f" At the {BOUND_LEVEL:.0%} level, the data rule out a trend of more than {bound}"
        f" across the range of {inputs}."
    )


def _describe_pooling(equation: FittedFormula, name: str, count: int) -> str:
    varying = sorted(list_varying_parameters(equation.law, equation.formula))
    shared = sorted(set(get_named_parameters(equation.law)) - set(varying))
    if not varying:
        return f"The {count} groups of {name!r} share every constant."
    clause = f"The {count} groups of {name!r} differ in {join_words(varying)}"
    return clause + (f", and share {join_words(shared)}." if shared else ".")


def _describe_benefit(suggestion: Suggestion) -> str:
    return f"one row there should remove {min(suggestion.share, 0.99):.0%} of the doubt"


def _describe_suggestions(inside: Suggestion, outside: Suggestion) -> str:
    """Advise between the best points inside and outside the measured ranges."""
    if outside.share < MIN_INFORMATION_FRACTION:
        return "No one further row would tell the leading answers apart: that takes many, or less noise."
    point, benefit = _format_inputs(outside), _describe_benefit(outside)
    if inside.share < MIN_INFORMATION_FRACTION:
        return f"Measure next beyond the present range, at {point}: {benefit}."
    advice = f"Measure next at {_format_inputs(inside)}: {_describe_benefit(inside)}."
    if outside.share < MIN_EXTRAPOLATION_RATIO * inside.share:
        return advice
    return f"{advice} Beyond the present range, {point} is better: {benefit}."


def _format_inputs(suggestion: Suggestion) -> str:
    return ", ".join(
        f"{quote_name(name)} = {value if isinstance(value, str) else format_decimal(value, 6)}"
        for name, value in suggestion.inputs.items()
    )
