"""`derive`: the posterior of an expression in the constants and in values of the curve."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.data.units import format_unit
from probgram.diagnostics.curve_inputs import (
    get_input_index,
    list_group_labels,
    make_input_row,
    split_group_label,
)
from probgram.diagnostics.curve_table import CurveTable
from probgram.diagnostics.distribution import FittedResult
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.mixture import (
    UNBOUNDED,
    DerivedEstimate,
    is_defined,
    make_derived_estimate,
)
from probgram.diagnostics.parameter_sample import (
    CatchAllComponents,
    ParameterSample,
    add_catch_all,
    sample_catch_all,
    sample_equation,
    sample_equations,
    sample_result,
)
from probgram.diagnostics.parameters import infer_exponents, make_estimates
from probgram.expression.constructors import (
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
)
from probgram.expression.dimensions import infer_dimensions
from probgram.expression.grouping import format_group_parameter_name
from probgram.expression.operators import is_user_defined
from probgram.expression.printing import get_parameter_names
from probgram.expression.quantity_parser import CurveCall, Quantity, parse_quantity
from probgram.kernels.tape import TapeCompiler
from probgram.runtime.errors import InputError, make_unknown_name_error

_GENERATED_NAME = re.compile(r"c\d+(\[.*\])?")  # which means something else in each equation
_UNIT = make_named_parameter("unit")


def derive_quantity(result: FittedResult, text: str, group: Any) -> Any:
    """In a posterior, an expression in constants is conditional on the equations that have them."""
    equations = [result] if isinstance(result, FittedFormula) else result.probable_equations
    quantity = _read_quantity(text, equations)
    if not (names := quantity.constant_names):
        samples, catch_all = sample_result(result)
        return _derive_by_group(samples, quantity, group, catch_all)
    candidates = equations[:1] if any(map(is_generated_name, names)) else equations
    selected = [equation for equation in candidates if _list_constant_names(equation).issuperset(names)]
    if not selected:
        _check_constants(quantity, equations[0])
    total = sum(equation.probability for equation in equations)
    fraction = sum(eq.probability for eq in selected) / total if len(selected) < len(equations) else 1.0
    if len(selected) == 1:
        return _derive_by_group(sample_equation(selected[0]), quantity, group, None, fraction)
    return _derive_by_group(sample_equations(selected), quantity, group, (), fraction)


def is_generated_name(name: str) -> bool:
    return bool(_GENERATED_NAME.fullmatch(name))


def check_curve_calls(quantity: Quantity, target: str, input_names: Collection[str]) -> None:
    for call in quantity.calls.values():
        if call.target not in ("y", target):
            raise make_unknown_name_error("curve", call.target, dict.fromkeys([target, "y"]))
        for name in call.inputs:
            if name not in input_names:
                raise make_unknown_name_error("input", name, input_names)
        if len(call.limit_names) > 1:
            raise InputError("A limit of the curve takes inf for one input only. Give the others numbers.")


def _read_quantity(text: str, equations: Sequence[FittedFormula]) -> Quantity:
    functions = {factor.function for equation in equations for factor in equation.formula.iter_factors()}
    quantity, data = (
        parse_quantity(text, list(filter(is_user_defined, functions))),
        equations[0].evidence.data,
    )
    columns = data.get_column_names(data.names).difference(data.input_names)
    check_curve_calls(quantity, data.target, [*data.input_names, *sorted(columns)])
    return quantity


def _list_constant_names(equation: FittedFormula) -> set[str]:
    """List the names of the parameters, and those of the law that they are the groups' values of."""
    names = get_parameter_names(equation.formula, equation.evidence.data.names)
    groups = equation.evidence.data.groups
    stems = {name.partition("[")[0] for name in names} if groups else set()
    labels = groups.labels if groups else ()
    return {*names, *stems, *(format_group_parameter_name(stem, label) for stem in stems for label in labels)}


def _check_constants(quantity: Quantity, equation: FittedFormula) -> None:
    data, known = equation.evidence.data, _list_constant_names(equation)
    for name in quantity.constant_names:
        if name in (*data.input_names, data.target) or (name not in known and (name == "y" or not known)):
            raise InputError(
                f"{name!r} is not a constant of {equation.form}. For the curve at a value of an input,"
                f" write y({data.input_names[0]}=2)."
            )
        if name not in known:
            raise make_unknown_name_error("constant", name, sorted(known))


def _resolve_name(name: str, label: str | None, parameter_names: Collection[str]) -> str:
    """Return the parameter that `name` denotes in the group `label`. A shared one is every group's."""
    choices = (name, format_group_parameter_name(name, label or ""), name.partition("[")[0])
    return next(choice for choice in choices if choice in parameter_names)


