"""Finds the initial state from which fitted systems differ most."""

from collections.abc import Sequence

import numpy as np

from probgram.data.columns import Floats
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import SCREENING, Shooting, SystemFit
from probgram.runtime.seeds import make_rng

TRIAL_COUNT, TIME_COUNT, RIVAL_COUNT = 64, 16, 5
MARGIN = 0.5  # of a state's range, by which a suggestion may leave it
DIGIT_COUNT = 2


def suggest_initial_state(
    series: TimeSeries, fits: Sequence[SystemFit], probabilities: Floats
) -> dict[str, float] | None:
    """Return the start at which the observed states of the rivals are furthest from those of `fits[0]`.

    The experiment has the first one's duration and inputs. A state keeps its sign if it has only one.
    """
    best, (first, end) = fits[0], series.experiments[0]
    states = best.system.states
    rivals = [index for index in np.argsort(-probabilities) if index and fits[index].system.states == states]
    low, high = best.trajectory.min(axis=0), best.trajectory.max(axis=0)
    spans = np.where(high > low, high - low, 1.0)
    lower = np.where(low >= 0, np.maximum(low - MARGIN * spans, low / 2), low - MARGIN * spans)
    upper = np.where(high < 0, np.minimum(high + MARGIN * spans, high / 2), high + MARGIN * spans)
    draws = make_rng(0).uniform(lower, upper, (TRIAL_COUNT, len(states)))
    starts = np.vectorize(lambda value: float(f"{value:.{DIGIT_COUNT}g}"))(draws)
    rows = np.tile(np.linspace(first, end - 1, TIME_COUNT).astype(np.intp), TRIAL_COUNT)
    lanes = TIME_COUNT * (np.arange(TRIAL_COUNT)[:, None] + np.array([0, 1]))
    tolerances = Shooting(series, states, best.noise).make_tolerances(SCREENING.relative_error)
    observed = [states.index(name) for name in series.observations]

    def simulate_trials(fit: SystemFit) -> Floats:
        times, inputs = series.times[rows], series.input_matrix[:, rows]
        solution = fit.system.integrate(
            fit.system.parameters, times, inputs, lanes, starts, tolerances, SCREENING.max_steps
        )
        return (solution[:, observed, 0] / spans[observed]).reshape(TRIAL_COUNT, -1)

    expected, gains = simulate_trials(best), np.zeros(TRIAL_COUNT)
    for index in rivals[:RIVAL_COUNT]:
        # A difference counts up to the state's range, so that one rival that blows up does not decide.
        differences = np.nan_to_num(np.abs(simulate_trials(fits[index]) - expected), nan=1.0).clip(max=1.0)
        gains += probabilities[index] * np.sqrt(np.mean(differences**2, axis=1))
    gains[~np.isfinite(expected).all(axis=1)] = 0.0
    return dict(zip(states, starts[gains.argmax()].tolist(), strict=True)) if gains.any() else None
