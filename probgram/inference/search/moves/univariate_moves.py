"""Moves that find a subexpression that is a curve of one argument, and fit the univariate library there.

Insertion and wrapper moves are greedy, and no single one leads from an approximation of, say, two
exponentials to the pair. But all small curves of one argument can be tried exhaustively.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import make_power, make_sum
from probgram.expression.cursor import Move
from probgram.expression.definitions import substitute_variables
from probgram.expression.tree import Formula
from probgram.inference.search.moves.decompositions import (
    Decomposition,
    draw_decompositions,
    generate_column_decompositions,
    generate_similarity_decompositions,
)
from probgram.inference.search.moves.univariate_library import (
    ARGUMENT_NAME,
    compute_curve_penalties,
    compute_penalty,
    fit_curves,
    list_curves,
)
from probgram.inference.search.moves.wrapper_moves import WrapperProposer
from probgram.inference.search.sensitivities import NodeSensitivities
from probgram.inference.search.subsample import Subsample
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.timeout import GRACE_SECONDS

MAX_PENALTY = 1e3  # nats; keeps differences finite for a subexpression outside the grammar
START_INDEX_COUNT = 1000  # each batch begins at a random one of the multistart's initial points


class _Subproblem(NamedTuple):
    """A decomposition as a regression on one column: target = direction * curve(u)."""

    decomposition: Decomposition
    u: Floats
    direction: Floats
    target: Floats
    saving: float  # the replaced terms' penalty, less the prefactor's and the argument's, in nats
    loss_decrease: float  # that the best curve could achieve, in nats


class UnivariateProposer:
    def __init__(
        self, sample: Subsample, wrapper_proposer: WrapperProposer, rng: np.random.Generator
    ) -> None:
        self._sample = sample
        self._config = sample.config
        self._scan_shapes = wrapper_proposer.scan_shapes
        self._rng = rng
        self._tried_indices: defaultdict[tuple[str, str], list[int]] = defaultdict(list)  # by decomposition

    def generate_moves(
        self, parent: NodeSensitivities, curve_count: int, deadline: Deadline
    ) -> Iterator[Move]:
        """Fit `curve_count` untried curves to the most promising subproblem, and yield the best few."""
        config = self._config
        decompositions = self._list_decompositions(parent)
        subproblems = [s for d in decompositions if (s := self._make_subproblem(parent, d))]
        if not subproblems or not curve_count:
            return
        subproblem = max(subproblems, key=partial(self._estimate_benefit, curve_count))
        decomposition = subproblem.decomposition
        tried_indices = self._tried_indices[decomposition.key]
        if not tried_indices:
            for power in (1.0, -1.0):
                yield from self._scan_shapes(parent, decomposition, power, config.univariate_move_count)
        sizes = config.univariate_library_sizes
        size = next((size for size in sizes if size >= len(tried_indices) + curve_count), sizes[-1])
        try:
            curves = list_curves(size, deadline.subtract_seconds(-GRACE_SECONDS))
        except DeadlineExceeded:
            return
        penalties = compute_curve_penalties(size, self._sample.problem.grammar.functions, config)
        max_penalty = subproblem.saving + subproblem.loss_decrease + config.univariate_penalty_margin
        is_eligible = penalties < max_penalty
        is_eligible[[i for i in tried_indices if i < size]] = False
        jitter = self._rng.lognormal(0, config.univariate_order_jitter, size)
        order = np.argsort(np.arange(1, size + 1) * jitter)
        indices = order[is_eligible[order]][:curve_count]
        tried_indices += indices.tolist()
        curves = [curves[i] for i in indices]
        for curve in self._select_best_curves(subproblem, curves, penalties[indices], deadline):
            yield partial(_substitute_curve, decomposition, curve)

    def _select_best_curves(
        self, subproblem: _Subproblem, curves: list[Formula], penalties: Floats, deadline: Deadline
    ) -> list[Formula]:
        """Fit `curves` in batches until `deadline`, and return those with the lowest penalized loss."""
        config = self._config
        _, u, direction, target, _, _ = subproblem
        results = []
        for start in range(0, len(curves), config.univariate_batch_size):
            if deadline.has_expired:
                break
            batch = slice(start, start + config.univariate_batch_size)
            start_index = int(self._rng.integers(START_INDEX_COUNT))
            losses, get_fitted_curve = fit_curves(curves[batch], u, direction, target, start_index, config)
            losses = losses + penalties[batch]
            best_indices = np.argsort(losses)[: config.univariate_move_count]
            results += [(losses[i], get_fitted_curve(i)) for i in best_indices if losses[i] < np.inf]
        return [curve for _, curve in sorted(results, key=itemgetter(0))[: config.univariate_move_count]]

    def _list_decompositions(self, parent: NodeSensitivities) -> list[Decomposition]:
        generators = [generate_similarity_decompositions(parent)]
        for sum_nodes in parent.sums:
            generators.append(generate_column_decompositions(sum_nodes))
            generators.append(draw_decompositions(sum_nodes, self._rng, self._config))
        distinct: dict[tuple[object, ...], Decomposition] = {}
        for decomposition in chain(*generators):
            if decomposition.argument:
                distinct.setdefault((*decomposition.nodes, decomposition.key), decomposition)
            if len(distinct) >= self._config.univariate_decomposition_count:
                break
        return list(distinct.values())

    def _estimate_benefit(self, curve_count: int, subproblem: _Subproblem) -> float:
        """Return the nats that `subproblem` may gain, with Gumbel noise so that the maximum is a draw."""
        visit_count = len(self._tried_indices[subproblem.decomposition.key]) / curve_count
        benefit = subproblem.saving + min(subproblem.loss_decrease, self._config.max_univariate_loss_decrease)
        return benefit - self._config.univariate_visit_penalty * visit_count + self._rng.gumbel()

    def _make_subproblem(self, parent: NodeSensitivities, decomposition: Decomposition) -> _Subproblem | None:
        """Return None if the target is too rough, as a function of the argument, for any curve to fit it."""
        config = self._config
        argument = make_sum(decomposition.argument)
        u = self._sample.evidence.compute_predictions(argument)
        contribution = parent.sum_contributions(decomposition.nodes)
        direction = decomposition.compute_direction(parent)
        target = parent.residuals + contribution
        roughness = _estimate_roughness(u, direction, target)
        residual_rms = _compute_rms(parent.residuals)
        smooth_roughness = config.smooth_curve_roughness / len(u) * _compute_rms(contribution)
        if not 0 < roughness < max(config.max_roughness_ratio * residual_rms, smooth_roughness):
            return None
        terms = decomposition.sum_nodes.cursor.terms
        saving = self._compute_penalty(make_sum(terms[i] for i in decomposition.term_indices))
        saving -= self._compute_penalty(make_sum([decomposition.prefactor]))
        saving -= self._compute_penalty(argument)
        loss_decrease = len(u) * math.log(max(residual_rms / (config.max_roughness_ratio * roughness), 1.0))
        return _Subproblem(decomposition, u, direction, target, saving, loss_decrease)

    def _compute_penalty(self, subexpression: Formula) -> float:
        if not subexpression.variables:
            return 0.0
        return min(compute_penalty(subexpression, self._sample.problem.grammar, self._config), MAX_PENALTY)


def _compute_rms(values: Floats) -> float:
    return math.sqrt(values @ values / len(values))


def _estimate_roughness(u: Floats, direction: Floats, target: Floats) -> float:
    """Estimate the noise level from each row's distance to the line through its two neighbours in `u`."""
    order = np.argsort(u)
    u, curve, variances = u[order], (target / direction)[order], direction[order] ** -2.0
    right_weights = np.nan_to_num((u[1:-1] - u[:-2]) / (u[2:] - u[:-2]), nan=0.5)
    left_weights = 1 - right_weights
    residuals = curve[1:-1] - left_weights * curve[:-2] - right_weights * curve[2:]
    residual_variances = variances[1:-1] + left_weights**2 * variances[:-2] + right_weights**2 * variances[2:]
    return math.sqrt(np.nansum(residuals**2 / residual_variances) / max(len(residuals), 1))


def _substitute_curve(decomposition: Decomposition, curve: Formula) -> Formula:
    bound_curve = substitute_variables(curve, {ARGUMENT_NAME: make_sum(decomposition.argument)})
    return decomposition.substitute_curve(make_power(bound_curve))
