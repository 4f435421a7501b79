import numpy as np
import pytest
from scipy import stats

from probgram.data.dataset import Dataset
from probgram.model.input_population import calibrate_inputs


def calibrate_column(recorded, error, **others):
    data = Dataset.from_user_input({"x": recorded, **others}, recorded, x_sigma={"x": error})
    return calibrate_inputs(data)


def compute_variances(data):
    posterior = data.true_inputs["x"].posteriors[-1]
    return np.sum(posterior.probabilities * posterior.offsets**2, axis=0)


def test_normal_population_shrinks_by_the_reliability():
    recorded = 50 + np.sqrt(5) * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)  # a reliability of 0.8
    data = calibrate_column(recorded, 1.0)
    assert data.x[0] == pytest.approx(50 + 0.8 * (recorded - 50), abs=0.1)
    assert np.median(compute_variances(data)) == pytest.approx(0.8, rel=0.03)
    assert np.array_equal(data.recorded.x[0], recorded)


def test_uniform_population_shrinks_only_near_its_ends():
    rng = np.random.default_rng(0)
    recorded = rng.normal(np.linspace(20, 30, 2000), 1.0)
    expected = stats.truncnorm.mean(20 - recorded, 30 - recorded, recorded)
    linear = 25 + (1 - 1 / recorded.var()) * (recorded - 25)
    assert np.std(calibrate_column(recorded, 1.0).x[0] - expected) < np.std(linear - expected) / 3


def test_correlated_input_informs_the_true_values():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    recorded = rng.normal(rng.normal(z, 0.5), 0.5)
    data = calibrate_column(recorded, 0.5, z=z)
    assert np.std(data.x[0] - (recorded + z) / 2) < 0.05
    assert np.median(compute_variances(data)) == pytest.approx(0.125, rel=0.15)
