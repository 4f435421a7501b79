"""Moves that keep an argument u, which the formula already has, and wrap it in another curve.

The terms that depend on u, be they a series, a ratio or the wrong function, are replaced by u**k times a
shape of u. One scan tests every k, shape and scale.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import UNDEFINED_ERRORS, make_power, make_sum, make_term
from probgram.expression.cursor import Move, make_free_product
from probgram.expression.tree import Formula, Free
from probgram.inference.search.moves.decompositions import Decomposition, draw_decompositions
from probgram.inference.search.scan import PenalizedValues, ScanResult, ScanSite, TermMatrix
from probgram.inference.search.sensitivities import NodeSensitivities
from probgram.inference.search.shapes import (
    OSCILLATIONS,
    WRAPPER_SHAPES,
    Shape,
    compute_statistics,
    list_default_shapes,
)
from probgram.inference.search.subsample import Subsample

ARGUMENT_POWERS = (1.0, 1.0, 1.0, 1.0, -1.0, 2.0, 0.5)  # one is drawn to make u; repeats are weights
MULTIPLIER_POWERS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5)  # k


class WrapperProposer:
    def __init__(self, sample: Subsample) -> None:
        grammar = sample.problem.grammar
        self._config = sample.config
        self._shapes = [shape for shape in WRAPPER_SHAPES if shape.is_allowed(grammar)]
        self._shapes += list_default_shapes(grammar)
        # A curve is a shape at one of its scales.
        self._curve_shapes = [shape for shape in self._shapes for _ in shape.scales]
        scales = [scale for shape in self._shapes for scale in shape.scales]
        self._statistic_indices, self._multiples = map(np.array, zip(*scales, strict=True))
        is_oscillation = [shape in OSCILLATIONS for shape in self._curve_shapes]
        self._penalties = np.where(is_oscillation, self._config.wrapper_oscillation_penalty, 0.0)

    def generate_moves(
        self, parent: NodeSensitivities, move_count: int, rng: np.random.Generator
    ) -> Iterator[Move]:
        """Yield up to `move_count` moves for each of a few random decompositions."""
        decompositions = [d for nodes in parent.sums for d in draw_decompositions(nodes, rng, self._config)]
        for i in rng.permutation(len(decompositions))[: self._config.wrapper_decomposition_count]:
            power = ARGUMENT_POWERS[rng.integers(len(ARGUMENT_POWERS))]
            yield from self.scan_shapes(parent, decompositions[i], power, move_count)

    def scan_shapes(
        self, parent: NodeSensitivities, decomposition: Decomposition, power: float, move_count: int
    ) -> Iterator[Move]:
        """Yield the best `move_count` curves of the argument of `decomposition`, raised to `power`."""
        config = self._config
        try:
            argument = make_sum([make_power(make_sum(decomposition.argument), power)])
        except UNDEFINED_ERRORS:
            return
        if not argument.variables:
            return
        u = parent.sample.evidence.compute_predictions(argument)
        scales = self._multiples / compute_statistics(u)[self._statistic_indices]
        values = self._evaluate_curves(np.outer(scales, u))
        contribution = parent.sum_contributions(decomposition.nodes)
        direction = decomposition.compute_direction(parent)
        nuisance = parent.select_nuisance_directions(decomposition.nodes, contribution)
        target = parent.residuals + contribution

        # The key is k, or None for a constant added to the curve.
        offset_site = ScanSite(direction, target, np.vstack([nuisance, direction]))
        sites: dict[float | None, ScanSite] = {None: offset_site}
        for k in MULTIPLIER_POWERS:
            if k.is_integer() or u.min() > 0:
                sites[k] = ScanSite(direction * u**k, target, nuisance)
        matrix = TermMatrix.from_values(PenalizedValues(values, self._penalties))
        site_results = matrix.scan_sites(list(sites.values()), config.wrapper_oversampling * move_count)
        penalties = {None: config.wrapper_offset_penalty, 0.0: 0.0}
        options = [
            (result.penalized_loss + penalties.get(k, config.wrapper_power_penalty), k, result)
            for k, results in zip(sites, site_results, strict=True)
            for result in results
        ]
        best_results: dict[tuple[Shape, float | None], ScanResult] = {}
        for _, multiplier_power, result in sorted(options, key=itemgetter(0)):
            best_results.setdefault((self._curve_shapes[result.term_index], multiplier_power), result)

        def build_formula(shape: Shape, k: float | None, result: ScanResult) -> Formula:
            _, index, coefficient = result
            curve = shape.apply_to(argument.terms, float(scales[index]))
            if k is not None:
                curve = make_free_product(coefficient, make_power(argument, k), curve)
                return decomposition.substitute_curve(curve)
            offset = direction @ (target - coefficient * direction * values[index]) / (direction @ direction)
            shifted_curve = make_sum([make_free_product(coefficient, curve), make_term(Free(offset))])
            return decomposition.substitute_curve(make_power(shifted_curve))

        for key, result in itertools.islice(best_results.items(), move_count):
            yield partial(build_formula, *key, result)

    def _evaluate_curves(self, values: Floats) -> Floats:
        """Overwrite each curve's scaled argument, a row of `values`, with the curve's values."""
        start = 0
        for shape in self._shapes:
            stop = start + len(shape.scales)
            values[start:stop] = shape.compute_values(values[start:stop])
            start = stop
        return values
