"""The prior of a formula's parameters: each is Cauchy, with a scale that depends on its position.

A coefficient's scale makes its term as large, on average over the rows, as the sum that holds it:
the target at the top; the terms with fixed coefficients in a bracket or an argument, or 1 if there are none.
Beside the formula's own offset, a term is an effect: the scale makes its range that of the target.

Each is centered on zero, except that an offset is expected to cancel terms beside it that are far larger
than its scale. So c1*year + c2 is penalized for its slope once, as c1*exp(c2*year) does, and not twice.

Beside an offset a logarithm has no zero of its own: its size counts as 1, and its mean is cancelled in full.
A prior depends only on parameters nested deeper or beside an offset, so the joint prior is proper; and a
change of unit that a parameter absorbs changes its prior to match.

A prior table has two columns. Its first row holds the target's scale and spread. Any further rows hold the
center and scale of each named parameter that has its own prior, and NaN for the others.
"""

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels import autodiff
from probgram.kernels.autodiff import FIRST, LEFT, OPERATION, SLOT, NodeTable
from probgram.runtime.compilation import compile_kernel, compile_ordered_kernel

TARGET_SCALE, TARGET_SPREAD = range(2)  # the columns of a prior table's first row
CENTER, SCALE = range(2)  # those of its other rows
SIZE, MEAN, MINIMUM, MAXIMUM = range(4)  # the rows of the nodes' statistics; a size is a mean magnitude
EXPONENT_SCALE = 2.0
OFFSET_CANCELLATION_THRESHOLD = (
    3.0  # in an offset's scales: it is expected to cancel half of terms whose mean is this large
)


@compile_kernel
def compute_prior_scales(
    nodes: NodeTable, sizes: Floats, target_scale: float, named_scales: Floats
) -> Floats:
    """Return each parameter's Cauchy scale, given each node's mean absolute value.

    A named parameter can occur anywhere, and more than once, so it takes its entry of `named_scales`.
    """
    fixed_sizes = np.zeros(len(nodes))  # the size of a sum's terms with fixed coefficients
    for k in range(len(nodes)):
        if nodes[k, OPERATION] == autodiff.ADD:
            fixed_sizes[k] = fixed_sizes[nodes[k, LEFT]] + fixed_sizes[k - 1]
        elif nodes[k, OPERATION] != autodiff.COEFFICIENT:
            fixed_sizes[k] = sizes[k]
    scales, reference_sizes = named_scales.copy(), np.empty(len(nodes))
    reference_sizes[-1] = target_scale
    for k in range(len(nodes) - 1, 0, -1):
        operation, left = nodes[k, OPERATION], nodes[k, LEFT]
        if operation == autodiff.ADD:
            reference_sizes[left] = reference_sizes[k - 1] = reference_sizes[k]
        elif operation in (autodiff.MIN, autodiff.MAX):
            reference_sizes[left] = reference_sizes[k - 1] = fixed_sizes[left] + fixed_sizes[k - 1] or 1.0
        elif operation > autodiff.ADD:
            reference_sizes[left], reference_sizes[k - 1] = (
                fixed_sizes[left] or 1.0,
                fixed_sizes[k - 1] or 1.0,
            )
        if operation == autodiff.COEFFICIENT:
            scales[nodes[k, SLOT]] = reference_sizes[k] / (sizes[k - 1] or 1.0)
        elif operation == autodiff.FREE_POWER:
            scales[nodes[k, SLOT]] = EXPONENT_SCALE
    return scales


