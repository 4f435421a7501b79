"""Validates and encodes a column of class labels."""

from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from probgram.data.columns import is_empty_cell
from probgram.data.dataset import Dataset
from probgram.data.frames import get_column_name
from probgram.data.targets import NamedColumn
from probgram.runtime.errors import InputError

MAX_CLASSES = 100


def encode_labels(X: Any, y: Any, **options: Any) -> tuple[Dataset, tuple[Any, ...]]:
    """Return the dataset with class indices as its target, and the sorted labels as plain values."""
    column = y if isinstance(y, pd.Series) else pd.Series(np.ravel(y))
    placeholders = NamedColumn(
        get_column_name(y) or "", np.where(list(map(is_empty_cell, column)), np.nan, 0.0)
    )
    data = Dataset.from_user_input(X, placeholders, **options)
    values = column.iloc[data.table_indices].tolist()
    if {type(value) for value in values} not in ({bool}, {int}, {float}, {int, float}):
        values = list(map(str, values))
    classes = sorted(set(values))
    if len(classes) == 1:
        raise InputError(f"Column {data.target!r} has only one class, {classes[0]!r}. Give two or more.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"Column {data.target!r} has {len(classes)} different values, and the limit is {MAX_CLASSES}"
            " classes. If it holds measurements, fit it as a number."
        )
    return replace(data, y=pd.Index(classes).get_indexer(values).astype(float)), tuple(classes)
