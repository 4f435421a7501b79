"""Replicates chapter 3 of Hajizadeh's thesis (2012): python examples/thesis.py OUTPUT_DIRECTORY.

It prints the tables, and draws the figures into the directory. docs/benchmarks-fitting.md discusses them.
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.fitting.batches import TapeBatch
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.enumeration.thesis_measures import compute_accuracy, compute_agreement
from probgram.kernels.tape import TapeCompiler

# The thesis's settings.
TOLERANCE = 2.5  # the largest error of an accurate prediction
RANKING_LENGTH = 50  # formulas of each ranking
TEST_ROWS = 40
FOLDS = 3
NOISE_LEVELS = (2, 5, 10)
TRAINING_SIZES = (2, 5, 10, 20)
INPUT_RANGE = (1.0, 10.0)  # the thesis gives none
B_VALUES = (0.5, 1, 2, 3, 5, 10, 20, 50, 100, 150, 200)
PRIOR_WEIGHTS = (0, 0.25, 0.5, 1, 2, 4, 8, 16)


class Target(NamedTuple):
    name: str
    variables: int
    law: Callable[..., np.ndarray]


TARGETS = (
    Target("3-variable 1", 3, lambda x1, x2, x3: x1**2 * x2 / x3 + math.pi * x3**0.5),
    Target("3-variable 2", 3, lambda x1, x2, x3: x1 - x2**2 * x3 / 9.816),
    Target("4-variable 1", 4, lambda x1, x2, x3, x4: x1**3 * math.sqrt(3) / 2 - x3**3 / x4**0.5),
    Target("4-variable 2", 4, lambda x1, x2, x3, x4: x1 * x4 * math.sqrt(5) / x3 - 2 * x2**2 * x3**2),
)
MAIN_TARGET = TARGETS[1]  # the one that the thesis uses from its second experiment on


class Fold(NamedTuple):
    """Every formula's log prior, training error and test accuracy on one fold."""

    log_priors: np.ndarray
    errors: np.ndarray
    accuracies: np.ndarray
    rows: int

    def rank_formulas(self, score):
        """The accuracy set and the posterior set. Of formulas that tie, the simpler comes first."""
        log_posteriors = score.compute_log_posteriors(
            self.log_priors, score.compute_log_likelihoods(self.errors, self.rows)
        )
        probable = np.argsort(-log_posteriors, kind="stable")[:RANKING_LENGTH]
        return np.argsort(-self.accuracies, kind="stable")[:RANKING_LENGTH], probable[
            log_posteriors[probable] > -np.inf
        ]

    def compute_measures(self, score):
        """M/Mmax, and the mean accuracy of the accuracy set and of the posterior set."""
        accurate, probable = self.rank_formulas(score)
        m, max_m = compute_agreement(accurate.tolist(), self.accuracies[accurate], probable.tolist())
        return m / max_m, self.accuracies[accurate].mean(), self.accuracies[probable].sum() / RANKING_LENGTH


