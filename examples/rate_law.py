"""A rate law from a time series, by differencing. The readings are simulated from dc/dt = -0.13*c**2.

Smoothing makes the slopes look precise, but neighbouring slopes then have correlated errors, which a
formula can fit. The verdict is then `approximate`.
"""

import numpy as np
from scipy.signal import savgol_filter

import probgram as pg

t, step = np.linspace(0, 60, 81, retstep=True)
c = 1 / (1 + 0.13 * t) + np.random.default_rng(0).normal(0, 0.003, len(t))

# Each difference uses its own two readings, so the errors are independent. The mean of the two
# goes with it, since the error of a mean is uncorrelated with that of a difference.
earlier, later = c[:-1:2], c[1::2]
differenced = pg.search({"c": (earlier + later) / 2}, (later - earlier) / step, max_size=12)
print("Plain differences", differenced, sep="\n\n", end="\n\n\n")

smoothed = pg.search({"c": c}, savgol_filter(c, 15, 2, deriv=1, delta=step), max_size=12, max_time=3)
print("Smoothed slopes", smoothed, sep="\n\n")
