"""Annotations that fix an array's dimensions, from which a kernel's Numba signature is inferred."""

import typing
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

# All are C-contiguous and writable.
type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type MatrixStack = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type IndexVector = NDArray[np.int64]
type IndexMatrix = NDArray[np.int64]

_EXAMPLES: dict[Any, object] = {
    Vector: np.empty(2),
    Matrix: np.empty((2, 2)),
    MatrixStack: np.empty((2, 2, 2)),
    Mask: np.empty(2, np.bool_),
    IndexVector: np.empty(2, np.int64),
    IndexMatrix: np.empty((2, 2), np.int64),
    float: 0.0,
    int: 0,
    bool: False,
    type(None): None,
}


def infer_signature(function: Callable[..., Any]) -> Any:
    """Return the Numba signature of `function`, whose annotations are the types above and tuples of them."""
    types = {
        name: numba.typeof(_make_example(hint)) for name, hint in typing.get_type_hints(function).items()
    }
    return_type = types.pop("return")
    return return_type(*types.values())


def _make_example(hint: Any) -> object:
    if hint in _EXAMPLES:
        return _EXAMPLES[hint]
    if typing.get_origin(hint) is tuple:
        return tuple(map(_make_example, typing.get_args(hint)))
    if isinstance(hint, type) and issubclass(hint, tuple):  # a NamedTuple
        tuple_class: Any = hint
        return tuple_class(*map(_make_example, typing.get_type_hints(hint).values()))
    raise TypeError(f"The annotation {hint} does not determine a Numba type. Use one from {__name__}.")
