"""Generates source code from formulas: a Python or C function, or spreadsheet formulas."""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

lazy import sympy

from probgram.data.spreadsheet_output import escape_cell_text, format_column_letters
from probgram.expression.definitions import inline_definitions
from probgram.expression.exact_numbers import find_exact_number
from probgram.expression.operators import OPERATORS
from probgram.expression.printing import Ratio, TextPrinter, extract_signs, parenthesize
from probgram.expression.tree import BRACKET, NAMED_PARAMETER, VARIABLE, Factor, Formula, Free, is_fixed_at
from probgram.runtime.errors import make_unknown_name_error
lazy from probgram.export.symbolic import from_sympy

FUNCTION_NAME = "equation"
_PI = {"numpy": "np.pi", "c": "3.141592653589793", "spreadsheet": "PI()"}
_C_HELPERS = """\
#ifndef EQUATION_MIN_MAX
#define EQUATION_MIN_MAX
// Unlike fmin and fmax, these all propagate NaN.
static inline double minimum(double a, double b) { return a != a || a < b ? a : b; }
static inline double maximum(double a, double b) { return a != a || a > b ? a : b; }
static inline double heaviside(double a) { return a != a ? a : ((a > 0) + (a >= 0)) / 2.0; }
#endif

"""
_C_RESERVED = re.compile(
    "|".join(operator.get_export_name("c") for operator in OPERATORS.values())
    + "|sqrt|results|EQUATION_MIN_MAX|(M|FP|HUGE|MATH)_[A-Z0-9].+|M_E"
    "|NAN|INFINITY|MAXFLOAT|NULL|math_errhandling|errno|linux|unix|alignas|alignof|asm|auto|bool|break|case"
    "|char|const|constexpr|continue|default|do|double|else|enum|extern|false|float|for|goto|if|inline|int"
    "|long|nullptr|register|restrict|return|short|signed|sizeof|static|static_assert|struct|switch"
    "|thread_local|true|typedef|typeof|union|unsigned|void|volatile|while"
)
_PYTHON_RESERVED = re.compile("|".join([*keyword.kwlist, "np", "math", "float"]))
_ODE_RESERVED = re.compile(_PYTHON_RESERVED.pattern + "|state")


class _Program(NamedTuple):
    """A sequence of assignments. Indices count the inputs and then the steps."""

    labels: Sequence[str]  # the user's name for each input and step
    steps: Mapping[int, Formula]
    variable_indices: Mapping[str, int]  # of the variables in the steps' formulas
    result_indices: Sequence[int]

    @property
    def input_count(self) -> int:
        return len(self.labels) - len(self.steps)

    def format_steps(self, target: str, identifiers: Sequence[str]) -> dict[int, str]:
        by_variable = {name: identifiers[index] for name, index in self.variable_indices.items()}
        printer = _CodePrinter(lambda value: repr(float(value)), target=target, identifiers=by_variable)
        return {
            index: printer.format_sum(extract_signs(inline_definitions(formula)))
            for index, formula in self.steps.items()
        }

    def list_renamings(self, identifiers: Sequence[str]) -> list[str]:
        # A repr has no line break and ends in a quotation mark, so no label can escape from its comment.
        indices = [*range(self.input_count), *self.result_indices]
        return [
            f"{identifiers[i]} is {self.labels[i]!r}" for i in indices if identifiers[i] != self.labels[i]
        ]


def generate_code(language: str, formula: Formula, columns: Sequence[str], target: str = "y") -> str:
    """Generate a function of all the `columns` in order, or one spreadsheet formula of A2, B2, ..."""
    column_indices = {name: index for index, name in enumerate(columns)}
    program = _Program([*columns, target], {len(columns): formula}, column_indices, [len(columns)])
    return _generate_program(language, program)


def generate_steps_code(
    language: str,
    steps: Sequence[tuple[sympy.Symbol, sympy.Expr]],
    columns: Sequence[str],
    results: Sequence[sympy.Symbol] = (),
) -> str:
    """Generate code that evaluates `steps` in order and returns `results`, by default the last step.

    A step is a `sympy.Dummy` and its value, in terms of the columns' symbols and the earlier steps.
    Python returns several results as a tuple, and C fills an array. A spreadsheet gets a row of names
    and a row of formulas, to paste to the right of the inputs.
    """
    symbols = [*map(sympy.Symbol, columns), *dict(steps)]
    indices = {symbol: index for index, symbol in enumerate(symbols)}
    variable_names = {symbol: f"v{index}" for symbol, index in indices.items()}
    program = _Program(
        labels=[symbol.name for symbol in symbols],
        steps={indices[symbol]: from_sympy(value, variable_names) for symbol, value in steps},
        variable_indices={name: indices[symbol] for symbol, name in variable_names.items()},
        result_indices=[indices[symbol] for symbol in results or symbols[-1:]],
    )
    return _generate_program(language, program)


