"""Selects the target, input, group and per-row option columns of a table."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from probgram.data.dataset import Dataset
from probgram.data.error_bars import is_unassigned_uncertainty, is_uncertainty_column, is_uncertainty_of
from probgram.data.labels import (
    DATE_OR_TIME,
    format_labels,
    has_repeated_labels,
    is_categorical,
    is_text_column,
    validate_labels,
)
from probgram.data.missing import is_dropping_enabled
from probgram.data.naming import split_name_and_unit
from probgram.data.numerals import MISSING_VALUE_MARKERS, PLAIN_NUMERAL, normalize_text
from probgram.data.readers.layout import UNNAMED_COLUMN
from probgram.data.readers.table import SourceTable
from probgram.data.targets import select_target_options
from probgram.runtime.errors import InputError, make_unknown_name_error

# As R and pandas write them. "none", "-" and "Na" may be labels.
MISSING_LABELS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL")
MAX_EMPTY_FRACTION = 0.5  # of the rows, in a column that is an input by default


class Note(NamedTuple):
    """How a table was read. A report shows only the fact, as its reader has no command line."""

    fact: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.fact} {self.advice}".rstrip()


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """The data of a command. `notes` are sentences for its output, one for each default that was applied."""

    X: pd.DataFrame
    y: Any  # a Series, or a DataFrame of several targets
    row_options: Mapping[str, Any]  # values for the options of `ModelConfig` that name columns
    groups: pd.Series | pd.DataFrame | None
    notes: tuple[Note, ...]
    unused: pd.DataFrame  # the columns without a role

    @property
    def targets(self) -> dict[str, pd.Series]:
        return dict(pd.DataFrame(self.y).items())

    @property
    def numeric_names(self) -> list[str]:
        return [name for name in self.X if not is_categorical(self.X[name])]

    def validate(self, missing: str, allows_labels: bool = False) -> None:
        """Check the cells of every column, before any target's run starts."""
        for name, labels in pd.DataFrame(self.groups).items():
            validate_labels(labels, str(name), is_dropping_enabled(missing))
        for name, y in self.targets.items():
            if allows_labels and is_text_column(y):
                validate_labels(y, name, is_dropping_enabled(missing))
                y = y.notna()
            options = select_target_options(self.row_options, name, list(self.targets))
            Dataset.from_user_input(self.X, y, missing=missing, **options)


@dataclass(frozen=True)
class _RoleTable:
    """Gives each column at most one role."""

    table: pd.DataFrame
    roles: dict[str, str] = field(default_factory=dict)

    def assign_column(self, name: str, role: str) -> str:
        """Return the full name of the column `name`, which now has `role`."""
        name = resolve_name(name, self.table)
        if name not in self.table:
            raise make_unknown_name_error("column", name, self.table)
        if self.roles.setdefault(name, role) != role:
            raise InputError(f"Column {name!r} cannot be both {self.roles[name]} and {role}. Choose one.")
        return name

    def read_option(self, text: str, option: str) -> Any:
        """Convert a flag's `text`: a column's name or a numeral, or a list with one for each target."""
        values = [
            float(item)
            if item not in self.table and PLAIN_NUMERAL.fullmatch(item)
            else self.table[self.assign_column(item, "--" + option.replace("_", "-"))]
            for item in split_column_names(text, self.table) or [text]
        ]
        return values[0] if len(values) == 1 else values

    def list_unassigned(self) -> list[str]:
        return [name for name in self.table if name not in self.roles]