def make_data(target, noise):
    """60 rows: each fold trains on the first rows of its own third, and tests on the other 40."""
    rng = np.random.default_rng(TARGETS.index(target))
    x = rng.uniform(*INPUT_RANGE, (target.variables, TEST_ROWS * FOLDS // (FOLDS - 1)))
    return x, target.law(*x) + noise * rng.normal(size=x.shape[1])


def make_names(target):
    return tuple(f"x{i + 1}" for i in range(target.variables))


@dataclass(frozen=True)
class Study:
    count: int  # formulas in each space

    @cache  # noqa: B019 (one study lives as long as the script)
    def enumerate_space(self, columns):
        formulas, log_priors = zip(*pg.Grammar.arithmetic(columns).listing(count=self.count), strict=True)
        return TapeBatch.from_formulas(TapeCompiler(columns), formulas), np.array(log_priors)

    @cache  # noqa: B019
    def fit_folds(self, target, noise, rows, is_labelled):
        batch, log_priors = self.enumerate_space(make_names(target))
        x, y = make_data(target, noise)
        y, score = (np.sign(y), pg.ThesisScore(b=1)) if is_labelled else (y, REGRESSION_SCORE)
        folds = []
        for third in np.array_split(np.arange(len(y)), FOLDS):
            evidence = score.make_marginal_likelihood(
                MarginalLikelihood(Dataset(make_names(target), x, y).select_rows(third[:rows]))
            )
            fitted, test = score.estimate_parameters(evidence, batch), np.delete(np.arange(len(y)), third)
            accuracies = compute_accuracy(
                fitted.compute_predictions(batch, x[:, test]), y[test], None if is_labelled else TOLERANCE
            )
            folds.append(
                Fold(log_priors, fitted.errors, np.where(fitted.errors < np.inf, accuracies, 0), rows)
            )
        return folds

    def compute_measures(self, target, noise, rows, score):
        return np.mean(
            [
                fold.compute_measures(score)
                for fold in self.fit_folds(target, noise, rows, score.b is not None)
            ],
            axis=0,
        )


REGRESSION_SCORE = pg.ThesisScore(sigma=TOLERANCE)


def print_table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row), "|")


def plot_curves(ax, x, curves, x_label, title=""):
    for label, y in curves.items():
        ax.plot(x, y, "o-", markersize=4, label=label)
    ax.set(xlabel=x_label, ylabel="M/Mmax", title=title, ylim=(0, None))
    ax.legend(frameon=False, fontsize="small")


