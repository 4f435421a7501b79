"""Cross-validation: runs a method on all rows and, in lockstep, on folds that select the final round."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.polynomial.losses import LogisticLoss, Loss, select_rows
from probgram.polynomial.tree import Tree, compute_limits
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.seeds import make_rng
from probgram.runtime.timeout import call_with_deadline

FOLD_COUNT = 5
SUFFICIENT_HELD_OUT_ROWS = 2_000  # the remaining folds are skipped once this many rows are held out
MAX_SEARCH_ROWS = 10_000  # a longer table is subsampled
RARE_CLASS_FRACTION = 0.1  # a rarer class scales up both row counts, in inverse proportion
REGRESSION_TOLERANCE = 0.25  # standard errors by which the selected round may be worse than the best
CLASSIFICATION_TOLERANCE = 2.0  # the same for a class
MAX_RANGE_RATIO = 1e3  # of step values on all rows to those on the subsample, above which no refit is tried


class Method(Protocol):
    """A search for trees. Its candidates are opaque until `build_tree` converts one."""

    @property
    def max_rounds(self) -> int: ...

    @property
    def max_stalled_rounds(self) -> int | None:
        """Rounds without a lower held-out deviance before stopping; None if the method selects the size."""

    def generate_candidates(self, x: Floats, loss: Loss, rng: np.random.Generator) -> Iterator[Any]: ...

    def refit_candidate(self, candidate: Any, x: Floats, loss: Loss) -> Any: ...

    def build_tree(self, candidate: Any, x: Floats, loss: Loss) -> Tree: ...


@dataclass(frozen=True, eq=False)
class Split:
    """The rows that the search uses, and those among them that each fold holds out."""

    subsample: Indices
    folds: list[Indices]

    @classmethod
    def from_strata(cls, strata: Indices, rng: np.random.Generator) -> Split:
        row_count = len(strata)
        scale = max(RARE_CLASS_FRACTION * row_count / np.bincount(strata).min(), 1)
        subsample = rng.permutation(row_count)[: math.ceil(MAX_SEARCH_ROWS * scale)]
        by_stratum = subsample[np.argsort(strata[subsample], kind="stable")]
        required_folds = math.ceil(FOLD_COUNT * SUFFICIENT_HELD_OUT_ROWS * scale / len(subsample))
        folds = [by_stratum[fold::FOLD_COUNT] for fold in range(min(required_folds, FOLD_COUNT, row_count))]
        return cls(np.sort(subsample), folds)

    @property
    def held_out(self) -> Indices:
        return np.concatenate(self.folds)


@dataclass(frozen=True, eq=False)
class ValidatedTree:
    tree: Tree
    predictions: Floats  # out of fold, for the rows of `Split.held_out`
    timed_out: bool


class _Run:
    """One search, on a subset of the rows."""

    def __init__(
        self, method: Method, x: Floats, loss: Loss, rows: Indices, rng: np.random.Generator
    ) -> None:
        self.x, self.loss = x.take(rows, axis=1), select_rows(loss, rows)
        self._candidates = method.generate_candidates(self.x, self.loss, rng)
        self.candidate = next(self._candidates)

    def run_round(self) -> bool:
        """Return whether the candidate has changed."""
        previous = self.candidate
        self.candidate = next(self._candidates, previous)
        return self.candidate is not previous


def cross_validate(
    method: Method,
    x: Floats,
    loss: Loss,
    split: Split,
    seed: tuple[int, int],
    deadline: Deadline,
    report_progress: Callable[[float], None],
) -> ValidatedTree:
    """Fit the tree for one target. Each round gives a result, so the deadline may pass at any time."""
    training_rows = [np.setdiff1d(split.subsample, fold) for fold in split.folds] + [split.subsample]
    runs = [_Run(method, x, loss, rows, make_rng(*seed, i)) for i, rows in enumerate(training_rows)]
    *fold_runs, full_run = runs
    folds = [
        (run, np.clip(x.take(rows, axis=1), *compute_limits(run.x).T[..., None]))
        for run, rows in zip(fold_runs, split.folds, strict=True)
    ]
    held_out_loss = select_rows(loss, split.held_out)
    candidates, predictions, deviances = [], [], []
    timed_out, max_stalled = False, method.max_stalled_rounds
    for round_index in range(method.max_rounds + 1):
        if round_index:
            changes = [run.run_round() for run in runs if not deadline.has_expired]
            timed_out = len(changes) < len(runs)
            if timed_out or (max_stalled and not any(changes)):
                break
        candidates.append(full_run.candidate)
        outputs = [method.build_tree(run.candidate, run.x, run.loss)(test_x) for run, test_x in folds]
        predictions.append(np.concatenate(outputs))
        deviances.append(held_out_loss.compute_deviances(predictions[-1]))
        report_progress(round_index / method.max_rounds)
        if max_stalled and round_index - np.sum(deviances, axis=1).argmin() >= max_stalled:
            break
    selected = _select_round(np.array(deviances), loss) if max_stalled else -1
    tree = method.build_tree(candidates[selected], full_run.x, full_run.loss)
    if len(split.subsample) < len(loss.y):
        try:
            tree = call_with_deadline(
                deadline, _refit_on_all_rows, method, candidates[selected], tree, x, loss
            )
        except DeadlineExceeded:
            timed_out = True
    return ValidatedTree(tree, predictions[selected], timed_out)


def _select_round(deviances: Floats, loss: Loss) -> int:
    """Compare each round's held-out deviances, one per row, with the best round's, in standard errors.

    Regression takes the first round within tolerance. Classification takes the last one: a larger tree
    loses mostly by overconfidence, which calibration removes.
    """
    excess = deviances - deviances[deviances.sum(axis=1).argmin()]
    totals, standard_errors = excess.sum(axis=1), excess.std(axis=1) * math.sqrt(deviances.shape[1])
    if isinstance(loss, LogisticLoss):
        return int(np.flatnonzero(totals <= CLASSIFICATION_TOLERANCE * standard_errors)[-1])
    return int(np.argmax(totals <= REGRESSION_TOLERANCE * standard_errors))


def _refit_on_all_rows(method: Method, candidate: Any, tree: Tree, x: Floats, loss: Loss) -> Tree:
    """Refit the coefficients, unless an outlier outside the subsample makes the result worse."""
    limits = Tree.from_steps(x, tree.inputs, tree.coefficients).limits
    if not np.abs(limits).max() < MAX_RANGE_RATIO * np.abs(tree.limits).max():
        return tree
    refitted = method.build_tree(method.refit_candidate(candidate, x, loss), x, loss)
    return min(tree, refitted, key=lambda option: loss.compute_deviances(option(x)).sum())
