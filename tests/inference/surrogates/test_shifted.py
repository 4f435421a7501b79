from functools import partial

import numpy as np
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.expression.structure import get_structure_key, have_same_structure
from probgram.inference.forward.shifted import find_origins
from probgram.inference.problem import Problem
from probgram.kernels.tape import TapeCompiler

U = np.linspace(0, 1, 80)
NOISE = np.random.default_rng(0).normal(size=len(U))
FAST = {"noise": "constant", "n_jobs": 1}
TIMES = {"years": 1980 + 40 * U, "days": 1.7e9 + 432000 * U, "minutes": 1.7e9 + 600 * U}
# Each law's values and equivalent forms, with u for the column or its distance from the origin.
LAWS = {
    "line": (3 + 5 * U, ["a*u + b"]),
    "parabola": (2.2 + 8 * (U - 0.4) ** 2, ["a*(u + b)**2 + c", "a*u**2 + b*u + c", "a*u*(u + b) + c"]),
    "growth": (2.3 * np.exp(3 * U), ["a*exp(b*u)"]),
    "cooling": (2.2 + 5 * np.exp(-4 * U), ["a*exp(b*u) + c"]),
    "wave": (
        10.4 + 3.3 * np.sin(30 * U + 1),
        [f"a*{f}(b*u{c}) + d" for f in ("sin", "cos") for c in ("", "+c")],
    ),
}


def has_structure(equation, texts):
    forms = [erase_parameter_names(parse_formula(text.replace("u", "t"), ["t"])) for text in texts]
    key = get_structure_key(equation.grammar_form)
    return any(have_same_structure(key, get_structure_key(form)) for form in forms)


@pytest.mark.parametrize(
    ("law", "times"),
    [*((law, "days") for law in LAWS), ("line", "minutes"), ("growth", "years")],
)
def test_search_recovers_law_of_column_with_large_offset(law, times, tmp_path):
    (f, texts), X = LAWS[law], {"t": TIMES[times]}
    post = pg.search(X, f + 0.02 * f.std() * NOISE, functions=["exp", "sin"], **FAST)
    assert has_structure(post.best, texts), post
    assert np.std(post.best.predict(X) - f) < 0.01 * f.std()
    printed = parse_formula(str(post.best), ["t"])
    assert np.std(TapeCompiler(["t"]).evaluate_formula(printed, X["t"][None]) - f) < 0.01 * f.std()
    post.save(tmp_path / "run.json")
    assert str(pg.load(tmp_path / "run.json")) == str(post)


@pytest.mark.parametrize("times", ["years", "minutes"])
@pytest.mark.parametrize("engine", [partial(pg.rank, max_size=6), partial(pg.sample, draws=50, max_size=7)])
def test_rank_and_sample_prefer_line_for_column_with_large_offset(engine, times):
    post = engine({"t": TIMES[times]}, 3 + 7.3 * U + 0.1 * NOISE, **FAST)
    assert has_structure(post.best, ["a*u + b"]), post
    assert np.std(post.front[-1].predict({"t": TIMES[times]}) - 7.3 * U) < 0.05


def test_sample_recovers_law_that_needs_shifted_origin():
    (f, texts), X = LAWS["growth"], {"t": TIMES["days"]}
    post = pg.sample(X, f + 0.3 * NOISE, draws=50, functions=["exp"], **FAST)
    assert post.chains
    assert has_structure(post.best, texts), post
    assert np.std(post.predict(X) - f) < 0.1


@pytest.mark.parametrize("times", ["years", "days"])
def test_compare_prefers_line_for_column_with_large_offset(times):
    formulas = ["a*t + b", "a*log(b*t)", "a*abs(t - b)"]
    post = pg.compare(formulas, {"t": TIMES[times]}, 3 + 7.3 * U + 0.1 * NOISE)
    assert post.best.form == "a*t + b"


@pytest.mark.parametrize(
    "engine", [pg.search, partial(pg.rank, max_size=5), partial(pg.sample, draws=50, max_size=7)]
)
def test_power_law_of_unshifted_column_is_recovered(engine):
    T = 290 + 20 * U
    assert engine({"T": T}, 5.67e-8 * T**4 + 0.3 * NOISE, functions=["exp"], **FAST).best.form == "c1*T**4"


def test_origin_is_rounded_column_minimum():
    X = {"t": 1700000123 + 500 * U, "T": 293.168 + U / 2, "low": U - 80.5, "x": 1 + U, "two": 100 + (U > 0.5)}
    assert find_origins(Dataset.from_user_input(X, U)) == {"t": 1700000123, "T": 293.16, "low": -80.5}


def test_engines_give_shifted_formula_equal_scores():
    X, y = {"t": TIMES["days"]}, 4.7 * U**2 + 0.02 * NOISE
    results = [
        engine(X, y, max_size=5, n_jobs=1) for engine in (pg.search, pg.rank, partial(pg.sample, draws=50))
    ]
    assert {post.best.form for post in results} == {"c1*(t - 1700000000)**2"}
    unshifted = erase_parameter_names(parse_formula("a*t**2", ["t"]))
    expected = Problem.from_user_input(X, y).log_prior(unshifted) - np.log(20)
    assert [post.best.log_prior for post in results] == pytest.approx([expected] * 3, abs=0.01)
    assert np.ptp([post.best.log_evidence for post in results]) < 0.01
