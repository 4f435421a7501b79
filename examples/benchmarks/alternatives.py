"""Measures each of three pairs of mechanisms in the other's role, in CPU time.

    python examples/benchmarks/alternatives.py [--nist DIRECTORY]

The pairs are the initializers, the snappers, and generated against named parameters.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
from nist import read_problem
from scipy.special import softmax

import probgram as pg
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.parameters import (
    erase_parameter_names,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.expression.printing import format_with_names
from probgram.fitting.initialization import fit_from_scratch
from probgram.fitting.multistart import fit_multistart
from probgram.inference.candidates import find_representatives
from probgram.inference.enumeration.batch_runner import BatchRunner
from probgram.inference.enumeration.snapping import add_snapped_formulas
from probgram.inference.enumeration.space import FormulaSpace, ScoreTable, argsort_above
from probgram.inference.forward.base import HASHED_FIT
from probgram.inference.problem import Problem
from probgram.inference.search.snapping import ConstantSnapper
from probgram.inference.user_formulas import read_hints
from probgram.runtime.deadline import NO_DEADLINE

NAMES = ["x0", "x1"]
GRAMMAR = pg.Grammar.scientific(NAMES)
SHORT_LAWS = ["3*x0", "x0/2", "2*pi*x1", "2.37*x0"]
LONG_LAWS = {  # each with the form that a search finds before snapping
    "x0^2/2 + 3*x1 - 2*x0*x1": "a*x0^2 + b*x1 + c*x0*x1",
    "2*pi*sqrt(x0/x1) + x0/4": "a*sqrt(x0/x1) + b*x0",
    "3*exp(-x0/2) + 2*x1^2": "a*exp(b*x0) + c*x1^2 + d",
    "x0*x1/(2 + 3*x0)": "a*x0*x1/(b + x0)",
}


def measure_call(function, *args):
    start = time.process_time()
    result = function(*args)
    return result, time.process_time() - start


def name_parameters(formula):
    return parse_formula(format_with_names(formula), NAMES)


def simulate_problem(formula, row_count, noise, rng, **options):
    """Simulate data from `formula`, with sigma a fraction `noise` of its spread. None if it has a pole."""
    X = rng.uniform(0.5, 4, (row_count, 2))
    y = Problem.from_user_input(X, X[:, 0]).evidence.compute_predictions(formula)
    if not (np.isfinite(y).all() and 0 < np.ptp(y) < 100 * np.median(np.abs(y))):
        return None
    return Problem.from_user_input(X, rng.normal(y, noise * y.std()), noise="constant", **options)


def compare_initializers(title, cases):
    """A case is the evidence, the formula with generated and with named parameters, and the least loss."""
    solved, seconds = Counter(), Counter()
    for evidence, generated, named, loss in cases:
        fit, hashed_seconds = measure_call(fit_from_scratch, evidence, generated)
        fits, multistart_seconds = measure_call(
            fit_multistart, evidence, named, *read_hints([named], None, None)
        )
        solved.update(hashed=int(fit.loss < loss + 1), multistart=sum(fit.loss < loss + 1 for fit in fits))
        seconds.update(hashed=hashed_seconds, multistart=multistart_seconds)
    for name, total in seconds.items():
        print(
            f"{title}, {name}: {solved[name]} of {len(cases)} solved, {1e3 * total / len(cases):.2f} ms each"
        )


def generate_enumerated_cases(formulas, rng):
    for formula in formulas:
        count = len(get_parameter_values(formula))
        law = replace_parameter_values(formula, rng.uniform(0.3, 2.5, count) * rng.choice([-1, 1], count))
        if problem := simulate_problem(law, 100, 0.01, rng):
            yield problem.evidence, formula, name_parameters(formula), problem.evidence.fit_formula(law).loss


def generate_nist_cases(directory):
    for case in map(read_problem, sorted(directory.glob("*.dat"))):
        evidence = Problem.from_user_input(case.X, case.y, noise="constant").evidence
        named = parse_formula(case.formula, case.X)
        certified = dict(zip(case.starts[0], case.values, strict=True))
        law = replace_parameter_values(named, read_hints([named], certified, None)[0].start)
        yield evidence, erase_parameter_names(law), named, evidence.fit_formula(law).loss


def snap_by_bound(table, runner):
    table = add_snapped_formulas(table, runner)
    return {table.get_formula(row): score for row, score in enumerate(table.scores)}


def snap_greedily(table, _):
    problem = table.space.problem
    snapper = ConstantSnapper(problem, NAMES)
    for row in argsort_above(table.log_priors - table.losses, table.scores.max() - 8):
        snapper.snap_parameters(problem.score(table.get_formula(row), HASHED_FIT), is_thorough=True)
    scores = {table.get_formula(row): score for row, score in enumerate(table.scores)}
    return {candidate.formula: candidate.score for candidate in snapper.candidates.values()} | scores


def run_snappers(problem, formulas=None):
    """Yield each snapper's name, scores and CPU time, starting from `formulas` or from the whole space."""
    for snap in (snap_by_bound, snap_greedily):
        space = FormulaSpace(problem, None, None if formulas is None else 1, NO_DEADLINE)
        runner = BatchRunner(problem.evidence, 1, NO_DEADLINE, lambda _: None)
        indices = formulas and space.add_formulas(
            {formula: problem.log_prior(formula) for formula in formulas}
        )
        table = ScoreTable.from_output(
            space, runner.run_kernel(problem.score_batch, formulas or space), indices
        )
        yield snap.__name__, *measure_call(snap, table, runner)


