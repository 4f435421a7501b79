"""Tables with more rows than snapping uses. The row limits are lowered to keep the tables small."""

import numpy as np
import pytest

import probgram as pg
from probgram.inference.search import engine
from probgram.inference.search.config import SearchConfig


@pytest.fixture(autouse=True)
def lower_row_limits(monkeypatch):
    config = SearchConfig(max_search_row_count=200, max_snapping_row_count=400)
    monkeypatch.setattr(engine, "DEFAULT_CONFIG", config)


def test_full_data_frees_only_wrongly_snapped_parameter():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-3, 3, (2, 40_000))
    post = pg.search({"a": a, "b": b}, rng.normal(2.003 * a + 3 * b, 0.1), n_jobs=1)
    assert post.best.form == "c1*a + 3*b"
    assert post.best.constants["c1"].error == pytest.approx(0.1 / np.linalg.norm(a), rel=0.02)
    assert {len(eq.fit.likelihood.weights) for eq in post} == {40_000}


def test_formula_undefined_on_row_outside_subsample_is_excluded():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, 20_000)
    y = rng.normal(np.log(x), 0.01)
    x[12_345] = -1.0
    post = pg.search({"x": x}, y, n_jobs=1)
    assert np.isfinite(post.best.predict({"x": x})).all()
