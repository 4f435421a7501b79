"""Measures polynomial trees. docs/benchmarks-polynomial.md has the results.

    python polynomial.py classes --data DIR   held-out accuracy on five UCI sets, beside other methods
    python polynomial.py numbers --data DIR   held-out R² on every CSV file in DIR
    python polynomial.py paper --data DIR     accuracy per class, as in Nikolaev and Iba's table 1
    python polynomial.py speed --data DIR

Each file has a header, and its target last. The gmdh package crashes under NumPy 2, so run
`--methods gmdh gmdh-wide` from an environment with gmdh, numpy<2, pandas and scikit-learn.
"""

import argparse
import functools
import itertools
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
lazy import gmdh

lazy import probgram as pg
lazy from probgram.polynomial.basis import BASIS
lazy from probgram.polynomial.evolution import Evolution
lazy from probgram.polynomial.losses import LogisticLoss
lazy from probgram.polynomial.nodes import RIDGE_FROM_BOUND
lazy from probgram.polynomial.scaling import Scaling
lazy from probgram.polynomial.variation import GeneticOperators

# probgram and gmdh are imported where they are used: gmdh needs numpy<2, and so an older Python.
PAPER_DATASETS = ["iris", "ionosphere", "glass", "credit_german", "vehicle"]
METHOD_OPTIONS = {"grow": {}, "paper": {"method": "paper"}}
MIA_WIDTHS = {"gmdh": 3, "gmdh-wide": 10}  # k_best; 3 is its default


def read_dataset(path):
    frame = pd.read_csv(path)
    frame = frame.drop(columns=[name for name in frame if name.endswith("_err")])
    return frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy()


def generate_folds(X, y, splitter):
    """Scaled and shuffled, which the other methods need: gmdh validates on the last half of its rows."""
    for train, test in splitter.split(X, y):
        train = np.random.default_rng(0).permutation(train)
        scale = StandardScaler().fit(X[train]).transform
        yield scale(X[train]), y[train], scale(X[test]), test


def fit_mia(method, X, y, new):
    # It refuses fewer than three columns, so narrow tables repeat theirs.
    columns = np.arange(max(X.shape[1], 3)) % X.shape[1]
    model = gmdh.Mia().fit(X[:, columns], y, k_best=min(MIA_WIDTHS[method], len(columns)))
    steps = dict(re.findall(r"(\w+) = (.*)", model.get_best_polynomial()))

    @functools.cache
    def find_dependencies(name):
        return {name}.union(*map(find_dependencies, set(re.findall(r"f\d[\d_]*", steps[name]))))

    return model.predict(new[:, columns]), 6 * len(find_dependencies("y"))


def predict_classes(method, X, y, new, seed):
    """A score for each class on the new rows, and the count of coefficients or of a decision tree's nodes."""
    if method in MIA_WIDTHS:
        fits = [
            fit_mia(method, X, (y == k).astype(float), new) for k in range(int(y.max() == 1), y.max() + 1)
        ]
        scores = [score for score, _ in fits]
        return np.transpose([1 - scores[0], *scores] if len(fits) == 1 else scores), sum(n for _, n in fits)
    if method == "logistic":
        model = LogisticRegression(max_iter=1000).fit(X, y)
        return model.predict_proba(new), model.coef_.size + model.intercept_.size
    if method == "tree":
        tree = DecisionTreeClassifier(random_state=seed)
        alphas = {"ccp_alpha": np.geomspace(0.001, 0.05, 12)}
        model = GridSearchCV(tree, alphas, cv=5).fit(X, y).best_estimator_
        return model.predict_proba(new), model.tree_.node_count
    model = pg.PolynomialTreeClassifier(random_state=seed, **METHOD_OPTIONS[method]).fit(X, y)
    return model.predict_proba(new), model.model_.coefficients


def predict_numbers(method, X, y, new, seed):
    if method in MIA_WIDTHS:
        predicted, size = fit_mia(method, X, (y - y.mean()) / y.std(), new)
        # In its favour, divergent predictions are clipped to the training range.
        return np.clip(np.nan_to_num(predicted) * y.std() + y.mean(), y.min(), y.max()), size
    if method == "linear":
        return RidgeCV().fit(X, y).predict(new), X.shape[1] + 1
    model = pg.PolynomialTreeRegressor(random_state=seed, **METHOD_OPTIONS[method]).fit(X, y)
    return model.predict(new), model.model_.coefficients


def cross_validate(fit, method, X, y, splitter):
    """The prediction for every row from the folds without it, and the mean size."""
    results = [
        (*fit(method, *fold, splitter.random_state), test) for *fold, test in generate_folds(X, y, splitter)
    ]
    predicted, sizes, rows = zip(*results, strict=True)
    return np.concatenate(predicted)[np.argsort(np.concatenate(rows))], np.mean(sizes)


def compute_calibration_error(probabilities, y):
    """Compute the mean gap between confidence and accuracy over five equally populated bins."""
    confidence, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    return np.mean(
        [abs(confidence[b].mean() - is_correct[b].mean()) for b in np.array_split(confidence.argsort(), 5)]
    )


