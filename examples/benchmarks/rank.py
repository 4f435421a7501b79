"""Times `rank` on all cores: python examples/benchmarks/rank.py PART [PART ...]. --help lists the parts."""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.expression.parameters import get_parameter_values, replace_parameter_values
from probgram.fitting.batches import TapeBatch, compute_evidences
from probgram.fitting.marginal_likelihood import MarginalLikelihood


def make_data(row_count, columns=3, seed=0):
    """y = 2.7*x0*x1 + x2, with x0 for a missing column, and noise of 1% of its spread."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 5, (row_count, columns))
    y = 2.7 * X[:, 0] * X[:, 1 % columns] + X[:, 2 % columns]
    return X, y + 0.01 * y.std() * rng.normal(size=row_count)


def time_call(function, *args, **options):
    start = time.perf_counter()
    return function(*args, **options), time.perf_counter() - start


def time_arithmetic_ranking(count):
    return time_call(pg.rank, *make_data(100), grammar="arithmetic", noise="constant", count=count)


def describe_peak_memory():
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB"


def measure_million():
    post, seconds = time_arithmetic_ranking(1_000_000)
    print(f"{post.listed:,} formulas ({len(post):,} defined) in {seconds:.1f} s: {post.best}")
    with tempfile.TemporaryDirectory() as directory:
        uses = {"print": post.__str__, "front": lambda: post.front, "to_frame": post.to_frame}
        uses["save"] = lambda: post.save(Path(directory, "run.json"))
        print(", ".join(f"{name} {time_call(use)[1]:.2f} s" for name, use in uses.items()))
    print(describe_peak_memory())


def measure_growth(counts=(100_000, 300_000)):
    for count in counts:
        cpu_start = time.process_time()
        seconds = time_arithmetic_ranking(count)[1]
        cpu_seconds = time.process_time() - cpu_start
        print(
            f"{count:,} formulas in {seconds:.1f} s: {count / seconds * 60 / 1e6:.2f} million a minute,"
            f" {cpu_seconds / count * 1e6:.0f} CPU µs each, {describe_peak_memory()}"
        )


def measure_top():
    X, y = make_data(10_000)
    for noise, count in (("constant", 30_000), ("auto", 6000)):
        options = {"grammar": "arithmetic", "noise": noise}
        # One formula more, or the second run would reuse the first one's listing.
        pruned, pruned_time = time_call(pg.rank, X, y, count=count, top=10, **options)
        full, full_time = time_call(pg.rank, X, y, count=count + 1, **options)
        is_same = [eq.form for eq in pruned.top(10)] == [eq.form for eq in full.top(10)]
        print(
            f"{count:,} formulas, noise={noise}: full {full_time:.1f} s, top=10 {pruned_time:.1f} s,"
            f" {full_time / pruned_time:.1f} times faster; same ten: {is_same}; {len(pruned):,} kept;"
            f" dropped mass at most {pruned.dropped_mass:.1g}"
        )


def measure_default():
    for columns, max_size in ((3, 5), (1, 7), (2, 7), (3, 7)):
        post, seconds = time_call(pg.rank, *make_data(100, columns), max_size=max_size)
        print(f"{columns} columns, max_size={max_size}: {post.listed:,} formulas in {seconds:.1f} s")


def measure_starts():
    """How often the hashed starts fit data that were made from the formula itself, with random parameters."""
    rng = np.random.default_rng(0)
    for grammar in (pg.Grammar.arithmetic(["x0", "x1"]), pg.Grammar.scientific(["x0", "x1"])):
        is_solved = []
        for formula in grammar.enumerate(count=20_000)[::10]:
            X, count = rng.uniform(0.5, 4, (100, 2)), len(get_parameter_values(formula))
            truth = replace_parameter_values(
                formula, rng.uniform(0.3, 2.5, count) * rng.choice([-1, 1], count)
            )
            y = MarginalLikelihood(Dataset.from_user_input(X, X[:, 0])).compute_predictions(truth)
            if not (count and np.isfinite(y).all() and 0 < np.abs(y).max() < 100 * np.median(np.abs(y))):
                continue
            data = Dataset.from_user_input(X, y + 0.01 * y.std() * rng.normal(size=100))
            evidence = MarginalLikelihood(data, "constant")
            loss = compute_evidences(evidence, TapeBatch.from_formulas(evidence.compiler, [formula]))[1, 0]
            is_solved.append(loss < evidence.fit_formula(truth).loss + 1)
        print(f"{type(grammar).__name__}: {np.mean(is_solved):.1%} of {len(is_solved)} reach the optimum")


if __name__ == "__main__":
    parts = {
        "million": measure_million,
        "growth": measure_growth,
        "scaling": partial(measure_growth, (100_000, 1_000_000, 5_000_000)),
        "top": measure_top,
        "default": measure_default,
        "starts": measure_starts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    names = parser.parse_args().parts
    pg.rank(*make_data(200), max_size=1, top=1)  # loads the kernels
    for name in names:
        parts[name]()
