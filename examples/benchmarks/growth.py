"""Measures how time and memory grow with a tenfold input. Prints the table of docs/scaling.md.

    python examples/benchmarks/growth.py

Time is CPU time, the minimum of three runs. Memory is tracemalloc's peak in a fourth.
"""

import gc
import tempfile
import time
import timeit
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import probgram as pg
from probgram.data.readers.table import read_source_table
from probgram.data.roles import assign_roles
from probgram.expression.parser import parse_formula


def make_table(row_count, column_count=4):
    values = np.random.default_rng(0).uniform(1, 5, (row_count, column_count))
    values[:, -1] = 2 * values[:, 0] * values[:, 1] + values[:, -1] / 50
    return pd.DataFrame(values.round(5)).add_prefix("x")


def make_read_setup(name, write, row_count=None):
    def set_up(size, directory):
        write(
            make_table(size) if row_count is None else make_table(row_count, size),
            directory / name,
            index=False,
        )
        return lambda: assign_roles(read_source_table(directory / name))

    return set_up


def make_result_with_rows(row_count):
    data = make_table(row_count)
    return pg.compare(["a*x0*x1 + b", "a*x0**n*x1", "a*x0 + b*x1"], data, data.x3)


def make_result_with_equations(count):
    data = make_table(30)
    return pg.rank(data[["x0", "x1"]], data.x3, grammar="arithmetic", count=count, n_jobs=1)


def make_result_setup(make_result, action):
    def set_up(size, directory):
        path = directory / "run.json"
        make_result(size).save(path)
        result = pg.load(path)
        actions = {
            "save": lambda: result.save(path),
            "load": lambda: pg.load(path),
            "report": lambda: pg.load(path).report(directory / "report.html"),
        }
        return actions[action]

    return set_up


def make_parse_setup(pattern, operator):
    def set_up(size, _):
        text = operator.join(pattern.format(n) for n in range(size // 4))
        return lambda: parse_formula(text, ["x"])

    return set_up


def set_up_grammar(size, _):
    text = "E -> x | " + " | ".join(f"E + x^{n}" for n in range(size // 4))
    return lambda: pg.Grammar.from_text(text)


JOBS = [
    ("Read CSV", "rows", 50_000, make_read_setup("table.csv", pd.DataFrame.to_csv)),
    (
        "Read CSV of 100 rows",
        "columns",
        300,
        make_read_setup("table.csv", pd.DataFrame.to_csv, row_count=100),
    ),
    ("Read Excel", "rows", 10_000, make_read_setup("table.xlsx", pd.DataFrame.to_excel)),
    ("Read Parquet", "rows", 100_000, make_read_setup("table.parquet", pd.DataFrame.to_parquet)),
    ("Parse a sum", "names and numbers", 100, make_parse_setup("a*sin(x + {})", " + ")),
    ("Parse a product", "names and numbers", 100, make_parse_setup("(a*x^2 + {})", "*")),
    ("Read a grammar", "operations", 190, set_up_grammar),
    *(
        (job.title(), "rows", 100_000, make_result_setup(make_result_with_rows, job))
        for job in ("save", "load", "report")
    ),
    *(
        (job.title(), "equations", 100, make_result_setup(make_result_with_equations, job))
        for job in ("save", "load", "report")
    ),
]


def measure_time_and_memory(action):
    seconds = min(timeit.repeat(action, gc.enable, time.process_time, number=1, repeat=3))
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**20


if __name__ == "__main__":
    print("| Job | Size | Seconds | At ten times | MB | At ten times |\n|---|---|--:|--:|--:|--:|")
    for job, unit, size, set_up in JOBS:
        with tempfile.TemporaryDirectory() as name:
            seconds, memory = measure_time_and_memory(set_up(size, Path(name)))
            large_seconds, large_memory = measure_time_and_memory(set_up(10 * size, Path(name)))
        times = f"{seconds:.2g} | {large_seconds / seconds:.1f}x"
        memories = f"{memory:.3g} | {large_memory / memory:.1f}x"
        print(f"| {job} | {size:,} {unit} | {times} | {memories} |", flush=True)
