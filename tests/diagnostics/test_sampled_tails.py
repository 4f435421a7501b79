import numpy as np
import pytest

import probgram as pg
from probgram.diagnostics import sampled_tails
from probgram.diagnostics.predictive_draws import sample_parameters
from probgram.diagnostics.sampled_tails import MeasurementSampler, select_quantiles


def make_case(noise):
    """Return an equation of 16 rows, and new rows of which the last 100 are distant."""
    rng = np.random.default_rng(0)
    X = {"x": rng.uniform(1, 5, 16), "z": rng.uniform(1, 5, 16)}
    y = (3 * X["z"] * np.exp(-0.5 * X["x"]) + 1) * rng.normal(1, 0.05, 16)
    new = np.hstack([rng.uniform(1, 5, (2, 500)), rng.uniform(-10, 30, (2, 100))])
    return pg.fit("a*z*exp(-k*x) + b", X, y, noise=noise), new


@pytest.mark.parametrize("noise", ["constant", "relative", "robust", "lognormal"])
def test_surrogate_matches_all_draws_and_replaces_most_sorting(noise, monkeypatch):
    equation, new = make_case(noise)
    sorted_counts = []

    def record_sorting(values, probabilities):
        sorted_counts.append(values.shape[1])
        return select_quantiles(values, probabilities)

    monkeypatch.setattr(sampled_tails, "select_quantiles", record_sorting)
    low, high = equation.interval(new.T)
    assert 0 < sum(sorted_counts) - sampled_tails.PROBE_COUNT < 200

    draws = sample_parameters(equation.evidence, equation.fit, 1.0)
    values = equation.fit.likelihood.clip_predictions(MeasurementSampler(equation, draws).simulate_rows(new))
    coverage = np.mean((low <= values) & (values <= high), axis=0)[low > 0]
    assert coverage == pytest.approx(0.9, abs=0.025)
    assert coverage.mean() == pytest.approx(0.9, abs=0.002)


def test_interval_is_independent_of_the_other_rows():
    equation, new = make_case("robust")
    together = np.array(equation.interval(new.T))
    for index in (0, 250, 599):
        alone = make_case("robust")[0].interval(new.T[[index]])
        assert np.ravel(alone) == pytest.approx(together[:, index], rel=1e-6)


def test_select_quantiles_ignores_nan():
    values = np.column_stack([np.arange(10.0)[::-1], np.r_[np.full(6, np.nan), 3, 2, 1, 0]])
    assert select_quantiles(values, np.array([0.25, 0.5])).tolist() == [[2, 1], [5, 2]]