def generate_ode_function(
    formulas: Mapping[str, Formula], time: str, inputs: Sequence[str], preamble: Sequence[str] = ()
) -> str:
    """Generate a Python function of the time, the state vector and a function of the time for each input.

    It returns the slopes, which `formulas` gives by state. The lines of `preamble` precede it.
    """
    columns = [time, *inputs, *formulas]
    program = _Program(
        labels=[*columns, *(f"d{state.replace("'", '_dot')}" for state in formulas)],
        steps=dict(enumerate(formulas.values(), len(columns))),
        variable_indices={name: index for index, name in enumerate(columns)},
        result_indices=(),
    )
    names = _make_identifiers([label.replace("'", "_dot") for label in program.labels], _ODE_RESERVED)
    time_name, *input_names = names[: 1 + len(inputs)]
    states, values = names[1 + len(inputs) : len(columns)], program.format_steps("numpy", names)
    body = [
        *(f"# {line}" for line in program.list_renamings(names)),
        f"[{', '.join(states)}] = np.asarray(state, dtype=float)",
        *(f"{name} = np.float64({name}({time_name}))" for name in input_names),
        *(
            [f"{time_name} = np.float64({time_name})"]
            * any(time in one.variables for one in formulas.values())
        ),
        *(f"{names[index]} = {value}" for index, value in values.items()),
        f"return np.array([{', '.join(names[len(columns) :])}], dtype=float)",
    ]
    signature = f"def {FUNCTION_NAME}({', '.join([time_name, 'state', *input_names])}):"
    lines = [_format_python_imports(values.values()), "", *preamble, "", "", signature, _indent_lines(body)]
    return "\n".join(lines)


def _generate_program(language: str, program: _Program) -> str:
    generators = {"python": _generate_python, "c": _generate_c, "spreadsheet": _generate_spreadsheet}
    if language.lower() not in generators:
        raise make_unknown_name_error("language", language, generators)
    return generators[language.lower()](program)


def _generate_python(program: _Program) -> str:
    names = _make_identifiers(program.labels, _PYTHON_RESERVED)
    inputs = names[: program.input_count]
    values = program.format_steps("numpy", names)
    for index in program.result_indices:
        if inputs and not program.steps[index].variables:  # a constant also has one value per row
            values[index] = f"np.full(np.shape({inputs[0]}), {values[index]}, dtype=float)"
    used = {program.variable_indices[name] for step in program.steps.values() for name in step.variables}
    body = [
        *(f"# {line}" for line in program.list_renamings(names)),
        *(f"{name} = np.asarray({name}, dtype=float)" for index, name in enumerate(inputs) if index in used),
        *(f"{names[index]} = {value}" for index, value in values.items()),
        f"return {', '.join(names[index] for index in program.result_indices)}",
    ]
    imports = _format_python_imports(values.values())
    return f"{imports}\n\n\ndef {FUNCTION_NAME}({', '.join(inputs)}):\n{_indent_lines(body)}"


def _format_python_imports(expressions: Iterable[str]) -> str:
    return ("import math\n\n" if "math." in "".join(expressions) else "") + "import numpy as np"


def _generate_c(program: _Program) -> str:
    names = _make_identifiers(program.labels, _C_RESERVED)
    values = program.format_steps("c", names)
    results = [names[index] for index in program.result_indices]
    parameters = [f"double {name}" for name in names[: program.input_count]]
    body = [f"// {line}" for line in program.list_renamings(names)]
    body += [f"const double {names[index]} = {value};" for index, value in values.items()]
    if len(results) == 1:
        body.append(f"return {results[0]};")
    else:
        parameters.append(f"double results[{len(results)}]")
        body += [f"results[{index}] = {result};" for index, result in enumerate(results)]
    helpers = _C_HELPERS if re.search(r"(minimum|maximum|heaviside)\(", "".join(values.values())) else ""
    signature = f"{'double' if len(results) == 1 else 'void'} {FUNCTION_NAME}({', '.join(parameters)})"
    return f"#include <math.h>\n\n{helpers}{signature}\n{{\n{_indent_lines(body)}}}\n"


def _generate_spreadsheet(program: _Program) -> str:
    cells = [f"{format_column_letters(index)}2" for index in range(len(program.labels))]
    values = program.format_steps("spreadsheet", cells).values()
    formulas = ["=" + value.upper().replace(" ", "") for value in values]
    if len(formulas) == 1:
        return formulas[0]
    header = [escape_cell_text(" ".join(label.split())) for label in program.labels[program.input_count :]]
    return "\t".join(header) + "\n" + "\t".join(formulas) + "\n"


@dataclass(frozen=True, kw_only=True)
class _CodePrinter(TextPrinter):
    """Prints the tree as it is, so that the code has the kernels' intermediate values and domain."""

    target: str  # a key of `Operator.exports`
    identifiers: Mapping[str, str]  # by variable name

    def format_factor(self, factor: Factor, power: float) -> str:
        base = self.format_base(factor)
        if is_fixed_at(power, 1):
            return parenthesize(base) if factor.kind == BRACKET else base
        root = self._add_module(f"sqrt({base})")
        if is_fixed_at(power, 0.5):
            return root
        # These powers of a negative base are NaN in the kernels but real in the target language.
        is_odd_root = self.target == "spreadsheet" and 0 < abs(power) < 1 and 1 / abs(power) % 2 == 1
        if is_odd_root or (type(power) is Free and power.is_integer()):
            return self._format_power(root, self.format_number(power * 2), factor)
        return self._format_power(base, self.format_number(power), factor)

    def format_base(self, factor: Factor) -> str:
        if factor.kind == VARIABLE:
            return self.identifiers[factor.name]
        if factor.kind == NAMED_PARAMETER:
            return super().format_base(factor)
        args = [self.format_sum(argument, factor.name in ("", "pow")) for argument in factor.args]
        if factor.kind == BRACKET:
            return args[0]
        if factor.name == "pow":
            return self._format_power(args[0], args[1], factor)
        return self._add_module(OPERATORS[factor.name].format_call(self.target, args))

    def split_number(self, number: float) -> Ratio:
        exact = None if type(number) is Free else find_exact_number(abs(number))
        if exact is None or exact.is_square_root:
            return [self.format_parameter(abs(number))], []
        suffix = ".0" if self.target == "c" else ""  # 1/2 is 0 in C
        numerator, denominator = (
            [f"{n}{suffix}"] if n != 1 else [] for n in (exact.numerator, exact.denominator)
        )
        (numerator if exact.pi_power > 0 else denominator).extend([_PI[self.target]] * abs(exact.pi_power))
        return numerator, denominator

    def _format_power(self, base: str, exponent: str, factor: Factor) -> str:
        # For scalars, Python's ** raises or returns a complex number. A spreadsheet reads -A2^2 as (-A2)^2.
        is_array = factor.kind == VARIABLE or any(argument.variables for argument in factor.args)
        if self.target == "numpy" and is_array:
            return f"{parenthesize(base)}**{parenthesize(exponent)}"
        return self._add_module(OPERATORS["pow"].format_call(self.target, [base, exponent]))

    def _add_module(self, call: str) -> str:
        return f"np.{call}" if self.target == "numpy" else call


def _make_identifiers(labels: Iterable[str], reserved: re.Pattern[str]) -> list[str]:
    """Make a distinct, legal identifier that resembles each label."""
    identifiers = {FUNCTION_NAME: None}  # an ordered set
    for label in labels:
        stem = "_".join(re.findall("[A-Za-z0-9]+", "".join(map(_transliterate_character, label)))) or "x"
        if stem[0].isdigit() or reserved.fullmatch(stem):
            stem = f"x_{stem}"
        identifier = stem
        count = 1
        while identifier in identifiers:
            count += 1
            identifier = f"{stem}_{count}"
        identifiers[identifier] = None
    return list(identifiers)[1:]


def _transliterate_character(character: str) -> str:
    letter = unicodedata.normalize("NFKD", character)[0]
    greek = re.fullmatch(r"GREEK \w+ LETTER (\w+)", unicodedata.name(letter, ""))
    if not greek:
        return letter
    return greek[1].title() if letter.isupper() else greek[1].lower()


def _indent_lines(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)
