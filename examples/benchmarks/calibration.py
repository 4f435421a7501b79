"""Simulates data sets from the model, ranks each, and checks the calibration of every probability.

The arithmetic grammar has constant noise by default, and the scientific grammar automatic noise.
docs/benchmarks-inference.md has the results.

python calibration.py [--sets 500] [--plot calibration.png]
python calibration.py --grammar scientific
"""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
lazy from matplotlib.figure import Figure

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.fitting.batches import TapeBatch, compute_evidences
from probgram.fitting.initialization import fit_from_scratch
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import draw_posterior
from probgram.inference.candidates import CandidateSet
from probgram.inference.correction import correct_leading_candidates
from probgram.inference.forward.base import HASHED_FIT
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.kernels.tape import TapeCompiler
from probgram.model.likelihoods.base import Likelihood
from probgram.results.assembly import build_posterior

SCALES = pg.Scales(1.0, (0.01, 0.5), (0.01, 0.3))
NAMES = ("x0", "x1")
GRAMMARS = {"arithmetic": pg.Grammar.arithmetic(NAMES), "scientific": pg.Grammar.scientific(NAMES)}
DEFAULT_NOISE = {"arithmetic": "constant", "scientific": "auto"}
DEFAULT_MAX_SIZE = {"arithmetic": 7, "scientific": 4}
ROW_COUNTS = (5, 8, 12, 20)
TEST_ROW_COUNT = 4  # held out, per data set
LEVELS = (0.5, 0.7, 0.8, 0.9, 0.95)
BIN_EDGES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.0001])
# Beyond this, floats round the noise away. Selection by the data alone leaves every posterior unchanged.
MAX_TARGET = 1e9


@cache
def enumerate_space(grammar, max_size):
    formulas, log_priors = zip(*GRAMMARS[grammar].listing(max_size), strict=True)
    return formulas, np.array(log_priors), TapeBatch.from_formulas(TapeCompiler(NAMES), formulas)


def compute_posterior(evidence, grammar, max_size):
    """Compute `rank`'s posterior without its negligible equations. Enumerating once is 20 times faster."""
    formulas, log_priors, batch = enumerate_space(grammar, max_size)
    scores = log_priors + compute_evidences(evidence, batch)[0]
    indices = np.flatnonzero(scores > scores.max() - 14)
    problem = Problem(
        evidence, GRAMMARS[grammar], explicit_log_priors={formulas[i]: log_priors[i] for i in indices}
    )
    candidates = CandidateSet(evidence, (problem.score(formulas[i], HASHED_FIT) for i in indices))
    return build_posterior(correct_leading_candidates(problem, InferenceResult(candidates)))


def generate_trials(set_count, grammar, noise, max_size, seed):
    """Yield each simulation, its posterior, and held-out inputs with their observations."""
    rng = np.random.default_rng(seed)
    count = set_count // len(ROW_COUNTS)
    for row_count in ROW_COUNTS:
        X = rng.uniform(0.5, 2, (row_count, 2))
        options = {"scales": SCALES, "noise": noise, "grammar": GRAMMARS[grammar], "max_size": max_size}
        truths = pg.simulate(X, count + count // 10 + 3, seed=rng, **options)
        for truth in [truth for truth in truths if np.abs(truth.y).max() < MAX_TARGET][:count]:
            evidence = MarginalLikelihood(Dataset.from_user_input(X, truth.y), noise, SCALES)
            x_test = rng.uniform(0.5, 2, (2, TEST_ROW_COUNT))
            likelihood = Likelihood.from_name(
                truth.noise, Dataset(NAMES, x_test, np.full(TEST_ROW_COUNT, 1e-9)), SCALES
            )
            with np.errstate(all="ignore"):
                y = likelihood.sample(
                    rng,
                    evidence.compiler.evaluate_formula(truth.formula, x_test),
                    truth.sigma / likelihood.sigma_unit,
                )
            yield truth, compute_posterior(evidence, grammar, max_size), x_test.T, y


def measure_calibration(set_count=500, noise=None, max_size=None, seed=0, grammar="arithmetic"):
    """Return each quantity's coverage indicators by level, and (probability, is_true) for each equation."""
    noise, max_size = noise or DEFAULT_NOISE[grammar], max_size or DEFAULT_MAX_SIZE[grammar]
    covered = defaultdict(list)
    forecasts = []
    rng = np.random.default_rng(seed)
    for truth, post, X, y in generate_trials(set_count, grammar, noise, max_size, seed):
        if post.noise.kind == truth.noise:
            intervals = map(post.noise.sigma.interval, LEVELS)
            covered["sigma"].append([low <= truth.sigma <= high for low, high in intervals])
        inside = [(low <= y) & (y <= high) for low, high in (post.interval(X, level) for level in LEVELS)]
        covered["new rows"] += np.transpose(inside)[np.isfinite(y)].tolist()
        if truth.constants:  # a constant has a meaning only given its formula
            evidence = MarginalLikelihood(post.data, truth.noise, SCALES)
            draws = draw_posterior(evidence, fit_from_scratch(evidence, truth.formula), 600, rng).parameters
            ranks = (draws < list(truth.constants.values())).mean(axis=0)
            covered["constants"] += (np.abs(2 * ranks[:, None] - 1) <= LEVELS).tolist()
        forecasts += [(eq.probability, eq.formula == truth.formula) for eq in post.top(50)]
    return {name: np.array(rows) for name, rows in covered.items()}, np.array(forecasts)


def compute_reliability(forecasts):
    """For each probability bin, compute the mean forecast, the fraction that is true, and the count."""
    bins = [forecasts[np.digitize(forecasts[:, 0], BIN_EDGES) == i] for i in range(1, len(BIN_EDGES))]
    return np.array([[*members.mean(axis=0), len(members)] for members in bins if len(members)])


def plot_calibration(covered, bins, path):
    figure = Figure((9, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, rows in covered.items():
        left.plot(LEVELS, rows.mean(axis=0), "o-", label=f"{name} ({len(rows):,})")
    forecast, true, count = bins.T
    right.errorbar(forecast, true, 2 * np.sqrt(forecast * (1 - forecast) / count), fmt="o", capsize=3)
    left.set(xlabel="level of the interval", ylabel="coverage", title="Intervals")
    right.set(xlabel="posterior probability", ylabel="fraction true", title="Equations (± 2 standard errors)")
    left.legend()
    for axes in (left, right):
        axes.axline((0.5, 0.5), slope=1, color="grey", linewidth=0.8, zorder=0)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--grammar", choices=GRAMMARS, default="arithmetic")
    parser.add_argument("--noise")
    parser.add_argument("--max-size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    covered, forecasts = measure_calibration(
        options.sets, options.noise, options.max_size, options.seed, options.grammar
    )
    for name, rows in covered.items():
        print(f"90% intervals cover {rows[:, LEVELS.index(0.9)].mean():.1%} of {len(rows)} {name}")
    for forecast, true, count in compute_reliability(forecasts):
        print(f"of {count:.0f} equations given {forecast:.1%} on average, {true:.1%} are true")
    if options.plot:
        plot_calibration(covered, compute_reliability(forecasts), options.plot)
