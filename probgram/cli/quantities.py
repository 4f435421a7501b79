"""The flags --derive and --solve: their syntax, and the estimates that they request."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from probgram.cli.options import parse_assignments
from probgram.runtime.errors import InputError, make_unknown_name_error
lazy from probgram.data.dataset import Dataset
lazy from probgram.diagnostics.curve_solver import SolveRequest
lazy from probgram.diagnostics.derived_quantities import check_curve_calls
lazy from probgram.diagnostics.mixture import DerivedEstimate
lazy from probgram.export.summary import estimate_to_json, format_estimates
lazy from probgram.expression.operators import OPERATORS
lazy from probgram.expression.quantity_parser import Quantity, parse_quantity
lazy from probgram.results.equation import Equation
lazy from probgram.results.posterior import Posterior

_EFFECTIVE_DOSE = re.compile(r"\s*([EIL][CD](\d+(?:\.\d+)?))\s*(?:,|$)", re.IGNORECASE)  # ED50, IC50, LD90


def add_quantity_arguments(parser: ArgumentParser, has_solve: bool = True) -> None:
    add = parser.add_argument_group("derived quantities (each may be repeated)").add_argument
    add(
        "--derive",
        action="append",
        metavar="EXPR",
        help='estimate an expression, such as "Vmax/Km" or "y(S=2)"',
    )
    if not has_solve:
        parser.set_defaults(solve=None)
        return
    add(
        "--solve",
        action="append",
        metavar="SPEC",
        help='estimate the input at a level: ED50, "dose: y=4", or "dose: fraction=0.1, T=300, within=0:10"',
    )


def check_quantity_syntax(options: Namespace) -> None:
    """Reject, before the table is read, a --derive or a --solve that cannot be parsed."""
    if getattr(options, "result", None) or getattr(options, "resume", None):
        return  # the saved result can hold the user's own functions
    _parse_expressions(options)
    for text in getattr(options, "solve", None) or ():
        _SolveSpec.from_text(text)


def check_quantity_names(
    options: Namespace, target: str, input_names: Collection[str], label_names: Collection[str]
) -> None:
    """Reject, before the run, a --derive or a --solve that does not suit these columns."""
    for quantity in () if getattr(options, "resume", None) else _parse_expressions(options):
        check_curve_calls(quantity, target, [*input_names, *label_names])
    for text in getattr(options, "solve", None) or ():
        _SolveSpec.from_text(text).get_arguments(target, input_names, label_names)


def _parse_expressions(options: Namespace) -> list[Quantity]:
    texts = getattr(options, "derive", None) or ()
    definitions = (getattr(options, "define", None) or ()) if texts else ()
    return [parse_quantity(text, [OPERATORS[one].name for one in definitions]) for text in texts]


@dataclass(frozen=True)
class _SolveSpec:
    """`[input:] level [, name=value ...]`, where the level is ED50, `fraction=0.5` or `y=4`."""

    level_text: str  # what follows the input's name
    input_name: str | None
    assignments: Mapping[str, str]

    @classmethod
    def from_text(cls, text: str) -> _SolveSpec:
        name = text.partition("=")[0].rpartition(":")[0]
        level_text = " ".join((text[len(name) + 1 :] if name else text).split())
        rest, assignments = level_text, {}
        if shorthand := _EFFECTIVE_DOSE.match(rest):
            rest, assignments = rest[shorthand.end() :], {"fraction": str(float(shorthand[2]) / 100)}
        elif "=" not in rest:
            raise InputError(f'Cannot read --solve {text[:60]!r}. Write ED50, "dose: ED10" or "dose: y=4".')
        assignments |= parse_assignments([rest.strip()], "--solve")
        return cls(level_text, name.strip() or None, assignments)

    def format_label(self, input_name: str) -> str:
        """Format the name of the solution, such as `ED50`, `ED50 of dose` or `dose(y=4)`."""
        if "=" in self.level_text:
            return f"{input_name}({self.level_text})"
        return f"{self.level_text} of {input_name}" if self.input_name else self.level_text

    def get_arguments(
        self, target: str, input_names: Collection[str], label_names: Collection[str]
    ) -> dict[str, Any]:
        """Return the validated arguments of `solve`. `label_names` are those of categorical columns."""
        values: dict[str, Any] = dict(self.assignments)
        free_names = [name for name in input_names if name not in values]
        if self.input_name is None and len(free_names) != 1:
            example = f"{next(iter(free_names or input_names))}: {self.level_text}"
            raise InputError(f"Name the input to solve for, as in --solve {example!r}.")
        arguments: dict[str, Any] = {"name": self.input_name or free_names[0]}
        if arguments["name"] not in input_names:
            raise make_unknown_name_error("input", arguments["name"], input_names)
        arguments["at"] = {name: values.pop(name) for name in (*input_names, *label_names) if name in values}
        if target in values:
            values["y"] = values.pop(target)
        for key, value in values.items():
            if key not in ("y", "fraction", "group", "within", "replicates"):
                raise make_unknown_name_error("input", key, input_names)
            if key == "within":
                value = tuple(end.strip() or None for end in value.split(":"))
            arguments[key] = int(value) if key == "replicates" and value.isdecimal() else value
        SolveRequest.from_user_input(**arguments)
        return arguments


class Quantities:
    """The estimates by label. One that fails leaves its error, so that the others and the result survive."""

    def __init__(self) -> None:  # a dataclass would resolve the annotations, and so the lazy imports
        self.derived: dict[str, DerivedEstimate] = {}
        self.solved: dict[str, DerivedEstimate] = {}
        self.errors: list[InputError] = []

    @classmethod
    def from_result(cls, result: Any, options: Namespace) -> Quantities:
        quantities = cls()
        requests = [("--derive", text) for text in options.derive or ()]
        for flag, text in requests + [("--solve", text) for text in options.solve or ()]:
            try:
                if flag == "--derive":
                    quantities.derived |= _label_estimates(text, result.derive(text))
                elif not isinstance(result, Posterior | Equation):
                    raise InputError(
                        "A system of differential equations has no curve to solve. Use --derive."
                    )
                else:
                    data = result.data if isinstance(result, Posterior) else result.evidence.data
                    spec = _SolveSpec.from_text(text)
                    arguments = spec.get_arguments(data.target, *_split_column_names(data))
                    label = spec.format_label(arguments["name"])
                    quantities.solved |= _label_estimates(label, result.solve(**arguments))
            except InputError as error:
                quantities.errors.append(InputError(f"{flag} {text[:60]!r}: {error}"))
        return quantities

    @property
    def estimates(self) -> dict[str, DerivedEstimate]:
        return self.derived | self.solved

    def add_to_summary(self, summary: str | Mapping[str, Any]) -> str | Mapping[str, Any]:
        """Append the estimates to a summary in text, or add them to the one that --json prints."""
        if isinstance(summary, str):
            return "\n\n".join(filter(None, [summary, "\n".join(format_estimates(self.estimates))]))
        sections = {"derived": self.derived, "solved": self.solved}
        return dict(summary) | {
            key: {label: _to_json(estimate) for label, estimate in estimates.items()}
            for key, estimates in sections.items()
            if estimates
        }


def _split_column_names(data: Dataset) -> tuple[list[str], list[str]]:
    """Return the names of the numeric inputs, and of the columns of labels."""
    columns = data.get_column_names(data.names)
    numeric_names = [name for name in data.input_names if name in columns]
    return numeric_names, sorted(columns - set(numeric_names))


def _label_estimates(text: str, result: Any) -> dict[str, DerivedEstimate]:
    label = " ".join(text.split())
    if not isinstance(result, dict):
        return {label: result}
    stem = label if re.fullmatch(r"[\w. ]+(\([^()]*\))?", label) else f"({label})"
    return {f"{stem}[{group}]": estimate for group, estimate in result.items()}


def _to_json(estimate: DerivedEstimate) -> dict[str, Any]:
    names = ("undefined_probability", "group", "input_name", "target_value")
    details = {name: value for name in names if (value := getattr(estimate, name)) is not None}
    return estimate_to_json(estimate, has_interval=True) | details
