"""The assignment of rows to groups, such as experiments."""

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import check_row_count
from probgram.data.frames import check_row_order, find_labeled_columns
from probgram.data.labels import format_labels
from probgram.data.numerals import PLAIN_NUMERAL
from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_GROUP_COUNT = 100  # each group adds an indicator column and up to one parameter per constant
MIN_POPULATION_SIZE = (
    5  # groups; fewer say too little about their spread to shrink them or to predict another
)
NEW_GROUP = -1
SEPARATOR = "/"  # between the labels of several columns
MIN_TYPO_SIMILARITY = 0.8  # difflib's ratio


@dataclass(frozen=True, eq=False)
class Groups:
    """A categorical column."""

    name: str
    labels: tuple[str, ...]  # sorted if all are numbers, else in order of first appearance
    codes: NDArray[np.intp]  # each row's index into `labels`; NEW_GROUP for a row to predict that has none
    columns: tuple[str, ...] = ()  # if several columns give the groups; `name` and `labels` then join theirs

    @classmethod
    def from_labels(cls, name: str, column: Any, row_count: int, columns: Iterable[str] = ()) -> Groups:
        """Validate `column`, which has a label for each of `row_count` rows."""
        row_labels = _format_labels(column, name)
        if len(row_labels) != row_count:
            raise InputError(
                f"groups has {len(row_labels)} labels for {row_count} rows. Give one for each row."
            )
        labels = tuple(dict.fromkeys(row_labels))
        with contextlib.suppress(ValueError):
            labels = tuple(sorted(labels, key=float))
        if len(labels) > MAX_GROUP_COUNT or len(labels) == row_count:
            reason = (
                f"The limit is {MAX_GROUP_COUNT}" if len(labels) < row_count else "That leaves one row each"
            )
            raise InputError(
                f"{name!r} has {len(labels)} groups. {reason}. If it is a quantity, make it an input."
            )
        return cls(name, labels, np.empty(0, np.intp), tuple(columns)).assign_rows(row_labels)

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns of the user's table that hold the labels."""
        return self.columns or (self.name,)

    @property
    def has_population(self) -> bool:
        return len(self.labels) >= MIN_POPULATION_SIZE

    def assign_rows(self, column: Any, allows_new: bool = False) -> Groups:
        """Return the same groups with the codes of the labels in `column`.

        With `allows_new`, an unknown label has the code NEW_GROUP, unless it is probably a typo.
        """
        row_labels = _format_labels(column, self.name)
        codes = {label: code for code, label in enumerate(self.labels)}
        keys = list(map(self._parse_label, self.labels))
        for label in dict.fromkeys(label for label in row_labels if label not in codes):
            key = self._parse_label(label)  # 7 matches 007
            if key in keys or not allows_new:
                if keys.count(key) != 1:
                    raise self._make_unknown_label_error(label)
                codes[label] = keys.index(key)
            elif self._is_typo(label):
                raise make_unknown_name_error("group", label, self.labels)
            else:
                codes[label] = NEW_GROUP
        return replace(self, codes=np.array([codes[label] for label in row_labels], dtype=np.intp))

    def find_labels(self, columns: Mapping[str, Any]) -> Any:
        """Return the labels that the table `columns` gives its rows, or None if it has no such column."""
        if self.name in columns:
            return columns[self.name]
        if missing := [name for name in self.column_names if name not in columns]:
            if len(missing) < len(self.column_names):
                raise InputError(f"The groups are by {self.name}, so X needs the column {missing[0]!r} too.")
            return None
        return _join_labels({name: columns[name] for name in self.columns})

    def encode_rows(
        self, columns: Mapping[str, Any], row_count: int, is_required: bool
    ) -> NDArray[np.float64]:
        """Return the indicators of `row_count` new rows. `is_required` if a constant differs by group."""
        labels, allows_new = self.find_labels(columns), self.has_population or not is_required
        if labels is None and not allows_new:
            names = " and ".join(map(repr, self.column_names))
            raise InputError(f"The constants differ by group, so X needs the column {names} too.")
        rows = (
            replace(self, codes=np.array([NEW_GROUP]))
            if labels is None
            else self.assign_rows(labels, allows_new)
        )
        if len(rows.codes) > 1:
            check_row_count(self.name, len(rows.codes), next(iter(columns)), row_count)
        return np.broadcast_to(rows.indicators, (len(self.labels), row_count))

    @property
    def indicator_names(self) -> tuple[str, ...]:
        """The names of the indicator columns."""
        return tuple(f"{self.name} = {label}" for label in self.labels)

    @property
    def indicators(self) -> NDArray[np.float64]:
        """The one-hot encoding, of shape (group_count, row_count). A new group is the average of all."""
        is_member = self.codes == np.arange(len(self.labels))[:, None]
        return np.where(self.codes == NEW_GROUP, 1 / len(self.labels), is_member)

    def _split_label(self, label: str) -> list[str]:
        return label.split(SEPARATOR, len(self.column_names) - 1)

    def _parse_label(self, label: str) -> list[float | str]:
        return [float(part) if PLAIN_NUMERAL.fullmatch(part) else part for part in self._split_label(label)]

    def _is_typo(self, label: str) -> bool:
        columns = zip(*map(self._split_label, self.labels), strict=False)
        return any(map(_resembles_one_label, self._split_label(label), map(set, columns), strict=False))

    def _make_unknown_label_error(self, label: str) -> InputError:
        error = make_unknown_name_error("group", label, self.labels)
        if self.has_population or self._is_typo(label):
            return error
        return InputError(f"{error} Predicting a new group takes {MIN_POPULATION_SIZE} or more fitted ones.")


