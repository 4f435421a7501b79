"""Global optimization of a formula's named parameters, by multistart and basin hopping."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.bounded_solver import MAX_FINE_STEPS, BoundedSolver
from probgram.fitting.fit import Fit, make_infinite_bounds
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.modes import LOSS_TOLERANCE, MAX_LOSS_GAP, count_modes, find_distinct_optima
from probgram.fitting.origin_shift import OriginShift, find_distant_origins
from probgram.fitting.phases import find_periods, wrap_phases
from probgram.fitting.random_starts import StartSampler, is_periodic
from probgram.fitting.symmetry import canonicalize_parameters
from probgram.kernels.autodiff import BLOCK_SIZE
from probgram.model.likelihoods.base import Likelihood
from probgram.runtime.seeds import make_rng

DRAW_COUNT = 48  # starts drawn per round and nonlinear parameter
PERIODIC_DRAW_COUNT = 384  # the same for a periodic formula, which has many more local optima
DESCENT_COUNT = 6  # starts optimized per round and nonlinear parameter
PERIODIC_STALLED_ROUNDS = 2  # additional rounds without improvement that a periodic formula is allowed
MAX_ROUNDS = 30
COARSE_STEP_COUNT = 40  # of each descent
KEPT_COUNT = 3  # best local optima that are refined
REFINEMENT_ROW_COUNT = 4096  # rows on which they are compared
MAX_LOG_EVIDENCE_GAP = 50.0  # nats on those rows, beyond which a likelihood is discarded
INITIAL_GUESS_BONUS = 5.0  # nats by which another optimum must beat the one reached from the user's start
ABSORPTION_TEST_COUNT = 8  # random points at which the parameters must absorb a shift of origin


class ParameterHints(NamedTuple):
    """The user's initial values and bounds."""

    start: Floats  # shape (parameters,); NaN where none is given
    bounds: Floats  # shape (2, parameters): lower, then upper


def fit_multistart(evidence: MarginalLikelihood, formula: Formula, hints: ParameterHints) -> list[Fit]:
    """Fit `formula` under each likelihood of `evidence`, omitting the fits that are undefined."""
    rng = make_rng(0)
    order = rng.permutation(len(evidence.data))
    coarse, fine = (
        evidence.select_rows(np.sort(order[:size])) if size < len(order) else evidence
        for size in (BLOCK_SIZE, REFINEMENT_ROW_COUNT)
    )
    solver = BoundedSolver(evidence, formula, hints.bounds)
    hopping = _BasinHopping(solver, coarse.data, hints.start, rng)
    hopping.optima = _find_shifted_optima(solver, coarse, hints.start)
    for likelihood in coarse.likelihoods.values():
        hopping.add_optima(likelihood, max_stalled_rounds=0)
    if hopping.max_stalled_rounds or not len(hopping.optima):
        fits = hopping.refine_optima(coarse)
        for likelihood in [coarse.combine_fits(fits).likelihood] if fits else coarse.likelihoods.values():
            hopping.add_optima(likelihood, hopping.max_stalled_rounds if fits else MAX_ROUNDS)
    fits = hopping.refine_optima(fine)
    if not fits:
        return fits
    best = fine.combine_fits(fits)
    _, *others = find_distinct_optima(solver, fine, best, np.vstack(hopping.end_points), hints.start)
    if fine is not evidence:
        fits = _refit_plausible(solver, evidence, fits)
        others = [
            solver.fit_from_start(evidence, evidence.likelihoods[best.likelihood.name], other.parameters)
            for other in others
        ]
    return _add_modes(evidence, fits, others, bool(np.isnan(hints.start).all())) if fits else fits


def _refit_plausible(solver: BoundedSolver, evidence: MarginalLikelihood, fits: list[Fit]) -> list[Fit]:
    """Refit on all rows under those likelihoods that `fits` to a subset leave plausible."""
    best = max(fits, key=lambda fit: fit.log_evidence)
    threshold = best.log_evidence - MAX_LOG_EVIDENCE_GAP
    plausible_names = evidence.list_plausible_likelihoods(best)
    kept = [fit for fit in fits if fit.log_evidence >= threshold or fit.likelihood.name in plausible_names]
    fits = [
        solver.fit_from_start(evidence, evidence.likelihoods[fit.likelihood.name], fit.parameters)
        for fit in kept
    ]
    return [fit for fit in fits if fit.loss < math.inf]


