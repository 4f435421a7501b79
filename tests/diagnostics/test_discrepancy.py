"""The low-rank formulas against dense Gaussian integrals."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import probgram as pg
from probgram.diagnostics.discrepancy import (
    MAX_TYPICAL_RATIO,
    RATIOS,
    AmplitudePrior,
    Discrepancy,
    DiscrepancyPredictor,
    Linearization,
)
from probgram.diagnostics.gaussian_process import list_processes

NEW_X = np.array([1.5, 4.0, 7.0])


def make_case(row_count, has_sigma=False):
    """Return a line's discrepancy, and its dense covariance at amplitude 1 over the rows and `NEW_X`."""
    rng, x = np.random.default_rng(0), np.linspace(1, 5, row_count)
    sigma = rng.uniform(0.05, 0.2, row_count) if has_sigma else None
    y = 2 * x + 0.2 * np.sin(2 * x) + rng.normal(0, 0.1, row_count)
    line = pg.fit("a*x + b", {"x": x}, y, noise="constant", sigma=sigma)
    process = list_processes(line.evidence.data, [frozenset("x")])[0]
    discrepancy = Discrepancy(Linearization(line, line.evidence), process, process.compute_features(x[None]))

    all_x, weights = np.r_[x, NEW_X], None if sigma is None else sigma**-2
    values = line.predict({"x": all_x})
    deviations = values - np.average(values[:row_count], weights=weights)
    envelope = np.sqrt(deviations**2 + np.average(deviations[:row_count] ** 2, weights=weights))
    correlation = np.exp(-(((all_x[:, None] - all_x) / x.std() / process.length_scale) ** 2) / 2)
    return discrepancy, x, y, sigma, np.outer(envelope, envelope) * correlation


def compute_log_evidence(x, y, covariance):
    """Integrate a line's two parameters out under a flat prior, up to a constant."""
    design, precision = np.c_[x, np.ones(len(x))], np.linalg.inv(covariance)
    information = design.T @ precision @ design
    residuals = y - design @ np.linalg.solve(information, design.T @ precision @ y)
    log_determinant = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
    return -(log_determinant + residuals @ precision @ residuals) / 2


@pytest.mark.parametrize(("row_count", "has_sigma"), [(20, False), (150, True)])
def test_bayes_factor_matches_dense_quadrature(row_count, has_sigma):
    discrepancy, x, y, sigma, covariance = make_case(row_count, has_sigma)
    covariance = covariance[:row_count, :row_count]
    envelope_size = np.sqrt(np.diag(covariance).mean())
    levels = [sigma] if has_sigma else np.geomspace(0.03, 0.5, 30)
    noises = [np.eye(row_count) * level**2 for level in levels]
    amplitudes = stats.fisk(2, scale=0.1).ppf((np.arange(60) + 0.5) / 60)
    with_process = [
        compute_log_evidence(x, y, noise + amplitude**2 * covariance)
        - (0 if has_sigma else np.log1p(amplitude * envelope_size / level / MAX_TYPICAL_RATIO))
        for level, noise in zip(levels, noises, strict=True)
        for amplitude in amplitudes
    ]
    without = [compute_log_evidence(x, y, noise) for noise in noises]
    expected = logsumexp(with_process) - np.log(len(amplitudes)) - logsumexp(without)
    actual = logsumexp(discrepancy.compute_log_joints(AmplitudePrior(0.1, 2.0)))
    assert actual == pytest.approx(expected, abs=0.05)


def test_predictions_match_dense_kriging():
    discrepancy, x, y, sigma, covariance = make_case(20, has_sigma=True)
    node = int(np.searchsorted(RATIOS, 2.0))
    design = np.c_[np.r_[x, NEW_X], np.ones(23)]
    prior = discrepancy.amplitudes[node] ** 2 * covariance + 1e5 * design @ design.T
    gain = np.linalg.solve(prior[:20, :20] + np.diag(sigma**2), prior[:20, 20:]).T
    predictive = DiscrepancyPredictor(discrepancy, [0, node], np.array([True])).predict(
        node, 0.0, NEW_X[None]
    )
    assert predictive.location == pytest.approx(gain @ y, rel=1e-4)
    variances = np.diag(prior[20:, 20:] - gain @ prior[:20, 20:])
    assert predictive.scale**2 == pytest.approx(variances, rel=1e-3)
