import math
from dataclasses import replace

import numpy as np
import pytest

import probgram as pg


def test_error_mixes_fixed_and_fitted_neighbour(tmp_path):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 2, (2, 20))
    data = {"x": x, "z": z}, x + 0.37 * z + rng.normal(0, 0.03, 20)
    by_form = {
        equation.form: equation for equation in pg.rank(*data, count=3000, noise="constant", n_jobs=1).top(20)
    }
    fixed, fitted = by_form["x + c1*z"], by_form["c1*x + c2*z"]
    probability = fitted.probability / (fitted.probability + fixed.probability)
    assert fixed.release_probability == pytest.approx(probability, abs=0.02)

    alone, other = replace(fixed, release_probability=0.0).constants["c1"], fitted.constants["c2"]
    variance = (1 - probability) * alone.error**2 + probability * (
        other.error**2 + (other.value - alone.value) ** 2
    )
    assert fixed.constants["c1"].error == pytest.approx(math.sqrt(variance), rel=0.1)
    assert fixed.constants["c1"].error > 1.3 * alone.error
    fixed.save(tmp_path / "equation.json")
    assert pg.load(tmp_path / "equation.json").constants == fixed.constants
