"""Counts the verdicts on slopes taken from noisy readings of dc/dt = -0.13*c**2.

    python examples/benchmarks/rate_laws.py READINGS

A run is right if its most probable structure class contains c1*c**2.
"""

import itertools
import sys
from collections import Counter

import numpy as np
from scipy.signal import savgol_filter

import probgram as pg
from probgram.diagnostics.structure_classes import group_equations

SEED_COUNT = 10
NOISE_LEVELS = (0.002, 0.01)
DIFFERENTIATORS = {
    "forward": lambda c, step: (c[:-1], np.diff(c) / step),
    "central": lambda c, step: (c[1:-1], (c[2:] - c[:-2]) / (2 * step)),
    "smoothed over 5": lambda c, step: (c, savgol_filter(c, 5, 2, deriv=1, delta=step)),
    "smoothed over 9": lambda c, step: (c, savgol_filter(c, 9, 2, deriv=1, delta=step)),
}


def main(reading_count):
    t, step = np.linspace(0, 60, reading_count, retstep=True)
    for name, differentiate in DIFFERENTIATORS.items():
        counts = Counter()
        for seed, noise in itertools.product(range(SEED_COUNT), NOISE_LEVELS):
            observed = 1 / (1 + 0.13 * t) + np.random.default_rng(seed).normal(0, noise, reading_count)
            c, slope = differentiate(observed, step)
            posterior = pg.search({"c": c}, slope, max_time=1, n_jobs=1)
            best_class = group_equations(posterior.probable_equations)[0]
            is_recovered = any(equation.form in ("c1*c**2", "c1*c**c2") for equation in best_class)
            counts[f"{posterior.verdict.status}, {'right' if is_recovered else 'wrong'}"] += 1
        summary = "; ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        print(f"{name}: {summary}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
