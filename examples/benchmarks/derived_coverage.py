"""Measures how often 90% intervals of constants and derived quantities cover the truth.

    python examples/benchmarks/derived_coverage.py [--tables N] [--first-seed N]

Each table has its own constants. In the last scenario it also has its own law, one of the compared curves.
"""

import argparse
from collections import defaultdict

import numpy as np
from joblib import Parallel, delayed

import probgram as pg

LEVEL = 0.9
DOSES = np.repeat([0, 0.94, 1.88, 3.75, 7.5, 15, 30], 3)
SUBSTRATES = np.array([0.1, 0.2, 0.4, 0.7, 1, 2, 3, 5])
# Each curve falls from `top` to zero, and passes the midpoint at `ED50`.
RIVAL_CURVES = {
    "top/(1 + (dose/ED50)**n)": lambda top, ed50, n: top / (1 + (DOSES / ed50) ** n),
    "top*2**(-(dose/ED50)**n)": lambda top, ed50, n: top * 2 ** -((DOSES / ed50) ** n),
    "top*2**(-dose/ED50)": lambda top, ed50, n: top * 2 ** (-DOSES / ed50),
    "top/(1 + dose/ED50)": lambda top, ed50, n: top / (1 + DOSES / ed50),
}


def simulate_saturation(rng):
    """Fit eight rows of a Michaelis-Menten curve. Return each quantity's estimate and true value."""
    vmax, km, sigma = rng.uniform(1, 3), rng.uniform(0.5, 2), 0.05
    inputs = np.append(SUBSTRATES, 0.6)  # the last is an unknown sample, to be read backwards
    *v, reading = vmax * inputs / (km + inputs) + rng.normal(0, sigma, len(inputs))
    eq = pg.fit("Vmax*S/(Km + S)", {"S": SUBSTRATES}, v)
    return {
        "Km": (eq.constants["Km"], km),
        "Vmax": (eq.constants["Vmax"], vmax),
        "Vmax/Km": (eq.derive("Vmax/Km"), vmax / km),
        "y(S=10)": (eq.derive("y(S=10)"), vmax * 10 / (km + 10)),
        "S from a reading": (eq.solve("S", y=reading, replicates=1), inputs[-1]),
    }


def simulate_dose_response(rng):
    """Fit a four-parameter logistic curve."""
    top, bottom, ed50, n = rng.uniform([6, 0, 2, 1.5], [10, 1, 6, 3])
    y = bottom + (top - bottom) / (1 + (DOSES / ed50) ** n) + rng.normal(0, 0.4, len(DOSES))
    eq = pg.fit("logistic4(dose)", {"dose": DOSES}, y)
    half, tenth = eq.solve("dose", fraction=[0.5, 0.1])
    return {"n": (eq.constants["n"], n), "ED50": (half, ed50), "ED10": (tenth, ed50 * 9 ** (-1 / n))}


def simulate_comparison(rng):
    """Compare rival curves, and take ED50 from the posterior and from its best equation."""
    top, ed50, n = rng.uniform([6, 2, 0.7], [10, 6, 2.5])
    curve = list(RIVAL_CURVES.values())[rng.integers(len(RIVAL_CURVES))]
    y = curve(top, ed50, n) + rng.normal(0, 0.4, len(DOSES))
    post = pg.compare(list(RIVAL_CURVES), {"dose": DOSES}, y)
    return {
        "ED50, averaged": (post.solve("dose", fraction=0.5), ed50),
        "ED50, best equation": (post.best.solve("dose", fraction=0.5), ed50),
    }


SCENARIOS = {
    "saturation": simulate_saturation,
    "dose response": simulate_dose_response,
    "comparison": simulate_comparison,
}


def check_table(simulate, seed):
    covered = {}
    for name, (estimate, truth) in simulate(np.random.default_rng(seed)).items():
        low, high = estimate.interval(LEVEL)
        covered[name] = low <= truth <= high
    return covered


def measure_coverage(simulate, table_count, first_seed=0):
    """Return the fraction of `table_count` tables in which each quantity's interval covers its true value."""
    hits = defaultdict(list)
    seeds = range(first_seed, first_seed + table_count)
    for covered in Parallel(-1)(delayed(check_table)(simulate, seed) for seed in seeds):
        for name, is_covered in covered.items():
            hits[name].append(is_covered)
    return {name: float(np.mean(values)) for name, values in hits.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=500, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    options = parser.parse_args()
    for title, scenario in SCENARIOS.items():
        for name, coverage in measure_coverage(scenario, options.tables, options.first_seed).items():
            print(f"{title:<15}{name:<22}{coverage:6.1%}", flush=True)
