"""Measures how often 90% intervals of rate constants cover the truth, and how time grows with the rows.

    python examples/benchmarks/ode_coverage.py coverage [--tables N]
    python examples/benchmarks/ode_coverage.py scaling

Each table has its own constants, between 0.7 and 1.4 times the listed ones. The kind of noise is inferred.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.integrate import solve_ivp

import probgram as pg


class Scenario(NamedTuple):
    equations: str
    compute_slopes: Callable
    constants: dict
    start: dict
    given: tuple  # the states that are unobserved, and whose starts are known
    times: np.ndarray
    noise: tuple  # its standard deviation, and that as a fraction of the value


SCENARIOS = {
    "logistic growth, 10 rows": Scenario(
        "N' = r*N*(1 - N/K)",
        lambda n, r, k: [r * n * (1 - n / k)],
        {"r": 0.9, "K": 100},
        {"N": 5},
        (),
        np.linspace(0, 10, 10),
        (3, 0),
    ),
    "reaction chain, 12 rows": Scenario(
        "A' = -k1*A; B' = k1*A - k2*B",
        lambda a, b, k1, k2: [-k1 * a, k1 * a - k2 * b],
        {"k1": 0.6, "k2": 0.2},
        {"A": 10, "B": 1},
        (),
        np.geomspace(1, 13, 12),
        (0.3, 0),
    ),
    "epidemic with S unobserved, 15 rows": Scenario(
        "S' = -b*S*I; I' = b*S*I - g*I",
        lambda s, i, b, g: [-b * s * i, b * s * i - g * i],
        {"b": 0.002, "g": 0.4},
        {"S": 800, "I": 3},
        ("S",),
        np.arange(15.0),
        (0, 0.08),
    ),
    "predator and prey, 25 rows": Scenario(
        "x' = a*x - b*x*y; y' = c*x*y - d*y",
        lambda x, y, a, b, c, d: [a * x - b * x * y, c * x * y - d * y],
        {"a": 0.55, "b": 0.028, "c": 0.024, "d": 0.8},
        {"x": 30, "y": 5},
        (),
        np.linspace(0, 20, 25),
        (0, 0.1),
    ),
}


def simulate_table(scenario, times, seed):
    rng = np.random.default_rng(seed)
    truth = {name: value * rng.uniform(0.7, 1.4) for name, value in scenario.constants.items()}
    states = solve_ivp(
        lambda _, state: scenario.compute_slopes(*state, *truth.values()),
        times[[0, -1]],
        list(scenario.start.values()),
        "LSODA",
        times,
        rtol=1e-10,
        atol=1e-12,
    ).y
    observations = rng.normal(states, scenario.noise[0] + scenario.noise[1] * states)
    columns = zip(scenario.start, observations, strict=True)
    return {"t": times} | {name: column for name, column in columns if name not in scenario.given}, truth


def fit_table(scenario, table):
    initial = {name: scenario.start[name] for name in scenario.given}
    return pg.fit_ode(scenario.equations, table, time="t", initial=initial)


def check_table(scenario, seed):
    """Return whether each constant is covered, and whether the true system is called approximate."""
    table, truth = simulate_table(scenario, scenario.times, seed)
    system = fit_table(scenario, table)
    intervals = {name: system.constants[name].interval(0.9) for name in truth}
    is_covered = [low <= truth[name] <= high for name, (low, high) in intervals.items()]
    return *is_covered, system.verdict.status == "approximate"


def report_coverage(table_count):
    for title, scenario in SCENARIOS.items():
        rows = Parallel(-1)(delayed(check_table)(scenario, seed) for seed in range(table_count))
        fractions = zip([*scenario.constants, "approximate"], np.mean(rows, axis=0), strict=True)
        print(
            f"{title:38}", *(f"{name} {fraction:.1%}" for name, fraction in fractions), sep="  ", flush=True
        )


def report_scaling():
    scenario = SCENARIOS["predator and prey, 25 rows"]
    for row_count in (512, 512, 5120):  # the first loads the kernels
        table, _ = simulate_table(scenario, np.linspace(0, 20, row_count), 0)
        start_time = time.perf_counter()
        fit_table(scenario, table)
        fit_time = time.perf_counter()
        best = pg.search_ode(table, time="t").best
        seconds = fit_time - start_time, time.perf_counter() - fit_time
        print(f"{row_count:5} rows: fit_ode {seconds[0]:.2f} s, search_ode {seconds[1]:.2f} s  {best.form}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "scaling"])
    parser.add_argument("--tables", type=int, default=500)
    options = parser.parse_args()
    report_scaling() if options.part == "scaling" else report_coverage(options.tables)
