"""Fits a polynomial model to a user's table."""

import math
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.data.dataset import Dataset
from probgram.polynomial.calibration import compute_log_probabilities, fit_calibration
from probgram.polynomial.evolution import Evolution
from probgram.polynomial.growth import Growth
from probgram.polynomial.labels import encode_labels
from probgram.polynomial.losses import LogisticLoss, Loss, SquaredLoss
from probgram.polynomial.model import PolynomialModel
from probgram.polynomial.nodes import RIDGE_FROM_BOUND
from probgram.polynomial.scaling import Scaling
from probgram.polynomial.validation import Method, Split, ValidatedTree, cross_validate
from probgram.runtime.clock import Clock
from probgram.runtime.errors import InputError, make_unknown_name_error
from probgram.runtime.progress import Progress
from probgram.runtime.seeds import Seed, make_rng, resolve_seed

DEFAULT_RIDGE = 0.01  # the paper's k
MAX_NODES = 200  # the limit of `max_nodes`


@dataclass(frozen=True)
class PolynomialConfig:
    """The options of the estimators and the command; `PolynomialTreeRegressor` documents each."""

    method: str = "grow"
    max_nodes: int | None = None
    ridge: float | str = DEFAULT_RIDGE
    max_time: float | None = None
    seed: Seed = None
    progress: bool = False
    missing: str = "drop"

    def make_method(self, column_count: int) -> Method:
        # Each column needs a node, so a wide table gets more of them.
        max_nodes = min(max(24, column_count + 12), 100) if self.max_nodes is None else self.max_nodes
        if not (isinstance(max_nodes, Integral) and 1 <= max_nodes <= MAX_NODES):
            raise InputError(
                t"{'max_nodes':option} must be an integer from 1 to {MAX_NODES}, not {max_nodes!r}."
            )
        if self.ridge != "bound" and not (isinstance(self.ridge, Real) and 0 <= self.ridge < math.inf):
            raise InputError(f"ridge must be a non-negative number or 'bound', not {self.ridge!r}.")
        if self.method == "paper":
            return Evolution(max_nodes, RIDGE_FROM_BOUND if self.ridge == "bound" else float(self.ridge))
        if self.method != "grow":
            raise make_unknown_name_error("method", self.method, ["grow", "paper"])
        if self.ridge != DEFAULT_RIDGE:
            raise InputError("ridge is a setting of the method 'paper'. Choose that method, or omit ridge.")
        return Growth(max_nodes)


def fit_regression_model(
    X: Any, y: Any, config: PolynomialConfig, sample_weight: Any = None
) -> PolynomialModel:
    """Fit one tree to a numeric target."""
    clock = Clock(config.max_time)
    data = Dataset.from_user_input(X, y, sample_weight=sample_weight, missing=config.missing)
    weights = _normalize_weights(data, config)
    scaling, target_scaling = Scaling.from_columns(data.x), Scaling.from_columns(data.y[None])
    loss = SquaredLoss(target_scaling(data.y[None])[0], weights)
    (result,), held_out = _fit_trees(scaling(data.x), [loss], np.zeros(len(data), np.intp), config, clock)
    observed, average = loss.y[held_out], partial(np.average, weights=weights[held_out])
    variance = average((observed - average(observed)) ** 2)
    r_squared = float(1 - average((observed - result.predictions) ** 2) / (variance or 1))
    tree = result.tree.rescale_output(target_scaling.scales[0], target_scaling.centres[0])
    return PolynomialModel(
        data.names,
        data.target,
        None,
        scaling,
        (tree,),
        r_squared,
        result.timed_out,
        data.encoding,
        data.dropped,
    )


def fit_classification_model(
    X: Any, y: Any, config: PolynomialConfig, sample_weight: Any = None
) -> PolynomialModel:
    """Fit one-versus-rest trees, and calibrate them on held-out rows."""
    clock = Clock(config.max_time)
    data, classes = encode_labels(X, y, sample_weight=sample_weight, missing=config.missing)
    weights = _normalize_weights(data, config)
    scaling = Scaling.from_columns(data.x)
    labels = data.y.astype(np.intp)
    modelled_labels = [1] if len(classes) == 2 else range(len(classes))
    losses: list[Loss] = [LogisticLoss((labels == label).astype(float), weights) for label in modelled_labels]
    results, held_out = _fit_trees(scaling(data.x), losses, labels, config, clock)
    scores = np.array([result.predictions for result in results])
    slopes, offsets = fit_calibration(scores, labels[held_out], weights[held_out])
    trees = tuple(r.tree.rescale_output(a, b) for r, a, b in zip(results, slopes, offsets, strict=True))
    predicted = compute_log_probabilities(slopes[:, None] * scores + offsets[:, None]).argmax(axis=0)
    accuracy = float(np.average(predicted == labels[held_out], weights=weights[held_out]))
    timed_out = any(result.timed_out for result in results)
    return PolynomialModel(
        data.names, data.target, classes, scaling, trees, accuracy, timed_out, data.encoding, data.dropped
    )


def _normalize_weights(data: Dataset, config: PolynomialConfig) -> Floats:
    """Scale the weights to a mean of 1, so that only their ratios matter."""
    if data.sample_weight is None or not np.ptp(data.sample_weight):
        return np.ones(len(data))
    if config.method == "paper":
        raise InputError(t"The method 'paper' weights all rows equally. Omit {'sample_weight':option}.")
    weights = data.sample_weight / data.sample_weight.max()
    return weights / weights.mean()


def _fit_trees(
    x: Floats, losses: list[Loss], strata: Indices, config: PolynomialConfig, clock: Clock
) -> tuple[list[ValidatedTree], Indices]:
    """Return a tree for each loss, and the indices of the held-out rows."""
    method = config.make_method(len(x))
    seed = resolve_seed(config.seed)
    results: list[ValidatedTree] = []
    with (
        clock.start_run(partial(_load_kernels, config.method), config.progress) as deadline,
        Progress("Polynomial tree", config.progress) as progress,
    ):

        def report_progress(fraction: float) -> None:
            label = f"class {len(results) + 1}" if len(losses) > 1 else ""
            progress.update((len(results) + fraction) / len(losses), label)

        split = Split.from_strata(strata, make_rng(seed))
        for index, loss in enumerate(losses):
            tree_deadline = deadline.take_fraction(1 / (len(losses) - index))
            results.append(
                cross_validate(method, x, loss, split, (seed, index), tree_deadline, report_progress)
            )
    return results, split.held_out


@cache
def _load_kernels(method_name: str) -> None:
    """Run one round on a tiny table, so that compilation does not count against `max_time`."""
    method = PolynomialConfig(method_name).make_method(2)
    rng = make_rng(0)
    x = rng.normal(size=(2, 20))
    loss = SquaredLoss(x[0], np.ones(x.shape[1]))
    candidates = method.generate_candidates(x, loss, rng)
    next(candidates)
    method.build_tree(next(candidates), x, loss)(x)
