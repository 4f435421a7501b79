"""Counts the known laws that the search recovers from noisy rows.

    python examples/benchmarks/laws.py                      # textbook_laws.csv, next to this file
    python examples/benchmarks/laws.py my_laws.csv --noise 0.1 --out runs.jsonl
    python examples/benchmarks/laws.py feynman --data DIR   # DIR/feynman.csv

A suite is a CSV with the columns name, formula and variables. Variables are separated by spaces, each
written name:low:high for a uniform one, or with a fourth field: int, log (log-uniform), nlog (the same,
negative) or slog (the same, of either sign). The search gets neither names nor units.

A law is recovered if the best equation equals it once its numbers are refitted to noiseless rows, and has
no redundant term. An exception or a result well after the time limit counts as a miss.
"""

import argparse
import csv
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import probgram as pg
from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
)
from probgram.expression.parser import parse_formula
from probgram.expression.tree import VARIABLE, Formula, Free
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.search.flat.loading import load_tree_kernels
from probgram.inference.search.row_wise import load_search_kernels
from probgram.kernels.tape import TapeCompiler
from probgram.model.likelihoods.base import Likelihood

MAX_RELATIVE_ERROR = 1e-9  # after refitting; no approximation gets this close
MIN_R2 = 0.9  # before refitting
MIN_COEFFICIENT_RATIO = 1e-3  # refitted over initial value, below which a term is redundant
MAX_EXPONENT = 20  # a larger one can approximate an exponential
MAX_PARAMETER_COUNT = 40  # with more, a formula can approximate any law
FLOAT32 = np.finfo(np.float32)  # SRSD keeps targets within its range
TRAINING, VALIDATION = range(2)  # independent random streams


@dataclass(frozen=True)
class Law:
    name: str
    text: str
    variables: str

    @property
    def ranges(self) -> dict[str, list[str]]:
        return {name: rest for name, *rest in (field.split(":") for field in self.variables.split())}

    @property
    def formula(self) -> Formula:
        return parse_formula(self.text, self.ranges)

    def sample_dataset(
        self, row_count: int, seed: int, stream: int = TRAINING, noise: float = 0.0
    ) -> Dataset:
        """Draw x0, x1, ... and the target, with Gaussian noise of `noise` times its root mean square."""
        rng = np.random.default_rng([seed, stream, *self.name.encode()])
        x = np.array([_sample_column(rng, 20 * row_count, *bounds) for bounds in self.ranges.values()])
        y = TapeCompiler(tuple(self.ranges)).evaluate_formula(self.formula, x)
        kept = np.flatnonzero((FLOAT32.tiny < np.abs(y)) & (np.abs(y) < FLOAT32.max))[:row_count]
        if len(kept) < row_count:
            raise pg.InputError(f"{self.name} is undefined on nearly all of its ranges. Narrow them.")
        y = rng.normal(y[kept], noise * _compute_rms(y[kept]))
        return Dataset(tuple(f"x{i}" for i in range(len(x))), np.ascontiguousarray(x[:, kept]), y)


def _sample_column(rng: np.random.Generator, row_count: int, low: str, high: str, kind: str = "u") -> Floats:
    quantiles = rng.random(row_count)
    first, last = float(low), float(high)
    match kind:
        case "u":
            return first + quantiles * (last - first)
        case "int":
            return np.floor(first + quantiles * (last + 1 - first))
        case "log" | "nlog" | "slog":
            is_negative = rng.random(row_count) < {"log": 0.0, "slog": 0.5, "nlog": 1.0}[kind]
            return np.where(is_negative, -1, 1) * abs(first) * abs(last / first) ** quantiles
    raise pg.InputError(f"A variable's kind is u, int, log, nlog or slog, not {kind!r}.")


def _compute_rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def read_suite(path: Path) -> list[Law]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [Law(row["name"], row["formula"], row["variables"]) for row in csv.DictReader(file)]


def is_recovered(text: str, law: Law) -> bool:
    """Return whether `text`, in x0, x1, ..., equals `law` up to the values of its numbers."""
    evidence = MarginalLikelihood(law.sample_dataset(1300, 0, VALIDATION))
    y = evidence.data.y
    formula = parse_formula(text, evidence.data.names)
    if _count_variable_occurrences(formula) > 1.5 * _count_variable_occurrences(law.formula) + 2:
        return False
    if any(abs(factor.power) > MAX_EXPONENT for factor in formula.iter_factors()):
        return False
    with np.errstate(all="ignore"):
        if not _compute_rms(evidence.compute_predictions(formula) - y) ** 2 <= (1 - MIN_R2) * y.var():
            return False
        weights = 1 / (np.abs(y) + np.median(np.abs(y)))
        if _compute_rms((evidence.compute_predictions(formula) - y) * weights) <= MAX_RELATIVE_ERROR:
            return True
        noise = Likelihood.from_weights("constant", y[:300], weights[:300], (1e-15, 1e3))
        try:
            fit = evidence.select_rows(np.arange(300)).fit_with_likelihood(
                noise, _free_numbers(formula), 500, 1e-9
            )
        except UNDEFINED_ERRORS:
            return False
        error = _compute_rms(((evidence.compute_predictions(fit.formula) - y) * weights)[300:])
    pairs = zip(_iter_multipliers(fit.initial_formula), _iter_multipliers(fit.formula), strict=True)
    has_redundant_term = any(abs(after) < MIN_COEFFICIENT_RATIO * abs(before) for before, after in pairs)
    return (
        error <= MAX_RELATIVE_ERROR and len(fit.parameters) <= MAX_PARAMETER_COUNT and not has_redundant_term
    )


