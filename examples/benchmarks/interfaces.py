"""Times each feature through the functions, the estimators and the command, on a small and a large table.

    python examples/benchmarks/interfaces.py [FEATURE ...] [--interfaces function,estimator,command] [--cpu]

Prints a Markdown table of seconds. A call in Python follows an untimed one on the small table, which loads
the kernels and libraries. A command's time is of the whole process.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.integrate import odeint

import probgram as pg

INTERFACES = ("function", "estimator", "command")
SMALL_ROW_COUNT = 30
MAX_SECONDS = 10  # of a search or a sampler
LAW = "a*S*exp(-k*t) + b"
ALTERNATIVES = [LAW, "a*S/(k + t) + b", "a*S**k*t**n + b", "a*S + k*t + b"]
SYSTEM = "u' = a*u - b*u*v; v' = c*u*v - d*v"
CONSTRAINTS = ["increasing(S)", "y >= 0"]


class Inputs:
    """The tables of `row_count` rows, their files, and the searches' results."""

    def __init__(self, row_count, directory):
        rng = np.random.default_rng(0)
        self.row_count, self.directory = row_count, directory
        self.X = pd.DataFrame(rng.uniform(1, 5, (row_count, 2)), columns=["S", "t"])
        curve = 3 * self.X.S * np.exp(-0.4 * self.X.t) + 1
        self.y = curve + rng.normal(0, 0.1, row_count)
        self.counts = rng.poisson(10 * curve)
        self.groups = np.array(list("ABC"))[np.arange(row_count) % 3]
        self.grouped_y = self.y + np.arange(row_count) % 3

    @cached_property
    def series(self):
        times = np.linspace(0, 12, self.row_count)
        states = odeint(lambda s, _: [s[0] - 0.5 * s[0] * s[1], 0.25 * s[0] * s[1] - s[1]], [6, 1], times)
        states += np.random.default_rng(0).normal(0, 0.05, states.shape)
        return pd.DataFrame(states, columns=["u", "v"]).assign(t=times)

    @cached_property
    def result_path(self):
        path = self.directory / f"result_{self.row_count}.json"
        pg.search(self.X, self.y, max_time=MAX_SECONDS).save(path)
        return path

    def load_posterior(self):
        """Load the search's result again, so that no draws or diagnostics are cached."""
        return pg.load(self.result_path)

    def write_table(self, table=None, **columns):
        path = self.directory / "table.csv"
        (self.X.assign(**columns or {"y": self.y}) if table is None else table).to_csv(path, index=False)
        return path


class Feature(NamedTuple):
    """Each interface maps `Inputs` to what is timed: a function of no arguments, or a command line."""

    large_row_count: int
    function: Callable
    estimator: Callable | None = None
    command: Callable | None = None


def bind_call(function, *arguments, **options):
    return lambda: function(*arguments, **options)


def bind_search(inputs, y=None, parameters=None, **row_options):
    regressor = pg.SymbolicRegressor(max_time=MAX_SECONDS, **parameters or {})
    return bind_call(regressor.fit, inputs.X, inputs.y if y is None else y, **row_options)


def fit_counts(inputs):
    return pg.fit(LAW, inputs.X, inputs.counts, noise="poisson")


def save_and_load(posterior, directory):
    posterior.save(directory / "copy.json")
    pg.load(directory / "copy.json")


def draw_plot(posterior):
    posterior.plot().savefig(io.BytesIO())
    pyplot.close()