def run_classes(options):
    for method in options.methods or ["grow", "paper", "tree", "logistic"]:
        means = []
        for name in options.sets or PAPER_DATASETS:
            X, labels = read_dataset(options.data / f"{name}.csv")
            y, runs = np.unique(labels, return_inverse=True)[1], []
            for seed in options.seeds:
                scores, size = cross_validate(
                    predict_classes, method, X, y, StratifiedKFold(10, shuffle=True, random_state=seed)
                )
                quality = (
                    [np.nan] * 2
                    if method in MIA_WIDTHS
                    else [log_loss(y, scores), compute_calibration_error(scores, y)]
                )
                runs.append([100 * np.mean(scores.argmax(axis=1) == y), size, *quality])
            means.append(np.mean(runs, axis=0))
            line = "accuracy {:.1f}  size {:3.0f}  log loss {:.3f}  calibration error {:.3f}".format(
                *means[-1]
            )
            print(f"{method:9} {name:18} {line}", flush=True)
        print(f"{method:9} {'mean':18} accuracy {np.mean(means, axis=0)[0]:.1f}\n")


def run_numbers(options):
    for method in options.methods or ["grow", "linear"]:
        scores = []
        for name in options.sets or sorted(path.stem for path in options.data.glob("*.csv")):
            X, y = read_dataset(options.data / f"{name}.csv")
            y = y.astype(float)
            splitter = KFold(min(10, len(y)), shuffle=True, random_state=options.seeds[0])
            predicted, size = cross_validate(predict_numbers, method, X, y, splitter)
            scores.append(r2_score(y, predicted))
            error = np.std((y - predicted) ** 2) / y.var() / np.sqrt(len(y))
            print(f"{method:9} {name:20} R² {scores[-1]:.4f} ± {error:.4f}  size {size:3.0f}", flush=True)
        print(f"{method:9} mean R² {np.mean(scores):.4f}\n")


def run_paper(options):
    """Threshold each polynomial at 1/2, as in the paper, with no calibration."""

    def measure_accuracy(system, X, y, train, test, rng):
        x = np.ascontiguousarray(Scaling.from_columns(X[train].T)(X.T))
        training_x, loss = x.take(train, axis=1), LogisticLoss(y[train].astype(float), np.ones(len(train)))
        *_, best = itertools.islice(system.generate_candidates(training_x, loss, rng), system.max_rounds + 1)
        is_correct = (system.build_tree(best, training_x, loss)(x) > 0) == y
        return 100 * is_correct[train].mean(), 100 * is_correct[test].mean(), best.size, best.term_count

    ridges = {"ordinary": 0.0, "regularized": 0.01, "bound": RIDGE_FROM_BOUND}
    for name, method in itertools.product(
        options.sets or PAPER_DATASETS, options.methods or ["ordinary", "regularized"]
    ):
        X, labels = read_dataset(options.data / f"{name}.csv")
        targets, counts = np.unique(labels, return_counts=True)
        rng = np.random.default_rng(options.seeds[0])
        # Of two classes, the rarer one is "yes".
        if len(targets) == 2:
            targets = targets[[counts.argmin()]]
        splits = StratifiedKFold(10, shuffle=True, random_state=options.seeds[0]).split(X, labels)
        system = Evolution(24, ridges[method])
        runs = np.array(
            [[measure_accuracy(system, X, labels == k, *split, rng) for k in targets] for split in splits]
        )
        training, held_out, size, terms = runs.mean(axis=(0, 1))
        baseline = np.mean([100 * np.mean(labels != k) for k in targets])
        print(
            f"{name:14} {method:12} training {training:.2f}  best trees {runs[..., 0].max(axis=0).mean():.2f}"
            f"  held out {held_out:.2f}  always no {baseline:.2f}"
            f"  nodes {size:.0f}  coefficients {terms:.0f}",
            flush=True,
        )


def run_speed(options):
    def time_call(action, *arguments):
        start = time.perf_counter()
        action(*arguments)
        return time.perf_counter() - start

    rng = np.random.default_rng(0)
    operators = GeneticOperators(rng.normal(size=(20, 500)), rng.normal(size=500), 0.01, 24, None)
    nodes = list(itertools.product(BASIS, operators.leaves, operators.leaves))
    operators.make_node(*nodes[0])
    elapsed = time_call(lambda: all(operators.make_node(*node) for node in nodes * 20))
    print(f"node fits a second at 500 rows: {20 * len(nodes) / elapsed:,.0f}")
    for method, settings in METHOD_OPTIONS.items():
        fit = pg.PolynomialTreeClassifier(**settings).fit
        fit(*read_dataset(options.data / "iris.csv"))  # loads the kernels
        for name in ("iris", "vehicle"):
            print(f"{method:6} {name}: {time_call(fit, *read_dataset(options.data / f'{name}.csv')):.2f} s")
        for rows in (1_000, 10_000, 100_000, 1_000_000):
            X = rng.uniform(size=(rows, 10))  # Friedman's first problem
            y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
            model = pg.PolynomialTreeRegressor(**settings)
            fitting = time_call(model.fit, X, y + rng.normal(size=rows))
            print(
                f"{method:6} {rows:9,} rows: fit {fitting:.2f} s, predict {time_call(model.predict, X):.4f} s"
            )


if __name__ == "__main__":
    parts = {"classes": run_classes, "numbers": run_numbers, "paper": run_paper, "speed": run_speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts, nargs="?", default="classes")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sets", nargs="+", help="file names without .csv")
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="`classes` averages over them")
    options = parser.parse_args()
    parts[options.part](options)
