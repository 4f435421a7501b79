"""Measures the bias of a constant, and the coverage of its 90% interval, when x has errors.

    python examples/benchmarks/input_errors.py --tables 500

Each table is fitted with `x_sigma=`, and naively without it. The reliability is the variance of the true x
over that of the recorded x. The bias is the mean over the tables, in percent of the true value.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import probgram as pg

LEVEL = 0.9
DESIGNS = {
    "uniform": lambda rng, count: np.linspace(0, 10, count),
    "normal": lambda rng, count: rng.normal(5, 3, count),
    "log-spaced": lambda rng, count: np.geomspace(0.5, 20, count),
}


class Law(NamedTuple):
    formula: str
    evaluate: Callable
    constant: str
    value: float
    noise: float


LINE = Law("a*x + b", lambda x: 2 * x + 1, "a", 2.0, 1.5)
DECAY = Law("a*exp(-k*x)", lambda x: 10 * np.exp(-0.3 * x), "k", 0.3, 0.3)
SATURATION = Law("Vmax*x/(Km + x)", lambda x: 10 * x / (3 + x), "Km", 3.0, 0.3)
POWER = Law("a*x^b", lambda x: 2 * x**1.5, "b", 1.5, 2.0)
# The law, the design, the reliability, and whether `sigma=` is given.
CASES = [
    *((LINE, design, reliability, False) for design in ("uniform", "normal") for reliability in (0.95, 0.8)),
    (LINE, "uniform", 0.8, True),
    (DECAY, "uniform", 0.95, False),
    (DECAY, "uniform", 0.8, True),
    (SATURATION, "log-spaced", 0.99, False),
    (POWER, "uniform", 0.95, False),
]


def fit_table(law, x, y, **options):
    """Return the constant's relative error, and whether its interval covers the true value."""
    try:
        equation = pg.fit(law.formula, {"x": x}, y, **options)
    except pg.InputError:  # a power of a negative recorded value
        return np.nan, np.nan
    low, high = equation.constants[law.constant].interval(LEVEL)
    return equation.constants[law.constant].value / law.value - 1, low <= law.value <= high


def main(table_count, row_count, noise):
    print(f"{'law':17}{'design':12}reliability  sigma     x_sigma: bias, coverage   naive: bias, coverage")
    for law, design, reliability, is_sigma_known in CASES:
        rng, calls = np.random.default_rng(0), []
        x_sigma = np.std(DESIGNS[design](rng, 10_000)) * np.sqrt(1 / reliability - 1)
        options = {"noise": noise, "sigma": law.noise if is_sigma_known else None}
        for _ in range(table_count):
            true_x = DESIGNS[design](rng, row_count)
            x, y = rng.normal(true_x, x_sigma), rng.normal(law.evaluate(true_x), law.noise)
            calls += [delayed(fit_table)(law, x, y, x_sigma=one, **options) for one in ({"x": x_sigma}, None)]
        results = np.reshape(Parallel(-1)(calls), (table_count, 2, 2))
        columns = [
            f"{np.nanmean(errors):+15.1%}{np.nanmean(is_covered):9.1%}"
            for errors, is_covered in np.transpose(results, (1, 2, 0))
        ]
        sigma = "known" if is_sigma_known else "inferred"
        print(f"{law.formula:17}{design:12}{reliability:<13}{sigma:9}{''.join(columns)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=500)
    parser.add_argument("--rows", type=int, default=36)
    parser.add_argument("--noise", default="auto")
    arguments = parser.parse_args()
    main(arguments.tables, arguments.rows, arguments.noise)
