"""Times the search on wide, long and small tables, on one core and two, and as a whole process.

    python examples/benchmarks/scaling.py wide long small cores start cold endless

Run it with nothing else running. docs/scaling.md has the figures.
"""

import argparse
import compileall
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from laws import Law, is_recovered

import probgram as pg
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.restart import run_restart
from probgram.inference.search.row_wise import load_search_kernels
from probgram.inference.search.state import SearchState
from probgram.runtime.deadline import Deadline
from probgram.runtime.workers import run_single_threaded

PLANETS_PATH = Path(__file__).parents[1] / "planets.csv"
# Each law with the range of all the table's columns.
WIDE_LAWS = {
    "2.3*x7*x21*x40": "-2:2",
    "1.7*x7/(x21 + 0.6*x40)": "1:5",
    "x7*x21 + 1.5*sin(3*x40)": "-2:2",
    "x7*exp(-0.8*x21) + 0.3*log(x40)": "0.5:4",
    "x7*cos(x21 - x40)": "-3.14:3.14",
    "sqrt(x7**2 + x21**2)/x40": "1:5",
}
LONG_LAW = "1.3*x0*x1/(x2 + 0.4*x3) + 0.7*x4*sin(x5) - 0.2*x6*x7"
SMALL_LAWS = ("1.7*x0/x1", "3.1*x0*exp(-0.6*x1)", "x0*x1/(0.8 + x1)", "x0**2 + 2.5*sin(x1)")


def make_law(text: str, column_count: int, bounds: str) -> Law:
    return Law(text, text, " ".join(f"x{i}:{bounds}" for i in range(column_count)))


def time_search(law: Law, X: np.ndarray, y: np.ndarray, **search_options) -> None:
    """Time the search together with its verdict and printing."""
    start_time = time.perf_counter()
    posterior = pg.search(X, y, **search_options)
    str(posterior)
    seconds = time.perf_counter() - start_time
    outcome = "right" if is_recovered(str(posterior.best), law) else "MISSED"
    print(
        f"{seconds:5.2f} s  {outcome}, {posterior.verdict.status}  {law.text}  as  {posterior.best}",
        flush=True,
    )


def benchmark_wide_tables(job_count: int) -> None:
    for text, bounds in WIDE_LAWS.items():
        law = make_law(text, 50, bounds)
        data = law.sample_dataset(1000, 0, noise=0.01)
        time_search(law, data.x.T, data.y, max_time=10, n_jobs=job_count)


def benchmark_small_tables(job_count: int) -> None:
    for text in SMALL_LAWS:
        law = make_law(text, 2, "1:5")
        data = law.sample_dataset(30, 0, noise=0.01)
        time_search(law, data.x.T, data.y, n_jobs=job_count)


def search_long_table(row_count: int, job_count: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, (row_count, 8)).T
    y = 1.3 * x[0] * x[1] / (x[2] + 0.4 * x[3]) + 0.7 * x[4] * np.sin(x[5]) - 0.2 * x[6] * x[7]
    load_search_kernels()
    time_search(
        make_law(LONG_LAW, 8, "1:5"), x.T, rng.normal(y, 0.01 * np.sqrt(np.mean(y**2))), n_jobs=job_count
    )


def benchmark_long_tables(job_count: int) -> None:
    for row_count in (1000, 1_000_000):
        seconds, memory = measure_process(
            "-c", f"import scaling; scaling.search_long_table({row_count}, {job_count})", output=None
        )
        print(f"{row_count:,} rows: the whole process took {seconds:.1f} s and {memory:.0f} MB", flush=True)


def measure_process(
    *arguments: str, output: int | None = subprocess.DEVNULL, **environment: str
) -> tuple[float, float]:
    """Run Python; return its wall time in seconds and the peak resident MB of it and its workers."""
    start_time = time.perf_counter()
    peak = 0
    child = psutil.Popen(
        [sys.executable, *arguments], cwd=Path(__file__).parent, env=os.environ | environment, stdout=output
    )
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in (child, *child.children(recursive=True))))
        try:
            status = child.wait(0.05)
        except psutil.TimeoutExpired:
            continue
        if status:
            raise SystemExit(f"{arguments} failed.")
        return time.perf_counter() - start_time, peak / 1e6


