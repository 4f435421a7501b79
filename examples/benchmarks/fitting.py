"""Times fits, groups, units and guided searches, in Python and on the command line.

    python examples/benchmarks/fitting.py ROWS [--commands]

Python's times are of one call, after a first on a warmup_table rows has loaded the kernels.
A command's are of the whole process.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import probgram as pg

LAW = "Vmax*S/(Km + S)"
ALTERNATIVES = ["a*S**b", "a*(1 - exp(-k*S))"]
USER_FUNCTION = "sat(u) = u/(1 + u)"


def make_table(rows):
    """`v` follows one law, and `w` the same with a Vmax for each of three enzymes."""
    rng = np.random.default_rng(0)
    S, codes = 10 ** rng.uniform(-1, 1.3, rows), np.arange(rows) % 3
    v, w = (vmax * S / (1.2 + S) + rng.normal(0, 0.03, rows) for vmax in (3.7, 2.2 + 1.3 * codes))
    return pd.DataFrame({"S": S, "enzyme": np.array(["A", "B", "C"])[codes], "w": w, "v": v})


def make_calls(table):
    X, units = table[["S"]], {"S": "mM", "v": "mM/s"}
    posterior = pg.compare([LAW, "Vmax*S/(Km + S) + b/1000", "Vmax*S^1.0001/(Km + S^1.0001)"], X, table.v)
    return {
        "fit": lambda: pg.fit(LAW, X, table.v),
        "fit and summary": lambda: pg.fit(LAW, X, table.v).summary(),
        "fit, units": lambda: pg.fit(LAW, X, table.v, units=units).constants,
        "fit, groups": lambda: pg.fit(LAW, X, table.w, groups=table.enzyme),
        "compare three": lambda: pg.compare([LAW, *ALTERNATIVES], X, table.v),
        "interval, all rows": lambda: posterior.interval(X),
        "next measurement": posterior.next_measurement,
        "search": lambda: pg.search(X, table.v),
        "search, include": lambda: pg.search(X, table.v, include=[LAW]),
        "search, template": lambda: pg.search(X, table.v, template="S/?(S)"),
        "search, function": lambda: pg.search(X, table.v, functions=[USER_FUNCTION]),
        "search, units": lambda: pg.search(X, table.v, units=units),
        "search, groups": lambda: pg.search(X, table.w, groups=table.enzyme),
    }


def make_commands(path):
    def make_command(*arguments):
        line = [sys.executable, "-m", "probgram", *arguments, str(path), "--inputs", "S"]
        return lambda: subprocess.run(line, capture_output=True, check=True)

    units, groups = ["--units", "S=mM,v=mM/s"], ["--target", "w", "--groups", "enzyme"]
    return {
        "fit and summary": make_command("fit", LAW),
        "fit, units": make_command("fit", *units, LAW),
        "fit, groups": make_command("fit", *groups, LAW),
        "compare three": make_command("compare", LAW, *ALTERNATIVES),
        "search": make_command("search"),
        "search, include": make_command("search", "--include", LAW),
        "search, template": make_command("search", "--template", "S/?(S)"),
        "search, function": make_command("search", "--define", USER_FUNCTION),
        "search, units": make_command("search", *units),
        "search, groups": make_command("search", *groups),
    }


def main(rows, as_commands, directory):
    warmup_table = make_table(12)
    pg.search(warmup_table[["S"]], warmup_table.v, include=[LAW], units={"S": "mM"}).best.summary()
    make_table(rows).to_csv(directory / "table.csv", index=False)
    for name, action in (
        make_commands(directory / "table.csv") if as_commands else make_calls(make_table(rows))
    ).items():
        start_time = time.perf_counter()
        action()
        print(f"{name:<22}{time.perf_counter() - start_time:8.3f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--commands", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(options.rows, options.commands, Path(name))
