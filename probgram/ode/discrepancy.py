"""The catch-all hypothesis for systems: a right-hand side has a smooth term that no listed system has.

That term is a Gaussian process over the states, and the trajectory is linearized in it. Where a trajectory
covers little of the state space, a sizeable term stays hidden, and the hypothesis keeps its probability.
"""

import numpy as np
from scipy.special import logsumexp

from probgram.diagnostics.discrepancy import LOG_RATIO_STEP, AmplitudePrior
from probgram.ode.linearization import Linearization
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import Shooting, SystemFit
from probgram.ode.smoothing import Reference
from probgram.ode.system import PRIME
from probgram.runtime.seeds import make_rng

AMPLITUDE_PRIOR = AmplitudePrior(0.3, 1.0)  # as a fraction of the right-hand side's root mean square
AMPLITUDES = np.exp(np.arange(-60, 12) * LOG_RATIO_STEP)
LENGTH_SCALES = (1.0, 0.3)  # as fractions of each state's range
FEATURE_COUNT = 48  # random Fourier features of a process
PRIOR_ODDS = 1.0  # against a system that is exactly right


def compute_catch_all_log_odds(series: TimeSeries, fit: SystemFit) -> float:
    """Weigh a discrepancy in any one equation against the system of `fit` as it is."""
    system = fit.system
    shooting = Shooting.from_fit(series, fit)
    model = Linearization(shooting, Reference.from_fit(shooting, fit), system)
    basis = model.compute_parameter_basis(range(len(system.states)))
    residuals = model.residuals - basis @ (basis.T @ model.residuals)
    freedom, rng = max(model.degrees_of_freedom - basis.shape[1], 1), make_rng(0)
    x = np.delete(model.x, len(system.states), axis=0)  # without the time
    x = np.nan_to_num((x - x.mean(axis=1, keepdims=True)) / np.ptp(x, axis=1, keepdims=True))
    log_factors = []
    for index, state in enumerate(system.states):
        if state + PRIME in system.states:  # this equation only defines a derivative
            continue
        size = np.sqrt(np.mean(model.slopes[:, index] ** 2))
        for length_scale in LENGTH_SCALES:
            phases = rng.standard_normal((FEATURE_COUNT // 2, len(x))) @ x / length_scale
            features = size * np.sqrt(2 / FEATURE_COUNT) * np.vstack([np.sin(phases), np.cos(phases)])
            columns = model.compute_responses(features, index)
            vectors, values, _ = np.linalg.svd(columns - basis @ (basis.T @ columns), full_matrices=False)
            variances = (AMPLITUDES[:, None] * values) ** 2
            explained = variances / (1 + variances) @ (vectors.T @ residuals) ** 2
            if series.sigma:
                gains = explained / 2
            else:
                fractions = explained / max(residuals @ residuals, freedom)
                gains = -freedom / 2 * np.log(np.maximum(1 - fractions, 1e-12))
            log_masses = AMPLITUDE_PRIOR.compute_log_masses(AMPLITUDES)
            log_factors.append(logsumexp(log_masses + gains - np.log1p(variances).sum(axis=1) / 2))
    return float(logsumexp(log_factors) + np.log(PRIOR_ODDS / len(log_factors)))
