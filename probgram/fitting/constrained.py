"""Conditions a fit on constraints: its optimum moves inside them, and its evidence keeps the part that is.

All steps are in whitened coordinates, where Laplace's approximation is a standard normal distribution.
Constraints are linearized there by finite differences of their margins.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
lazy from scipy.optimize import nnls

from probgram.data.columns import Floats
from probgram.expression.grouping import update_shared_values
from probgram.expression.parameters import replace_parameter_values
from probgram.fitting.conditioning import factorize_jacobian
from probgram.fitting.fit import Fit
from probgram.fitting.grouped_fit import GroupedFit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import ConditionalPosterior
from probgram.fitting.projection import evaluate_points
from probgram.fitting.quasi_random import make_uniforms
from probgram.kernels.autodiff import build_node_table
from probgram.model.constraints.grid import EQUALITY_TOLERANCE, INEQUALITY_TOLERANCE, ConstraintGrid

# In standard errors.
DIFFERENCE_STEP = 1e-3
CLEARANCE = 0.01  # from an inequality's boundary, so that it also holds between the grid's points
MIN_STEP = 1e-4  # below which an optimization has converged
MIN_RELATIVE_SLOPE = 1e-3  # of a margin's slope, below which what the equalities leave is an artifact
NEGLIGIBLE_FRACTION = 1e-10  # of a standard error, that is left when a step cancels a parameter
MAX_PROJECTION_STEPS = 12
# Of a larger grid only some rows are linearized: a sample, and in each step some that are violated.
MAX_WHOLE_ROW_COUNT, WORKING_ROW_COUNT, ADDED_ROW_COUNT = 1500, 300, 100
MAX_HALVINGS = 4
EVIDENCE_DRAW_COUNT = 32


class ConditionedFit(NamedTuple):
    fit: Fit  # the same object if its optimum satisfies the constraints
    log_factor: float  # by which they multiply the evidence; -inf if no parameters satisfy them
    violated_index: int | None = None  # of the constraint that the free optimum violates most


class Program:
    """One formula's margins as a function of its parameters."""

    def __init__(self, evidence: MarginalLikelihood, fit: Fit) -> None:
        self._tape = evidence.compiler.compile_tape(fit.initial_formula)
        self._nodes = build_node_table(self._tape)

    def compute_margins(self, grid: ConstraintGrid, points: Floats) -> Floats:
        """Return shape (points, rows), for parameter vectors in the rows of `points`."""
        return grid.compute_margins(
            evaluate_points(self._tape, self._nodes, np.ascontiguousarray(points), grid.x)
        )

    def compute_violations(self, grid: ConstraintGrid, parameters: Floats) -> Floats:
        return grid.compute_violations(self.compute_margins(grid, parameters[None]))[0]


@np.errstate(all="ignore")
def condition_fit(
    evidence: MarginalLikelihood, fit: Fit, grids: list[ConstraintGrid], max_steps: int
) -> ConditionedFit:
    """Satisfy each of `grids` in turn, the coarse one first, and then compute the evidence's factor.

    `max_steps` limits the steps along the first grid's boundary. Onto the others it is only projected.
    """
    program = Program(evidence, fit)
    posterior = first = LocalPosterior(evidence, fit, program)
    violated_index = None
    for grid in grids:
        violations = program.compute_violations(grid, posterior.fit.parameters)
        if violations.any():
            if violated_index is None:
                violated_index = int(grid.constraint_indices[violations.argmax()])
            can_move = violations.max() < math.inf and len(fit.parameters)
            if not (
                can_move
                and (optimum := _minimize_within(posterior, grid, max_steps if grid is grids[0] else 0))
            ):
                return ConditionedFit(fit, -math.inf, violated_index)
            posterior = optimum
    log_factor = posterior.compute_log_ratio(grids[0])
    if posterior is not first:
        log_factor += posterior.fit.log_evidence - _refit_at(evidence, fit, fit.parameters).log_evidence
    return ConditionedFit(posterior.fit, log_factor if log_factor < math.inf else -math.inf, violated_index)


def satisfies_constraints(evidence: MarginalLikelihood, fit: Fit) -> bool:
    constraints = evidence.constraints
    return not (
        constraints
        and Program(evidence, fit)
        .compute_violations(constraints.get_dense_grid(fit.formula), fit.parameters)
        .any()
    )


class Linearization(NamedTuple):
    """The margins near one point, in coordinates that satisfy the equalities."""

    correction: Floats  # maps the equalities' margins to the shortest step that cancels them
    basis: Floats  # orthonormal columns that span the steps along the equalities
    singular_values: Floats  # of the equalities' slopes: their standard errors, in the target's unit