def assign_roles(
    file: SourceTable,
    target: str | None = None,
    inputs: Sequence[str] | None = None,
    groups: str | None = None,
    labels: bool = False,
    row_options: Mapping[str, str] | None = None,
    x_sigma: Mapping[str, str] | None = None,
) -> ColumnSelection:
    """Select the columns. `labels` allows a text target, and `target` may list several names.

    Values of `row_options` and `x_sigma` are names or numerals. If `x_sigma` is None, names suggest it.
    """
    table, roles = file.values, _RoleTable(file.values)
    targets = [roles.assign_column(name, "the target") for name in split_column_names(target or "", table)]
    options = {name: roles.read_option(text, name) for name, text in (row_options or {}).items()}
    input_errors = {
        resolve_name(name, table): roles.read_option(text, "x_sigma")
        for name, text in (x_sigma or {}).items()
    }
    group_names = [roles.assign_column(name, "--groups") for name in split_column_names(groups or "", table)]
    inputs = inputs and [roles.assign_column(name, "an input") for name in inputs]
    notes = []
    if not targets:
        targets = [roles.assign_column(_choose_target(table, roles.list_unassigned(), labels), "the target")]
        position = "the last column" if targets[0] == table.columns[-1] else "the last free column of numbers"
        notes.append(Note(f"The target is {targets[0]!r}, {position}.", "Choose another with --target."))
    options = {name: _assign_to_targets(name, value, targets) for name, value in options.items()}
    reasons = {}
    if inputs is None:
        reasons = {name: _explain_exclusion(table, name, targets) for name in roles.list_unassigned()}
        inputs = [roles.assign_column(name, "an input") for name in reasons if reasons[name] is None]
        if reasons and not inputs:
            name = next(iter(reasons))
            raise InputError(f"No input column is left. {name!r} cannot be one, as {reasons[name]}")
    if x_sigma is None and options.keys().isdisjoint({"trials", "exposure"}):
        for name, column in _find_input_errors(table, inputs, roles.list_unassigned()):
            input_errors[name] = roles.read_option(column, "x_sigma")
            advice = "To treat it as exact, give --x-sigma none."
            notes.append(Note(f"Column {column!r} is used as the error of the input {name!r}.", advice))
    notes += [
        Note(f"Column {name!r} is left out: {reason.fact}", reason.advice)
        for name, reason in reasons.items()
        if reason and name not in roles.roles
    ]
    X = table[list(dict.fromkeys(inputs))].copy(deep=False)
    for name in [name for name in X if is_text_column(X[name])]:
        X[name] = read_labels(file, name)
        notes += [_describe_label_input(X[name])] if reasons else []
        notes += describe_similar_labels(X[name])
    label_columns = {name: read_labels(file, name) for name in group_names}
    notes += [note for column in label_columns.values() for note in describe_similar_labels(column)]
    group_labels = (
        pd.DataFrame(label_columns) if len(label_columns) > 1 else next(iter(label_columns.values()), None)
    )
    y = table[targets[0]] if len(set(targets)) == 1 else table[list(dict.fromkeys(targets))]
    if labels and y.ndim == 1 and is_text_column(y):
        y = y.mask(y.isin(MISSING_LABELS))
    options |= {"x_sigma": input_errors} if input_errors else {}
    return ColumnSelection(X, y, options, group_labels, tuple(notes), table[roles.list_unassigned()])


def resolve_name(name: str, table: pd.DataFrame) -> str:
    """Expand `P` to `P (kPa)` if exactly one column matches."""
    if name in table:
        return name
    matches = [column for column in table if split_name_and_unit(column)[0] == name]
    return matches[0] if len(matches) == 1 else name


def _assign_to_targets(option: str, value: Any, targets: Sequence[str]) -> Any:
    if not isinstance(value, list):
        return value
    if len(value) != len(targets):
        raise InputError(t"{option:option} takes one column or number, or one for each target.")
    return dict(zip(targets, value, strict=True))


def _choose_target(table: pd.DataFrame, names: Sequence[str], allows_text: bool) -> str:
    candidates = [name for name in names if allows_text or explain_non_numeric(table[name]) is None]
    if not candidates:
        raise InputError("No column of numbers is left to be the target. Name one with --target.")
    name = candidates[-1]
    if is_uncertainty_column(table[name]):
        measured = [other for other in candidates if not is_uncertainty_column(table[other])]
        others = [other for other in table if other not in measured[-1:]]
        if measured and any(is_uncertainty_of(table[name], other) for other in others):  # x, y, x_err
            return _choose_target(table, [other for other in names if other != name], allows_text)
        raise InputError(
            f"The last column, {name!r}, looks like error bars. If it is, give --sigma {name!r};"
            " else name the column to explain with --target."
        )
    return name


