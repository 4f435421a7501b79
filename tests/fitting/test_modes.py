import math

import numpy as np
import pytest
from scipy import stats

import probgram as pg
from probgram.expression.parameters import erase_parameter_names, get_parameter_values
from probgram.expression.parser import parse_formula
from probgram.fitting.batches import TapeBatch
from probgram.fitting.symmetry import find_symmetries
from probgram.inference.forward.base import HASHED_FIT
from probgram.inference.problem import Problem
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.mode_count import count_symmetric_modes, sum_periodic_density
from probgram.kernels.tape import TapeCompiler

X = np.linspace(0.2, 10, 30)
NOISE = np.random.default_rng(0).normal(0, 0.03, 30)
BATEMAN = 10 * (np.exp(-0.1 * X) - np.exp(-1.5 * X)) + NOISE
BIEXPONENTIAL = 5 * np.exp(-2 * X) + 2 * np.exp(-0.2 * X) + NOISE


def parse_generated(text):
    return erase_parameter_names(parse_formula(text, ["x"]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*x + b", 1),
        ("sin(b*x)", 1),
        ("a*sin(b*x)", 2),
        ("cos(b*x)", 2),
        ("(x + a)*(x + b)", 2),
        ("a*exp(b*x) + c*exp(d*x) + f*exp(g*x)", 6),
        ("a*exp(b*x) + c*x*exp(d*x)", 1),
        ("a*tanh(b*x) + c*tanh(d*x)", 8),
    ],
)
def test_symmetric_modes_of_generated_formula_are_counted(text, expected):
    formula = parse_generated(text)
    tape, ones = TapeCompiler(["x"]).compile_tape(formula), np.ones(len(get_parameter_values(formula)))
    assert count_symmetric_modes(tape, build_node_table(tape), ones, np.ones(len(tape)), ones) == expected


def test_periodic_sum_matches_wrapped_cauchy_density():
    expected = stats.wrapcauchy.pdf(1.0, math.exp(-2.0))
    assert sum_periodic_density(1 + 9 * math.tau, 2.0, math.tau, -np.inf, np.inf) == pytest.approx(
        expected, rel=1e-3
    )
    assert sum_periodic_density(1.0, 2.0, math.tau, 0.0, math.tau) == pytest.approx(stats.cauchy.pdf(1, 0, 2))


def test_batch_counts_the_same_modes_as_score():
    problem = Problem.from_user_input({"x": X}, np.sin(0.7 * X + 1) + NOISE)
    formulas = [parse_generated(text) for text in ("a*sin(b*x)", "a*sin(b*x + c)", "a*exp(b*x) + c*exp(d*x)")]
    scores = problem.score_batch(TapeBatch.from_formulas(problem.evidence.compiler, formulas))[0]
    assert scores == pytest.approx(
        [problem.score(one, HASHED_FIT).log_evidence for one in formulas], abs=1e-3
    )


@pytest.mark.parametrize(
    ("text", "y", "bounds", "expected"),
    [
        ("a*exp(-k*x) + b*exp(-l*x)", BIEXPONENTIAL, None, 2),
        ("a*exp(-k*x) + b*exp(-l*x)", BIEXPONENTIAL, {"k": (1, None)}, 1),
        (
            "a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/t)**2)",
            5 * np.exp(-((X - 3) ** 2)) + 2 * np.exp(-((X - 7) ** 2)) + NOISE,
            None,
            8,
        ),
        ("a*sin(w*x + p)", np.sin(X + 1) + NOISE, None, 2),
    ],
)
def test_trivial_images_are_counted_but_not_reported(text, y, bounds, expected):
    equation = pg.fit(text, {"x": X}, y, bounds=bounds, noise="constant")
    assert math.exp(find_symmetries(equation.evidence, equation.fit).log_factor) == pytest.approx(
        expected, rel=0.01
    )
    assert not equation.notes
    assert not equation.fit.other_optima


@pytest.mark.parametrize("scale", ["C*ka", "ka/V"])
def test_equally_good_optimum_is_reported(scale):
    text = f"{scale}/(ka - ke)*(exp(-ke*x) - exp(-ka*x))"
    equation = pg.fit(text, {"x": X}, BATEMAN, start={"ka": 1.5, "ke": 0.1}, noise="constant")
    (note,) = equation.notes
    assert "equally well" in note
    assert float(note.partition("ka = ")[2].split()[0]) == pytest.approx(
        equation.constants["ke"].value, rel=1e-3
    )
    assert not pg.fit(text, {"x": X}, BATEMAN, bounds={"ka": (1, None)}, noise="constant").notes


def test_other_optima_are_saved(tmp_path):
    equation = pg.fit("ka/V/(ka - ke)*(exp(-ke*x) - exp(-ka*x))", {"x": X}, BATEMAN, noise="constant")
    equation.save(tmp_path / "fit.json")
    (loaded,) = pg.load(tmp_path / "fit.json").fit.other_optima
    assert loaded.parameters == pytest.approx(equation.fit.other_optima[0].parameters)


@pytest.mark.parametrize("text", ["A*sin(w*t + phi) + c", "A*sin(w*(t - t0)) + c"])
def test_frequency_is_found_on_irregular_times_far_from_zero(text):
    rng = np.random.default_rng(1)
    t = 2460000 + rng.integers(0, 30, 50) + rng.uniform(0.3, 0.6, 50)
    y = 1 + 0.5 * np.sin(9.7 * (t - 2460000)) + rng.normal(0, 0.03, 50)
    assert abs(pg.fit(text, {"t": t}, y).constants["w"].value) == pytest.approx(9.7, abs=0.01)


def test_factor_of_an_exponential_absorbs_a_distant_origin():
    t = 1900 + 10 * X
    equation = pg.fit("a/(1 + b*exp(-k*t))", {"t": t}, 5 / (1 + np.exp(-0.08 * (t - 1950))) + NOISE)
    assert equation.constants["k"].value == pytest.approx(0.08, rel=0.03)
