"""Times reading, saving, exporting, plotting and reporting, in Python and on the command line.

    python examples/benchmarks/files.py ROWS

Python's times are the median of three calls after a first one. A command's are of the whole process.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot

import probgram as pg


def print_timing(name, function):
    first, *later = timeit.repeat(function, number=1, repeat=4)
    print(f"{name:<24}{statistics.median(later):8.3f} s   (first {first:.3f} s)", flush=True)


def make_command(*arguments):
    argv = [sys.executable, "-m", "probgram", *map(str, arguments)]
    return lambda: subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)


def main(row_count, directory):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 5, (row_count, 3)).round(5), columns=["m", "v", "r"])
    table = X.assign(F=(0.7 * X.m * X.v**2 / X.r * rng.normal(1, 0.02, row_count)).round(5))
    table.to_csv(directory / "table.csv", index=False)
    table.to_excel(directory / "table.xlsx", index=False)
    table.to_parquet(directory / "table.parquet")
    for extension in ("csv", "xlsx", "parquet"):
        print_timing(f"read_table {extension}", partial(pg.read_table, directory / f"table.{extension}"))

    posterior = pg.search(X, table.F, seed=0, max_time=10)
    result_path = directory / "run.json"
    print(f"{len(posterior)} equations, the best {posterior.best}")
    print_timing("save", lambda: posterior.save(result_path))
    print_timing("load", lambda: pg.load(result_path))
    print_timing(
        "latex and code",
        lambda: (posterior.best.latex(), *map(posterior.best.code, ["python", "c", "spreadsheet"])),
    )
    print_timing("plot, as PNG", lambda: (posterior.plot().savefig(io.BytesIO()), pyplot.close()))
    print_timing("load and report", lambda: pg.load(result_path).report(directory / "report.html"))
    print_timing("probgram predict", make_command("predict", result_path, directory / "table.csv"))
    print_timing("probgram report", make_command("report", result_path, directory / "report.html"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_count", type=int, metavar="ROWS")
    with tempfile.TemporaryDirectory() as directory:
        main(parser.parse_args().row_count, Path(directory))