def _add_modes(evidence: MarginalLikelihood, fits: list[Fit], others: list[Fit], is_free: bool) -> list[Fit]:
    """Count the modes under the best likelihood, and give each of `fits` the same factor.

    If the choice `is_free` of a user's start, the most probable of equally good optima is reported.
    """
    likelihood = evidence.combine_fits(fits).likelihood
    own = next(fit for fit in fits if fit.likelihood is likelihood)
    optima = [own, *(other for other in others if other.likelihood.name == likelihood.name)]
    ties = [fit for fit in optima if fit is own or (is_free and fit.loss < own.loss + LOSS_TOLERANCE)]
    chosen = max(ties, key=lambda fit: fit.log_evidence - (0.0 if fit is own else LOSS_TOLERANCE))
    counted = count_modes(evidence, chosen, [fit for fit in optima if fit is not chosen])
    gain = counted.log_evidence - own.log_evidence if math.isfinite(own.log_evidence) else 0.0
    return [counted if fit is own else replace(fit, log_evidence=fit.log_evidence + gain) for fit in fits]


def _find_shifted_optima(solver: BoundedSolver, evidence: MarginalLikelihood, start: Floats) -> Floats:
    """Find optima with each distant origin that the parameters absorb moved to its column's minimum."""
    formula, rng = solver.formula, make_rng(0)
    origins = find_distant_origins(evidence.data, formula) * (not solver.is_linear.all())
    unbounded = make_infinite_bounds(len(start))
    is_moved = np.zeros(len(start), dtype=bool)
    for index in np.flatnonzero(origins).tolist():
        shift = OriginShift(evidence, formula, np.where(np.arange(len(origins)) == index, origins, 0.0))
        points = StartSampler(formula, shift.data, unbounded, rng).draw_starts(ABSORPTION_TEST_COUNT)
        if shift.is_absorbed(points):
            is_moved |= np.any([np.abs(shift.compute_velocity(point)[0]) > 0 for point in points], axis=0)
        else:
            origins[index] = 0.0
    if not origins.any():
        return np.empty((0, len(start)))
    shift = OriginShift(evidence, formula, origins)
    shifted_solver = BoundedSolver(evidence, formula, np.where(is_moved, unbounded, solver.bounds))
    hopping = _BasinHopping(shifted_solver, shift.data, np.where(is_moved, np.nan, start), rng)
    likelihood = next(iter(evidence.likelihoods.values()))
    hopping.add_optima(likelihood, hopping.max_stalled_rounds)
    converted = np.empty_like(hopping.optima)
    for index, optimum in enumerate(hopping.optima):
        periods = find_periods(evidence.compiler, replace_parameter_values(formula, optimum), shift.data.x)
        converted[index] = wrap_phases(shift.convert_point(optimum), periods, solver.bounds)
    converted = np.clip(np.where(solver.is_linear, 0.0, converted), *solver.bounds)
    return converted[np.isfinite(converted).all(axis=1)]