def make_subplots(rows, columns):
    figure = Figure((4.2 * columns, 3.2 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def run_target_experiment(study, output_directory):
    """Table 3.1, and figures 3.1 and 3.2."""
    cases = [(target, rows) for target in TARGETS for rows in (10, 20)]
    header = ["Data set", "Training", "M/Mmax", "Mean accuracy", "Of the posterior set"]
    print_table(
        "Table 3.1",
        header,
        [(t.name, n, *study.compute_measures(t, NOISE_LEVELS[0], n, REGRESSION_SCORE)) for t, n in cases],
    )
    figure, axes = make_subplots(4, 2)
    for ax, (target, rows) in zip(axes.flat, cases, strict=True):
        folds = study.fit_folds(target, NOISE_LEVELS[0], rows, False)
        for i, label in enumerate(("most accurate", "most probable")):
            mean = np.mean(
                [fold.accuracies[fold.rank_formulas(REGRESSION_SCORE)[i]] for fold in folds], axis=0
            )
            ax.plot(np.arange(RANKING_LENGTH) + 1, mean, ".", label=label)
        ax.set(
            title=f"{target.name}, {rows} rows", xlabel="rank", ylabel="accuracy on test rows", ylim=(0, 1)
        )
    axes[0, 0].legend(frameon=False)
    figure.savefig(output_directory / "richness.png")


def run_noise_experiment(study, output_directory):
    """Figures 3.3 and 3.4."""
    scores = {
        "Quantities": REGRESSION_SCORE,
        "Labels, b = 2": pg.ThesisScore(b=2),
        "Labels, b = 3": pg.ThesisScore(b=3),
    }
    figure, axes = make_subplots(3, 2)
    for (left, right), (title, score) in zip(axes, scores.items(), strict=True):
        grid = np.array(
            [
                [study.compute_measures(MAIN_TARGET, noise, n, score)[0] for n in TRAINING_SIZES]
                for noise in NOISE_LEVELS
            ]
        )
        print_table(
            f"{title}: M/Mmax",
            ["Noise", *(f"{n} rows" for n in TRAINING_SIZES)],
            zip(NOISE_LEVELS, *grid.T, strict=True),
        )
        plot_curves(
            left,
            TRAINING_SIZES,
            {f"noise {s}": row for s, row in zip(NOISE_LEVELS, grid, strict=True)},
            "training rows",
            title,
        )
        plot_curves(
            right,
            NOISE_LEVELS,
            {f"{n} rows": row for n, row in zip(TRAINING_SIZES, grid.T, strict=True)},
            "noise",
            title,
        )
    figure.savefig(output_directory / "training.png")


def run_label_experiment(study, output_directory):
    """Table 3.2 and figure 3.5."""
    hard, cases = (
        pg.ThesisScore(b=math.inf),
        [(noise, rows) for noise in NOISE_LEVELS for rows in TRAINING_SIZES],
    )
    rows = [(*case, *study.compute_measures(MAIN_TARGET, *case, hard)[[1, 0]]) for case in cases]
    print_table("Table 3.2: no mismatch allowed", ["Noise", "Training", "Mean accuracy", "M/Mmax"], rows)
    sweep = {
        case: [study.compute_measures(MAIN_TARGET, *case, pg.ThesisScore(b=b))[0] for b in B_VALUES]
        for case in cases
    }
    print_table(
        "The sweep over b: mean M/Mmax",
        [f"b = {b}" for b in B_VALUES],
        [np.mean(list(sweep.values()), axis=0)],
    )
    figure, axes = make_subplots(1, 3)
    for ax, noise in zip(axes.flat, NOISE_LEVELS, strict=True):
        plot_curves(
            ax, B_VALUES, {f"{n} rows": sweep[noise, n] for n in TRAINING_SIZES}, "b", f"noise {noise}"
        )
        ax.set_xscale("log")
    figure.savefig(output_directory / "labels.png")


def run_prior_weight_experiment(study, output_directory):
    scores = [pg.ThesisScore(sigma=TOLERANCE, prior_weight=weight) for weight in PRIOR_WEIGHTS]
    scores.append(pg.ThesisScore(sigma=TOLERANCE, likelihood_weight=0))
    ticks = [*map(str, PRIOR_WEIGHTS), "alone"]
    results = {
        n: np.array([study.compute_measures(MAIN_TARGET, NOISE_LEVELS[0], n, score) for score in scores])
        for n in TRAINING_SIZES
    }
    figure, axes = make_subplots(1, 2)
    for ax, column, title in zip(axes.flat, (0, 2), ("M/Mmax", "accuracy of the posterior set"), strict=True):
        rows = [(n, *results[n][:, column]) for n in TRAINING_SIZES]
        print_table(f"By the prior's weight: {title}", ["Training", *ticks], rows)
        plot_curves(
            ax, ticks, {f"{n} rows": results[n][:, column] for n in TRAINING_SIZES}, "weight of the prior"
        )
        ax.set_ylabel(title)
    figure.savefig(output_directory / "weights.png")


def run_searches(max_time):
    """The same targets with no space given in advance, and with the noise level unknown."""
    rows = []
    for target in TARGETS:
        for count, noise in ((20, 2), (60, 2), (60, 0.02)):
            x, y = make_data(target, noise)
            post = pg.search(
                dict(zip(make_names(target), x[:, :count], strict=True)), y[:count], max_time=max_time
            )
            test_inputs = np.random.default_rng(9).uniform(*INPUT_RANGE, (target.variables, 1000))
            test_accuracy = compute_accuracy(
                post.best.predict(test_inputs.T), target.law(*test_inputs), TOLERANCE
            )
            rows.append(
                (target.name, count, str(noise), f"`{post.best}`", post.verdict.status, float(test_accuracy))
            )
    print_table(
        "search", ["Data set", "Rows", "Noise", "Best equation", "Verdict", "Within 2.5 of the law"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--count", type=int, default=10_000, help="formulas in each space (default: 10,000)")
    parser.add_argument("--search-time", type=float, default=3, help="seconds for each search; 0 skips them")
    options, start = parser.parse_args(), time.perf_counter()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    study = Study(options.count)
    for experiment in (
        run_target_experiment,
        run_noise_experiment,
        run_label_experiment,
        run_prior_weight_experiment,
    ):
        experiment(study, options.output_directory)
    print(f"\nThe thesis's experiments took {time.perf_counter() - start:.0f} s.")
    if options.search_time:
        run_searches(options.search_time)
        print(f"\nWith the searches, {time.perf_counter() - start:.0f} s.")
