import re

import numpy as np

import probgram as pg
from probgram.export.typesetting import typeset_equation

NOISE = np.random.default_rng(0).normal(size=50)


def test_latex_rounds_each_constant_to_its_error():
    x = np.linspace(-1, 1, 50)
    equation = pg.fit("a*x + b", {"x": x}, 2 * x + 30 + 0.1 * NOISE, noise="constant")
    a, b = (equation.constants[name] for name in "ab")
    assert 0.01 < b.error < a.error < 0.1
    assert equation.latex() == rf"{a.value:.3f} \, x + {b.value:.3f}"


def test_the_rounded_curve_still_passes_through_the_data():
    year = np.linspace(2000, 2010, 50)
    y = (year - 2004.3) ** 2 / 7 + 0.1 * NOISE
    equation = pg.fit("a*t**2 + b*t + c", {"t": year}, y, noise="constant")
    text = re.sub(r"\^\{(\d)\}", r"**\1", equation.latex()).replace(r"\,", "*")
    assert np.abs(eval(text, {"t": year}) - equation.predict({"t": year})).max() < 0.01


def test_deeply_nested_formula_is_not_typeset():
    x = np.linspace(1, 2, 50)
    equation = pg.fit("a*" + "sin(1/" * 15 + "x" + ")" * 15, {"x": x}, 1 + 0.1 * NOISE)
    assert typeset_equation(equation, 17) == f"<code>{equation}</code>"