class _BasinHopping:
    """Collects the local optima of one formula's loss on a few hundred rows."""

    def __init__(self, solver: BoundedSolver, data: Dataset, start: Floats, rng: np.random.Generator) -> None:
        self._solver, self._data, self._start, self._rng = solver, data, start, rng
        self._sampler = StartSampler(solver.formula, data, solver.bounds, rng)
        self._nonlinear = np.flatnonzero(~solver.is_linear)
        has_period = is_periodic(solver.formula)
        self._draw_count = len(self._nonlinear) * (PERIODIC_DRAW_COUNT if has_period else DRAW_COUNT) or 1
        extra_rounds = PERIODIC_STALLED_ROUNDS if has_period else 0
        self.max_stalled_rounds = max(len(self._nonlinear) - 1, 0) + extra_rounds
        self.optima: Floats = np.empty((0, len(start)))
        self.end_points = [self.optima]  # of all descents, including those of equal loss
        self._user_optimum = self.optima  # at most one row: the optimum reached from the user's start

    def add_optima(self, likelihood: Likelihood, max_stalled_rounds: int) -> None:
        """Hop until `max_stalled_rounds` consecutive rounds bring no improvement, and keep the best."""
        likelihood = likelihood.make_surrogate(self._data.y)
        points = self._draw_starts()
        if not np.isnan(self._start).all() and not len(self._user_optimum):
            user_starts = np.unique(np.where(np.isnan(self._start), points, self._start), axis=0)
            self._user_optimum = self._run_round(likelihood, user_starts, self.optima)[0][:1]
        points, losses = self._run_round(likelihood, points, np.vstack([self._user_optimum, self.optima]))
        stalled_count = 0
        for _ in range(MAX_ROUNDS):
            if stalled_count >= max_stalled_rounds:
                break
            loss_cutoff = losses.min(initial=math.inf) - LOSS_TOLERANCE
            starts = self._draw_starts(points[:KEPT_COUNT])
            points, losses = self._run_round(likelihood, starts, points[: 2 * KEPT_COUNT])
            stalled_count = 0 if losses.min(initial=math.inf) < loss_cutoff else stalled_count + 1
        self.optima = np.vstack([self.optima, points[:KEPT_COUNT]])

    def refine_optima(self, evidence: MarginalLikelihood) -> list[Fit]:
        """Fit the best optimum under each likelihood of `evidence` to full precision."""
        solver = self._solver
        best_fits = []
        for likelihood in evidence.likelihoods.values():
            points, coarse_losses = self._find_optima(
                likelihood, evidence.data, self.optima, COARSE_STEP_COUNT
            )
            fits = [solver.fit_from_start(evidence, likelihood, x) for x in self._user_optimum]
            for point, loss in zip(points[:KEPT_COUNT], coarse_losses, strict=False):
                if self._can_reach_best(likelihood, evidence.data, point, loss, fits):
                    fits.append(solver.fit_from_start(evidence, likelihood, point))
            losses = [fit.loss for fit in fits]
            # A start that diverges until a parameter is unidentifiable gets no bonus.
            if len(self._user_optimum) and fits[0].rank == len(self._start):
                losses[0] -= INITIAL_GUESS_BONUS
            keys = [(fit.log_evidence == -math.inf, loss) for fit, loss in zip(fits, losses, strict=True)]
            if fits and (best := fits[keys.index(min(keys))]).loss < math.inf:
                point = canonicalize_parameters(solver, likelihood, evidence, best.parameters, self._start)
                is_canonical = point is best.parameters
                best_fits.append(best if is_canonical else solver.fit_from_start(evidence, likelihood, point))
        return best_fits

    def _can_reach_best(
        self, likelihood: Likelihood, data: Dataset, point: Floats, loss: float, fits: list[Fit]
    ) -> bool:
        """Whether to refine `point`. A descent far behind `fits` ends once its steps cannot close the gap."""
        best_loss = min((fit.loss for fit in fits if fit.log_evidence > -math.inf), default=math.inf)
        gap = loss - best_loss
        if gap < MAX_LOG_EVIDENCE_GAP or len(data) < BLOCK_SIZE:  # on a short table every descent is cheap
            return True
        _, losses = self._solver.minimize_losses(
            likelihood, data, point[None], MAX_FINE_STEPS, gap / MAX_FINE_STEPS
        )
        return bool(losses[0] - best_loss < MAX_LOG_EVIDENCE_GAP)

    def _draw_starts(self, optima: Floats | None = None) -> Floats:
        """Draw random starts, most of which take some of their parameters from one of `optima`."""
        points = self._sampler.draw_starts(self._draw_count)
        if optima is not None and len(optima) and len(self._nonlinear):
            is_kept = self._rng.random(points.shape) < self._rng.uniform(0, 1, (len(points), 1))
            is_kept[np.arange(len(points)), self._rng.choice(self._nonlinear, len(points))] = False
            points = np.where(is_kept, self._rng.choice(optima, len(points)), points)
        # Linear parameters start at zero, where no cancellation affects their first solution.
        return np.where(self._solver.is_linear, np.clip(0.0, *self._solver.bounds), points)

    def _run_round(self, likelihood: Likelihood, starts: Floats, optima: Floats) -> tuple[Floats, Floats]:
        starts, _ = self._find_optima(likelihood, self._data, starts, 0)
        count = DESCENT_COUNT * len(self._nonlinear) or 1
        # The starts of lowest loss often share one basin, so half come from lower ranks.
        selected = np.vstack([starts[: math.ceil(count / 2)], starts[count : 5 * count : 8], optima])
        return self._find_optima(likelihood, self._data, selected, COARSE_STEP_COUNT)

    def _find_optima(
        self, likelihood: Likelihood, data: Dataset, starts: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        """Descend from each start. Return one point for each distinct finite loss, best first."""
        points, losses = self._solver.minimize_losses(likelihood, data, starts, steps)
        order = np.argsort(losses, kind="stable")[: np.isfinite(losses).sum()]
        if steps:
            self.end_points.append(points[losses < losses.min(initial=math.inf) + MAX_LOSS_GAP])
        order = order[np.diff(losses[order], prepend=-math.inf) > LOSS_TOLERANCE]
        return points[order], losses[order]
