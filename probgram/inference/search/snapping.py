"""Fixes a fitted formula's parameters at numbers such as 2, 1/2 or 1/(2*pi) where that scores higher.

Nearness only proposes a number. Prior times evidence decides.
"""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from probgram.expression.centering import generate_centerings
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_power,
    make_product,
    make_sum,
    make_term,
    replace_coefficient,
)
from probgram.expression.cursor import Move, walk_sums
from probgram.expression.normalization import generate_bracket_normalizations, generate_simplifications
from probgram.expression.parameters import (
    fix_parameter,
    get_parameter_values,
    index_parameters,
    list_parameters,
)
from probgram.expression.rewrites import generate_rewrites
from probgram.expression.tree import Formula, Free
from probgram.fitting.fit import Fit
from probgram.grammar.scientific import EXPONENTS, FIXED_MAGNITUDES
from probgram.inference.forward.base import FitConfig
from probgram.inference.problem import Candidate, Problem

MAX_SNAP_DISTANCE = 5.0  # standard errors from a parameter to a number worth trying
SNAPS_PER_STEP = 3  # the most promising ones, tried until one raises the score
EXPONENT_SNAP_BONUS = 2.0  # nats: a fixed exponent is likelier than a fixed coefficient
MIN_RATIO_SNAP_GAIN = 1.0  # nats
MAX_PARAMETRIZATIONS = 6
MAX_REWRITE_STEPS = 8
MAX_REWRITE_LOSS_INCREASE = 5.0  # nats, beyond which a rewritten formula is another curve
SAME_LOSS_TOLERANCE = 0.01  # nats
REWRITE_GAIN, REWRITE_GAIN_PER_PARAMETER = 3.0, 2.0  # nats that a simpler form is expected to gain
SNAPPING_FIT = FitConfig(max_steps=30, tolerance=1e-4)


class _Snap(NamedTuple):
    gain: float  # the expected increase of the score
    parameter_index: int
    value: float


class _SnapTable:
    """Numbers with their prior probabilities. Zero, which removes a term or factor, has no penalty."""

    def __init__(self, probabilities: Mapping[float, float]) -> None:
        self._values = np.array([0.0, *probabilities])
        self._neg_log_priors = -np.log([1.0, *probabilities.values()])

    def find_nearest(self, value: float, error: float) -> tuple[float, float]:
        """Find the expected gain of fixing a parameter at the most probable number, and that number."""
        distances = (self._values - value) / error
        penalties = distances**2 / 2 + self._neg_log_priors
        best = int(np.argmin(penalties))
        gain = math.log1p((1 + abs(value)) / error) - penalties[best]
        return (gain if abs(distances[best]) < MAX_SNAP_DISTANCE else -math.inf), float(self._values[best])


_EXPONENTS = _SnapTable(EXPONENTS)
_COEFFICIENTS = _SnapTable({sign * size: p for size, p in FIXED_MAGNITUDES.items() for sign in (1.0, -1.0)})


