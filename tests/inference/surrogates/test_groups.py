"""A search with groups."""

import signal

import numpy as np
import pytest

import probgram as pg
from probgram.inference.surrogates.groups import align_groups

RNG = np.random.default_rng(0)
X = {"m": RNG.uniform(1, 5, 120), "v": RNG.uniform(1, 2, 120), "c": RNG.uniform(3, 10, 120)}
M, V, C = X.values()
NOISE = RNG.normal(0, 0.01, 120)


def run_search(X, y, **options):
    return pg.search(X, y, n_jobs=1, **options)


def test_interrupt_between_surrogate_searches_returns_best_formula(monkeypatch):
    def align_groups_with_interrupt(*arguments):
        signal.raise_signal(signal.SIGINT)
        return align_groups(*arguments)

    monkeypatch.setattr("probgram.inference.surrogates.groups.align_groups", align_groups_with_interrupt)
    codes = np.arange(120) % 2
    posterior = run_search({"m": M}, (1.37 + codes) * M + NOISE, groups=codes)
    assert posterior.best.form == "c1*m"
    assert "interrupted" in posterior.notes[0]


def test_grouped_search_of_long_table_is_scored_on_all_rows():
    x, codes = RNG.uniform(1, 5, 6000), np.arange(6000) % 2
    y = (1.37 + codes) * x**2 + RNG.normal(0, 0.1, 6000)
    grouped = run_search({"x": x}, y, groups=codes, functions=[], max_size=5)
    expected = pg.fit("a*x^2", {"x": x}, y, groups=codes).constants["a[1]"]
    assert grouped.best.constants["c1[1]"].error == pytest.approx(expected.error, rel=1e-3)
