import numpy as np
import pytest
from scipy import special

import probgram as pg
from probgram.diagnostics.predictive import compute_predictive
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.importance import compute_evidence_correction
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws
from probgram.inference.forward.base import CORRECTED_FIT, HASHED_FIT
from probgram.inference.problem import Problem

X = np.linspace(0.5, 4, 7)
SIGMA = 0.4
Y = 3 * np.tanh(0.5 * X) + np.random.default_rng(0).normal(0, SIGMA, 7)


def integrate_on_grid(evidence, fit, rate_index):
    """Return a grid over both parameters, of either sign, with each cell's log posterior mass."""
    nodes, step = np.linspace(-11, 11, 600, retstep=True)
    rates, amplitudes = (grid.ravel() for grid in np.meshgrid(0.02 * np.sinh(nodes), np.sinh(nodes / 2)))
    points = np.roll(np.column_stack([rates, amplitudes]), rate_index, axis=1)
    log_density = ConditionalPosterior(evidence, fit).compute_log_density(Draws(points, np.ones(len(points))))
    return (
        rates,
        amplitudes,
        log_density + np.log(np.hypot(0.02, rates) * np.hypot(1, amplitudes) * step**2 / 2),
    )


def test_corrected_evidence_of_both_modes_matches_quadrature():
    problem = Problem.from_user_input({"x": X}, Y, sigma=SIGMA, noise="constant")
    formula = erase_parameter_names(parse_formula("a*tanh(b*x)", ["x"]))
    laplace = problem.score(formula, HASHED_FIT)
    expected = special.logsumexp(integrate_on_grid(problem.evidence, laplace.fit, 0)[2])
    assert problem.score(formula, CORRECTED_FIT, laplace).log_evidence == pytest.approx(expected, abs=0.03)
    assert abs(laplace.log_evidence - expected) > 0.06


def test_extrapolated_band_matches_quadrature():
    equation = pg.fit("a*tanh(b*x)", {"x": X}, Y, sigma=SIGMA, noise="constant")
    rates, amplitudes, log_masses = integrate_on_grid(equation.evidence, equation.fit, 1)
    assert equation.log_evidence == pytest.approx(special.logsumexp(log_masses), abs=0.03)
    values = amplitudes * np.tanh(20 * rates)
    expected = np.quantile(values, [0.05, 0.95], weights=special.softmax(log_masses), method="inverted_cdf")
    assert np.ravel(equation.interval({"x": [20.0]}, 0.9, 0.0)) == pytest.approx(expected, rel=0.05)
    location, scale, _ = compute_predictive(equation, np.array([[20.0]]), 0.0)
    assert location + 1.645 * scale != pytest.approx(expected[1], rel=0.05)


@pytest.mark.parametrize(("row_count", "sigma"), [(7, 1e-4), (500, 2.0)])
def test_precise_or_long_table_is_not_corrected(row_count, sigma):
    x = np.linspace(0.5, 4, row_count)
    equation = pg.fit("a*tanh(b*x)", {"x": x}, np.random.default_rng(0).normal(3 * np.tanh(0.5 * x), sigma))
    assert compute_evidence_correction(equation.evidence, equation.fit) == 0


def test_ranking_probabilities_follow_corrected_scores():
    ranking = pg.rank({"x": X}, Y, count=300, n_jobs=1)
    leading = ranking.top(30)
    assert any(equation.log_evidence != equation.fit.log_evidence for equation in leading)
    assert np.ptp([np.log(equation.probability) - equation.score for equation in leading]) < 1e-3
