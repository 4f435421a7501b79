import arviz as az
import numpy as np
import pytest
from scipy import signal

from probgram.inference.chains import compute_mixing


@pytest.mark.parametrize(("autocorrelation", "offset"), [(0.0, 0.0), (0.9, 0.0), (0.5, 1.0)])
def test_r_hat_and_effective_size_match_arviz(autocorrelation, offset):
    values = signal.lfilter([1], [1, -autocorrelation], np.random.default_rng(0).normal(size=(4, 1000)))
    values[0] += offset
    r_hat, effective_size = compute_mixing(values)
    assert r_hat == pytest.approx(float(az.rhat(values, method="split")), rel=1e-6)
    assert effective_size == pytest.approx(float(az.ess(values, method="mean")), rel=1e-6)


def test_constant_chains_agree_only_at_the_same_value():
    assert compute_mixing(np.ones((4, 100))) == (1.0, 400.0)
    assert compute_mixing(np.arange(4)[:, None] * np.ones(100))[0] == np.inf


def test_a_single_chain_is_diagnosed_by_its_halves():
    values = np.random.default_rng(0).normal(size=(1, 400))
    assert compute_mixing(values)[0] < 1.02
    assert compute_mixing(values + np.linspace(0, 5, 400))[0] > 1.5
    assert compute_mixing(values[:, :7]) == (np.inf, 0.0)
