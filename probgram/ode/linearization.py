"""How the observations would respond to a small change in a right-hand side, along a reference trajectory.

A change g(t) moves the trajectory by the solution of δx' = J δx + g, where J is the system's Jacobian. So the
data are linear in the coefficients of any added terms, and their rows keep their independent noise. With no
system J is zero, and this is regression on the terms' integrals.
"""

from collections.abc import Iterable

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels.propagation import propagate_forcings
from probgram.ode.shooting import Shooting
from probgram.ode.smoothing import Reference
from probgram.ode.system import System, get_compiler

MAX_POINT_COUNT = 2048  # of the grid; a longer one is thinned, with its rows
DIFFERENCE_STEP = 1e-6  # of a state's size
MIN_SINGULAR_VALUE = 1e-9  # of unit columns


class Linearization:
    """Columns have a row for each observation, in noise levels. The segments' starts are projected out."""

    def __init__(self, shooting: Shooting, reference: Reference, system: System) -> None:
        firsts = reference.points[shooting.lanes[:, 0]]
        stride = len(reference.points) // MAX_POINT_COUNT + 1
        kept = (
            np.union1d(reference.points[::stride], firsts) if stride > 1 else np.arange(len(reference.times))
        )
        rows = np.flatnonzero(np.isin(reference.points, kept))
        self.x, self.slopes = np.ascontiguousarray(reference.x[:, kept]), reference.slopes[kept]
        self.system, self._is_start = system, np.isin(kept, firsts)
        self._points = np.searchsorted(kept, reference.points[rows])

        # The trapezoidal rule, which is stable for stiff systems.
        jacobians = self._differentiate_slopes(shooting.scales[1])
        halves = np.where(self._is_start, 0.0, np.diff(reference.times[kept], prepend=0.0) / 2)[:, None, None]
        identity = np.eye(len(system.states))
        inverses = np.linalg.inv(identity * (1 + 1e-12) - halves * jacobians)
        self._transitions = inverses @ (identity + halves * np.roll(jacobians, 1, axis=0))
        self._gains = inverses * halves

        residuals = shooting.noise.linearize(np.ascontiguousarray(reference.trajectory))
        self._is_observed = residuals.weights[rows] != 0
        self._weights = residuals.weights[rows][self._is_observed][:, None]
        lane_indices = (np.cumsum(self._is_start) - 1)[self._points][np.nonzero(self._is_observed)[0]]
        edges = np.searchsorted(lane_indices, np.arange(len(firsts) + 1))
        responses = self._propagate(np.zeros((len(identity), len(kept))), 0, identity)
        self._start_bases = [
            (slice(first, end), compute_basis(responses[first:end, is_free]))
            for first, end, is_free in zip(edges, edges[1:], np.isnan(shooting.given_starts), strict=False)
        ]
        self.residuals = self._project_starts(residuals.scores[rows][self._is_observed][:, None])[:, 0]
        self.degrees_of_freedom = len(self.residuals) - sum(basis.shape[1] for _, basis in self._start_bases)

    def compute_responses(self, forcings: Floats, index: int) -> Floats:
        """Return a column for each of `forcings`, shape (terms, points), added to the equation `index`."""
        starts = np.zeros((len(self.system.states), len(forcings)))
        return self._project_starts(self._propagate(forcings, index, starts))

    def compute_parameter_basis(self, indices: Iterable[int]) -> Floats:
        """Return orthonormal columns for what the parameters of the equations `indices` can fit."""
        compiler, columns = get_compiler(self.system.columns), [np.empty((len(self.residuals), 0))]
        for index in indices:
            if self.system.links[index]:
                trace = compiler.differentiate_formula(self.system.formulas[index], self.x)
                columns.append(self.compute_responses(trace.jacobian, index))
        return compute_basis(np.hstack(columns))

    def _differentiate_slopes(self, small_sizes: Floats) -> Floats:
        slopes, columns = self.system.evaluate_slopes(self.x), []
        for index, small_size in enumerate(small_sizes):
            shifted, steps = self.x.copy(), DIFFERENCE_STEP * (np.abs(self.x[index]) + small_size)
            shifted[index] += steps
            columns.append((self.system.evaluate_slopes(shifted) - slopes) / steps)
        return np.nan_to_num(np.transpose(columns), posinf=0.0, neginf=0.0)

    def _propagate(self, forcings: Floats, index: int, starts: Floats) -> Floats:
        gains, forcings = np.ascontiguousarray(self._gains[:, :, index]), np.ascontiguousarray(forcings.T)
        changes = propagate_forcings(self._transitions, gains, forcings, starts, self._is_start)
        rows, states = np.nonzero(self._is_observed)
        columns = changes[self._points[rows], states] * self._weights
        columns[:, ~(np.abs(columns) < 1e100).all(axis=0)] = 0.0
        return columns

    def _project_starts(self, columns: Floats) -> Floats:
        for cells, basis in self._start_bases:
            columns[cells] -= basis @ (basis.T @ columns[cells])
        return columns


def compute_basis(columns: Floats) -> Floats:
    """Return orthonormal columns with the same span."""
    norms = np.linalg.norm(columns, axis=0)
    vectors, values, _ = np.linalg.svd(columns[:, norms > 0] / norms[norms > 0], full_matrices=False)
    return vectors[:, values > MIN_SINGULAR_VALUE]