def _count_variable_occurrences(formula: Formula) -> int:
    return sum(factor.kind == VARIABLE for factor in formula.iter_factors())


def _free_numbers(formula: Formula) -> Formula:
    """Make every number a parameter, except coefficients of ±1, integer exponents and square roots."""
    return make_sum(
        make_product(
            make_term(t.coefficient if t.factors and abs(t.coefficient) == 1 else Free(t.coefficient)),
            *(
                rebuild_factor(
                    f,
                    [_free_numbers(a) for a in f.args],
                    Free(f.power) if f.power % 1 and abs(f.power) != 0.5 else f.power,
                )
                for f in t.factors
            ),
        )
        for t in formula.terms
    )


def _iter_multipliers(formula: Formula) -> Iterator[float]:
    """Yield the coefficients and exponents whose zero would remove a variable's term or factor."""
    for term in formula.terms:
        for factor in term.factors:
            yield from (term.coefficient, factor.power)
            for argument in factor.args:
                yield from _iter_multipliers(argument)


def run_search(law: Law, options: argparse.Namespace) -> dict:
    data = law.sample_dataset(options.rows, options.seed, noise=options.noise)
    start_time = time.perf_counter()
    try:
        posterior = pg.search(
            data.x.T,
            data.y,
            max_time=options.seconds,
            seed=options.seed,
            n_jobs=options.jobs,
            device=options.device,
        )
        record = {"formula": str(posterior.best), "verdict": posterior.verdict.status}
    except Exception as error:
        record = {"formula": None, "verdict": "crashed", "error": repr(error)}
    seconds = time.perf_counter() - start_time
    is_late = seconds > 1.2 * options.seconds + 0.3
    right = bool(record["formula"]) and not is_late and is_recovered(record["formula"], law)
    return {"name": law.name, "right": right, "seconds": round(seconds, 2), "late": is_late, **record}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_argument = parser.add_argument
    add_argument(
        "suite", nargs="?", default="textbook_laws", help="a .csv file, or the name of one in --data"
    )
    add_argument(
        "--data", type=Path, default=Path(__file__).parent, metavar="DIR", help="the directory of suites"
    )
    add_argument("--seconds", type=float, default=10.0, help="max_time for each law (10)")
    add_argument(
        "--noise", type=float, default=0.01, help="as a fraction of the target's root mean square (0.01)"
    )
    add_argument("--rows", type=int, default=1000, help="for each law (1000)")
    add_argument("--seed", type=int, default=0, help="of the rows and the search (0)")
    add_argument("--every", type=int, default=1, metavar="N", help="run every Nth law")
    add_argument("--start", type=int, default=0, metavar="N", help="skip the first N laws")
    add_argument("--jobs", type=int, default=-1, help="cores (all)")
    add_argument("--device", default="cpu", help="as in probgram.search (cpu)")
    add_argument("--out", default=os.devnull, metavar="FILE", help="write a line of JSON for each law")
    options = parser.parse_args()
    path = Path(options.suite) if options.suite.endswith(".csv") else options.data / f"{options.suite}.csv"
    if not path.is_file():
        parser.error(f"There is no suite {path}. Name its directory with --data.")

    load_search_kernels()
    load_tree_kernels()
    runs = []
    with open(options.out, "w", encoding="utf-8") as output_file:
        for law in read_suite(path)[options.start :: options.every]:
            run = run_search(law, options)
            runs.append(run)
            print(json.dumps(run), file=output_file, flush=True)
            outcome = "right" if run["right"] else "late" if run["late"] else "MISSED"
            description = run["formula"] or run["error"]
            print(
                f"{law.name:24} {outcome:6} {run['verdict']:11} {run['seconds']:5.1f} s  {description[:100]}",
                flush=True,
            )
    decided = [run["right"] for run in runs if run["verdict"] == "decided"]
    print(
        f"{sum(run['right'] for run in runs)} of {len(runs)} right; {sum(decided)} of {len(decided)} decided"
        f" are right; {sum(run['seconds'] for run in runs):.0f} s in all"
    )


if __name__ == "__main__":
    main()
