from dataclasses import replace

import numpy as np
import pytest

import probgram as pg
from probgram.diagnostics.structure_classes import group_equations
from probgram.inference.curves import is_same_curve

X = {"x": np.linspace(1, 3, 20), "y": np.linspace(1, 3, 20) ** 2 % 1.3}


@pytest.mark.parametrize(
    ("texts", "count"),
    [
        (["a*x", "2*x", "x", "a*x**b"], 1),
        (["x", "x**2", "1/x"], 3),
        (["a*x**b", "a*x", "a*x**2"], 2),
        (["a*(x + y)", "a*x + b*y", "x - y"], 1),
        (["a*x", "a*y", "a*x + b"], 3),
        (["a*sin(x)", "a*cos(x)", "sin(b*x)"], 2),
    ],
)
def test_formulas_are_grouped_by_structure(posterior_of, texts, count):
    assert len(group_equations(list(posterior_of(texts, X, X["x"] ** 1.4 + X["y"])))) == count


def test_is_same_curve_tolerates_rounding_over_many_decades():
    x = np.random.default_rng(0).uniform(100, 400, 40)
    y = 2e7 * np.exp(-12000 / (x + 273)) * np.random.default_rng(1).lognormal(0, 0.02, 40)
    first = pg.fit("a*exp(-b/(x + c))", {"x": x}, y, noise="relative")
    values = first.fit.parameters * [1.0, 1 + 1e-6, 1.0]
    assert is_same_curve(first.evidence, first.fit, replace(first.fit, parameters=values))
    assert not is_same_curve(first.evidence, first.fit, replace(first.fit, parameters=values * 1.001))
