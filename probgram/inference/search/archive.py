"""The formulas that one local search has fitted, and the selection of the next parent among them."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.cursor import Move
from probgram.expression.tree import Formula
from probgram.fitting.constrained import Program, compute_typical_noise
from probgram.fitting.fit import Fit
from probgram.inference.search.subsample import Subsample


class QueueItem(NamedTuple):
    """A fit to the weighted subsample. Its priority orders the search, and is no posterior score."""

    priority: float  # complexity plus the tempered loss, in nats; the lowest comes first
    sequence_number: int  # breaks ties
    complexity: float  # negative log prior plus the parameters' Occam penalty, in nats
    fit: Fit
    is_feasible: bool = True  # whether it satisfies the constraints; else `complexity` includes a penalty


class Archive:
    """Keeps a priority queue for each complexity bin, so that simple formulas become parents too."""

    def __init__(self, sample: Subsample, temperature: float) -> None:
        """The log evidence is divided by `temperature`, so above 1 a longer formula must gain more."""
        self.sample = sample
        self.items_by_key: dict[str, QueueItem] = {}  # by the formula's key
        self.best: QueueItem | None = None
        self.fit_count = 0
        self._config = sample.config
        self._temperature = temperature
        self._attempt_counts: Counter[str] = Counter()
        self._queues: dict[int, list[QueueItem]] = {}  # heaps, by complexity bin
        self._lowest_loss_items: dict[int, QueueItem] = {}  # by complexity bin
        self._parent_priorities: dict[tuple[int, int], list[float]] = {}  # by rank and rounded loss

    def try_move(
        self,
        move: Move,
        max_iterations: int | None = None,
        loss_cutoff: float = math.inf,
        force: bool = False,
    ) -> QueueItem | None:
        """Build, fit and store the formula of `move`. Return its item if it is new or has improved.

        `force` ignores `max_fit_attempts` and `max_clean_neg_log_prior`, for a start known to be good.
        """
        try:
            formula = move()
        except UNDEFINED_ERRORS:
            return None
        is_exhausted = self._attempt_counts[formula.key] >= self._config.max_fit_attempts
        if (is_exhausted and not force) or not formula.terms:
            return None
        self._attempt_counts[formula.key] += 1
        neg_log_prior = -self.sample.problem.log_prior(formula)
        if neg_log_prior > (self._config.max_neg_log_prior if force else self._get_max_neg_log_prior()):
            return None
        if max_iterations is None:
            max_iterations = self._config.move_iterations
        return self._store_fit(self.fit_formula(formula, max_iterations, loss_cutoff), neg_log_prior)

    def fit_formula(self, formula: Formula, max_iterations: int, loss_cutoff: float = math.inf) -> Fit:
        """Fit `formula` without storing it."""
        self.fit_count += 1
        return self.sample.fit_formula(formula, max_iterations, loss_cutoff)

    def _get_max_neg_log_prior(self) -> float:
        """On clean data an imitation would grow without end, and each step on it would take longer."""
        is_clean = self.best and self.sample.compute_relative_sigma(self.best.fit) < self._config.clean_sigma
        return self._config.max_clean_neg_log_prior if is_clean else self._config.max_neg_log_prior

    def _store_fit(self, fit: Fit, neg_log_prior: float) -> QueueItem | None:
        occam_penalty = -(fit.log_evidence + fit.loss) / self._temperature
        min_penalty = self._config.min_parameter_penalty * fit.rank
        complexity = neg_log_prior + max(occam_penalty, min_penalty)
        priority = complexity + fit.loss / self._temperature
        previous = self.items_by_key.get(fit.initial_formula.key)
        threshold = previous.priority - self._config.min_improvement if previous else math.inf
        if fit.log_evidence == -math.inf or not priority < threshold:
            return None
        violation = self._estimate_violation_loss(fit) / self._temperature
        if not (priority := priority + violation) < threshold:
            return None
        item = self.items_by_key[fit.initial_formula.key] = QueueItem(
            priority, self.fit_count, complexity + violation, fit, is_feasible=not violation
        )
        complexity_bin = int((neg_log_prior + min_penalty) / self._config.complexity_bin_width)
        heapq.heappush(self._queues.setdefault(complexity_bin, []), item)
        if fit.loss < self._lowest_loss_items.setdefault(complexity_bin, item).fit.loss:
            self._lowest_loss_items[complexity_bin] = item
        if self.best is None or priority < self.best.priority:
            self.best = item
        return item

    def _estimate_violation_loss(self, fit: Fit) -> float:
        """Estimate the loss that the constraints would add. It is finite, so that a child can mend it."""
        evidence, config = self.sample.evidence, self._config
        if not evidence.constraints:
            return 0.0
        grid = evidence.constraints.coarse
        violations = Program(evidence, fit).compute_violations(grid, fit.parameters)
        if not violations.any():
            return 0.0
        # Rows say little about a point beyond them, or about how to mend an undefined value.
        is_remote = grid.is_at_point | np.isinf(violations)
        remote, local = (violations[mask].max(initial=0.0) for mask in (is_remote, ~is_remote))
        squares = (np.array([remote, local]) / compute_typical_noise(evidence, fit)) ** 2
        losses = len(evidence.data) / 2 * np.log1p(squares / len(evidence.data))
        return float(min(losses[0], config.max_remote_violation_loss) + losses[1])

    def generate_parents(self, greedy_probability: float, rng: np.random.Generator) -> Iterator[QueueItem]:
        """Pop the best queued item with `greedy_probability`, else the best of a random, simple bin.

        While residuals far exceed the noise every added term lowers the priority, so a purely greedy
        search ends in a long approximation of the law.
        """
        config = self._config
        while bins := sorted(index for index, queue in self._queues.items() if queue):
            is_greedy = rng.random() < greedy_probability
            eligible_bins = [] if is_greedy else list(filter(self._is_nondominated, bins))
            if eligible_bins:
                complexities = np.array(eligible_bins) * config.complexity_bin_width
                odds = np.exp(-complexities / config.complexity_scale)
                complexity_bin = eligible_bins[rng.choice(len(odds), p=odds / odds.sum())]
            else:
                complexity_bin = min(bins, key=lambda index: self._queues[index][0])
            item = heapq.heappop(self._queues[complexity_bin])
            is_current = self.items_by_key[item.fit.initial_formula.key] is item
            if is_current and self._admit_parent(item):
                yield item

    def sample_pareto_front(self, rng: np.random.Generator) -> QueueItem:
        """Draw from the front of loss against complexity, favouring simple items and large loss decreases."""
        front: list[QueueItem] = []
        for _, item in sorted(self._lowest_loss_items.items()):
            if not front or item.fit.loss < front[-1].fit.loss:
                front.append(item)
        loss_decreases = -np.diff([item.fit.loss for item in front], prepend=front[0].fit.loss + 1)
        simplicities = np.exp([-item.complexity / self._config.complexity_scale for item in front])
        odds = np.sqrt(loss_decreases) * simplicities
        return front[rng.choice(len(front), p=odds / odds.sum())]

    def _is_nondominated(self, complexity_bin: int) -> bool:
        """Whether the bin's next item has a lower loss than any fit in the much simpler bins."""
        loss = self._queues[complexity_bin][0].fit.loss
        last_bin = complexity_bin - self._config.dominance_bin_gap
        return all(loss < item.fit.loss for i, item in self._lowest_loss_items.items() if i <= last_bin)

    def _admit_parent(self, item: QueueItem) -> bool:
        """Record `item`, and return whether it is among the first forms of its curve, or the best one."""
        curve_key = (item.fit.rank, round(item.fit.loss / self._config.equivalent_loss_resolution))
        priorities = self._parent_priorities.setdefault(curve_key, [])
        is_early = len(priorities) < self._config.max_equivalent_form_count
        is_best = item.priority < min(priorities, default=math.inf) - self._config.equivalent_form_margin
        priorities.append(item.priority)
        return is_early or is_best
