import numpy as np
import pytest

import probgram as pg

X = np.linspace(0, 10, 50)


@pytest.mark.parametrize(("rows", "is_approximate"), [([24, 25, 26], True), ([5, 25, 40], False)])
def test_heavy_tails_explain_only_scattered_outliers(rows, is_approximate):
    y = 2 * X + 1 + np.random.default_rng(0).normal(0, 0.1, 50)
    y[rows] += 2
    posterior = pg.compare(["a*x + b", "a*x"], {"x": X}, y)
    assert posterior.noise.kind == "robust"
    assert (posterior.verdict.status == "approximate") == is_approximate
