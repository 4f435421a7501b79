import numpy as np
import pytest

import probgram as pg
from probgram.data.units import to_dimension_vectors
from probgram.expression.dimensions import infer_dimensions
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.grammar.dimensional_prior import LOG_WEIGHT_DIMENSIONED, LOG_WEIGHT_MISMATCH, DimensionalPrior

UNITS = {"m": "kg", "a": "m/s^2", "x": "m", "far": "km", "angle": "deg", "y": "N"}
INPUTS = list(UNITS)[:-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m*a", 0),
        ("c*m*a*sin(c*angle)*exp(c*x/far)", 0),
        ("m*a*x/(x + c*far)", 0),
        ("c*x + m*a", LOG_WEIGHT_DIMENSIONED),
        ("c*x**p", LOG_WEIGHT_DIMENSIONED),
        ("c*x*exp(c*m)", 2 * LOG_WEIGHT_DIMENSIONED),
        ("m*a + x", LOG_WEIGHT_MISMATCH),
        ("m*a*sin(angle)", LOG_WEIGHT_MISMATCH),
        ("c*m*a*x/(x + far)", LOG_WEIGHT_MISMATCH),
    ],
)
def test_each_mismatch_is_penalized(text, expected):
    assert DimensionalPrior(UNITS, "y").compute_log_weight(
        erase_parameter_names(parse_formula(text, INPUTS))
    ) == pytest.approx(expected)


def test_log_weight_agrees_with_full_dimensional_analysis():
    prior, vectors = DimensionalPrior(UNITS, "y"), to_dimension_vectors(UNITS)
    formulas = pg.Grammar.scientific(["m", "a", "x"], ["exp"]).enumerate(max_size=5)
    unpenalized_count = 0
    for formula in formulas:
        result = infer_dimensions(formula, vectors, vectors["y"])
        if "**c" not in str(formula):
            is_dimensionless = result.is_consistent and not result.parameter_dimensions.any()
            assert is_dimensionless == (prior.compute_log_weight(formula) == 0), formula
            unpenalized_count += is_dimensionless
    assert unpenalized_count > 2


@pytest.mark.parametrize(
    ("formula", "units", "expected"),
    [
        ("k*x", {"x": "ml", "y": "l/s"}, {"k": "L/(mL*s)"}),
        ("Vmax*x/(Km + x)", {"x": "mM", "y": "µmol/min"}, {"Km": "mM", "Vmax": "µmol/min"}),
        ("A*exp(-k*x)", {"x": "h", "y": "%"}, {"A": "%", "k": "1/h"}),
        ("A*(x/x0)^2 + b*x", {"x": "°C", "y": "J/kg"}, {"b": "J/(°C*kg)"}),
        ("a*x^n", {"x": "s", "y": "m"}, {"a": "m/s^(3/2)", "n": ""}),
        ("a*x", {"x": "kg*m/s^2", "y": "N"}, {"a": ""}),
        ("a*x", {"x": "m", "y": "km"}, {"a": "km/m"}),
        ("a*x", {"x": "s"}, {"a": "[y]/s"}),
    ],
)
def test_constants_have_units(formula, units, expected):
    x = np.linspace(1, 2, 9)
    constants = pg.fit(formula, {"x": x}, 2 * x**1.5, units=units).constants
    assert {name: constants[name].unit for name in expected} == expected


def test_summary_reports_unbalanced_units():
    fit = pg.fit("a*sin(x)", {"x": [1, 2, 3]}, [1, 2, 0], units={"x": "m", "y": "s"})
    assert "units do not balance" in fit.summary()


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"x": "metres per"}, "Cannot read 'metres per'"),
        ({"X": "m"}, "Did you mean 'x'"),
        (["m"], "takes a dict"),
        ({"x": "9**9**9**9"}, "Cannot read"),
    ],
)
def test_invalid_units_are_rejected(units, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit("a*x", {"x": [1, 2, 3]}, [1, 2, 3], units=units)