@contextlib.contextmanager
def make_search_arguments(job_count: int) -> Iterator[tuple[str, ...]]:
    """Yield the arguments that search a table of the first six planets."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "six.csv")
        path.write_bytes(b"".join(PLANETS_PATH.read_bytes().splitlines(True)[:7]))
        yield "-m", "probgram", "search", str(path), "--jobs", str(job_count)


def benchmark_startup(job_count: int) -> None:
    commands = {
        "import probgram": ("-c", "import probgram"),
        "probgram --help": ("-m", "probgram", "--help"),
    }
    with make_search_arguments(job_count) as search:
        measure_process(*search)  # fills the cache
        for name, arguments in (commands | {"probgram search, 6 rows": search}).items():
            print(
                f"{statistics.median(measure_process(*arguments)[0] for _ in range(3)):5.2f} s  {name}",
                flush=True,
            )


def benchmark_cold_cache(job_count: int) -> None:
    with tempfile.TemporaryDirectory() as cache, make_search_arguments(job_count) as arguments:
        print(f"{measure_process(*arguments, NUMBA_CACHE_DIR=cache)[0]:5.1f} s  with an empty cache")


def make_table_without_law() -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).uniform(1, 3, (300, 4))
    return x, np.floor(3 * x[:, 0] * x[:, 1]) / (x[:, 2] + np.abs(np.sin(5 * x[:, 3]))) ** x[:, 0]


def benchmark_memory_growth(_: int) -> None:
    """Print the memory use of a search that ignores convergence, for an hour of CPU time."""
    state = SearchState(Problem.from_user_input(*make_table_without_law()), DEFAULT_CONFIG, 0)
    for tasks in itertools.takewhile(lambda _: time.process_time() < 3600, state.generate_rounds(Deadline())):
        for task in tasks:
            with np.errstate(all="ignore"):
                state.record_result(task, run_single_threaded(run_restart, task))
        minutes, memory = time.process_time() / 60, psutil.Process().memory_info().rss / 1e6
        print(f"{minutes:4.1f} min  {task.index + 1} restarts, {memory:.0f} MB", flush=True)


def benchmark_core_scaling(_: int) -> None:
    """Time the same search on one core and on two, and check that the results are equal."""
    x, y = make_table_without_law()

    def time_search_on_cores(job_count: int) -> tuple[float, str]:
        start_time = time.perf_counter()
        best = pg.search(x, y, max_size=14, n_jobs=job_count).best
        return time.perf_counter() - start_time, str(best)

    serial_seconds, serial_result = time_search_on_cores(1)
    print(f"{serial_seconds:5.1f} s  on one core", flush=True)
    for state in ("starting", "running"):
        parallel_seconds, parallel_result = time_search_on_cores(2)
        comparison = "the same result" if parallel_result == serial_result else "A DIFFERENT RESULT"
        speedup = serial_seconds / parallel_seconds
        print(f"{parallel_seconds:5.1f} s  on two, workers {state}: {speedup:.2f}x, {comparison}", flush=True)


def main() -> None:
    parts = {
        "wide": benchmark_wide_tables,
        "long": benchmark_long_tables,
        "small": benchmark_small_tables,
        "cores": benchmark_core_scaling,
        "start": benchmark_startup,
        "cold": benchmark_cold_cache,
        "endless": benchmark_memory_growth,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--jobs", type=int, default=-1, help="cores (all)")
    options = parser.parse_args()
    compileall.compile_dir(Path(pg.__file__).parent, quiet=1)  # as an installer does
    load_search_kernels()
    for name in options.parts:
        print(f"== {name}", flush=True)
        parts[name](options.jobs)


if __name__ == "__main__":
    main()