class LocalPosterior:
    """Laplace's approximation around the parameters of `fit`, which need not be a free optimum."""

    def __init__(self, evidence: MarginalLikelihood, fit: Fit, program: Program | None = None) -> None:
        self.evidence, self.fit = evidence, fit
        self.program = program or Program(evidence, fit)

    @cached_property
    def _conditional(self) -> ConditionalPosterior:
        return ConditionalPosterior(self.evidence, self.fit)

    @property
    def level(self) -> float:
        return self._conditional.level

    @cached_property
    def root(self) -> Floats:
        """Of the covariance."""
        return self.level * self._conditional.covariance_root

    @cached_property
    def peak(self) -> Floats:
        """The Gauss-Newton step to the optimum without constraints."""
        factors = factorize_jacobian(self.evidence, self.fit)
        whitened = factors[:, :-1] @ (self.root / self.fit.parameter_units[:, None])
        return whitened.T @ factors[:, -1] * self.fit.likelihood.information / self.level**2

    def project_step(self, grid: ConstraintGrid, target: Floats) -> Floats | None:
        """Find parameters that satisfy `grid` and the user's bounds, near the whitened point `target`."""
        point, step = self.fit.parameters, np.zeros(len(target))
        violations = self.program.compute_violations(grid, point)
        rows = _thin_indices(np.arange(len(violations)), WORKING_ROW_COUNT)
        for _ in range(MAX_PROJECTION_STEPS):
            working_grid = grid
            if len(violations) > MAX_WHOLE_ROW_COUNT:
                violated = np.flatnonzero(violations)
                rows = np.union1d(
                    rows, _thin_indices(violated[np.argsort(-violations[violated])], ADDED_ROW_COUNT)
                )
                working_grid = grid.select_rows(rows)
            if (change := self._solve_linearized(working_grid, point, target - step)) is None:
                return None
            for _ in range(MAX_HALVINGS):
                point = np.clip(self.fit.parameters + self.root @ (step + change), *self.fit.bound_array)
                point[np.abs(point) < NEGLIGIBLE_FRACTION * np.linalg.norm(self.root, axis=1)] = 0.0
                violations = self.program.compute_violations(grid, point)
                if violations.max() < math.inf:
                    break
                change /= 2
            if not violations.any():
                return point
            step = target = step + change  # so that later steps only restore feasibility
        return None

    def _solve_linearized(self, grid: ConstraintGrid, point: Floats, target: Floats) -> Floats | None:
        """Return the step from `point` that is nearest to `target` within the linearized constraints."""
        margins, slopes = self._differentiate_margins(grid, point)
        if not np.isfinite(slopes).all():
            return None
        correction, basis, _ = _linearize_equalities(grid, slopes)
        base = correction @ margins[grid.is_equality] + basis @ (target @ basis)
        norms = np.linalg.norm(slopes, axis=1)
        min_norms = np.maximum(MIN_RELATIVE_SLOPE * norms, INEQUALITY_TOLERANCE * grid.scale)
        is_movable = ~grid.is_equality & (np.linalg.norm(slopes @ basis, axis=1) > min_norms)
        low, high = self.fit.bound_array
        matrix = np.vstack([slopes[is_movable], self.root, -self.root])
        slacks = np.concatenate([(margins - CLEARANCE * norms)[is_movable], point - low, high - point])
        matrix, slacks = matrix[slacks < math.inf], slacks[slacks < math.inf]
        shift = _solve_least_distance(matrix @ basis, -slacks - matrix @ base)
        return None if shift is None else base + basis @ shift

    def compute_log_ratio(self, grid: ConstraintGrid) -> float:
        """Compare the integral within the constraints with that of a whole normal distribution here."""
        if not len(self.fit.parameters) or not np.isfinite(self.root).all():
            return 0.0
        points, log_ratio = self.sample_draws(grid, EVIDENCE_DRAW_COUNT)
        is_inside = self.check_draws(grid, points)
        # The fit's own parameters count as one more draw.
        return log_ratio + math.log((np.count_nonzero(is_inside) + 1) / (EVIDENCE_DRAW_COUNT + 1))

    def sample_draws(
        self, grid: ConstraintGrid, count: int, scales: Floats | float = 1.0
    ) -> tuple[Floats, float]:
        """Draw along the equalities, and on the feasible side of the boundary's tangent plane.

        Return the parameters, and the log of the mass that was sampled relative to a whole normal
        distribution here. `scales` multiply the draws' deviations.
        """
        uniforms = make_uniforms(count, len(self.fit.parameters) + 1)
        steps, log_ratio = special.ndtri(uniforms[:, 1:]), 0.0
        peak = self.peak if self.fit.is_on_boundary else np.zeros(steps.shape[1])
        correction = np.empty((len(peak), 0))
        if grid.is_equality.any():
            slopes = self._differentiate_margins(grid, self.fit.parameters)[1]
            correction, basis, errors = _linearize_equalities(grid, np.nan_to_num(slopes))
            steps, peak = steps @ basis @ basis.T, peak @ basis @ basis.T
            # A value is taken as known to within the noise, which a formula that must be tuned may miss.
            log_ratio -= np.log1p((errors / compute_typical_noise(self.evidence, self.fit)) ** 2).sum() / 2
        if (distance := float(np.linalg.norm(peak))) > CLEARANCE:
            log_mass, direction = float(special.log_ndtr(-distance)), peak / distance
            depths = distance + special.ndtri_exp(log_mass + np.log(uniforms[:, 0]))
            steps += (depths - steps @ direction)[:, None] * direction
            log_ratio += log_mass + distance**2 / 2
        points = self.fit.parameters + np.reshape(scales, (-1, 1)) * steps @ self.root.T
        for _ in range(2 if correction.any() else 0):
            points += (
                self.program.compute_margins(grid, points)[:, grid.is_equality] @ (self.root @ correction).T
            )
        return points, log_ratio

    def check_draws(self, grid: ConstraintGrid, points: Floats) -> NDArray[np.bool_]:
        """Return whether each draw is defined, and within the inequalities and the user's bounds."""
        low, high = self.fit.bound_array if self.fit.is_on_boundary else (-np.inf, np.inf)
        margins = self.program.compute_margins(grid, points)
        violations = grid.compute_violations(margins * ~grid.is_equality)  # NaN stays
        return ~violations.any(axis=1) & ((low <= points) & (points <= high)).all(axis=1)

    def _differentiate_margins(self, grid: ConstraintGrid, point: Floats) -> tuple[Floats, Floats]:
        margins = self.program.compute_margins(
            grid, np.vstack([point, point + DIFFERENCE_STEP * self.root.T])
        )
        return margins[0], (margins[1:] - margins[0]).T / DIFFERENCE_STEP


