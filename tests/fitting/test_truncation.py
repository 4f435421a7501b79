import numpy as np
import pytest
from scipy import special, stats

import probgram as pg
from probgram.fitting.posterior_draws import ConditionalPosterior

SIGMA = 0.5


def fit_slope(row_count, low, high):
    """Return the fit of a*x, a grid of a, and its log masses. `low` and `high` are in standard errors."""
    x = np.linspace(1, 2, row_count)
    y = x + np.random.default_rng(0).normal(0, SIGMA, row_count)
    estimate, error = x @ y / (x @ x), SIGMA / np.linalg.norm(x)
    bounds = estimate + error * np.array([low, high])
    equation = pg.fit("a*x", {"x": x}, y, bounds={"a": tuple(bounds)}, sigma=SIGMA, noise="constant")
    prior = stats.cauchy(0, ConditionalPosterior(equation.evidence, equation.fit).prior_scales[0])
    edges = np.linspace(*np.clip(bounds, estimate - 12 * error, estimate + 12 * error), 2001)
    grid = (edges[1:] + edges[:-1]) / 2
    log_masses = stats.norm.logpdf(y, grid[:, None] * x, SIGMA).sum(axis=1) + prior.logpdf(grid)
    return equation, grid, log_masses + np.log(np.diff(edges) / np.diff(prior.cdf(bounds)))


@pytest.mark.parametrize("row_count", [20, 400])
@pytest.mark.parametrize(("low", "high"), [(-8, np.inf), (-0.5, 0.2), (1, np.inf), (-np.inf, -6)])
def test_evidence_error_and_band_match_quadrature_within_bounds(row_count, low, high):
    equation, grid, log_masses = fit_slope(row_count, low, high)
    masses, slope = special.softmax(log_masses), equation.constants["a"]
    expected_error = np.sqrt(masses @ (grid - slope.value) ** 2)
    assert equation.log_evidence == pytest.approx(special.logsumexp(log_masses), abs=0.03)
    assert slope.error == pytest.approx(expected_error, rel=0.05)
    band = np.ravel(equation.interval({"x": [1.0]}, 0.9, 0.0))
    assert band == pytest.approx(np.interp([0.05, 0.95], np.cumsum(masses), grid), abs=0.15 * expected_error)


def test_note_gives_distance_to_unbounded_optimum():
    (note,) = fit_slope(20, 3, np.inf)[0].notes
    assert "At a bound: a" in note
    assert "3.0 standard errors" in note
