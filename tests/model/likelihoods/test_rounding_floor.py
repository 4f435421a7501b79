import numpy as np
import pytest

import probgram as pg
from probgram.model.likelihoods.resolution import find_rounding_steps

X = np.arange(1.0, 7)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([2.1, -3.9, 0.0, 6.2, 10.0], [0.1] * 5),
        (1.7e-9 * np.array([2.1, 3.9, 6.2, 8.0]), [1.7e-10] * 4),
        (np.array([44, 42, 7]) / 49, [1 / 49] * 3),
        ([0.0123, 1.23, 457, 78900], [1e-4, 1e-2, 1, 100]),
        (np.sqrt(X), [0] * 6),
        ([0.0, 0.0], [0, 0]),
    ],
    ids=["decimals", "another unit", "proportions", "significant digits", "all digits", "zeros"],
)
def test_rounding_steps(y, expected):
    assert find_rounding_steps(np.array(y)) == pytest.approx(expected, rel=1e-9, abs=0)


def test_exact_integers_are_decided():
    posterior = pg.search({"x": X}, 3 * X**2, n_jobs=1)
    assert (str(posterior.best), posterior.verdict.status) == ("3*x**2", "decided")
    assert posterior.noise.is_rounding


def test_chance_match_of_rounded_rows_does_not_lead():
    y = np.array([2.0, 4.1, 6.2, 8.1, 9.9, 12.0])  # a line with noise
    assert np.diff(y, 5) == pytest.approx(0, abs=1e-9)  # so a quartic passes through every row
    assert pg.compare(["a*x", "a*x**4 + b*x**3 + c*x**2 + d*x + f"], {"x": X}, y).best.form == "a*x"


def test_row_at_the_origin_does_not_confirm_an_interpolation():
    x = X - 1
    y = 2 * x + np.random.default_rng(0).normal(0, 0.2, 6) * (x > 0)
    quintic = "a*x**5 + b*x**4 + c*x**3 + d*x**2 + f*x"
    assert pg.compare(["a*x", quintic], {"x": x}, y).best.form == "a*x"