class ConstantSnapper:
    """Keeps every candidate that it scores, since the less probable ones are alternatives too."""

    def __init__(self, problem: Problem, nonnegative_columns: Collection[str]) -> None:
        # Under arbitrary units the first fixed number costs the most, which would stop a greedy sequence.
        problem = replace(problem, has_plain_prior=True)
        self._problems = {name: problem.restrict_likelihoods([name]) for name in problem.evidence.likelihoods}
        self._log_prior = problem.log_prior
        self._nonnegative_columns = nonnegative_columns
        self.candidates: dict[str, Candidate] = {}  # by key; each is scored under one likelihood

    def snap_parameters(self, parent: Candidate, is_thorough: bool) -> None:
        """With `is_thorough`, also try the other parametrizations and the ratios of coefficients."""
        start = self._simplify_form(self._score_move(lambda: parent.formula, parent) or parent)
        moves = itertools.islice(
            itertools.chain(
                generate_centerings(start.formula), generate_bracket_normalizations(start.formula)
            ),
            MAX_PARAMETRIZATIONS if is_thorough else 0,
        )
        starts = [start, *filter(None, (self._score_move(move, parent) for move in moves))]
        best = max(map(self._snap_values, starts), key=attrgetter("score"))
        self._simplify_form(self._snap_ratios(best) if is_thorough else best, is_final=True)

    def _score_move(self, move: Move, parent: Candidate) -> Candidate | None:
        """Score the move's formula under the parent's likelihood, unless it is known to fit as well."""
        try:
            formula = move()
        except UNDEFINED_ERRORS:
            return None
        known = self.candidates.get(formula.key)
        if self._log_prior(formula) == -math.inf:
            return None
        if known and known.fit.loss < parent.fit.loss + SAME_LOSS_TOLERANCE:
            return known
        candidate = self._problems[parent.fit.likelihood.name].score(formula, SNAPPING_FIT)
        if candidate.score > (known.score if known else -math.inf):
            self.candidates[formula.key] = candidate
        return self.candidates.get(formula.key)

    def _apply_first_improvement(self, moves: Iterator[Move], parent: Candidate) -> Candidate | None:
        children = filter(None, (self._score_move(move, parent) for move in moves))
        return next((child for child in children if child.score > parent.score), None)

    def _snap_values(self, candidate: Candidate) -> Candidate:
        """Fix one parameter at a time, the most promising first, while the score rises."""
        snaps = sorted(_propose_snaps(candidate.fit), key=lambda snap: -snap.gain)[:SNAPS_PER_STEP]
        moves = (
            partial(fix_parameter, candidate.formula, snap.parameter_index, snap.value) for snap in snaps
        )
        better = self._apply_first_improvement(moves, candidate)
        return self._snap_values(better) if better else candidate

    def _snap_ratios(self, candidate: Candidate) -> Candidate:
        better = self._apply_first_improvement(_propose_ratio_snaps(candidate.fit), candidate)
        return self._snap_ratios(better) if better else candidate

    def _simplify_form(self, candidate: Candidate, is_final: bool = False) -> Candidate:
        """Find the equivalent form with the highest prior, by steepest ascent."""
        formula = candidate.formula
        for _ in range(MAX_REWRITE_STEPS):
            min_log_prior = self._log_prior(formula) + 1e-9
            forms = [
                form
                for form in self._generate_rewrites(formula, is_final)
                if self._log_prior(form) > min_log_prior
                and len(get_parameter_values(form)) <= len(candidate.fit.parameters)
            ]
            if not forms:
                break
            formula = max(forms, key=self._log_prior)
        simpler = self._score_move(lambda: formula, candidate)
        is_same_curve = simpler and simpler.fit.loss < candidate.fit.loss + MAX_REWRITE_LOSS_INCREASE
        return simpler if simpler and is_same_curve else candidate

    def _generate_rewrites(self, formula: Formula, is_final: bool) -> Iterator[Formula]:
        final_moves = generate_simplifications(formula, self._nonnegative_columns) if is_final else ()
        for move in (*generate_rewrites(formula, self._nonnegative_columns), *final_moves):
            with contextlib.suppress(*UNDEFINED_ERRORS):
                yield move()


def estimate_snapping_gain(fit: Fit) -> float:
    """Estimate the nats by which snapping and rewriting could raise the score."""
    snap_gain = sum(max(snap.gain, 0.0) for snap in _propose_snaps(fit))
    return REWRITE_GAIN + REWRITE_GAIN_PER_PARAMETER * len(fit.parameters) + snap_gain / 2


def _get_finite_errors(fit: Fit) -> list[float]:
    resolution = 1e-13 * np.abs(fit.parameters) + 1e-300
    return np.clip(np.nan_to_num(fit.errors, nan=np.inf), resolution, 1e300).tolist()


def _propose_snaps(fit: Fit) -> Iterator[_Snap]:
    errors = _get_finite_errors(fit)
    for index, parameter in enumerate(list_parameters(fit.formula)):
        table, bonus = (_EXPONENTS, EXPONENT_SNAP_BONUS) if parameter.is_exponent else (_COEFFICIENTS, 0.0)
        gain, value = table.find_nearest(parameter.value, errors[index])
        if gain > -math.inf:
            yield _Snap(gain + bonus, index, value)


def _propose_ratio_snaps(fit: Fit) -> Iterator[Move]:
    """Two coefficients of one sum that are not simple numbers may still have a simple ratio."""
    values = fit.parameters.tolist()
    relative_errors = [
        error / (value or 1.0) for error, value in zip(_get_finite_errors(fit), values, strict=True)
    ]
    for cursor, indexed in zip(walk_sums(fit.formula), walk_sums(index_parameters(fit.formula)), strict=True):
        free_terms = [
            (term_index, int(part.coefficient))
            for term_index, part in enumerate(indexed.terms)
            if type(part.coefficient) is Free and values[int(part.coefficient)]
        ]
        for (i, first), (j, second) in itertools.permutations(free_terms, 2):
            ratio = values[second] / values[first]
            a, b = relative_errors[first], relative_errors[second]
            relative_variance = max(a * a + b * b - 2 * a * b * fit.correlations[first, second], 1e-26)
            gain, value = _COEFFICIENTS.find_nearest(ratio, abs(ratio) * math.sqrt(relative_variance) or 1.0)
            if gain > MIN_RATIO_SNAP_GAIN and abs(value) >= 1:
                pair = make_sum(
                    [replace_coefficient(cursor.terms[i], 1.0), replace_coefficient(cursor.terms[j], value)]
                )
                yield partial(
                    cursor.replace_terms,
                    [i, j],
                    make_product(make_term(Free(values[first])), make_power(pair)),
                )