def list_group_columns(groups: Any, columns: Collection[str]) -> list[str]:
    """Return the names of the columns that `groups` names or holds, having checked those that it names."""
    if isinstance(groups, str):
        names = [groups]
    elif _is_name_list(groups, columns):
        names = list(dict.fromkeys(groups))
    else:
        return [name for name, _ in find_labeled_columns(groups) or () if isinstance(name, str)]
    for name in names:
        if name not in columns:
            raise make_unknown_name_error("column", name, columns)
    return names


def merge_group_columns(groups: Any, columns: dict[str, Any]) -> tuple[Any, tuple[str, ...]]:
    """Replace several columns of labels by one in `columns`. Return its name, and the names of those.

    Any other `groups` is returned as it is, or as the name of its one column.
    """
    if _is_name_list(groups, columns):
        labeled = {name: columns[name] for name in list_group_columns(groups, columns)}
    else:
        labeled = {str(name): column for name, column in find_labeled_columns(groups) or ()}
        if len(labeled) < 2 and not isinstance(groups, Mapping):
            return groups, ()
    if not labeled:
        raise InputError("groups has no columns. Give a label for each row, or the names of columns.")
    check_row_order([*columns.values(), *labeled.values()])
    for name in labeled:
        columns.pop(name, None)
    name = SEPARATOR.join(labeled)
    if name in columns:
        raise InputError(f"The name {name!r} is needed for the groups. Rename that column.")
    columns[name] = _join_labels(labeled) if len(labeled) > 1 else labeled[name]
    return name, tuple(labeled) if len(labeled) > 1 else ()


def _is_name_list(groups: Any, columns: Collection[str]) -> bool:
    """Whether `groups` lists columns. Labels, unlike those, repeat."""
    is_text = isinstance(groups, list | tuple) and all(isinstance(name, str) for name in groups)
    return is_text and len(set(groups)) == len(groups) and not set(groups).isdisjoint(columns)


def _join_labels(columns: Mapping[str, Any]) -> NDArray[np.object_]:
    """Join each row's labels. A row with an empty cell has None, and one label alone serves every row."""
    parts = {name: format_labels(column).tolist() for name, column in columns.items()}
    longest = max(parts, key=lambda name: len(parts[name]))
    for name, labels in parts.items():
        parts[name] = labels * len(parts[longest]) if len(labels) == 1 else labels
        check_row_count(name, len(parts[name]), longest, len(parts[longest]))
    rows = list(zip(*parts.values(), strict=True))
    joined = {row: SEPARATOR.join(row) for row in rows if all(row)}
    if len(set(joined.values())) < len(joined):
        raise InputError(
            f"Two groups have one label when joined by {SEPARATOR!r}. Remove it from the labels."
        )
    return np.array([joined.get(row) for row in rows], dtype=object)


def _resembles_one_label(label: str, known: Collection[str]) -> bool:
    """Whether `label` has a known one's digits, and is closer to it than any other with those digits is."""

    def compute_similarity(first: str, second: str) -> float:
        return SequenceMatcher(None, first.strip().casefold(), second.strip().casefold()).ratio()

    digits = re.findall(r"\d+", label)
    matches = [other for other in known if re.findall(r"\d+", other) == digits]
    if label in known or not matches or PLAIN_NUMERAL.fullmatch(label):
        return False
    closest = max(sorted(matches), key=lambda other: compute_similarity(label, other))
    similarity = compute_similarity(label, closest)
    return similarity >= MIN_TYPO_SIMILARITY and all(
        similarity > compute_similarity(closest, other) for other in matches if other != closest
    )


def _format_labels(column: Any, name: str) -> list[str]:
    labels: list[str] = format_labels(column).tolist()
    if not all(labels):
        raise InputError(
            f"Column {name!r}, row {labels.index('') + 1}: the cell is empty. Fill it in or remove the row."
        )
    return labels
