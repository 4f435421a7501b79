"""Parsing and formatting of units, with Pint."""

import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pint

from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_UNIT_LENGTH = 100  # characters; bounds the time that Pint takes to parse
MAX_SIMPLIFIED_SYMBOLS = 4  # bounds the subsets that the simplification of a unit tries
MAX_EXPONENT_DENOMINATOR = 6  # other exponents are printed as decimals
EXPONENT_TOLERANCE = 1e-6

DIMENSIONLESS_TEXTS = ("", "-", "1")
OFFSET_SYMBOLS = ("°C", "°F", "°Re")
LEVEL_DIMENSION = "[level]"  # of dB and dBm, which Pint takes for a number and for mW
# Symbols for which Pint's reading is often not the intended one, with their unambiguous forms.
AMBIGUOUS_SYMBOLS = {
    "C": "degC or coulomb",
    "F": "degF or farad",
    "Pas": "Pa*s or Pa",
    "mPas": "mPa*s or mPa",
}

_SYMBOL = re.compile(r"°?[^\W\d⁰¹²³⁴-⁹]+")
_POWER_OF_NUMBER = re.compile(r"[0-9][\W_]*?(\*\s*\*|\^|[⁰¹²³⁴-⁹])")  # such as 9^9^9


class Unit(NamedTuple):
    """A parsed unit. All fields but `absolute_text` describe a difference of two values."""

    symbols: dict[str, float]  # {"km": 1, "h": -1}
    dimensions: dict[str, float]  # {"[length]": 1, "[time]": -1}
    log_scale: float  # the logarithm of its size in base units
    absolute_text: str | None  # "°C" or "dBm", if values are measured from an arbitrary origin


def validate_units(units: Any, names: Sequence[str], target: str) -> dict[str, str]:
    """Validate `units`. Return the unit of every input, and that of the target if it is given."""
    if not isinstance(units, Mapping):
        raise InputError("units= takes a dict from columns to units, such as {'v': 'm/s', 't': 's'}.")
    texts = {str(name): "" if unit is None else str(unit).strip() for name, unit in units.items()}
    unknown_names = [name for name in texts if name not in (*names, target)]
    # An array has no name, so a single key that is not an input refers to the target.
    if (
        len(unknown_names) == 1
        and target not in texts
        and (unknown_names == ["y"] or (target == "y" and set(names) < set(texts)))
    ):
        texts[target] = texts.pop(unknown_names.pop())
    if unknown_names:
        raise make_unknown_name_error("column", unknown_names[0], [*names, target])
    for name, text in texts.items():
        try:
            parse_unit(text)
        except Exception:  # Pint's parser raises many unrelated exception types
            raise InputError(
                f"Cannot read {text[:MAX_UNIT_LENGTH]!r}, the unit of {name!r}."
                " Write it like m/s, kg*m^2, mM or degC, and '' for a plain number."
            ) from None
    return dict.fromkeys(names, "") | texts


def check_units_unambiguous(units: Mapping[str, str]) -> None:
    """Reject valid units that have two common readings."""
    for name, text in units.items():
        prefix = f"{text!r}, the unit of {name!r}, is ambiguous."
        for symbol in _SYMBOL.findall(text):
            if symbol in AMBIGUOUS_SYMBOLS:
                raise InputError(f"{prefix} Replace {symbol} with {AMBIGUOUS_SYMBOLS[symbol]}.")
        grouped_text = _parenthesize_divisors(text)
        if grouped_text != text and _parse_exponents(grouped_text) != _parse_exponents(text):
            raise InputError(f"{prefix} Write {grouped_text!r}, or move the factor before the division.")


@cache
def parse_unit(text: str) -> Unit:
    if text in DIMENSIONLESS_TEXTS:
        return Unit({}, {}, 0.0, None)
    if len(text) > MAX_UNIT_LENGTH or _POWER_OF_NUMBER.search(text):
        raise ValueError("Pint may not terminate on this text")
    registry = _load_registry()
    # Of Unicode's equivalent characters, such as its two for micro, the one in `text` is kept.
    originals = {unicodedata.normalize("NFKC", symbol): symbol for symbol in _SYMBOL.findall(text)}
    exponents = _parse_exponents(text)
    written_symbols, symbols, dimensions = (defaultdict[str, float](float) for _ in range(3))
    log_scale = 0.0
    for name, exponent in exponents.items():
        symbol = _get_symbol(name)
        symbol = originals.get(symbol, symbol)
        written_symbols[symbol] += exponent
        if name.startswith("decibel"):
            symbols["dB"] += exponent
            dimensions[LEVEL_DIMENSION] += exponent
            continue
        symbols[symbol] += exponent
        for dimension, power in registry.get_dimensionality(name).items():
            dimensions[dimension] += exponent * power
        log_scale += exponent * math.log(abs(registry.get_root_units(name, check_nonmult=False)[0]))
    written_text = _join_symbols(written_symbols)
    has_offset = written_text in OFFSET_SYMBOLS and not any(name.startswith("delta_") for name in exponents)
    has_reference_level = written_symbols.keys() != symbols.keys()
    absolute_text = written_text if has_offset or has_reference_level else None
    return Unit(dict(symbols), dict(dimensions), log_scale, absolute_text)