@compile_kernel
def _find_offsets(nodes: NodeTable) -> NodeTable:
    """For the node of each term, return that of its sum's offset, or -1.

    A sum's offset is the last of its terms that is a lone parameter that occurs nowhere else.
    A trigonometric function's phase is no offset, as whole periods cancel by themselves.
    """
    offsets, terms = np.full(len(nodes), -1), np.empty(len(nodes), np.int64)
    for root in range(1, len(nodes)):
        parent_operation = nodes[root + 1, OPERATION] if root + 1 < len(nodes) else -1
        if nodes[root, OPERATION] != autodiff.ADD or parent_operation in (
            autodiff.SIN,
            autodiff.COS,
            autodiff.TAN,
        ):
            continue
        if _is_partial_sum(nodes, root):
            continue
        remaining = root
        term_count = 0
        offset = -1
        while remaining >= 0:
            is_sum = nodes[remaining, OPERATION] == autodiff.ADD
            term, remaining = (remaining - 1, nodes[remaining, LEFT]) if is_sum else (remaining, -1)
            terms[term_count] = term
            term_count += 1
            if offset < 0 and _is_isolated_parameter(nodes, _skip_scale(nodes, term)):
                offset = term
        for i in range(term_count):
            offsets[terms[i]] = offset
    return offsets


@compile_kernel
def find_outermost_offset(nodes: NodeTable) -> int:
    """Return the slot of the whole formula's offset, or -1."""
    offset = _find_offsets(nodes)[-2] if nodes[-1, OPERATION] == autodiff.ADD else -1
    return int(nodes[_skip_scale(nodes, offset), SLOT]) if offset >= 0 else -1


@compile_kernel
def measure_named_effects(nodes: NodeTable, statistics: Floats, parameters: Floats) -> Floats:
    """For a named coefficient, return its term's size per unit of it; for any other parameter, 1.

    A named coefficient is the first factor of a product, and occurs nowhere else. Like a generated
    one, it has a prior scale inversely proportional to this effect. Beside the formula's offset, the term's
    range takes the place of its size.
    """
    effects = np.ones(len(parameters))
    offsets = _find_offsets(nodes)
    outermost_offset = offsets[-2] if nodes[-1, OPERATION] == autodiff.ADD else -1
    for k in range(len(nodes)):  # a longer product overwrites the effect of its first factors
        first = k
        while nodes[first, OPERATION] == autodiff.MULTIPLY:
            first = nodes[first, LEFT]
        if first < k and nodes[first, OPERATION] == autodiff.NAMED and _is_isolated_parameter(nodes, first):
            is_scaled = k + 1 < len(nodes) and nodes[k + 1, OPERATION] in (
                autodiff.SCALE,
                autodiff.COEFFICIENT,
            )
            size = statistics[SIZE, k]
            if outermost_offset >= 0 and offsets[k + is_scaled] == outermost_offset:
                size = statistics[MAXIMUM, k] - statistics[MINIMUM, k]
            elif offsets[k + is_scaled] >= 0 and _find_logarithm(nodes, k + is_scaled) >= 0:
                continue  # it has the scale of its offset
            effect = size / abs(parameters[nodes[first, SLOT]])
            effects[nodes[first, SLOT]] = effect if effect > 0 else 1.0
    return effects


@compile_kernel
def _skip_scale(nodes: NodeTable, term: int) -> int:
    return term - 1 if nodes[term, OPERATION] == autodiff.SCALE else term


@compile_kernel
def _find_logarithm(nodes: NodeTable, term: int) -> int:
    """Return the logarithm's node, if the term is one times a number or a named parameter; or -1."""
    node = term - 1 if nodes[term, OPERATION] in (autodiff.SCALE, autodiff.COEFFICIENT) else term
    if nodes[node, OPERATION] == autodiff.MULTIPLY and nodes[nodes[node, LEFT], OPERATION] == autodiff.NAMED:
        node -= 1
    return node if nodes[node, OPERATION] in (autodiff.LOG, autodiff.LOG10) else -1


@compile_kernel
def _is_partial_sum(nodes: NodeTable, node: int) -> bool:
    """Whether the node is only the first terms of a longer sum."""
    for k in range(node + 2, len(nodes)):
        if nodes[k, LEFT] == node:
            return bool(nodes[k, OPERATION] == autodiff.ADD)
    return False