def compute_posterior(problem, scores):
    """Normalize `scores` over distinct formulas, by equivalence key."""
    pairs = find_representatives((formula, problem.log_prior(formula)) for formula in scores)
    distinct = {compute_equivalence_key(formula): scores[formula] for _, formula in pairs}
    return Counter(dict(zip(distinct, softmax(list(distinct.values())), strict=True)))


def compare_snappers(rng):
    sampled = {f for f in pg.Grammar.scientific(NAMES, []).sample(40_000) if f.size <= 3}
    for text in SHORT_LAWS:
        problem = simulate_problem(parse_formula(text, NAMES), 10, 0.15, rng, max_size=3, functions=[])
        results = list(run_snappers(problem))
        # The reference covers the formulas of both snappers, and all that occur in 40,000 prior draws.
        formulas = sampled.union(*(scores for _, scores, _ in results))
        exact = compute_posterior(problem, {f: problem.score(f, HASHED_FIT).score for f in formulas})
        for name, scores, seconds in results:
            distance = (exact - compute_posterior(problem, scores)).total()
            print(f"{text}, {name}: total variation {distance:.4f}, {1e3 * seconds:.0f} ms")
    for text, start in LONG_LAWS.items():
        problem = simulate_problem(parse_formula(text, NAMES), 100, 0.01, rng)
        for name, scores, seconds in run_snappers(
            problem, [erase_parameter_names(parse_formula(start, NAMES))]
        ):
            print(f"{text}, {name}: best score {max(scores.values()):.1f}, {1e3 * seconds:.0f} ms")


def compare_parameter_kinds(formulas, rng):
    """Time both kinds, and count the keys of sums built term by term, as in a search."""
    evidence = simulate_problem(parse_formula("x0*x1", NAMES), 100, 0.01, rng).evidence
    for name, operands in (("generated", formulas), ("named", list(map(name_parameters, formulas)))):
        _, compile_seconds = measure_call(list, map(evidence.compiler.compile_tape, operands))
        started = [replace_parameter_values(f, [1.3] * len(get_parameter_values(f))) for f in operands]
        _, fit_seconds = measure_call(list, map(evidence.fit_formula, started))
        scale = 1e6 / len(operands)
        print(f"{name}: compile {scale * compile_seconds:.0f} µs, fit {scale * fit_seconds:.0f} µs")
    terms = [f"{{}}*{term}" for term in ("1", "x0", "x1", "x0^2", "x1^2", "x0*x1", "exp(x0)", "log(x1)")]
    sums = [" + ".join(rng.choice(terms, 3)).format("a", "b", "c") for _ in range(3000)]
    named = [parse_formula(text, NAMES) for text in sums]
    generated = map(erase_parameter_names, named)
    print(f"{len(sums)} sums: {len(set(named))} named keys, {len(set(generated))} generated")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nist", type=Path, help="the directory of NIST's 27 .dat files")
    options = parser.parse_args()
    pg.fit("a*x**b", {"x": [1, 2, 3]}, [1, 4, 8])  # loads the kernels
    pg.rank(np.arange(1.0, 21).reshape(10, 2), np.arange(10), max_size=3)
    rng = np.random.default_rng(0)
    formulas = [formula for formula in GRAMMAR.enumerate(count=10_000) if get_parameter_values(formula)]
    compare_initializers("enumerated", list(generate_enumerated_cases(formulas[::20], rng)))
    if options.nist:
        compare_initializers("NIST", list(generate_nist_cases(options.nist)))
    compare_snappers(rng)
    compare_parameter_kinds(formulas[::2], rng)
