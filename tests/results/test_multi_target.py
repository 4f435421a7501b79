"""A `y` with several columns."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.results import target_loop
from probgram.runtime import clock

X = {"x": np.arange(1.0, 11.0)}
NOISE = np.random.default_rng(0).normal(0, 0.1, (2, 10))
Y = pd.DataFrame({"u": 2 * X["x"] + NOISE[0], "v": 3 * X["x"] + NOISE[1]})


@pytest.mark.parametrize(("y", "names"), [(Y, "u v"), (Y.to_dict("list"), "u v"), (Y.to_numpy(), "y0 y1")])
def test_each_target_equals_its_own_fit(y, names):
    fits = pg.fit("a*x", X, y)
    assert list(fits) == [fits[index].evidence.data.target for index in (0, 1)] == names.split()
    expected = np.column_stack([pg.fit("a*x", X, Y[name]).predict(X) for name in Y])
    np.testing.assert_array_equal(fits.predict(X), expected)


@pytest.mark.parametrize("y", [Y[["u"]], {"u": Y.u.tolist()}])
def test_one_column_gives_a_plain_result(y):
    assert pg.fit("a*x", X, y).summary().startswith("u = a*x")


def test_options_and_empty_cells_apply_by_target():
    y = Y.assign(v=Y.v.mask(Y.index == 3))
    fits = pg.fit("a*x", X, y, sigma={"u": 0.1, "v": 0.2}, units={"x": "s", "u": "m", "v": "kg"})
    assert [fit.dropped_rows.tolist() for fit in fits.values()] == [[], [3]]
    assert [fit.constants["a"].unit for fit in fits.values()] == ["m/s", "kg/s"]
    assert [fit.evidence.data.sigma[0] for fit in fits.values()] == [0.1, 0.2]
    with pytest.raises(pg.InputError, match="one for each of u, v"):
        pg.fit("a*x", X, y, sigma=np.ones((10, 3)))


def test_result_saves_prints_and_reports(tmp_path):
    result = pg.compare(iter(["a*x", "a*x**2"]), X, Y)
    result.save(tmp_path / "result.json")
    loaded = pg.load(tmp_path / "result.json")
    assert str(loaded) == str(result) and str(result["v"]) in str(result)
    np.testing.assert_allclose(loaded.interval(X)[1][:, 1], result["v"].interval(X)[1])
    assert loaded.to_frame().target.tolist() == ["u", "u", "v", "v"]
    loaded.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("Constants and noise") == 2
    with pytest.raises(AttributeError, match=r"result\['u'\].verdict"):
        _ = result.verdict


def test_permuted_rows_are_refused():
    with pytest.raises(pg.InputError, match="different orders"):
        pg.fit("a*x", pd.DataFrame(X), Y.set_axis([0, 1], axis=1)[::-1])


def test_targets_share_max_time(monkeypatch):
    limits = []
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: sum(limits) / 2))

    @target_loop.accept_multiple_targets
    def use_half_of_max_time(X, y, **options):
        limits.append(options["max_time"])

    use_half_of_max_time(X, Y, max_time=8)
    assert limits == [4, 6]


def test_interval_takes_the_exposure_of_each_target():
    fits = pg.fit("a*x", X, Y.round(), exposure=2, noise="poisson")
    exposures = {"u": 1, "v": 50}
    expected = np.stack([fits[name].interval(X, exposure=exposures[name]) for name in Y], axis=-1)
    np.testing.assert_array_equal(fits.interval(X, exposure=exposures), expected)
