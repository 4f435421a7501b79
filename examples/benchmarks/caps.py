"""Measures how far each engine runs past max_time, and how soon Ctrl-C ends it.

    python examples/benchmarks/caps.py PART [--seconds S] [--engines E,...] [--tables T,...]

PART is cap or ctrl-c for the functions, and command or command-ctrl-c for the whole command.
The tables follow no short law, so that no search ends by itself. A star marks a miss: over max_time by
more than 10% plus 0.3 s, or over a second after Ctrl-C. A run that ended early shows a dash.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd

import probgram as pg

TABLES = {
    "30x2": (30, 2),
    "1000x4": (1000, 4),
    "1000x500": (1000, 500),
    "100000x4": (100_000, 4),
    "1000000x4": (1_000_000, 4),
}
ENGINES = {
    "search": pg.search,
    "groups": lambda X, y, **options: pg.search(X, y, groups=np.arange(len(y)) % 4, **options),
    "template": lambda X, y, **options: pg.search(X, y, template="a*x0 + ?", **options),
    "include": lambda X, y, **options: pg.search(X, y, include=["a*x0*exp(b*x1)"], **options),
    "units": lambda X, y, **options: pg.search(X, y, units=dict.fromkeys([*X, "y"], "m"), **options),
    "rank": lambda X, y, **options: pg.rank(X, y, count=1_000_000, **options),
    "rank-top": lambda X, y, **options: pg.rank(X, y, count=1_000_000, top=10, **options),
    "rank-size": lambda X, y, **options: pg.rank(X.iloc[:, :2], y, max_size=8, **options),
    "sample": lambda X, y, **options: pg.sample(X, y, draws=100_000, **options),
    "sample-groups": lambda X, y, **options: pg.sample(
        X, y, groups=np.arange(len(y)) % 4, draws=100_000, **options
    ),
    "regressor": lambda X, y, **options: pg.SymbolicRegressor(**options).fit(X, y),
    "classifier": lambda X, y, **options: pg.SymbolicClassifier(**options).fit(X, make_tercile_labels(y)),
    "tree": lambda X, y, **options: pg.PolynomialTreeRegressor(**options).fit(X, y),
    "tree-paper": lambda X, y, **options: pg.PolynomialTreeRegressor(method="paper", **options).fit(X, y),
    "tree-classes": lambda X, y, **options: pg.PolynomialTreeClassifier(**options).fit(
        X, make_tercile_labels(y)
    ),
}
COMMANDS = {"search": [], "rank": ["--count=1000000"], "sample": ["--draws=100000"], "polynomial": []}


def make_table(row_count, column_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, (column_count, row_count))
    y = 9 + np.sin(x[0] * x[1]) * np.hypot(x[0] - 3, x[-1] - 2) + np.maximum(x[1], x[-2]) ** 1.5
    return pd.DataFrame(x.T).add_prefix("x"), y + 0.01 * rng.normal(size=row_count)


def make_tercile_labels(y):
    return np.digitize(y, np.quantile(y[:1000], [1 / 3, 2 / 3]))


def measure_timeout_overrun(engine, X, y, seconds):
    start = time.perf_counter()
    ENGINES[engine](X, y, max_time=seconds)
    return time.perf_counter() - start - seconds


def measure_interrupt_latency(engine, X, y, seconds):
    start = time.perf_counter()
    timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
    timer.start()
    ENGINES[engine](X, y, max_time=1000)
    timer.cancel()
    return time.perf_counter() - start - seconds


def measure_command_timeout_overrun(command, X, y, seconds):
    """Measure the whole process, including start-up."""
    with make_command_line(command, X, y) as argv:
        start = time.perf_counter()
        subprocess.run([*argv, f"--max-time={seconds}"], check=True, capture_output=True)
        return time.perf_counter() - start - seconds


def measure_command_interrupt_latency(command, X, y, seconds):
    """Send SIGINT to the command's own process group, as a terminal does."""
    with make_command_line(command, X, y) as argv:
        start = time.perf_counter()
        with subprocess.Popen([*argv, "--max-time=1000"], stdout=subprocess.PIPE, process_group=0) as process:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGINT)
            assert process.communicate()[0] and not process.returncode
        return time.perf_counter() - start - seconds


@contextlib.contextmanager
def make_command_line(command, X, y):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.parquet")
        X.assign(y=y).to_parquet(path)
        yield [sys.executable, "-m", "probgram", command, path, *COMMANDS[command]]


def main():
    parts = {
        "cap": measure_timeout_overrun,
        "ctrl-c": measure_interrupt_latency,
        "command": measure_command_timeout_overrun,
        "command-ctrl-c": measure_command_interrupt_latency,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=float, default=2.0, help="max_time, or the delay of Ctrl-C (2)")
    parser.add_argument("--engines", type=lambda text: text.split(","))
    parser.add_argument("--tables", type=lambda text: text.split(","), default=list(TABLES))
    options = parser.parse_args()
    tolerance = 1.0 if "ctrl-c" in options.part else 0.1 * options.seconds + 0.3
    tables = [make_table(*TABLES[name]) for name in options.tables]
    print(f"Seconds past {options.seconds:g} s, of {tolerance:.2f} allowed")
    print(f"{'':14}", *(f"{name:>10} " for name in options.tables))
    for engine in options.engines or (COMMANDS if "command" in options.part else ENGINES):
        warm_up = measure_command_timeout_overrun if "command" in options.part else measure_timeout_overrun
        X, y = make_table(200, 2)
        warm_up(engine, X, y, 0.05)  # loads or compiles the kernels
        overruns = [parts[options.part](engine, X, y, options.seconds) for X, y in tables]
        cells = [
            "- " if overrun < -options.seconds / 2 else f"{overrun:+.2f}{'*' if overrun > tolerance else ' '}"
            for overrun in overruns
        ]
        print(f"{engine:14}", *(f"{cell:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
