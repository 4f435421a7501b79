"""Populations of groups: python examples/benchmarks/populations.py coverage | search [--tables N].

`coverage` counts how often 90% intervals hold the truth. `search` times a grouped search of 100 rows.
"""

import argparse
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import probgram as pg

LEVEL = 0.9
NEW_GROUP_COUNT = 20  # for each table, each with one row


class Design(NamedTuple):
    """A law in which the constant `a` varies between groups."""

    formula: str
    group_count: int
    row_counts: tuple[int, ...]  # repeated over the groups
    is_logarithmic: bool
    mean: float
    spread: float
    noise_spread: float = 0.0  # of the logarithm of the groups' noise levels


SATURATION, LINE = "a*x/(k + x)", "k*x + a"
LAWS = {SATURATION: lambda x, a: a * x / (2 + x), LINE: lambda x, a: 2 * x + a}
DESIGNS = {
    "saturation, 12 groups of 6": Design(SATURATION, 12, (6,), True, 5.0, 0.3),
    "saturation, 5 groups of 6": Design(SATURATION, 5, (6,), True, 5.0, 0.3),
    "line, 20 groups of 1 to 3": Design(LINE, 20, (1, 2, 3), False, 0.5, 0.4),
    "line, 8 groups of 12, unequal noise": Design(LINE, 8, (12,), False, 0.5, 1.0, 0.8),
}


def draw_groups(design, count, rng):
    """Draw each group's constant and noise level."""
    scores = design.spread * rng.normal(size=count)
    values = design.mean * np.exp(scores) if design.is_logarithmic else design.mean + scores
    return values, 0.2 * np.exp(design.noise_spread * rng.normal(size=count))


def draw_rows(design, groups, codes, rng):
    x = rng.uniform(0.5, 10, len(codes))
    return x, LAWS[design.formula](x, groups[0][codes]) + groups[1][codes] * rng.normal(size=len(codes))


def check_table(design, rng):
    """Fit one simulated table. Return the fraction of each kind of interval that covers."""
    codes = np.repeat(np.arange(design.group_count), np.resize(design.row_counts, design.group_count))
    groups = draw_groups(design, design.group_count, rng)
    x, y = draw_rows(design, groups, codes, rng)
    equation = pg.fit(design.formula, {"x": x}, y, groups=codes, varying=["a"])
    population = equation.population["a"]
    low, high = population.mean.interval(LEVEL)
    covered = {"mean": low < design.mean < high}
    if population.is_logarithmic == design.is_logarithmic:
        low, high = population.spread.interval(LEVEL)
        covered["spread"] = low < design.spread < high
    x, y = draw_rows(design, draw_groups(design, NEW_GROUP_COUNT, rng), np.arange(NEW_GROUP_COUNT), rng)
    low, high = equation.interval({"x": x}, LEVEL)
    covered["new group's rows"] = np.mean((low < y) & (y < high))
    x, y = draw_rows(design, groups, codes, rng)
    low, high = equation.interval({"x": x, "group": codes}, LEVEL)
    covered["fitted groups' rows"] = np.mean((low < y) & (y < high))
    return covered


def measure_coverage(table_count):
    for name, design in DESIGNS.items():
        results = defaultdict(list)
        rngs = map(np.random.default_rng, range(table_count))
        for covered in Parallel(-1)(delayed(check_table)(design, rng) for rng in rngs):
            for kind, fraction in covered.items():
                results[kind].append(fraction)
        print(f"{name}: {', '.join(f'{kind} {np.mean(each):.1%}' for kind, each in results.items())}")


def generate_search_tables():
    """Yield a law's text, and 100 rows in five groups that differ in a and b."""
    rng, codes = np.random.default_rng(1), np.repeat(np.arange(5), 20)
    x, z, noise = rng.uniform(0.2, 8, 100), rng.uniform(1, 4, 100), rng.normal(size=100)
    a, b = np.array([3, 5, 8, 4, 6.5])[codes], np.array([0.5, 0.3, 0.65, 0.8, 0.4])[codes]
    yield "a*x/(1.7 + x)", {"x": x}, a * x / (1.7 + x) + 0.08 * noise, codes
    yield "a*exp(-b*x)", {"x": x}, a * np.exp(-b * x) + 0.04 * noise, codes
    yield "a*x**1.37", {"x": x}, a * x**1.37 * (1 + 0.02 * noise), codes
    yield "a*x/z**2 + 2.3", {"x": x, "z": z}, a * x / z**2 + 2.3 + 0.1 * noise, codes
    yield "a*sin(1.3*x) + b", {"x": x}, a * np.sin(1.3 * x) + b + 0.2 * noise, codes


def measure_search(n_jobs):
    _, X, y, codes = next(generate_search_tables())
    pg.search(X, y, groups=codes, n_jobs=n_jobs)  # loads the kernels, and starts the workers
    for law, X, y, codes in generate_search_tables():
        start, cpu_start = time.perf_counter(), time.process_time()
        best = pg.search(X, y, groups=codes, n_jobs=n_jobs).best
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(
            f"{law}: {seconds:.1f} s, {cpu_seconds:.1f} CPU s in this process; {best}, {best.probability:.0%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["coverage", "search"])
    parser.add_argument("--tables", type=int, default=500, help="for each design")
    parser.add_argument("--jobs", type=int, default=-1, help="the cores of a search")
    arguments = parser.parse_args()
    if "coverage" in arguments.parts:
        measure_coverage(arguments.tables)
    if "search" in arguments.parts:
        measure_search(arguments.jobs)
