"""Validates the inputs and the group at which `derive` and `solve` evaluate the curve."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probgram.data.columns import Floats, to_float
from probgram.data.dataset import Dataset
from probgram.diagnostics.parameter_sample import ParameterSample
from probgram.runtime.errors import InputError, make_unknown_name_error

MIN_REQUIRED_INCLUSION = 0.5  # an input that the law uses with less probability defaults to its median


def get_input_index(data: Dataset, name: Any) -> int:
    if not (isinstance(name, str) and name in data.input_names):
        raise make_unknown_name_error("input", name, data.input_names)
    return data.input_names.index(name)


def list_group_labels(data: Dataset, group: Any) -> Sequence[str | None]:
    """Return the label of `group` if it is given, else all labels. Without groups the one label is None."""
    if group is None:
        return data.groups.labels if data.groups else [None]
    if not data.groups:
        raise InputError(f"There is no group {group!r}, as the fit has no groups. Leave out group.")
    codes = data.groups.assign_rows([group]).codes
    if len(codes) != 1:
        raise InputError(f"group takes one label, not {group!r}. Leave it out to get every group.")
    return [data.groups.labels[codes[0]]]


def split_group_label(data: Dataset, values: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Return the label that the groups' columns have in `values`, if any, and the other values."""
    if not data.groups or (group := data.groups.find_labels(values)) is None:
        return None, dict(values)
    group_names = {data.groups.name, *data.groups.columns}
    inputs = {name: value for name, value in values.items() if name not in group_names}
    return list_group_labels(data, np.squeeze(group).tolist())[0], inputs


def compute_inclusion(samples: Sequence[ParameterSample], name: str) -> float:
    """Compute the probability that the law uses the input `name`."""
    return sum(sample.weight for sample in samples if name in sample.equation.formula.variables)


def make_input_row(
    samples: Sequence[ParameterSample], values: Mapping[str, Any], label: str | None, free_name: str | None
) -> Floats:
    """Make one column in the layout of `Dataset.x`. `values` gives the inputs other than `free_name`."""
    data = samples[0].equation.evidence.data
    row = np.median(data.x, axis=1, keepdims=True)
    if data.encoding and (labeled := values.keys() & data.encoding.labels.keys()):
        indicators = [name for name in data.input_names if data.encoding.get_column_name(name) in labeled]
        encoded = data.encoding.add_indicators(values, indicators)
        values = {name: value for name, value in encoded.items() if name in indicators or name not in labeled}
    for name, value in values.items():
        index = get_input_index(data, name)
        if np.ndim(value) or not math.isfinite(to_float(value)):
            raise InputError(f"The value of {name!r} must be one finite number, not {value!r}.")
        row[index] = to_float(value)
    for index, name in enumerate(data.input_names):
        if name in values or name == free_name:
            continue
        if (constant := _find_constant_value(data, index, label)) is not None:
            row[index] = constant
        elif compute_inclusion(samples, name) >= MIN_REQUIRED_INCLUSION:
            name, value = data.decode_inputs({name: float(f"{row[index, 0]:.4g}")}).popitem()
            example = f"{name}={value!r}"
            raise InputError(f"The curve also depends on {name!r}. Give its value, such as {example}.")
    if data.groups:
        row[len(data.input_names) :, 0] = [each == label for each in data.groups.labels]
    return row


def _find_constant_value(data: Dataset, index: int, label: str | None) -> float | None:
    """Return the value in group `label` of an input that varies within no group, such as a subject's dose."""
    column = data.x[index]
    codes = data.groups.codes if data.groups else np.zeros(len(data), np.intp)
    group_values = np.empty(codes.max() + 1)
    group_values[codes] = column
    if (group_values[codes] != column).any():
        return None
    return float(group_values[data.groups.labels.index(label) if data.groups and label else 0])
