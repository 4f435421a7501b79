"""Checks `probgram.fit` against NIST's certified nonlinear regressions.

    python examples/benchmarks/nist.py DIRECTORY

DIRECTORY holds the 27 .dat files of the Statistical Reference Datasets (www.itl.nist.gov/div898/strd/nls).
Each figure is the fewest correct digits among a problem's parameters, or among their standard errors.
"""

import itertools
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import probgram as pg


class Problem(NamedTuple):
    formula: str
    X: dict
    y: np.ndarray
    starts: list[dict]
    values: np.ndarray
    errors: np.ndarray


def read_problem(path):
    text = path.read_text()
    model = re.search(r"^\s*(y|log\[y\])\s*=(.*?)\+\s*e\s*$", text, re.MULTILINE | re.DOTALL)
    formula = " ".join(model[2].split()).replace("[", "(").replace("]", ")")
    table = np.array([line.split() for line in re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE)], float)
    header, *rows = (line.split() for line in text.rpartition("Data:")[2].strip().splitlines())
    X = dict(zip(header, np.array(rows, float).T, strict=True))
    y = X.pop("y")
    starts = [{f"b{i}": value for i, value in enumerate(column, 1)} for column in table.T[:2]]
    return Problem(formula, X, y if model[1] == "y" else np.log(y), starts, table[:, 2], table[:, 3])


def count_correct_digits(estimates, certified):
    return min(-np.log10(np.abs(np.array(estimates) / certified - 1).max() + 1e-300), 11.0)


def main(directory):
    problems = {path.stem: read_problem(path) for path in sorted(Path(directory).glob("*.dat"))}
    pg.fit("a*x**b", {"x": [1, 2, 3]}, [1, 4, 8])  # loads the kernels
    print(f"{'':10}" + "".join(f"{title:>26}" for title in ("start 1", "start 2", "no start")))
    print(f"{'':10}" + f"{'values':>12}{'errors':>7}{'ms':>7}" * 3)
    results = {}
    for (name, problem), start_index in itertools.product(problems.items(), range(3)):
        start_time = time.perf_counter()
        fit = pg.fit(
            problem.formula, problem.X, problem.y, [*problem.starts, None][start_index], noise="constant"
        )
        milliseconds = 1000 * (time.perf_counter() - start_time)
        estimates = [fit.constants[constant] for constant in problem.starts[0]]
        row = (
            count_correct_digits([c.value for c in estimates], problem.values),
            count_correct_digits([c.error for c in estimates], problem.errors),
            milliseconds,
        )
        results.setdefault(start_index, []).append(row)
        print(
            f"{name:10}" * (start_index == 0) + "{:12.1f}{:7.1f}{:7.0f}".format(*row),
            end="\n" * (start_index == 2),
        )
    for start_index, title in enumerate(("start 1", "start 2", "no start")):
        values, errors, milliseconds = np.array(results[start_index]).T
        print(
            f"{title}: {np.sum(values >= 4)} of {len(values)} with values to 4 digits,"
            f" {np.sum(errors >= 3)} with errors to 3;"
            f" median {np.median(milliseconds):.0f} ms, longest {milliseconds.max():.0f} ms"
        )


if __name__ == "__main__":
    main(sys.argv[1])