@compile_kernel
def _is_isolated_parameter(nodes: NodeTable, node: int) -> bool:
    if nodes[node, OPERATION] != autodiff.NAMED:
        return bool(
            nodes[node, OPERATION] == autodiff.COEFFICIENT and nodes[node - 1, OPERATION] == autodiff.NUMBER
        )
    occurrence_count = 0
    for k in range(len(nodes)):
        occurrence_count += nodes[k, OPERATION] == autodiff.NAMED and nodes[k, SLOT] == nodes[node, SLOT]
    return occurrence_count == 1


@compile_kernel
def find_named_exponent(nodes: NodeTable, power: int) -> int:
    """Return the slot of the named parameter that is the exponent of `power`, up to a fixed factor; or -1."""
    node = power - 2 if nodes[power - 1, OPERATION] == autodiff.SCALE else power - 1
    return int(nodes[node, SLOT]) if nodes[node, OPERATION] == autodiff.NAMED else -1


@compile_ordered_kernel  # products of two means may overflow
def compute_parameter_prior(
    nodes: NodeTable, statistics: Floats, prior_table: Floats, named_scales: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each parameter's center and scale, given the nodes' statistics, and a matrix of couplings.

    Coupling (i, j) is the fraction of a change in parameter j that parameter i is expected to cancel.
    """
    m = len(named_scales)
    offsets = _find_offsets(nodes)
    outermost_offset = offsets[-2] if nodes[-1, OPERATION] == autodiff.ADD else -1
    sizes, means = statistics[SIZE].copy(), statistics[MEAN]
    logarithms = np.full(len(nodes), -1)
    logarithm_means, other_means = np.zeros(len(nodes)), np.zeros(len(nodes))  # summed at each offset
    for term, offset in enumerate(offsets):
        if offset >= 0 and offset != term:
            logarithm = logarithms[term] = _find_logarithm(nodes, term)
            (logarithm_means if logarithm >= 0 else other_means)[offset] += means[term]
            if logarithm >= 0:
                for k in range(term, logarithm - 1, -1):
                    sizes[k] /= sizes[logarithm] or 1.0
    scales = compute_prior_scales(nodes, sizes, prior_table[0, TARGET_SCALE], named_scales)
    centers, couplings = np.zeros(m), np.zeros((m, m))
    for term, offset in enumerate(offsets):
        if offset < 0 or offset == term:
            continue
        node = _skip_scale(nodes, offset)
        slot = nodes[node, SLOT]
        scale_factor = means[node] / means[offset] if means[offset] else 1.0
        other_mean = other_means[offset] * scale_factor if abs(other_means[offset]) < np.inf else 0.0
        partial_shift = (
            -other_mean
            * (other_mean / np.hypot(other_mean, OFFSET_CANCELLATION_THRESHOLD * scales[slot])) ** 2
            if other_mean
            else 0.0
        )
        centers[slot] = partial_shift - logarithm_means[offset] * scale_factor
        logarithm = logarithms[term]
        for k in range(nodes[term, FIRST], term + 1):
            if nodes[k, OPERATION] in (autodiff.NAMED, autodiff.COEFFICIENT, autodiff.FREE_POWER):
                coupling = (
                    1.0 if logarithm >= 0 else (partial_shift / np.hypot(partial_shift, scales[slot])) ** 2
                )
                couplings[slot, nodes[k, SLOT]] = coupling
        if offset == outermost_offset:
            term_range = statistics[MAXIMUM, term - 1] - statistics[MINIMUM, term - 1]
            if nodes[term, OPERATION] == autodiff.COEFFICIENT and 0 < term_range < np.inf:
                scales[nodes[term, SLOT]] = prior_table[0, TARGET_SPREAD] / term_range
        elif logarithm >= 0 and nodes[term, FIRST] < nodes[logarithm, FIRST]:  # a named parameter is first
            scales[nodes[nodes[term, FIRST], SLOT]] = scales[slot]
    for slot in range(len(prior_table) - 1):
        if prior_table[slot + 1, SCALE] > 0:
            centers[slot], scales[slot] = prior_table[slot + 1, CENTER], prior_table[slot + 1, SCALE]
            for j in range(m):
                couplings[slot, j] = 0.0
    return centers, scales, couplings