def _derive_by_group(
    samples: Sequence[ParameterSample],
    quantity: Quantity,
    group: Any,
    catch_all: CatchAllComponents | None,
    applicable_probability: float = 1.0,
) -> Any:
    """`catch_all` is None for one equation. The expression has a meaning with `applicable_probability`."""
    data = samples[0].equation.evidence.data
    labels = list_group_labels(data, group)
    unlabeled = {name for name in quantity.constant_names if "[" not in name}
    is_shared = all(split_group_label(data, call.inputs)[0] is not None for call in quantity.calls.values())
    is_shared &= all(unlabeled.issubset(sample.names) for sample in samples)
    results = {}
    for label in [None] if is_shared and group is None else labels:
        estimate = _estimate_quantity(samples, quantity, label, catch_all)
        undefined_probability = 1 - min(applicable_probability, 1.0) * (1 - estimate.undefined_probability)
        unit = _infer_unit(samples[0], quantity, label)
        results[label] = replace(
            estimate, unit=unit, group=label, undefined_probability=undefined_probability
        )
    return results if len(results) > 1 else results.popitem()[1]


def _estimate_quantity(
    samples: Sequence[ParameterSample],
    quantity: Quantity,
    label: str | None,
    catch_all: CatchAllComponents | None,
) -> DerivedEstimate:
    rows = {}
    for key, call in quantity.calls.items():
        own_label, inputs = split_group_label(samples[0].equation.evidence.data, call.inputs)
        finite_inputs = {name: value for name, value in inputs.items() if name not in call.limit_names}
        rows[key] = make_input_row(samples, finite_inputs, own_label or label, _get_limit_input(call))
    components = []
    for sample in samples:
        columns = {key: _evaluate_call(sample, quantity.calls[key], row) for key, row in rows.items()}
        for name in quantity.constant_names:
            columns[name] = sample.get_values(_resolve_name(name, label, sample.names))
        components.append(sample.make_component(evaluate_quantity(quantity, columns, len(sample.points))))
    if not is_defined(components, catch_all is not None):
        suffix = "" if label is None else f" in group {label!r}"
        raise InputError(f"{quantity.formula} is not a finite number at the fitted constants{suffix}.")
    # A Gaussian process has no limits.
    if catch_all and rows and not any(map(_get_limit_input, quantity.calls.values())):
        values = [
            (probability, evaluate_quantity(quantity, dict(zip(rows, curves.T, strict=True)), len(curves)))
            for probability, curves in sample_catch_all(catch_all, np.hstack(list(rows.values())))
        ]
        components = add_catch_all(components, values)
    return make_derived_estimate(components, catch_all is not None)


def _get_limit_input(call: CurveCall) -> str | None:
    return next(iter(call.limit_names), None)


def _evaluate_call(sample: ParameterSample, call: CurveCall, row: Floats) -> Floats:
    if (name := _get_limit_input(call)) is None:
        return sample.evaluate_curves(row)[:, 0]
    low, high = CurveTable(
        sample, row, get_input_index(sample.equation.evidence.data, name), UNBOUNDED
    ).limits
    return high if call.inputs[name] == math.inf else low


def evaluate_quantity(quantity: Quantity, columns: Mapping[str, Floats], count: int) -> Floats:
    x = np.array(list(columns.values())).reshape(len(columns), count)
    return TapeCompiler(list(columns)).evaluate_formula(quantity.formula, x)


def _infer_unit(sample: ParameterSample, quantity: Quantity, label: str | None) -> str | None:
    """Return None if no units were given, or if the expression combines quantities whose units differ."""
    equation, data = sample.equation, sample.equation.evidence.data
    if data.units is None:
        return None
    sources = {name: _resolve_name(name, label, sample.names) for name in quantity.constant_names}
    sources |= dict.fromkeys(quantity.calls, data.target)
    if sources and quantity.formula.size == 1:  # it keeps an absolute scale, such as °C
        units = {name: estimate.unit for name, estimate in make_estimates(equation).items()} | dict(
            data.units
        )
        if unit := units.get(next(iter(sources.values()))):
            return unit
    basis, exponents = infer_exponents(equation, data.units)
    # The unit is that of the one parameter by which the expression divides to a pure number.
    ratio = make_product(make_power(quantity.formula), make_power(make_sum([make_term(1.0, [_UNIT])]), -1.0))
    variables = {name: exponents[source] for name, source in sources.items()}
    dimensions, is_consistent = infer_dimensions(make_sum([ratio]), variables, np.zeros(len(basis)))
    if not (is_consistent and len(dimensions)):
        return None
    return format_unit(dict(zip(basis, dimensions[0].tolist(), strict=True)))
