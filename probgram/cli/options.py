"""Derives a flag from each field of a config class, and parses the flags that need more than a type."""

import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from typing import Any

from probgram.config import ModelConfig
from probgram.runtime.errors import InputError
lazy from probgram.data.naming import split_name_and_unit
lazy from probgram.data.roles import ColumnSelection

UNITS_FROM_HEADER = "header"
NO_INPUT_ERRORS = "none"

# Arguments of `add_argument`, by the first word of a field's documented type.
SETTINGS_BY_TYPE: dict[str, dict[str, Any]] = {
    "int": {"type": int, "metavar": "N"},
    "float": {"type": float, "metavar": "X"},
    "bool": {"action": BooleanOptionalAction},
    "str": {"metavar": "NAME"},
    "list": {"action": "append"},
}
# They are replaced for the flags whose values differ from the Python arguments.
SETTINGS_BY_NAME: dict[str, dict[str, Any]] = {
    "sigma": {"metavar": "C", "help": "the column of the target's error bars, or one number for all rows"},
    "x_sigma": {
        "action": "append",
        "metavar": "C=ERROR,...",
        "help": "each input's error bars, as a column or one number, such as x=dx,t=0.5; or 'none'"
        " (default: a column named like x_err)",
    },
    "sample_weight": {"metavar": "C", "help": "the column of each row's relative precision; 0 drops the row"},
    "trials": {
        "metavar": "C",
        "help": "the column of trials whose successes the target counts, or one number",
    },
    "exposure": {
        "metavar": "C",
        "help": "the column of times, areas or populations over which events were counted, or one number",
    },
    "varying": {
        "action": "append",
        "metavar": "NAME,...",
        "help": "the constants that differ between groups; all others are shared",
    },
    "constraints": {
        "action": "append",
        "metavar": "TEXT",
        "help": "what is known about the curve, such as 'y >= 0' or 'increasing(S)'; may be repeated",
    },
    "missing": {
        "choices": ["drop", "error"],
        "help": "whether a row with an empty cell is left out (default) or refused",
    },
    "groups": {"metavar": "C,...", "help": "the column of group labels, or several columns"},
    "units": {
        "action": "append",
        "metavar": "C=UNIT,...",
        "help": "such as v=m/s,t=s; or 'header', for names like 'v (m/s)'",
    },
    "grammar": {"metavar": "NAME", "help": "scientific (default) or arithmetic"},
    "functions": {"metavar": "F,...", "help": "the functions allowed, such as exp,log or default,min,max"},
}
FLAGS_BY_NAME = {"constraints": "--constraint"}  # where the flag is not derived from the name


def add_config_arguments(
    parser: ArgumentParser, title: str, config_type: type, names: Collection[str] | None = None
) -> Callable[..., object]:
    """Add a group with a flag for each field, or for those in `names`. Return its `add_argument`."""
    add_argument = parser.add_argument_group(title).add_argument
    for option in fields(config_type):
        if option.name == "progress":  # commands always show it
            parser.set_defaults(progress=True)
        elif names is None or option.name in names:
            flag = FLAGS_BY_NAME.get(option.name, "--" + option.name.removeprefix("n_").replace("_", "-"))
            type_settings = SETTINGS_BY_TYPE.get(option.metadata["type"].split()[0], {})
            settings: dict[str, Any] = {"help": _format_help(option.doc, option.default)}
            settings |= SETTINGS_BY_NAME.get(option.name, type_settings)
            add_argument(flag, dest=option.name, default=option.default, **settings)
    return add_argument


def get_config_values(options: Namespace, *config_types: type) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for config in config_types for field in fields(config)}


def parse_model_options(
    columns: ColumnSelection, options: Namespace, all_columns: Collection[str] = ()
) -> dict[str, Any]:
    """Return the options of `ModelConfig`, with column names replaced by their values."""
    units = options.units and _parse_units(options.units, [*columns.X, *columns.targets], all_columns)
    varying = options.varying and ",".join(options.varying).replace(",", " ").split()
    parsed = {"groups": columns.groups, "units": units, "varying": varying, "x_sigma": None}
    return get_config_values(options, ModelConfig) | parsed | dict(columns.row_options)


def parse_input_errors(texts: Sequence[str] | None) -> dict[str, str] | None:
    """Parse --x-sigma. It is None if the flag is absent."""
    if texts is None:
        return None
    return parse_assignments([text for text in texts if text != NO_INPUT_ERRORS], "--x-sigma")


def parse_assignments(texts: Sequence[str] | None, flag: str) -> dict[str, Any]:
    """Parse `a=1,b=2`, from a `flag` that may be repeated. A name may contain commas."""
    values: dict[str, str] = {}
    for text in texts or ():
        pairs = re.findall(r"([^=]+)=([^=,]*)(?:,|$)", text)
        if ",".join(map("=".join, pairs)) != text.rstrip(","):
            raise InputError(f"Cannot read {flag} {text[:60]!r}. Write it as NAME=VALUE,NAME=VALUE.")
        values |= {name.strip(): value.strip() for name, value in pairs}
    return values


def _format_help(doc: str | None, default: object) -> str:
    """Format the first sentence of a field's `doc` in argparse's style."""
    sentence = re.split(r"\.(?: |$)", doc or "")[0]
    text = sentence[:1].lower() + re.sub(r'[`"]', "", sentence[1:])
    return (text if default is None else f"{text} (default: {default})").replace("%", "%%")


def _parse_units(
    texts: Sequence[str], used_columns: list[Any], all_columns: Collection[str]
) -> dict[str, str]:
    """Parse --units. The unit of an unused column is ignored."""
    units = {}
    if UNITS_FROM_HEADER in texts:
        units = {name: unit for name in used_columns if (unit := split_name_and_unit(name)[1])}
        if not units:
            raise InputError(
                "No column's name ends in a unit, as 'v (m/s)' does. Give them like --units v=m/s,t=s."
            )
    given = parse_assignments([text for text in texts if text != UNITS_FROM_HEADER], "--units")
    return units | {
        name: unit for name, unit in given.items() if name in used_columns or name not in all_columns
    }
