"""A search that fills a template's hole."""

import numpy as np
import pytest

import probgram as pg

RNG = np.random.default_rng(0)
X = {"m": RNG.uniform(1, 5, 120), "v": RNG.uniform(1, 2, 120), "c": RNG.uniform(3, 10, 120)}
M, V, C = X.values()
NOISE = RNG.normal(0, 0.01, 120)


def run_search(X, y, **options):
    return pg.search(X, y, n_jobs=1, **options)


def test_template_hole_is_recovered():
    y = M * C**2 / np.sqrt(1 - V**2 / C**2)
    posterior = run_search(X, y, template="m*?(v, c)")
    extrapolation_row = {"m": 2.0, "v": 4.0, "c": 5.0}
    assert posterior.best.predict(extrapolation_row) == pytest.approx(2 * 25 / 0.6)
    for equation in posterior:
        assert equation.predict(X | {"m": 3 * M}) == pytest.approx(3 * equation.predict(X))


def test_template_keeps_named_constants():
    best = run_search(
        X, 7.7 * np.exp(-0.43 * M * V**2 / C) + 0.9 + NOISE, template="A*exp(-m*?(v, c)) + b"
    ).best
    assert best.form == "A*exp(c1*m*v**2/c) + b"
    assert best.constants["A"].value == pytest.approx(7.7, abs=0.06)


def test_misspecified_template_gives_approximate_verdict():
    posterior = run_search(X, M**2 * V + NOISE, template="m*?(v)", max_size=7)
    assert posterior.verdict.status == "approximate"
    assert posterior.inclusion["c"] == 0


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("m*v", "exactly one hole"),
        ("?(m) + ?(v)", "exactly one hole"),
        ("m*?(V)", "Did you mean 'v'"),
        ("-exp(?)", "No value in"),
    ],
)
def test_invalid_template_raises_input_error(template, message):
    with pytest.raises(pg.InputError, match=message):
        run_search(X, M, template=template)


def test_template_search_of_long_table_is_scored_on_all_rows():
    x = RNG.uniform(1, 5, 6000)
    posterior = run_search(
        {"x": x},
        x**2 + RNG.normal(0, 0.1, 6000) / (1.37 + np.arange(6000) % 2),
        template="x*?(x)",
        functions=[],
        max_size=3,
    )
    assert (posterior.best.form, len(posterior.data)) == ("x**2", 6000)
