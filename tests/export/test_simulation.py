import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import probgram as pg
from probgram.inference.correction import correct_leading_candidates
from probgram.inference.enumeration.engine import rank_space
from probgram.inference.problem import Problem
from probgram.kernels.tape import TapeCompiler
from probgram.results.assembly import build_posterior

BENCHMARK = Path(__file__).parents[2] / "examples" / "benchmarks" / "calibration.py"
X = {"x": np.linspace(1, 2, 8)}


def test_formulas_constants_and_noise_come_from_their_priors():
    scales, grammar = pg.Scales(3.0, (0.01, 1.0)), pg.Grammar.arithmetic(["x"])
    simulations = pg.simulate(X, 400, scales=scales, grammar=grammar, max_size=1)
    numbers = [simulation.constants["c1"] for simulation in simulations if simulation.constants]
    probability = grammar.prior("c") / (grammar.prior("c") + grammar.prior("x"))
    assert stats.binomtest(len(numbers), 400, probability).pvalue > 1e-3
    assert stats.kstest(numbers, stats.cauchy(scale=3.0).cdf).pvalue > 1e-3
    assert (
        stats.kstest([simulation.sigma for simulation in simulations], stats.loguniform(0.01, 1.0).cdf).pvalue
        > 1e-3
    )
    z = [
        (simulation.y - TapeCompiler(["x"]).evaluate_formula(simulation.formula, X["x"][None]))
        / simulation.sigma
        for simulation in simulations
    ]
    assert stats.kstest(np.ravel(z), stats.norm.cdf).pvalue > 1e-3


def test_unbounded_simulation_is_reproducible_and_finite():
    first, second = (pg.simulate(X, 6, noise="auto", seed=1) for _ in range(2))
    assert all(np.isfinite(a.y).all() and (a.y == b.y).all() for a, b in zip(first, second, strict=True))
    assert len({simulation.formula for simulation in first}) > 3


def test_the_posterior_is_calibrated_on_data_from_the_model():
    benchmark = runpy.run_path(str(BENCHMARK))
    covered, forecasts = benchmark["measure_calibration"](set_count=100, max_size=5)
    for rows in covered.values():
        assert rows.mean(axis=0) == pytest.approx(benchmark["LEVELS"], abs=0.12)
        assert 0.82 < rows[:, benchmark["LEVELS"].index(0.9)].mean() < 0.97
    for forecast, true, count in benchmark["compute_reliability"](forecasts):
        assert stats.binomtest(round(true * count), int(count), forecast).pvalue > 1e-3
    _, post, _, _ = next(benchmark["generate_trials"](4, "arithmetic", "constant", 5, 0))
    problem = Problem(post.best.evidence, benchmark["GRAMMARS"]["arithmetic"], 5)
    exact = build_posterior(correct_leading_candidates(problem, rank_space(problem)), checks_fit=False)
    assert exact.best.probability == pytest.approx(post.best.probability, rel=1e-3)
