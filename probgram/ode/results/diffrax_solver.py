"""Integrates a fitted system's segments in JAX, by Diffrax."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix

from probgram.data.columns import Floats, Indices
from probgram.export.jax_function import Array, evaluate_formula
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import Shooting, SystemFit

DOUBLE_RELATIVE_ERROR, SINGLE_RELATIVE_ERROR = 1e-8, 1e-5  # of a step, by JAX's precision
MIN_STEP_LIMIT, STEPS_PER_ROW = 4096, 16  # of one segment, beyond which the trajectory is not finite
STIFF_RATE = 3000.0  # the fastest decay rate times a segment's duration, above which an implicit method pays
JACOBIAN_ROW_COUNT = 64


@dataclass(frozen=True, eq=False)
class DiffraxSolver:
    series: TimeSeries
    fit: SystemFit

    @cached_property
    def _rows(self) -> Indices:
        """Shape (segments, the most rows in one): each segment's rows, padded with its last."""
        first, end = self.fit.lanes.T[:, :, None]
        return np.minimum(first + np.arange((end - first).max()), end - 1)

    @cached_property
    @np.errstate(all="ignore")
    def is_stiff(self) -> bool:
        """Compare the eigenvalues of the Jacobian along the fitted trajectory with the segments' duration."""
        series, system, count = self.series, self.fit.system, len(self.fit.system.states)
        rows = slice(None, None, len(series) // JACOBIAN_ROW_COUNT + 1)
        x = np.vstack([self.fit.trajectory[rows].T, series.times[rows], series.input_matrix[:, rows]])
        steps = 1e-6 * (np.abs(x[:count]) + self._make_tolerances(1.0)[1][:, None])
        shifts = np.eye(count, len(x))[:, :, None] * steps[:, None]
        changes = np.array(
            [system.evaluate_slopes(x + shift) - system.evaluate_slopes(x) for shift in shifts]
        )
        jacobians = np.nan_to_num(changes / steps[:, None], posinf=0.0, neginf=0.0).T
        rate = np.mean(-np.linalg.eigvals(jacobians).real.min(axis=1))
        return bool(rate * np.ptp(series.times[self._rows], axis=1).max() > STIFF_RATE)

    def _make_tolerances(self, relative_error: float) -> Floats:
        return Shooting(self.series, self.fit.system.states, self.fit.noise).make_tolerances(relative_error)

    def integrate(self, parameters: Array, starts: Array) -> Array:
        """Return the states, shape (rows, states), from each segment's row of `starts`."""
        series, rows, lanes = self.series, self._rows, self.fit.lanes
        origins = series.times[lanes[:, 0]]  # calendar years would lose their digits in single precision
        segments = origins, series.times[rows] - origins[:, None], series.input_matrix.T[rows], starts
        solutions = jax.lax.map(lambda segment: self._integrate_segment(parameters, *segment), segments)
        return solutions[np.nonzero(np.arange(rows.shape[1]) < np.diff(lanes))]

    def _integrate_segment(
        self, parameters: Array, origin: Array, times: Array, inputs: Array, start: Array
    ) -> Array:
        system = self.fit.system
        relative_error = DOUBLE_RELATIVE_ERROR if jax.config.jax_enable_x64 else SINGLE_RELATIVE_ERROR
        units = self._make_tolerances(1.0)[1]  # in which one absolute tolerance suits every state

        def compute_slopes(time: Any, state: Array, values: Array) -> Array:
            measured = [jnp.interp(time, times, column) for column in inputs.T]
            columns = dict(zip(system.columns, [*(state * units), origin + time, *measured], strict=True))
            slopes = [
                evaluate_formula(formula, columns, (), lambda index, *_, own=links: values[own[index][0]])
                for formula, links in zip(system.formulas, system.links, strict=True)
            ]
            return jnp.stack(slopes) / units

        controller: Any = diffrax.PIDController(relative_error, relative_error)
        if self.series.inputs:  # they have a kink at each row, and a step where a time is repeated
            controller = diffrax.ClipStepSizeController(controller, jump_ts=times)
        # Diffrax's own root finder gives up on stiff kinetics, and then rejects half of the steps.
        implicit = diffrax.Kvaerno5(root_finder=optimistix.Chord(relative_error, relative_error))
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(compute_slopes),
            implicit if self.is_stiff else diffrax.Tsit5(),
            times[0],
            times[-1],
            None,
            start / units,
            parameters,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=controller,
            max_steps=max(MIN_STEP_LIMIT, STEPS_PER_ROW * len(times)),
            throw=False,
        )
        # The derivative of a failed solution must be zero, since an implicit solver raises on a NaN.
        return jnp.where(jnp.isfinite(solution.ys), solution.ys, jnp.nan) * units
