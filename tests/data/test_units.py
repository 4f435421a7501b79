import numpy as np
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.data.units import parse_unit, to_dimension_vectors
from probgram.expression.dimensions import infer_dimensions
from probgram.expression.parser import parse_formula

X = {"x": np.linspace(1, 3, 12), "z": np.linspace(2, 1, 12) ** 2}
Y = 2 + np.sqrt(X["x"])


@pytest.mark.parametrize(
    ("formula", "units", "expected"),
    [
        ("x + b", {"x": "degC", "y": "K"}, {"b": "K"}),
        ("x + b", {"x": "degC", "y": "degC"}, {"b": "Δ°C"}),
        ("x + b", {"x": "delta_degC", "y": "degC"}, {"b": "°C"}),
        ("x - b", {"x": "degC", "y": "delta_degC"}, {"b": "°C"}),
        ("x - z + b", {"x": "degF", "z": "degF", "y": "delta_degF"}, {"b": "Δ°F"}),
        ("a*x + b", {"x": "degC", "y": "degF"}, {"a": "°F/°C", "b": "°F"}),
        ("a*x + b", {"x": "degC", "y": "degC"}, {"a": "", "b": "°C"}),
        ("a*x + b", {"x": "s", "y": "delta_degC"}, {"a": "°C/s", "b": "Δ°C"}),
        ("b + a*exp(-x)", {"y": "degC"}, {"a": "Δ°C", "b": "°C"}),
        ("b + (a - b)*exp(-x)", {"y": "degC"}, {"a": "°C", "b": "°C"}),
        ("a*exp(-x) + b*(1 - exp(-x))", {"y": "degC"}, {"a": "°C", "b": "°C"}),
        ("a*exp(-((x - b)/w)^2)", {"x": "degC", "y": "V"}, {"a": "V", "b": "°C", "w": "Δ°C"}),
        ("min(a*x, b)", {"x": "s", "y": "degC"}, {"b": "°C"}),
        ("b - 10*n*log10(x)", {"y": "dBm"}, {"b": "dBm", "n": "dB"}),
        ("x + b", {"x": "dBm", "y": "dBm"}, {"b": "dB"}),
        ("a*x + b", {"x": "km", "y": "dBm"}, {"a": "dB/km", "b": "dBm"}),
        ("a*x", {"x": "dBm", "y": "mW"}, {"a": "mW/dB"}),
        ("a*(x - b)", {"x": "pH", "y": "mV"}, {"a": "mV/pH", "b": "pH"}),
    ],
)
def test_parameter_units_distinguish_values_from_differences(formula, units, expected):
    units = {"x": "", "z": ""} | units
    constants = pg.fit(formula, X, Y, units=units).constants
    assert {name: constants[name].unit for name in expected} == expected


def test_group_parameters_keep_their_absolute_unit():
    groups = np.arange(12) % 2
    y = 20 + 10 * groups + 5 * np.exp(-X["x"]) + 0.01 * np.cos(9 * X["z"])
    constants = pg.fit("b + a*exp(-x)", X, y, groups=groups, units={"y": "degC"}).constants
    assert {name: estimate.unit for name, estimate in constants.items()} == {
        "a": "Δ°C",
        "b[0]": "°C",
        "b[1]": "°C",
    }


@pytest.mark.parametrize(
    ("formula", "units", "expected"),
    [
        ("x + z", {"x": "dBm", "z": "dB", "y": "dBm"}, True),
        ("x - 20*log10(z)", {"x": "dBm", "z": "", "y": "dBm"}, True),
        ("z*10^(x/10)", {"x": "dB", "z": "mW", "y": "mW"}, True),
        ("x + z", {"x": "dBm", "z": "mW", "y": "dBm"}, False),
        ("x + z", {"x": "dBm", "z": "", "y": "dBm"}, False),
        ("x + log10(z)", {"x": "m", "z": "", "y": "m"}, False),
        ("10^(-x)", {"x": "pH", "y": ""}, True),
    ],
)
def test_logarithmic_units_balance_only_with_each_other(formula, units, expected):
    vectors = to_dimension_vectors(units)
    assert (
        infer_dimensions(parse_formula(formula, ["x", "z"]), vectors, vectors["y"]).is_consistent == expected
    )


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("C", "degC or coulomb"),
        ("J/(kg*C)", "degC or coulomb"),
        ("° F", "degF or farad"),
        ("mPas", "mPa*s"),
        ("J/mol K", "'J/(mol K)'"),
        ("J per mol K", "'J/(mol K)'"),
        ("W/m²·K", "'W/(m²·K)'"),
        ("J/mol*K", "'J/(mol*K)'"),
    ],
)
def test_ambiguous_unit_is_rejected_with_remedy(text, remedy):
    with pytest.raises(pg.InputError, match="the unit of 'x', is ambiguous") as error:
        Dataset.from_user_input(X, Y, units={"x": text})
    assert remedy in str(error.value)


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("J/mol/K", {"J": 1, "mol": -1, "K": -1}),
        ("J/(mol K)", {"J": 1, "mol": -1, "K": -1}),
        ("(m/s)*kg", {"m": 1, "s": -1, "kg": 1}),
        ("m / s^(1/2)", {"m": 1, "s": -0.5}),
        ("°C/min", {"°C": 1, "min": -1}),
        ("coulomb", {"C": 1}),
        ("pF", {"pF": 1}),
        ("\N{MICRO SIGN}m", {"\N{MICRO SIGN}m": 1}),
        ("\N{GREEK SMALL LETTER MU}m", {"\N{GREEK SMALL LETTER MU}m": 1}),
    ],
)
def test_unambiguous_unit_is_accepted(text, symbols):
    assert parse_unit(Dataset.from_user_input(X, Y, units={"x": text}).units["x"]).symbols == symbols