def compute_typical_noise(evidence: MarginalLikelihood, fit: Fit) -> float:
    """Compute the noise's standard deviation on an average row, in the target's unit."""
    return fit.sigma * float(np.mean(1 / fit.likelihood.compute_row_weights(evidence.data.y)))


def _minimize_within(
    posterior: LocalPosterior, grid: ConstraintGrid, max_steps: int
) -> LocalPosterior | None:
    """Project the parameters onto the feasible set, then take feasible Gauss-Newton steps."""
    evidence = posterior.evidence

    def move_towards(start: LocalPosterior, target: Floats) -> LocalPosterior | None:
        point = start.project_step(grid, target) if np.isfinite(start.root @ target).all() else None
        fit = None if point is None else _refit_at(evidence, start.fit, point)
        return LocalPosterior(evidence, fit, start.program) if fit and fit.log_evidence > -math.inf else None

    current = move_towards(posterior, np.zeros(len(posterior.fit.parameters)))
    for _ in range(max_steps if current else 0):
        assert current
        trials = (move_towards(current, current.peak / 4**halvings) for halvings in range(MAX_HALVINGS - 1))
        trial = next((one for one in trials if one and one.fit.loss < current.fit.loss + MIN_STEP), current)
        decrease = current.fit.loss - trial.fit.loss
        current = trial if decrease > 0 else current
        if decrease < MIN_STEP:
            break
    return current


def _thin_indices(indices: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    return indices[:: len(indices) // count + 1]


def _refit_at(evidence: MarginalLikelihood, fit: Fit, point: Floats) -> Fit:
    formula = replace_parameter_values(fit.initial_formula, point)
    moved = evidence.fit_with_likelihood(fit.likelihood, formula, max_steps=0)
    if isinstance(fit, GroupedFit):  # its curvature includes the populations' precision
        law = update_shared_values(fit.law, moved.formula)
        moved = replace(fit, law=law, parameters=point, loss=moved.loss, log_evidence=moved.log_evidence)
    return replace(moved, bounds=fit.bounds, is_on_boundary=True)


def _linearize_equalities(grid: ConstraintGrid, slopes: Floats) -> Linearization:
    rows = slopes[grid.is_equality]
    left, values, right = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    threshold = max(MIN_RELATIVE_SLOPE * values.max(initial=0.0), EQUALITY_TOLERANCE * grid.scale)
    rank = np.count_nonzero(values > threshold)
    correction = -(right[:rank].T / values[:rank]) @ left[:, :rank].T
    return Linearization(correction, right[rank:].T, values[:rank] / math.sqrt(max(len(rows), 1)))


def _solve_least_distance(matrix: Floats, lower_bounds: Floats) -> Floats | None:
    """Return the shortest w with `matrix @ w >= lower_bounds`, through its dual (Lawson and Hanson)."""
    norms = np.linalg.norm(matrix, axis=1)
    distances = lower_bounds[norms > 0] / norms[norms > 0]
    if not (largest := distances.max(initial=0.0)) > 0:
        return np.zeros(matrix.shape[1])
    system = np.vstack([(matrix[norms > 0] / norms[norms > 0, None]).T, distances / largest])
    unit = np.eye(len(system))[-1]
    try:
        residuals = system @ nnls(system, unit)[0] - unit
    except ValueError, RuntimeError:  # a number overflowed, or the iteration cycles
        return None
    return -largest * residuals[:-1] / residuals[-1] if residuals[-1] < -1e-12 else None
