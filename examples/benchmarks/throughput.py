"""Counts the candidates that a search fits each second, on one core, on laws that it does not solve early.

    python examples/benchmarks/throughput.py [--seconds 10]

A fit optimizes the parameters of one formula, curve or flat tree. Terms that are only scanned do not count.
"""

import argparse
import time
from collections import Counter
from unittest import mock

from laws import Law

import probgram as pg
from probgram.inference.search.flat import engine
from probgram.inference.search.moves import univariate_moves
from probgram.inference.search.subsample import Subsample

LAWS = (
    Law("beats", "sin(a*b + cos(3*c))/(1.3 + sin(a*c)**2) + log(b + sqrt(a + c))", "a:1:3 b:1:3 c:1:3"),
    Law("mixture", "exp(-a*b/(c + d))*sqrt(a**2 + tanh(c/d))/(b + sin(a - d))", "a:1:3 b:2:4 c:1:3 d:1:3"),
    Law("chirp", "sin(0.8*t**2 + exp(-t)*cos(5*t))/(1 + 0.3*t*cos(t)**2)", "t:0:5"),
)


def count_fits(law: Law, seconds: float) -> tuple[Counter, float]:
    """Return the number of fits of each kind, and the seconds that the search took."""
    counts = Counter()
    fit_formula, fit_curves = Subsample.fit_formula, univariate_moves.fit_curves
    expand_population = engine.expand_population

    def count_formula(*arguments):
        counts["formulas"] += 1
        return fit_formula(*arguments)

    def count_curves(curves, *arguments):
        counts["curves"] += len(curves)
        return fit_curves(curves, *arguments)

    def count_trees(*arguments):
        counts["trees"] += (count := expand_population(*arguments))
        return count

    data = law.sample_dataset(1000, seed=0)
    with (
        mock.patch.object(Subsample, "fit_formula", count_formula),
        mock.patch.object(univariate_moves, "fit_curves", count_curves),
        mock.patch.object(engine, "expand_population", count_trees),
    ):
        start = time.perf_counter()
        pg.search(data.x.T, data.y, max_time=seconds, seed=0, n_jobs=1)
        return counts, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10, help="for each law (10)")
    options = parser.parse_args()
    count_fits(LAWS[0], 1)  # loads the kernels
    for law in LAWS:
        counts, seconds = count_fits(law, options.seconds)
        print(
            f"{law.name:8} {counts.total() / seconds:8,.0f} fits a second: {dict(counts)} in {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
