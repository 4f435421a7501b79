"""Benchmarks the sampler, the ArviZ export and the classifier. docs/benchmarks-inference.md has the results.

python sampling.py exactness   total variation from `rank`
python sampling.py moves       the same for each move alone, with and without its Hastings ratio
python sampling.py speed       proposals per second, and the time of a default run
python sampling.py arviz       the time of to_arviz, imports and compilation included
python sampling.py labels      the classifier on a circle with flipped labels
"""

import argparse
import time
from collections import Counter
from random import Random

import numpy as np

import probgram as pg
from probgram.config import RunConfig
from probgram.expression.equivalence import compute_equivalence_key
from probgram.inference.enumeration.engine import rank_space
from probgram.inference.mcmc.archive import Archive, find_simplest_forms
from probgram.inference.mcmc.chain import (
    Chain,
    ChainTask,
    Kernel,
    State,
    compute_inverse_temperatures,
    run_chain_segment,
)
from probgram.inference.mcmc.engine import SamplerConfig, run_chains
from probgram.inference.mcmc.moves import MOVES
from probgram.inference.mcmc.subtree_proposal import SubtreeProposal
from probgram.inference.mcmc.target import Target
from probgram.inference.problem import Problem
from probgram.inference.search.engine import search_problem
from probgram.results.assembly import build_posterior
from probgram.runtime.deadline import Deadline

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 2, (8, 2))
NOISE = RNG.normal(size=8)
TEXT_GRAMMAR = "S -> T | T + T; T -> V | exp(V) | V*V; V -> x0 | x1"
# For each move, a grammar in which it does most of the work.
MOVE_GRAMMARS = {
    "regrow": "S -> V | c*V | exp(V); V -> x0 | x1",
    "term": "S -> V | V + S; V -> x0^c | c*x1^c",
    "factor": "S -> V | V*S; V -> x0^c | x1^c | log(x0)^c",
    "number": "S -> T | c*T | -T; T -> x0 | x0^c | x0^2",
    "rename": "S -> exp(V) | log(V) | sin(x0); V -> x0 | x1",
    "wrap": "S -> V | exp(V) | exp(c*V) | log(V); V -> x0 | x1",
}


def make_arguments(y, grammar, max_size, **options):
    """Make the arguments of `rank` and `sample` for a small space with a diffuse posterior."""
    grammar = grammar if grammar == "arithmetic" else pg.Grammar.from_text(grammar)
    return {"X": X, "y": y, "grammar": grammar, "max_size": max_size} | options


SPACES = {
    "one input": make_arguments(X[:, 0] ** 2 + 1 + 0.6 * NOISE, "arithmetic", 7, X=X[:, :1]),
    "two inputs": make_arguments(X.sum(axis=1) + 1.2 * NOISE, "arithmetic", 5),
    "text grammar": make_arguments(X.sum(axis=1) + 2 * NOISE, TEXT_GRAMMAR, 5),
    "no likelihood": make_arguments(NOISE, "arithmetic", 5, sigma=1e9),
}


def make_move_problem(name):
    arguments = make_arguments(X[:, 0] + NOISE, MOVE_GRAMMARS[name], 11, sigma=5.0, noise="constant")
    return Problem.from_user_input(**arguments)


def compute_exact_posterior(problem):
    return build_posterior(rank_space(problem), checks_fit=False)


def compute_total_variation(exact, probabilities):
    """Compute the distance between the posterior `exact` and a {formula: probability} dict."""
    differences = Counter({compute_equivalence_key(eq.formula): eq.probability for eq in exact})
    differences.subtract({compute_equivalence_key(formula): p for formula, p in probabilities.items()})
    return sum(map(abs, differences.values())) / 2


def measure_chain_error(problem, exact, moves, draw_count, tempered=False, jumps=False):
    """Compute the total variation of one chain with only `moves`. It jumps to every second top formula."""
    target = Target(problem)
    modes = [target.score_formula(eq.formula) for eq in exact.top(20)[::2]]
    proposal = SubtreeProposal(problem.grammar, [eq.formula for eq in exact.top(25)])
    inverse_temperatures = compute_inverse_temperatures(target) if tempered else []
    kernel = Kernel(target, proposal, moves, inverse_temperatures, Archive(modes if jumps else ()))
    start = State(exact.best.formula, exact.best.log_prior)
    chain = Chain(Random(0), [start] * (len(inverse_temperatures) + 1))
    _, draws, candidates = run_chain_segment(ChainTask(kernel, chain, draw_count, 1e9, Deadline()))
    candidates |= {mode.key: mode for mode in modes}
    retained_keys = {candidate.key for candidate in find_simplest_forms(candidates.values()).values()}
    counts = Counter(key for key, _ in draws if key in retained_keys)
    frequencies = {candidates[key].formula: count / counts.total() for key, count in counts.items()}
    return compute_total_variation(exact, frequencies)


