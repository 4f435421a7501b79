"""One equation's predictive distribution: Student's t, with the formula linearized in its parameters.

Where that is inaccurate, `sampled_tails` matches each tail to draws from the parameters' posterior.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats, to_finite_floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.new_rows import (
    find_nearest_denominators,
    find_nearest_values,
)
from probgram.diagnostics.student_mixture import compute_student_quantile
from probgram.expression.parameters import get_parameter_values
from probgram.fitting.grouped_fit import get_group_noise
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.parameter_prior import compute_prior_scales
from probgram.kernels.tape import differentiate_tape
from probgram.model.likelihoods.counts import CountLikelihood
from probgram.model.likelihoods.lognormal import LognormalLikelihood
from probgram.model.likelihoods.propagated import PropagatedLikelihood
from probgram.runtime.errors import InputError

BATCH_ROWS = 4096
MIN_SAFE_NORM = 1e-140  # its square is far above the smallest float


class Predictive(NamedTuple):
    """Student's t for each row. The location is NaN where the equation is undefined."""

    location: Floats
    scale: Floats
    dof: Floats


class CurveComponent(NamedTuple):
    """A curve that is no listed equation. Calling it on the inputs gives its `Predictive`."""

    equation: FittedFormula  # whose likelihood it has
    level: float
    predict: Callable[..., Predictive]  # of the keyword arguments `x` and `sigma`
    sigma: Any

    def __call__(self, x: Floats) -> Predictive:
        return self.predict(x=x, sigma=self.sigma)


