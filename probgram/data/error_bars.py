"""Recognizes a column of error bars, and the column that it belongs to, by its name."""

import re

import pandas as pd

_UNCERTAINTY_WORDS = "sd|se|sem|std|stdev|stddev|stderr|err|errs|error|errors|sigma|unc|uncertainty|\u03c3"
_UNCERTAINTY_NAME = re.compile(
    rf"(?<![^\W_])({_UNCERTAINTY_WORDS}|s\.[de]\.|standard deviation)(?![^\W_])|(?<=^[xyz])err\b|±|\+/-",
    re.IGNORECASE,
)


def is_uncertainty_column(column: pd.Series) -> bool:
    return bool(_UNCERTAINTY_NAME.search(column.name)) and not pd.to_numeric(column, "coerce").lt(0).any()


def is_uncertainty_of(column: pd.Series, name: str) -> bool:
    """True of `v_err`, `sd v` or `v error (m/s)` for the `name` v."""
    stem = _get_stem(_UNCERTAINTY_NAME.sub("", column.name))
    is_same = (
        stem.lower() == _get_stem(name).lower() if len(stem) > 1 else stem == _get_stem(name)
    )  # t is not T
    return bool(stem) and is_same and column.name != name and is_uncertainty_column(column)


def is_unassigned_uncertainty(column: pd.Series) -> bool:
    """True of `sd` or `yerr`. A bare `sigma` may be an input, such as a stress or a width."""
    is_bare_sigma = _get_stem(column.name).lower() in ("sigma", "\u03c3")
    is_bare = not _get_stem(_UNCERTAINTY_NAME.sub("", column.name)) and not is_bare_sigma
    return (is_bare or bool(re.match(r"[xyz]err\b", column.name, re.IGNORECASE))) and is_uncertainty_column(
        column
    )


def _get_stem(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name)