def to_exponent_vectors(
    exponents: Mapping[str, Mapping[str, float]], first_basis: Sequence[str] = ()
) -> tuple[list[str], dict[str, NDArray[np.float64]]]:
    """Return a common basis that starts with `first_basis`, and each column's exponents over it."""
    basis = list(dict.fromkeys(itertools.chain(first_basis, *exponents.values())))
    return basis, {
        column: np.array([powers.get(name, 0.0) for name in basis]) for column, powers in exponents.items()
    }


def to_dimension_vectors(units: Mapping[str, str]) -> dict[str, NDArray[np.float64]]:
    """Return each unit's exponents of the level and the base dimensions, followed by its `log_scale`."""
    parsed = {name: parse_unit(text) for name, text in units.items()}
    _, vectors = to_exponent_vectors(
        {name: unit.dimensions for name, unit in parsed.items()}, [LEVEL_DIMENSION]
    )
    return {name: np.append(vectors[name], unit.log_scale) for name, unit in parsed.items()}


def format_unit(symbols: Mapping[str, float]) -> str:
    """Format the unit of a difference in Pint's syntax: `kg*m/s^2`, `Δ°C`, or "" if it cancels."""
    nonzero = {symbol: power for symbol, power in symbols.items() if abs(power) > EXPONENT_TOLERANCE}
    opaque = {symbol: power for symbol, power in nonzero.items() if _is_opaque(symbol)}
    simplified = opaque | _simplify_symbols({key: nonzero[key] for key in nonzero if key not in opaque})
    text = _join_symbols(simplified)
    return f"Δ{text}" if text in OFFSET_SYMBOLS else text  # in a product, °C always means a difference


def _parse_exponents(text: str) -> dict[str, float]:
    return {name: float(power) for name, power in _load_registry().parse_units_as_container(text).items()}


def _get_symbol(name: str) -> str:
    symbol = _load_registry().get_symbol(name).removeprefix("Δ")
    return symbol[:-1] + "L" if name.endswith("liter") else symbol  # l*kPa looks like 1*kPa


def _parenthesize_divisors(text: str) -> str:
    """Extend each divisor to the next division or closing parenthesis: `J/mol K` becomes `J/(mol K)`."""
    pieces: list[str] = []
    is_in_divisor: list[bool] = []  # at each level of parentheses
    for token in re.split(r"([/()])", f"({text.replace(' per ', '/')})"):
        if token in ("/", ")") and is_in_divisor.pop():
            pieces.append(")")
        if token in ("/", "("):
            is_in_divisor.append(token == "/")
        pieces.append("/(" if token == "/" else token)
    return "".join(pieces)[1:-1]


def _is_opaque(symbol: str) -> bool:
    """Return whether no other symbols can express `symbol`, as for `[y]`, rad and pH."""
    return symbol.startswith("[") or not (parse_unit(symbol).dimensions or parse_unit(symbol).log_scale)


def _simplify_symbols(symbols: dict[str, float]) -> dict[str, float]:
    """Express the same unit with the smallest subset of its symbols: Pa*m^2/N*s is s."""
    if not symbols:
        return symbols
    vectors = to_dimension_vectors({symbol: symbol for symbol in symbols})
    product = np.array(list(symbols.values())) @ np.array(list(vectors.values()))
    for size in range(min(len(symbols), MAX_SIMPLIFIED_SYMBOLS + 1)):
        for subset in itertools.combinations(symbols, size):
            matrix = np.array([vectors[symbol] for symbol in subset]).reshape(size, len(product)).T
            powers = np.linalg.lstsq(matrix, product)[0]
            if np.allclose(matrix @ powers, product, rtol=0, atol=EXPONENT_TOLERANCE):
                return dict(zip(subset, powers.tolist(), strict=True))
    return symbols


def _join_symbols(symbols: Mapping[str, float]) -> str:
    numerator = [symbol + _format_exponent(power) for symbol, power in symbols.items() if power > 0]
    denominator = [symbol + _format_exponent(-power) for symbol, power in symbols.items() if power < 0]
    if not denominator:
        return "*".join(numerator)
    divisor = denominator[0] if len(denominator) == 1 else f"({'*'.join(denominator)})"
    return f"{'*'.join(numerator) or 1}/{divisor}"


def _format_exponent(power: float) -> str:
    ratio = Fraction(power).limit_denominator(MAX_EXPONENT_DENOMINATOR)
    if abs(ratio - power) > EXPONENT_TOLERANCE:
        return f"^{power:.4g}"
    if ratio == 1:
        return ""
    return f"^{ratio}" if ratio.denominator == 1 else f"^({ratio})"


@cache
def _load_registry() -> Any:
    registry: Any = pint.UnitRegistry()
    registry.define("pH = []")  # otherwise picohenry
    return registry