def _find_input_errors(
    table: pd.DataFrame, inputs: Sequence[str], unassigned: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield each numeric input that has exactly one column of positive error bars, with that column."""
    candidates = [name for name in unassigned if is_uncertainty_column(table[name])]
    for name in inputs:
        matches = [other for other in candidates if is_uncertainty_of(table[other], name)]
        if len(matches) == 1 and not is_text_column(table[name]):
            errors = pd.to_numeric(table[matches[0]], "coerce")
            if errors.min() > 0 and errors.isna().mean() <= MAX_EMPTY_FRACTION:
                yield name, matches[0]


def _explain_exclusion(table: pd.DataFrame, name: str, targets: Sequence[str]) -> Note | None:
    """Return why the column `name` is not an input by default, or None if it is one."""
    column = table[name]
    if is_uncertainty_column(column):
        owner = next((other for other in table if is_uncertainty_of(column, other)), None)
        if owner is not None or is_unassigned_uncertainty(column):
            flag = "--sigma" if owner is None or owner in targets else "--x-sigma"
            return Note("it looks like error bars.", f"Use it so with {flag}, or as an input with --inputs.")
    reason = explain_non_numeric(column)
    if is_text_column(column) and not _holds_dates(column):
        labels = format_labels(column.mask(column.isin(MISSING_LABELS)))
        reason = None if has_repeated_labels(labels) and len(set(filter(None, labels))) > 1 else reason
    has_target = ~table[list(targets)].apply(_find_empty_cells).all(axis=1)
    if (
        not reason
        and (count := _find_empty_cells(column)[has_target].sum()) > MAX_EMPTY_FRACTION * has_target.sum()
    ):
        return Note(f"it is empty in {count:,} rows.", "To use it and drop those rows, give --inputs.")
    return reason


def explain_non_numeric(column: pd.Series) -> Note | None:
    if _find_empty_cells(column).all():
        return Note("it is empty.")
    if _holds_dates(column):
        return Note(
            "it holds dates or times.", "To use them, give numbers instead, such as days since the start."
        )
    if is_text_column(column):
        return Note(
            "it holds words, and not a few repeated labels.", "If they name experiments, give --groups."
        )
    if column.name == UNNAMED_COLUMN.format(1) and column.dtype.kind == "i" and column.is_unique:
        return Note("it has no name, and only numbers the rows.")
    return None


def _holds_dates(column: pd.Series) -> bool:
    cells = (str(cell) for cell in column.dropna() if cell not in MISSING_LABELS)
    return column.dtype.kind in "mM" or all(map(DATE_OR_TIME.match, cells))


def _find_empty_cells(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column.isna()
    if is_text_column(column):
        return column.isna() | column.isin(MISSING_LABELS)
    return column.isna() | column.astype(str).str.lower().isin(MISSING_VALUE_MARKERS)


def read_labels(file: SourceTable, name: str) -> pd.Series:
    column = file.get_verbatim_column(name)
    return column.mask(column.isin(MISSING_LABELS))


def _describe_label_input(column: pd.Series) -> Note:
    labels = ", ".join(map(repr, map(str, column.dropna().unique())))
    return Note(f"Column {column.name!r} is categorical: {labels}.", "To leave it out, give --inputs.")


def describe_similar_labels(column: pd.Series) -> list[Note]:
    # They are not merged, since Aa and aa are two genotypes.
    variants = defaultdict(list)
    for label in map(str, column.dropna().unique()):
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        variants[float(label) if PLAIN_NUMERAL.fullmatch(label) else folded].append(repr(label))
    return [
        Note(f"{' and '.join(labels)} count as different groups. If they are one, spell them alike.")
        for labels in variants.values()
        if len(labels) > 1
    ]


def split_column_names(text: str, table: pd.DataFrame) -> list[str]:
    """Split a comma-separated list of column names, where a name in `table` may itself contain commas."""
    if text in table:
        return [text]
    parts = text.split(",")
    names = []
    while parts:
        prefixes = (normalize_text(",".join(parts[:end])) for end in range(len(parts), 0, -1))
        matches = (name for name in prefixes if resolve_name(name, table) in table)
        names.append(next(matches, normalize_text(parts[0])))
        del parts[: names[-1].count(",") + 1]
    return [name for name in names if name]
