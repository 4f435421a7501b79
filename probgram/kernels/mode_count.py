"""Counts the parameter vectors that give one curve, from a formula's structure alone.

They differ by the signs of generated coefficients, by the order of equal subtrees, or by whole and half
periods of a phase. Only the last changes the prior density, so a phase's images are weighted by it.
"""

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.operators import EVEN, ODD, OPERATORS
from probgram.kernels import autodiff
from probgram.kernels.autodiff import FIRST, LEFT, OPERATION, SLOT, NodeTable
from probgram.kernels.parameter_prior import compute_prior_scales
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, Matrix, Vector

ODD_OPERATIONS, EVEN_OPERATIONS = (
    tuple(getattr(autodiff, name.upper()) for name, each in OPERATORS.items() if each.parity == parity)
    for parity in (ODD, EVEN)
)
SUMMED_PERIODS = 8  # on either side of the prior's center; an integral replaces the sum beyond them


@compile_separate_kernel
def count_symmetric_modes(
    tape: Matrix, nodes: IndexMatrix, parameters: Vector, sizes: Vector, pivots: Vector
) -> float:
    """Return the prior density summed over the images of `parameters`, relative to the density there."""
    # For each node, the weight of the images that keep its value, and of those that negate it.
    keeping, negating = np.ones(len(nodes)), np.zeros(len(nodes))
    for k in range(len(nodes)):
        operation, left = nodes[k, OPERATION], nodes[k, LEFT]
        if operation < autodiff.ADD:
            continue
        kept, negated = keeping[k - 1], negating[k - 1]
        is_power = operation == autodiff.POWER
        if operation == autodiff.MULTIPLY:
            keeping[k] = keeping[left] * kept + negating[left] * negated
            negating[k] = keeping[left] * negated + negating[left] * kept
        elif operation < autodiff.SCALE:
            keeping[k] = keeping[left] * kept
            negating[k] = negating[left] * negated if operation == autodiff.ADD else 0.0
        elif operation == autodiff.COEFFICIENT:
            keeping[k] = negating[k] = kept + negated
        elif operation in EVEN_OPERATIONS or (is_power and tape[k, 1] % 2 == 0):
            keeping[k] = kept + negated
        elif operation in ODD_OPERATIONS or operation == autodiff.SCALE or (is_power and tape[k, 1] % 2 == 1):
            keeping[k], negating[k] = kept, negated
        else:
            keeping[k] = kept
        whole, half = 1.0, 0.0  # the weights of the images that keep and that negate this node's operation
        if operation in (autodiff.ADD, autodiff.MULTIPLY, autodiff.MIN, autodiff.MAX):
            whole = _count_equal_operands(tape, nodes, k)
        elif _has_phase(nodes, k):
            whole, half = _weigh_phase_images(nodes, parameters, sizes, pivots, nodes[k - 2, SLOT])
            if operation == autodiff.TAN:
                whole, half = whole + half, 0.0
        keeping[k], negating[k] = (
            whole * keeping[k] + half * negating[k],
            whole * negating[k] + half * keeping[k],
        )
    return keeping[-1]


@compile_kernel
def sum_periodic_density(phase: float, scale: float, period: float, low: float, high: float) -> float:
    """Sum the density of Cauchy(0, `scale`) over `phase` plus whole periods, from `low` to `high`."""
    center = min(max(0.0, low), high)
    nearest = phase - period * np.rint((phase - center) / period)
    total = 0.0
    for index in range(-SUMMED_PERIODS, SUMMED_PERIODS + 1):
        image = nearest + index * period
        if low <= image <= high:
            total += 1 / (scale + image * (image / scale))
    radius = (SUMMED_PERIODS + 0.5) * period
    upper_tail = max(np.arctan(high / scale) - np.arctan((nearest + radius) / scale), 0.0)
    lower_tail = max(np.arctan((nearest - radius) / scale) - np.arctan(low / scale), 0.0)
    return (total + (lower_tail + upper_tail) / period) / np.pi


@compile_kernel
def compute_log_wrap_factors(phases: Floats, scale: float, period: float, low: float, high: float) -> Floats:
    """Return the logarithm of `sum_periodic_density` over the density itself, for each of `phases`."""
    factors = np.empty(len(phases))
    for i, phase in enumerate(phases):
        total = sum_periodic_density(phase, scale, period, low, high)
        factors[i] = np.log(total * np.pi * (scale + phase * (phase / scale)))
    return factors


@compile_kernel
def _has_phase(nodes: NodeTable, k: int) -> bool:
    """Whether node k is a periodic function of a sum whose last term is a lone generated parameter."""
    return bool(
        nodes[k, OPERATION] in (autodiff.SIN, autodiff.COS, autodiff.TAN)
        and nodes[k - 1, OPERATION] == autodiff.ADD
        and nodes[k - 2, OPERATION] == autodiff.COEFFICIENT
        and nodes[k - 3, OPERATION] == autodiff.NUMBER
    )


@compile_kernel
def _weigh_phase_images(
    nodes: NodeTable, parameters: Floats, sizes: Floats, pivots: Floats, slot: int
) -> tuple[float, float]:
    """Return the relative prior densities of the shifts by even and by odd multiples of pi."""
    phase, scale = parameters[slot], compute_prior_scales(nodes, sizes, 1.0, parameters)[slot]
    tail = 1 + (phase / scale) ** 2
    whole = sum_periodic_density(phase, scale, 2 * np.pi, -np.inf, np.inf) * np.pi * scale * tail
    half = sum_periodic_density(phase + np.pi, scale, 2 * np.pi, -np.inf, np.inf) * np.pi * scale * tail
    # The modes of a poorly determined phase overlap, and together hold no more than its whole prior.
    fraction = min(np.sqrt(tail * (1 + pivots[slot])) / (whole + half), 1.0)
    return whole * fraction, half * fraction


@compile_kernel
def _count_equal_operands(tape: Floats, nodes: NodeTable, k: int) -> float:
    """Count the operands of the chain that ends at node k with which its last operand can be swapped.

    That includes the operand itself. Operands are sorted, so equal ones are adjacent.
    """
    first = nodes[k - 1, FIRST]
    has_free_parameter = False
    for i in range(first, k):
        has_free_parameter |= nodes[i, OPERATION] in (autodiff.COEFFICIENT, autodiff.FREE_POWER)
    count = 1.0
    link = k
    while has_free_parameter and nodes[link, OPERATION] == nodes[k, OPERATION]:
        link = nodes[link, LEFT]
        other = link - 1 if nodes[link, OPERATION] == nodes[k, OPERATION] else link
        offset = k - 1 - other
        if nodes[other, FIRST] != first - offset:
            return count
        for i in range(first, k):
            if tape[i, 0] != tape[i - offset, 0] or tape[i, 1] != tape[i - offset, 1]:
                return count
        count += 1
    return count
