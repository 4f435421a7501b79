"""Measures how often the 90% intervals of `probgram.fit` cover, under each likelihood.

    python examples/benchmarks/coverage.py [--tables N] [--rows N]

Each function in COLUMNS gives the fraction of one table's intervals that cover. For counts, "randomized"
gives each end of an interval the probability at which the interval holds exactly 90% of the predictive mass.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import probgram as pg
from probgram.diagnostics.intervals import build_count_mixture

LEVEL = 0.9
NEW_ROW_COUNT = 20
INPUT_RANGE = (0.5, 8.0)
SOLVED_INPUT = 1.5


class Case(NamedTuple):
    formula: str
    law: Callable  # of x and the constants
    constants: dict[str, float]
    sample: Callable  # of a generator, the law's values and the denominators
    option: str | None = None  # that takes the denominators


class Rows(NamedTuple):
    X: dict
    y: np.ndarray
    denominators: np.ndarray
    options: dict


PROBABILITY = "1/(1 + (ED50/x)**n)", lambda x, ED50, n: 1 / (1 + (ED50 / x) ** n), {"ED50": 3.0, "n": 2.0}
SATURATION = "Vmax*x/(Km + x)", lambda x, Vmax, Km: Vmax * x / (Km + x), {"Vmax": 2.0, "Km": 2.0}
CASES = {
    "constant": Case(*SATURATION, lambda rng, f, _: rng.normal(f, 0.15)),
    "binomial": Case(*PROBABILITY, lambda rng, f, n: rng.binomial(n, f), "trials"),
    "beta_binomial": Case(
        *PROBABILITY, lambda rng, f, n: rng.binomial(n, rng.beta(12 * f, 12 - 12 * f)), "trials"
    ),
    "poisson": Case(*SATURATION, lambda rng, f, n: rng.poisson(n * f), "exposure"),
    "negative_binomial": Case(
        *SATURATION, lambda rng, f, n: rng.poisson(n * rng.gamma(10, f / 10)), "exposure"
    ),
    "lognormal": Case(*SATURATION, lambda rng, f, _: f * rng.lognormal(0, 0.3, len(f))),
}


def sample_rows(case, rng, row_count):
    x, denominators = rng.uniform(*INPUT_RANGE, row_count), rng.integers(10, 41, row_count)
    y = case.sample(rng, case.law(x, **case.constants), denominators)
    if case.option is None:
        return Rows({"x": x}, y, np.ones(row_count), {})
    return Rows({"x": x}, y, denominators, {case.option: denominators})


def cover_new_rows(equation, case, new):
    low, high = equation.interval(new.X, LEVEL, **new.options)
    return np.mean((low <= new.y / new.denominators) & (new.y / new.denominators <= high))


def cover_new_rows_randomized(equation, case, new):
    if case.option is None:
        return np.nan
    mixture = build_count_mixture([equation], new.X["x"][None], new.denominators.astype(float))
    below, through = mixture.compute_cdf(new.y - 1.0), mixture.compute_cdf(new.y + 0.0)
    inside = np.minimum(through, (1 + LEVEL) / 2) - np.maximum(below, (1 - LEVEL) / 2)
    return np.mean(np.maximum(inside, 0) / np.maximum(through - below, np.finfo(float).tiny))


def cover_curve(equation, case, new):
    low, high = equation.interval(new.X, LEVEL, sigma=0)
    values = case.law(new.X["x"], **case.constants)
    return np.mean((low <= values) & (values <= high))


def cover_constants(equation, case, new):
    return np.mean([is_covered(equation.constants[name], value) for name, value in case.constants.items()])


def cover_derived(equation, case, new):
    """The ratio of the two constants, and the input at which the curve has its value at SOLVED_INPUT."""
    (first, a), (second, b) = case.constants.items()
    solution = equation.solve("x", y=case.law(SOLVED_INPUT, **case.constants))
    return np.mean(
        [is_covered(equation.derive(f"{first}/{second}"), a / b), is_covered(solution, SOLVED_INPUT)]
    )


def is_covered(estimate, value):
    low, high = estimate.interval(LEVEL)
    return low <= value <= high


COLUMNS = {
    "constants": cover_constants,
    "derived": cover_derived,
    "new rows": cover_new_rows,
    "randomized": cover_new_rows_randomized,
    "curve": cover_curve,
}


def measure_table(noise, seed, row_count):
    case, rng = CASES[noise], np.random.default_rng(seed)
    rows, new = sample_rows(case, rng, row_count), sample_rows(case, rng, NEW_ROW_COUNT)
    equation = pg.fit(case.formula, rows.X, rows.y, noise=noise, **rows.options)
    return [cover(equation, case, new) for cover in COLUMNS.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=500)
    parser.add_argument("--rows", type=int, default=36)
    arguments = parser.parse_args()
    print(f"{'noise':18}" + "".join(f"{title:>16}" for title in COLUMNS))
    for noise in CASES:
        fractions = 100 * np.array(
            Parallel(-1)(
                delayed(measure_table)(noise, seed, arguments.rows) for seed in range(arguments.tables)
            )
        )
        means, errors = fractions.mean(axis=0), fractions.std(axis=0) / np.sqrt(len(fractions))
        cells = (
            "-" if np.isnan(mean) else f"{mean:.1f}% ± {error:.1f}"
            for mean, error in zip(means, errors, strict=True)
        )
        print(f"{noise:18}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