def compute_predictive(equation: FittedFormula, x: Floats, sigma: Any = None) -> Predictive:
    """Compute the distribution of a new measurement at each column of x."""
    fit, compiler = equation.fit, equation.evidence.compiler
    is_known = fit.likelihood.has_fixed_sigma
    level = fit.unbiased_sigma if is_known or fit.degrees_of_freedom > 0 else fit.likelihood.level_bounds[1]
    root = _compute_covariance_root(equation, level)
    tape = compiler.compile_tape(fit.formula)
    nodes, parameters = build_node_table(tape), np.array(get_parameter_values(fit.formula), dtype=float)
    location, parameter_std = np.empty(x.shape[1]), np.empty(x.shape[1])
    with np.errstate(all="ignore"):
        for start in range(0, len(location), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            trace = differentiate_tape(tape, nodes, parameters, np.ascontiguousarray(x[:, rows]))
            location[rows] = trace.value[-1]
            deviations = root @ (trace.jacobian * fit.parameter_units[:, None])
            parameter_std[rows] = compute_column_norms(deviations)
        noise = compute_noise_scale(equation, x, location, level, sigma)
    fit_dof = math.inf if is_known else max(fit.degrees_of_freedom, 1)
    return make_predictive(location, parameter_std, fit_dof, noise, get_noise_degrees_of_freedom(equation, x))


@np.errstate(all="ignore")
def make_predictive(
    location: Floats, curve_std: Floats, fit_dof: float, noise: Floats, noise_dof: Floats | float
) -> Predictive:
    """Add the `noise` to a curve's uncertainty. `fit_dof` are the degrees of freedom of the noise level."""
    scale = compute_column_norms(np.array(np.broadcast_arrays(curve_std, noise)))
    if np.isfinite(noise_dof).any():  # Satterthwaite's rule for a sum of variances
        dof = 1 / (1 / fit_dof + np.nan_to_num(np.square(np.square(noise / scale))) / noise_dof)
    else:
        dof = np.broadcast_to(float(fit_dof), len(location))
    return Predictive(np.where(np.isfinite(location + scale), location, np.nan), scale, dof)


def compute_column_norms(matrix: Floats) -> Floats:
    """Compute `np.hypot.reduce`, ten times as fast where the squares neither overflow nor underflow."""
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if (is_extreme := (norms < MIN_SAFE_NORM) | ~(norms < math.inf)).any():
        norms[is_extreme] = np.hypot.reduce(matrix[:, is_extreme], axis=0, initial=0.0)
    return norms


def compute_noise_scale(
    equation: FittedFormula, x: Floats, location: Floats, level: Floats | float, sigma: Any = None
) -> Floats:
    """Compute the noise's scale at each column of x, given the prediction `location` and the noise `level`.

    The result broadcasts against `location`. The user's `sigma` takes precedence.
    """
    likelihood, data = equation.fit.likelihood, equation.evidence.data
    if sigma is not None:
        return validate_sigma(sigma, x.shape[1])
    if isinstance(likelihood, PropagatedLikelihood):  # a new row's inputs are exact
        level = level * (likelihood.own_level / likelihood.total_level)
        likelihood = likelihood.own
    if data.relative_sigma is not None:
        return (
            level
            * likelihood.sigma_unit
            * find_nearest_values(data, data.relative_sigma, x, equation.formula.variables)
        )
    if isinstance(likelihood, CountLikelihood):
        denominators = find_nearest_denominators(data, x, equation.formula.variables)
        level = np.clip(level, *likelihood.level_bounds)
        return likelihood.replace_denominators(denominators).compute_noise_std(location, level)
    if likelihood.is_heteroscedastic:
        return level / likelihood.compute_row_weights(location)
    if noise := get_group_noise(equation.fit):
        return level * likelihood.sigma_unit * noise.ratios[data.decode_groups(x)]
    return level / likelihood.weights[:1]


def get_noise_degrees_of_freedom(equation: FittedFormula, x: Floats) -> Floats | float:
    """A group's own noise level is uncertain, which gives its rows the tails of Student's t."""
    if noise := get_group_noise(equation.fit):
        return noise.degrees_of_freedom[equation.evidence.data.decode_groups(x)]
    return equation.fit.likelihood.degrees_of_freedom


def is_multiplicative(equation: FittedFormula, sigma: Any) -> bool:
    return sigma is None and isinstance(equation.fit.likelihood, LognormalLikelihood)


@np.errstate(all="ignore")
def split_tails(
    equation: FittedFormula, linearized: Predictive, sigma: Any, tail: float
) -> tuple[Predictive, Predictive]:
    """Return a Student's t for either tail. They differ if the noise is symmetric in log y."""
    if not is_multiplicative(equation, sigma):
        return linearized, linearized
    location, scale, dof = linearized
    deviate = -compute_student_quantile(dof, tail) * scale / location
    low, high = (np.where(location > 0, scale * special.exprel(sign * deviate), scale) for sign in (-1, 1))
    return Predictive(location, low, dof), Predictive(location, high, dof)


def _compute_covariance_root(equation: FittedFormula, sigma: float) -> Floats:
    """Compute R, where RᵀR is the scaled parameters' covariance. The prior bounds undetermined ones."""
    fit, evidence = equation.fit, equation.evidence
    x = np.ascontiguousarray(evidence.data.x[:, :: max(len(evidence.data) // BATCH_ROWS, 1)])
    with np.errstate(over="ignore"):
        sizes = np.abs(evidence.compiler.differentiate_formula(fit.formula, x).value).mean(axis=1)
    nodes = build_node_table(evidence.compiler.compile_tape(fit.formula))
    unbounded = np.full(len(fit.parameters), math.inf)
    widths = np.hypot(compute_prior_scales(nodes, sizes, evidence.scales.target, unbounded), fit.parameters)
    sigma /= math.sqrt(fit.likelihood.information)
    prior_weights = math.sqrt(2 / math.pi) * sigma * fit.parameter_units / widths
    lengths, values, axes = fit.decompose_jacobian(prior_weights)
    return sigma * (axes / values).T / lengths


def validate_sigma(sigma: Any, rows: int) -> Floats:
    levels = to_finite_floats(sigma, "sigma")
    if len(levels) not in (1, rows) or (levels < 0).any():
        raise InputError(
            f"sigma must be one noise level of zero or more, or one for each of the {rows} rows."
        )
    return levels
