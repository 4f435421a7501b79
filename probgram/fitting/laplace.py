"""The evidence: Laplace's method over the parameters given sigma, then quadrature over the noise level.

With the parameters' prior density p at the mode and A = JᵀJ,

    p(y | sigma) = likelihood(sigma) / sqrt(det(T + W A W / sigma²)),   W = diag(1 / (sqrt(2 pi) p)),

and T = diag(1 + ((parameter - center) / scale)²). For parameters that the data determine, T is negligible
and this is Laplace's formula. For one that they do not, 1 / sqrt(T) approximates the prior's tail mass:
a flat direction does not raise the evidence, and the step tanh(1e9*x) is penalized for its steepness.

The modes that are symmetric in the generated parameters multiply the evidence.
"""

import math
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.fitting.levenberg_marquardt import Mode, minimize_loss
from probgram.kernels.autodiff import NAMED, OPERATION, POW, build_node_table
from probgram.kernels.likelihood import FLOOR, INFORMATION, RESOLUTION, WEIGHT, integrate_level
from probgram.kernels.linear_algebra import factorize_cholesky
from probgram.kernels.mode_count import count_symmetric_modes
from probgram.kernels.parameter_prior import (
    EXPONENT_SCALE,
    SIZE,
    TARGET_SCALE,
    TARGET_SPREAD,
    compute_parameter_prior,
    find_named_exponent,
    find_outermost_offset,
)
from probgram.kernels.poles import has_hidden_pole
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, Matrix, Vector

MIN_RELATIVE_UNIT = 1e-120  # of a parameter's prior scale, below which its curvature underflows
MIN_CENTERED_FRACTION = 1e-14  # of a curvature; a smaller remainder is rounding error
STD_PER_RANGE = 12**-0.5  # of a uniform distribution
NEGLIGIBLE_LOSS = 1e-6  # nats
NO_STEPS: Any = np.int64(0)  # for a literal int, Numba would compile `minimize_loss` again


@compile_separate_kernel
def fit_and_integrate(
    tape: Matrix,
    start: Vector,
    x: Matrix,
    y: Vector,
    weights: Vector,
    settings: Vector,
    prior_table: Matrix,
    max_steps: int,
    tolerance: float,
    loss_cutoff: float,
) -> tuple[float, float, float, int, Vector, Vector, Matrix]:
    """Return the log evidence, the loss, sigma, the rank of J, the parameters, their units and JᵀJ.

    The fit uses every digit of y. The evidence uses y at the likelihood's resolution, so that no formula
    gains evidence by fitting rounding error.
    """
    nodes = build_node_table(tape)
    mode = fit = minimize_loss(tape, nodes, start, x, y, weights, settings, max_steps, tolerance, loss_cutoff)
    if len(y) * settings[RESOLUTION] > NEGLIGIBLE_LOSS * fit.sigma**2:
        settings = settings.copy()
        settings[FLOOR] += settings[RESOLUTION]
        mode = minimize_loss(tape, nodes, fit.parameters, x, y, weights, settings, NO_STEPS, 0.0, np.inf)
    log_evidence = -np.inf
    rank = 0
    is_dense = len(y) > mode.value.shape[1]  # with more rows than a block, the data would show any pole
    if mode.loss < np.inf and (
        is_dense or not has_hidden_pole(tape, nodes, mode.value, mode.adjoint, mode.sigma)
    ):
        m = len(start)
        rank = factorize_cholesky(fit.normal_matrix, np.zeros(m), np.empty((m, m)))
        pivots, tail_penalty = compute_pivots(mode, nodes, settings, prior_table)
        occam_penalty = tail_penalty
        for pivot in pivots:
            occam_penalty += np.log(1 + pivot) / 2
        mode_count = count_symmetric_modes(tape, nodes, mode.parameters, mode.statistics[SIZE], pivots)
        if mode_count > 1:  # modes that overlap hold no more than the whole prior
            occam_penalty -= min(np.log(mode_count), occam_penalty)
        log_evidence = integrate_level(settings, y, weights, mode.work, mode.loss, mode.sigma, pivots)
        log_evidence -= occam_penalty
        log_evidence = log_evidence if log_evidence < np.inf else -np.inf
    return log_evidence, fit.loss, fit.sigma, rank, fit.parameters, fit.units, fit.normal_matrix


