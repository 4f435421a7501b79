"""A search with the user's formulas and functions."""

import numpy as np
import pytest

import probgram as pg

RNG = np.random.default_rng(0)
X = {"m": RNG.uniform(1, 5, 120), "v": RNG.uniform(1, 2, 120), "c": RNG.uniform(3, 10, 120)}
M, V, C = X.values()
NOISE = RNG.normal(0, 0.01, 120)


def run_search(X, y, **options):
    return pg.search(X, y, n_jobs=1, **options)


def test_included_formula_replaces_equivalent_form_and_keeps_its_probability():
    y = 3.7 * M / (1.2 + M) + NOISE
    baseline, with_include = (
        run_search({"m": M}, y),
        run_search({"m": M}, y, include=["Vmax*m/(Km + m)", "0.37*a*sinh(m/9)"]),
    )
    included = next(eq for eq in with_include if eq.form == "Vmax*m/(Km + m)")
    equivalent = next(
        eq for eq in baseline if len(eq.constants) == 2 and abs(eq.fit.loss - included.fit.loss) < 1e-3
    )
    assert included.probability == pytest.approx(equivalent.probability, abs=0.15)
    assert sum(abs(eq.fit.loss - included.fit.loss) < 1e-6 for eq in with_include) == 1
    assert included is with_include.best
    assert next(eq for eq in with_include if "sinh" in eq.form).probability < 1e-9


def test_included_formula_outside_grammar_ranks_first():
    y = 2.5 * np.cosh(1.3 * M) / (1 + np.tanh(V)) + NOISE
    posterior = run_search(X, y, include="a*cosh(b*m)/(1 + tanh(v))", functions=[], max_size=9, max_time=2)
    assert posterior.best.constants["b"].value == pytest.approx(1.3, abs=1e-3)
    assert "is number 1 of" in str(posterior)


def test_user_function_is_used_by_search_and_saved(tmp_path):
    u = 1.7 * V / C
    posterior = run_search(
        X, 330 * M * u**2 / (1 + u**2) ** 3 + NOISE, functions=["bump(u) = u**2/(1 + u**2)**3"]
    )
    assert posterior.best.form == "c1*m*bump(c2*v/c)"
    posterior.save(tmp_path / "run.json")
    assert "Here bump(u) = u**2/(1 + u**2)**3." in str(pg.load(tmp_path / "run.json"))