def mix_with_regrow(name, move=None):
    return {"regrow": (MOVES["regrow"][0], 0.3)} | {name: (move or MOVES[name][0], 0.7)}


def drop_hastings_ratio(move):
    return lambda *arguments: (move(*arguments)[0], 0.0)


def measure_exactness(options):
    for name, arguments in SPACES.items():
        exact = pg.rank(**arguments)
        sampled = pg.sample(**arguments, draws=options.draws // 4, n_jobs=1)
        error = compute_total_variation(exact, {eq.formula: eq.probability for eq in sampled})
        print(
            f"{name}: {len(exact)} formulas, the best {exact.best.probability:.0%}; {error:.3f}", flush=True
        )


def measure_moves(options):
    for name, (move, _) in MOVES.items():
        problem = make_move_problem(name)
        exact = compute_exact_posterior(problem)
        error, biased_error = (
            measure_chain_error(problem, exact, mix_with_regrow(name, variant), options.draws)
            for variant in (move, drop_hastings_ratio(move))
        )
        print(f"{name}: {len(exact)} formulas; {error:.3f}; with no ratio {biased_error:.3f}", flush=True)
    problem = Problem.from_user_input(**SPACES["text grammar"])
    exact = compute_exact_posterior(problem)
    for feature in ("tempered", "jumps"):
        error = measure_chain_error(
            problem, exact, mix_with_regrow("regrow"), options.draws, **{feature: True}
        )
        print(f"{feature}: {len(exact)} formulas; {error:.3f}", flush=True)


def make_data(row_count):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (row_count, 3))
    return X, 2.3 * X[:, 0] * np.exp(-0.7 * X[:, 1]) + X[:, 2] + rng.normal(0, 0.05, row_count)


def measure_speed(_):
    pg.sample([1, 2, 3], [1, 3, 4], draws=1, n_jobs=1)  # loads the kernels
    run = RunConfig(n_jobs=1)
    for row_count in (20, 100, 1000):
        problem = Problem.from_user_input(*make_data(row_count), grammar="scientific", max_size=None)
        start = time.perf_counter()
        search_result = search_problem(problem, (), Deadline(), run)
        middle = time.perf_counter()
        post = build_posterior(run_chains(problem, search_result, Deadline(), run, SamplerConfig(2000, 4)))
        end = time.perf_counter()
        pg.sample(*make_data(row_count), n_jobs=2)
        print(
            f"{row_count} rows: search {middle - start:.1f} s, chains {end - middle:.1f} s,"
            f" {post.chains.proposals / (end - middle):,.0f} proposals per second;"
            f" both on two cores {time.perf_counter() - end:.1f} s; {post.verdict.status}",
            flush=True,
        )


def measure_arviz(options):
    post = pg.search(*make_data(options.rows), n_jobs=1)
    for name, result in {"equation": post.best, "posterior": post}.items():
        start = time.perf_counter()
        result.to_arviz()
        print(f"{name}.to_arviz() on {options.rows} rows: {time.perf_counter() - start:.1f} s")


def measure_labels(_):
    X_test = np.random.default_rng(100).uniform(-1.5, 1.5, (100_000, 2))
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1.5, 1.5, (500, 2))
        is_flipped = rng.permutation(500) < 25
        start = time.perf_counter()
        model = pg.SymbolicClassifier(n_jobs=1).fit(X, ((X**2).sum(axis=1) < 1) ^ is_flipped)
        seconds = time.perf_counter() - start
        low, high = model.outlier_rate_.interval(0.9)
        accuracy = model.score(X_test, (X_test**2).sum(axis=1) < 1)
        print(
            f"{seconds:.1f} s, accuracy {accuracy:.2%}, rate {low:.3f} to {high:.3f}: {model.posterior_.best}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["exactness", "moves", "speed", "arviz", "labels"])
    parser.add_argument("--draws", type=int, default=40_000, help="exactness and moves: in all chains")
    parser.add_argument("--rows", type=int, default=1000, help="arviz")
    options = parser.parse_args()
    globals()[f"measure_{options.benchmark}"](options)
