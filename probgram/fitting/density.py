"""The exact joint density of data, parameters and noise level, which Laplace's method integrates."""

import numpy as np

from probgram.fitting.levenberg_marquardt import accumulate_node_statistics, allocate_workspace
from probgram.kernels.autodiff import FALSE, evaluate_block
from probgram.kernels.likelihood import PREDICTION, compute_log_joint
from probgram.kernels.parameter_prior import compute_parameter_prior, measure_named_effects
from probgram.runtime.compilation import compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, Matrix, Vector


@compile_separate_kernel
def compute_log_densities(
    tape: Matrix,
    nodes: IndexMatrix,
    parameters: Matrix,
    levels: Vector,
    x: Matrix,
    y: Vector,
    weights: Vector,
    settings: Vector,
    prior_table: Matrix,
    named_scales: Vector,
) -> Vector:
    """Return log p(y, parameters, log level) for each row of `parameters`; -inf where it is undefined.

    `named_scales` are the named parameters' prior scales, times their effects for the coefficients.
    """
    densities = np.empty(len(parameters))
    value, _, _, work = allocate_workspace(len(tape), parameters.shape[1], len(y))
    for draw, level in enumerate(levels):
        statistics = np.zeros((4, len(tape)))
        for first_row in range(0, len(y), value.shape[1]):
            row_count = evaluate_block(tape, nodes, parameters[draw], x, first_row, value, FALSE)
            for i in range(row_count):
                work[PREDICTION, first_row + i] = value[-1, i]
            accumulate_node_statistics(nodes, value, first_row, row_count, len(y), statistics)
        density = compute_log_joint(settings, y, weights, work, level)
        scales = measure_named_effects(nodes, statistics, parameters[draw])
        for j in range(len(scales)):
            scales[j] = named_scales[j] / scales[j]
        centers, scales, _ = compute_parameter_prior(nodes, statistics, prior_table, scales)
        for j, center in enumerate(centers):
            density -= np.log(np.pi * scales[j] * (1 + ((parameters[draw, j] - center) / scales[j]) ** 2))
        densities[draw] = density if abs(density) < np.inf else -np.inf
    return densities
