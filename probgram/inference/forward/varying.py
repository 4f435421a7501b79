"""The option `varying`: which named parameters differ between groups."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import numpy as np

from probgram.data.dataset import Dataset
from probgram.expression.parameters import get_named_parameters
from probgram.expression.parser import parse_formula
from probgram.expression.standard_curves import ARGUMENT_NAME, CURVES
from probgram.expression.tree import Formula
from probgram.runtime.errors import InputError, make_unknown_name_error


def read_varying_names(varying: Any, data: Dataset) -> tuple[str, ...] | None:
    """Validate the type of `varying`, and that there are groups to vary between."""
    if varying is None:
        return None
    names = tuple(varying) if np.iterable(varying) and not isinstance(varying, str) else (varying,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(t"{'varying':option} takes the names of constants, such as ['Vmax'].")
    if data.groups is None:
        raise InputError(
            t"{'varying':option} needs two or more groups. Give each row's label with {'groups':option}."
        )
    return names


def check_varying_names(names: Collection[str], formulas: Iterable[Formula], has_curves: bool) -> None:
    """Check that each of `names` is a constant of the user's `formulas`, or of a curve if `has_curves`."""
    known = [name for formula in formulas for name in get_named_parameters(formula)]
    known += _list_curve_parameters() if has_curves and names else ()
    for name in names:
        if not known:
            raise InputError(
                t"{'varying':option} names {name!r}, but these formulas have no named constants."
                t" Drop it, and the evidence decides which constants differ."
            )
        if name not in known:
            raise make_unknown_name_error("named constant", name, dict.fromkeys(known))


@cache
def _list_curve_parameters() -> tuple[str, ...]:
    formulas = (parse_formula(curve.text, [ARGUMENT_NAME]) for curve in CURVES.values())
    return tuple(name for formula in formulas for name in get_named_parameters(formula))
