"""Measures what true constraints gain on short tables, and whether any listed equation breaks one.

    python examples/benchmarks/constraints.py [SUITE.csv] [--rows 25] [--noise 0.03]

Each law of the suite (see laws.py) is searched twice: alone, and with every constraint that the law itself
satisfies. The log score is minus the log of the probability of the true law, which is at least 1e-4.
Violations are looked for at random points, independently of the grids of the search.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from laws import Law, is_recovered, read_suite

import probgram as pg
from probgram.data.columns import Floats
from probgram.kernels.tape import TapeCompiler

JUDGED_COUNT = 60  # of the most probable equations
MIN_PROBABILITY = 1e-4
LINE_COUNT, NODE_COUNT = 300, 200
TOLERANCE = 1e-8  # of the largest value

type Curve = Callable[[Floats], Floats]


def generate_true_constraints(curve: Curve, x: Floats, scale: float) -> Iterator[str]:
    """Yield the constraints that `curve` satisfies over the ranges of x, of shape (inputs, rows)."""
    rng, tolerance = np.random.default_rng(0), TOLERANCE * scale
    low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
    lines = low + (high - low) * rng.uniform(-0.1, 1.1, (len(x), LINE_COUNT if len(x) > 1 else 1)).clip(0, 1)

    def evaluate_along(index: int, nodes: Floats) -> Floats:
        points = np.repeat(lines, len(nodes), axis=1)
        points[index] = np.tile(nodes, lines.shape[1])
        return curve(points).reshape(-1, len(nodes))

    grids = [evaluate_along(i, np.linspace(low[i, 0], high[i, 0], NODE_COUNT)) for i in range(len(x))]
    yield from (
        text for text, sign in (("y >= 0", 1), ("y <= 0", -1)) if (sign * np.array(grids) >= -tolerance).all()
    )
    for index, values in enumerate(grids):
        for order, names in enumerate((("increasing", "decreasing"), ("convex", "concave")), 1):
            differences = np.diff(values, order)
            for name, sign in zip(names, (1, -1), strict=True):
                if (sign * differences >= -tolerance).all():
                    yield f"{name}(x{index})"
        # The first node avoids 0/0, and the last a power that overflows.
        at_zero = evaluate_along(index, np.array([1e-13 * high[index, 0], 0.0]))
        if (np.abs(np.where(np.isnan(at_zero[:, 1]), *at_zero.T)) <= tolerance).all():
            yield f"y(x{index}=0) == 0"
        far = evaluate_along(index, high[index] * 10.0 ** np.geomspace(0.1, 128, 30))
        tails = [row[~np.isnan(row)][-2:] for row in far]
        if all(len(tail) == 2 and abs(tail[1] - tail[0]) <= 1e-2 * scale for tail in tails):
            yield f"y(x{index}=inf) < inf"


def select_informative(constraints: list[str]) -> list[str]:
    """Drop each pair that only says that a law is constant or linear in an input."""
    opposites = {"increasing": "decreasing", "convex": "concave"}
    pairs = [(text, text.replace(a, b)) for text in constraints for a, b in opposites.items() if a in text]
    dropped = {text for pair in pairs if pair[1] in constraints for text in pair}
    return [text for text in constraints if text not in dropped]


def predict_columns(equation: pg.Equation, x: Floats) -> Floats:
    return equation.evidence.compiler.evaluate_formula(equation.formula, x)


def compute_log_score(posterior: pg.Posterior, law: Law) -> float:
    equations = posterior.top(JUDGED_COUNT)
    probability = sum(eq.probability for eq in equations if is_recovered(str(eq), law))
    return -math.log(max(probability, MIN_PROBABILITY))


def evaluate_law(law: Law, options: argparse.Namespace) -> dict[str, float]:
    data = law.sample_dataset(options.rows, options.seed, noise=options.noise)
    scale = float(np.abs(data.y).max())
    truth = TapeCompiler(tuple(law.ranges)).make_evaluator(law.formula)
    constraints = select_informative(list(generate_true_constraints(truth, data.x, scale)))
    record: dict[str, float] = {"constraints": len(constraints)}
    for label, given in (("plain", None), ("constrained", constraints)):
        start_time = time.perf_counter()
        posterior = pg.search(data.x.T, data.y, constraints=given, seed=options.seed, n_jobs=options.jobs)
        record[f"{label} seconds"] = time.perf_counter() - start_time
        record[f"{label} log score"] = compute_log_score(posterior, law)
        record[f"{label} first right"] = is_recovered(str(posterior.best), law)
    satisfied = [
        set(generate_true_constraints(partial(predict_columns, eq), data.x, scale)) for eq in posterior
    ]
    for equation, texts in zip(posterior, satisfied, strict=True):
        if broken := set(constraints) - texts:
            print(f"  {equation} breaks {sorted(broken)}")
    record["listed"], record["breaking"] = (
        len(posterior),
        sum(not texts >= set(constraints) for texts in satisfied),
    )
    record["contradicted"] = "contradict" in posterior.verdict.reason
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", nargs="?", type=Path, default=Path(__file__).with_name("textbook_laws.csv"))
    parser.add_argument("--rows", type=int, default=25)
    parser.add_argument("--noise", type=float, default=0.03, help="of the target's root mean square")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run every Nth law")
    options = parser.parse_args()
    np.seterr(invalid="ignore")
    records = []
    for law in [law for law in read_suite(options.suite) if len(law.ranges) <= 4][:: options.every]:
        records.append(evaluate_law(law, options))
        print(f"{law.name:16}", *(f"{value:6.3g}" for value in records[-1].values()), flush=True)
    print(f"Means over {len(records)} laws, in the order of those columns:")
    for name in records[0]:
        print(f"{name:24} {np.mean([record[name] for record in records]):.3g}")


if __name__ == "__main__":
    main()
