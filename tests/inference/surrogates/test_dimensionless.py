"""Engines with units."""

import numpy as np
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.grammar.curve_prior import P_SUM
from probgram.inference.surrogates.dimensionless import find_dimensionless_groups

RNG = np.random.default_rng(0)
X = {"m": RNG.uniform(1, 5, 120), "v": RNG.uniform(1, 2, 120), "c": RNG.uniform(3, 10, 120)}
M, V, C = X.values()
NOISE = RNG.normal(0, 0.01, 120)


def run_search(X, y, **options):
    return pg.search(X, y, n_jobs=1, **options)


def test_units_resolve_collinear_columns():
    # The mass rises with the length, so either could be the cause.
    length = np.linspace(0.5, 2, 12)
    table = {"L": length, "m": length * RNG.normal(1, 0.002, 12), "g": RNG.uniform(2, 12, 12)}
    period = 6.7 * np.sqrt(length / table["g"]) + 3 * NOISE[:12]
    assert 0.1 < run_search(table, period).inclusion["m"] < 0.9
    assert run_search(table, period, units={"L": "m", "m": "kg", "g": "m/s^2", "y": "s"}).inclusion["m"] < 0.1


def test_dimensionless_group_of_drag_is_reynolds_number():
    units = {"rho": "kg/m^3", "v": "m/s", "d": "cm", "mu": "Pa*s", "y": "N"}
    data = Dataset.from_user_input(dict.fromkeys(list(units)[:4], M), M, units=units)
    scale, (group,) = find_dimensionless_groups(data, data.names)
    assert str(group) in ("d*rho*v/mu", "mu/(d*rho*v)")
    assert str(scale) in ("d*mu*v", "mu**2/rho", "d**2*rho*v**2")


def test_rank_with_units_penalizes_only_inconsistent_formulas():
    y = 2.3 * M * (V / C) / (1 + (V / C) ** 2) + NOISE
    options = {"functions": ["exp", "lorentz(u) = u/(1 + u^2)"], "max_size": 4, "n_jobs": 1}
    table = {"m": M, "ratio": V / C}
    baseline, with_units = (
        pg.rank(table, y / 2.3, units=units, **options) for units in (None, {"m": "kg", "y": "kg"})
    )
    assert baseline.best.form == with_units.best.form == "m*lorentz(ratio)"
    grammar = pg.Grammar.scientific(table, options["functions"])
    priors = [{eq.form: eq.log_prior for eq in ranking} for ranking in (baseline, with_units)]
    assert priors[1]["m*ratio"] == pytest.approx(np.log(P_SUM * grammar.prior("m*ratio")))
    assert priors[1]["m + ratio"] < priors[0]["m + ratio"] - 10


@pytest.mark.parametrize("units", [None, {"t": "s", "y": "m"}])
def test_shifted_search_with_or_without_units_needs_no_multistart_kernels(monkeypatch, units):
    monkeypatch.delattr("probgram.inference.forward.base.fit_multistart")
    monkeypatch.delattr("probgram.api.load_multistart_kernels")
    t = np.arange(1990.0, 2020.0)
    post = pg.search({"t": t}, 3 * (t - 1990) + np.cos(t**2) / 9, units=units, max_size=5, n_jobs=1)
    assert post.best.formula.variables == {"t"}
