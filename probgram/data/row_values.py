"""Validates the options that hold a number for each row: uncertainties, weights, trials and exposures."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats, check_row_count, to_finite_floats
from probgram.data.frames import get_column_name, to_array
from probgram.runtime.errors import InputError, make_unknown_name_error

_DESCRIPTIONS = {
    "sigma": "a noise level",
    "x_sigma": "an input's error",
    "sample_weight": "a weight",
    "trials": "a number of trials",
    "exposure": "an exposure",
}


def validate_row_values(
    option: str, value: Any, target: str, row_count: int, allows_empty: bool = False
) -> Floats:
    """Return a number for each row, from one number or a column that was given as `option`."""
    name, is_scalar = get_column_name(value) or option, to_array(value).ndim == 0
    values = to_finite_floats(value, name, allows_empty and not is_scalar)
    if is_scalar:
        values = np.repeat(values, row_count)
    check_row_count(name, len(values), target, row_count)
    if option == "sample_weight":  # a zero drops its row
        _check_rows(values < 0, values, name, f"{_DESCRIPTIONS[option]} must be zero or more")
    else:
        _check_rows(values <= 0, values, name, f"{_DESCRIPTIONS[option]} must be above zero")
    if option == "trials":
        _check_rows(values % 1 > 0, values, name, "a number of trials must be a whole number")
    return values


def validate_input_sigmas(
    x_sigma: Any, names: Collection[str], target: str, row_count: int, allows_empty: bool = False
) -> dict[str, Floats] | None:
    """Return each row's error for the inputs that `x_sigma` names, or None if it names none."""
    if not hasattr(x_sigma, "items"):
        raise InputError(f"x_sigma takes a dict by input, such as {{{next(iter(names), 'x')!r}: 0.5}}.")
    sigmas = {}
    for name, value in x_sigma.items():
        if name not in names:
            raise make_unknown_name_error("numeric input", name, names)
        sigmas[name] = validate_row_values("x_sigma", value, target, row_count, allows_empty)
    return sigmas or None


def divide_counts(counts: Floats, target: str, trials: Floats | None, exposure: Floats | None) -> Floats:
    """Return the proportions or rates that a formula predicts, or `counts` without a denominator."""
    if trials is not None and exposure is not None:
        raise InputError("trials= is for proportions, and exposure= for rates. Give only one of them.")
    denominators = exposure if trials is None else trials
    if denominators is None:
        return counts
    check_counts_column(counts, target)
    if trials is not None and (counts > trials).any():
        row = int(np.argmax(counts > trials))
        raise InputError(
            f"Column {target!r}, row {row + 1}: {counts[row]:g} successes in {trials[row]:g} trials."
            " Give the total number of trials, not that of the failures."
        )
    return counts / denominators


def check_counts_column(counts: Floats, target: str) -> None:
    _check_rows(counts < 0, counts, target, "a count must be zero or more")
    _check_rows(counts % 1 > 0, counts, target, "a count must be a whole number")


def find_count_error(counts: Floats, target: str, table_indices: NDArray[np.intp]) -> str | None:
    """Return the message of `check_counts_column`, if it has one, with the row's number in the table."""
    column = np.zeros(table_indices[-1] + 1)
    column[table_indices] = counts
    try:
        check_counts_column(column, target)
    except InputError as error:
        return str(error)
    return None


def _check_rows(is_invalid: NDArray[np.bool_], values: Floats, name: str, requirement: str) -> None:
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        raise InputError(f"Column {name!r}, row {row + 1}: {requirement}, not {values[row]:g}.")