def make_features(get_inputs):
    def get_small_result():
        return get_inputs(SMALL_ROW_COUNT).load_posterior()

    @cache
    def fit_small_regressor():
        return bind_search(get_inputs(SMALL_ROW_COUNT))()

    time_limit = ["--max-time", MAX_SECONDS]
    return {
        "fit": Feature(
            100_000, lambda d: bind_call(pg.fit, LAW, d.X, d.y), None, lambda d: ["fit", LAW, d.write_table()]
        ),
        "compare": Feature(
            100_000,
            lambda d: bind_call(pg.compare, ALTERNATIVES, d.X, d.y),
            command=lambda d: ["compare", *ALTERNATIVES, d.write_table()],
        ),
        "search": Feature(
            10_000,
            lambda d: bind_call(pg.search, d.X, d.y, max_time=MAX_SECONDS),
            bind_search,
            lambda d: ["search", d.write_table(), *time_limit],
        ),
        "rank": Feature(
            10_000,
            lambda d: bind_call(pg.rank, d.X, d.y, count=2000, top=10),
            command=lambda d: ["rank", d.write_table(), "--count", 2000, "--top", 10, "--prune"],
        ),
        "sample": Feature(
            10_000,
            lambda d: bind_call(pg.sample, d.X, d.y, draws=500),
            command=lambda d: ["sample", d.write_table(), "--draws", 500],
        ),
        "predict": Feature(
            100_000,
            lambda d: bind_call(get_small_result().predict, d.X),
            lambda d: bind_call(fit_small_regressor().predict, d.X),
        ),
        "interval": Feature(
            100_000,
            lambda d: bind_call(get_small_result().interval, d.X),
            command=lambda d: ["predict", get_inputs(SMALL_ROW_COUNT).result_path, d.write_table()],
        ),
        "interval_best": Feature(100_000, lambda d: bind_call(get_small_result().best.interval, d.X)),
        "interval_counts": Feature(
            10_000, lambda d: bind_call(fit_counts(get_inputs(SMALL_ROW_COUNT)).interval, d.X)
        ),
        "derive": Feature(
            10_000,
            lambda d: bind_call(d.load_posterior().derive, "y(S=2, t=3)"),
            command=lambda d: ["fit", LAW, d.write_table(), "--derive", "y(S=2, t=3)"],
        ),
        "solve": Feature(
            10_000,
            lambda d: bind_call(d.load_posterior().solve, "S", y=4, at={"t": 2}),
            command=lambda d: ["fit", LAW, d.write_table(), "--solve", "S: y=4, t=2"],
        ),
        "groups": Feature(
            10_000,
            lambda d: bind_call(pg.fit, LAW, d.X, d.grouped_y, groups=d.groups),
            None,
            lambda d: ["fit", LAW, d.write_table(g=d.groups, y=d.grouped_y), "--groups", "g"],
        ),
        "search_groups": Feature(
            10_000, lambda d: bind_call(pg.search, d.X, d.grouped_y, groups=d.groups, max_time=MAX_SECONDS)
        ),
        "counts": Feature(
            10_000,
            lambda d: bind_call(fit_counts, d),
            lambda d: bind_search(d, d.counts, {"noise": "poisson"}),
            lambda d: ["fit", LAW, d.write_table(y=d.counts), "--noise", "poisson"],
        ),
        "constraints": Feature(
            10_000,
            lambda d: bind_call(pg.fit, LAW, d.X, d.y, constraints=CONSTRAINTS),
            lambda d: bind_search(d, parameters={"constraints": CONSTRAINTS}),
            lambda d: ["fit", LAW, d.write_table(), *(f"--constraint={text}" for text in CONSTRAINTS)],
        ),
        "x_sigma": Feature(
            10_000,
            lambda d: bind_call(pg.fit, LAW, d.X, d.y, x_sigma={"S": 0.03}),
            lambda d: bind_search(d, x_sigma={"S": 0.03}),
            lambda d: ["fit", LAW, d.write_table(), "--x-sigma", "S=0.03"],
        ),
        "save_load": Feature(10_000, lambda d: bind_call(save_and_load, d.load_posterior(), d.directory)),
        "report": Feature(
            10_000,
            lambda d: bind_call(d.load_posterior().report, d.directory / "report.html"),
            command=lambda d: ["report", d.result_path, d.directory / "report.html"],
        ),
        "plot": Feature(
            10_000,
            lambda d: bind_call(draw_plot, d.load_posterior()),
            command=lambda d: ["report", d.result_path, "--plot", d.directory / "plot.png"],
        ),
        "fit_ode": Feature(
            10_000,
            lambda d: bind_call(pg.fit_ode, SYSTEM, d.series, "t"),
            command=lambda d: ["ode", d.write_table(d.series), "--time", "t", "--equations", SYSTEM],
        ),
        "polynomial": Feature(
            10_000,
            None,
            lambda d: bind_call(pg.PolynomialTreeRegressor().fit, d.X, d.y),
            lambda d: ["polynomial", d.write_table()],
        ),
    }


def read_cpu_seconds():
    return time.process_time() + os.times().children_user + os.times().children_system


def measure_seconds(task, read_clock):
    if isinstance(task, list):
        argv = [sys.executable, "-m", "probgram", *map(str, task)]
        task = bind_call(subprocess.run, argv, stdout=subprocess.DEVNULL, check=True)
    start = read_clock()
    task()
    return read_clock() - start


def main(names, interfaces, read_clock, directory):
    get_inputs = cache(lambda row_count: Inputs(row_count, directory))
    features = make_features(get_inputs)
    if unknown := set(names) - set(features):
        sys.exit(f"Unknown features {sorted(unknown)}. Choose from {', '.join(features)}.")
    headers = [f"{name.title()}, {size}" for name in interfaces for size in ("small", "large")]
    print("| Feature | Large rows |", " | ".join(headers), "|\n|---|--:|" + "--:|" * len(headers))
    for name in names or features:
        feature, cells, is_warm = features[name], [], False
        sizes = [get_inputs(SMALL_ROW_COUNT), get_inputs(feature.large_row_count)]
        for interface in interfaces:
            if not (make_task := getattr(feature, interface)):
                cells += ["", ""]
                continue
            if not is_warm:
                measure_seconds(make_task(sizes[0]), read_clock)
                is_warm = True
            seconds = [measure_seconds(make_task(inputs), read_clock) for inputs in sizes]
            cells += [f"{value:.3f}" if value < 0.1 else f"{value:.2f}" for value in seconds]
        print(f"| {name} | {feature.large_row_count:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE")
    parser.add_argument("--interfaces", default=",".join(INTERFACES), type=lambda text: text.split(","))
    parser.add_argument("--cpu", action="store_true", help="CPU time instead of wall time; use one core")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        clock = read_cpu_seconds if arguments.cpu else time.perf_counter
        main(arguments.features, arguments.interfaces, clock, Path(directory))
