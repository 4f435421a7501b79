import numpy as np
import pandas as pd

import probgram as pg

X = np.tile(np.linspace(1, 3, 8), 2)
NOISE = np.random.default_rng(0).normal(0, 0.01, len(X))


def test_predict_and_jax_match_columns_by_name():
    table = pd.DataFrame({"x1": X, "x0": X[::-1] + 1})
    equation = pg.fit("a*x1**2/x0", table, 1.7 * table.x1**2 / table.x0)
    new = pd.DataFrame({"x0": [4.0], "x1": [2.0]})
    np.testing.assert_allclose([equation.predict(new), equation.jax()(new)], 1.7, rtol=1e-5)


def test_jax_function_accepts_group_labels():
    table = pd.DataFrame({"x": X, "run": np.repeat(["A", "B"], 8)})
    equation = pg.fit("a*x", table, np.repeat([2, 5], 8) * X + NOISE, groups="run")
    np.testing.assert_allclose(equation.jax()({"x": [1.0, 2.0], "run": ["B", "A"]}), [5, 4], rtol=0.01)