@compile_separate_kernel
def compute_pivots(
    mode: Mode, nodes: IndexMatrix, settings: Vector, prior_table: Matrix
) -> tuple[Vector, float]:
    """Return each parameter's ratio of data precision to prior precision, and log sqrt det T."""
    m = len(mode.parameters)
    factor = np.empty((m, m))
    pivots = np.ones(m)
    whitened = mode.normal_matrix.copy()
    tail_penalty = whiten_matrix(mode, nodes, settings, prior_table, whitened)
    factorize_cholesky(whitened, pivots, factor)
    for j in range(m):
        pivots[j] = max(factor[j, j] ** 2 - 1, 0.0)
    return pivots, tail_penalty


@compile_separate_kernel
def whiten_matrix(
    mode: Mode, nodes: IndexMatrix, settings: Vector, prior_table: Matrix, matrix: Matrix
) -> float:
    """Turn A into W A W / sigma² over T, in place, and return log sqrt det T.

    Any further rows of `matrix` are rows of J, and are transformed too. First the parameters are sheared
    as the prior couples them: an exponent changes while its term keeps its size, and an offset cancels the
    terms beside it. That preserves A's determinant, and makes T independent of the data's units.
    """
    m = len(mode.parameters)
    centers, scales, couplings = compute_prior_at_mode(mode, nodes, prior_table)
    for j, coefficient_slot in enumerate(mode.coefficient_slots):
        if coefficient_slot >= 0:
            _shear_matrix(matrix, coefficient_slot, j, 1.0)
    for offset in range(m):
        for j in range(m):
            if couplings[offset, j]:
                _shear_matrix(matrix, offset, j, couplings[offset, j])
    tail_penalty = 0.0
    for j in range(m):
        tail = np.sqrt(1 + ((mode.parameters[j] - centers[j]) / scales[j]) ** 2)
        # A parameter whose curvature overflowed or underflowed would escape its Occam factor.
        has_curvature = mode.units[j] > MIN_RELATIVE_UNIT * scales[j] and mode.normal_matrix[j, j] < np.inf
        tail_penalty += np.log(tail) if has_curvature else np.inf
        width = (
            math.sqrt(settings[INFORMATION] * math.pi / 2) * tail * (scales[j] / mode.units[j]) / mode.sigma
        )
        for k in range(len(matrix)):
            matrix[k, j] *= width
        for k in range(m):
            matrix[j, k] *= width
    return tail_penalty


@compile_kernel
def _shear_matrix(matrix: Floats, dependent: int, independent: int, coupling: float) -> None:
    """Let `dependent` cancel the fraction `coupling` of its projection of a change in `independent`."""
    if matrix[dependent, dependent] > 0:
        shear = coupling * matrix[dependent, independent] / matrix[dependent, dependent]
        for j in range(matrix.shape[1]):
            matrix[independent, j] -= shear * matrix[dependent, j]
        for j in range(len(matrix)):
            matrix[j, independent] -= shear * matrix[j, dependent]


@compile_separate_kernel
def compute_prior_at_mode(
    mode: Mode, nodes: IndexMatrix, prior_table: Matrix
) -> tuple[Vector, Vector, Matrix]:
    """Call `compute_parameter_prior`, with named parameters scaled to move f by the target's scale.

    Beside the formula's offset, they are scaled to move f about its mean by the target's spread.
    For an exponent either would depend on its base's unit, so it has the scale of any other exponent.
    """
    target_scale, matrix = prior_table[0, TARGET_SCALE], mode.normal_matrix
    squares = 0.0
    for weight in mode.work[WEIGHT]:
        squares += (weight * target_scale) ** 2
    has_named = False
    for k in range(len(nodes)):
        has_named = has_named or nodes[k, OPERATION] == NAMED
    offset = find_outermost_offset(nodes) if has_named else -1
    scales = mode.units.copy()
    for j in range(len(scales)):
        curvature, relative_change = matrix[j, j], 1.0
        if offset >= 0 and matrix[offset, offset] > 0:
            centered = curvature - matrix[j, offset] * (matrix[j, offset] / matrix[offset, offset])
            if centered > MIN_CENTERED_FRACTION * curvature:
                curvature = centered
                relative_change = STD_PER_RANGE * prior_table[0, TARGET_SPREAD] / target_scale
        if curvature > 0:
            scales[j] *= relative_change * np.sqrt(squares / curvature)
    for k in range(2, len(nodes)):
        slot = find_named_exponent(nodes, k) if nodes[k, OPERATION] == POW else -1
        if slot >= 0:
            scales[slot] = EXPONENT_SCALE
    return compute_parameter_prior(nodes, mode.statistics, prior_table, scales)
