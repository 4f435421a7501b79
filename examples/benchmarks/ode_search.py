"""Counts the systems that `probgram.search_ode` recovers from one noisy trajectory each.

    python examples/benchmarks/ode_search.py [SYSTEMS.json] [--rows 512] [--noise 0.01] [--seconds 10]

Each system has `rhs` in x0, x1, ... and two `initial_conditions`. The search sees the first trajectory, over
the times 0 to 10, with noise in proportion to each value. A trajectory is reproduced if R² is above 0.9.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
from laws import MIN_R2, Law, is_recovered

import probgram as pg
from probgram.data.columns import Floats
from probgram.ode.system import build_system, parse_right_sides

DURATION = 10.0


def integrate_formulas(texts: list[str], start: list[float], row_count: int) -> Floats:
    """Return the states, shape (states, rows). They are NaN from where the system blows up."""
    equations = {f"x{index}": (1, text) for index, text in enumerate(texts)}
    system = build_system(dict.fromkeys(equations, 1), parse_right_sides(equations, equations), ["t"])
    times, lanes = np.linspace(0, DURATION, row_count), np.array([[0, row_count]])
    tolerances = np.tile([[1e-10], [1e-13], [1e12]], len(texts))
    arguments = times, np.empty((0, row_count)), lanes, np.array([start]), tolerances, 100_000
    return system.integrate(system.parameters, *arguments)[:, :, 0].T


def is_reproduced(texts: list[str], system: dict, index: int) -> bool:
    start = system["initial_conditions"][index]
    expected, actual = (integrate_formulas(one, start, 512) for one in (system["rhs"], texts))
    return bool(np.mean((actual - expected) ** 2) < (1 - MIN_R2) * expected.var(axis=1).mean())


def run_search(system: dict, options: argparse.Namespace) -> Counter:
    states = integrate_formulas(system["rhs"], system["initial_conditions"][0], options.rows)
    noisy = states * np.random.default_rng([options.seed, system["id"]]).normal(
        1, options.noise, states.shape
    )
    table = {f"x{index}": column for index, column in enumerate(noisy)}
    table["t"], start_time = np.linspace(0, DURATION, options.rows), time.perf_counter()
    posterior = pg.search_ode(table, time="t", max_time=options.seconds, seed=options.seed)
    seconds = time.perf_counter() - start_time
    texts = [str(equation.sympy()).replace("Abs", "abs") for equation in posterior.best.equations.values()]
    ranges = " ".join(f"x{index}:{column.min()}:{column.max()}" for index, column in enumerate(states))
    pairs = zip(texts, system["rhs"], strict=True)
    count = sum(is_recovered(text, Law("system", truth, ranges)) for text, truth in pairs)
    is_decided = posterior.verdict.status == "decided"
    print(
        system["id"], f"{count}/{len(texts)} {posterior.verdict.status:12}", posterior.best.form, flush=True
    )
    return Counter(
        {
            "reproduced": is_reproduced(texts, system, 0),
            "from the unseen start": is_reproduced(texts, system, 1),
            "right-hand sides": len(texts),
            "recovered": count,
            "decided": is_decided,
            "decided and right": is_decided and count == len(texts),
            "seconds": seconds,
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "systems", nargs="?", type=Path, default=Path(__file__).with_name("ode_set_aside.json")
    )
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--noise", type=float, default=0.01)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    systems = json.loads(options.systems.read_text(encoding="utf-8"))
    totals = sum((run_search(system, options) for system in systems), Counter())
    print(f"{len(systems)} systems:", ", ".join(f"{name} {total:.0f}" for name, total in totals.items()))
