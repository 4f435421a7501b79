"""Initial parameters that depend on the formula and the data alone, never on the formula's own values.

Coefficients that enter linearly start at zero, so that the first steps solve for them. The other
parameters get several quasi-random attempts, seeded by a hash of the tape. Each attempt takes a few steps
on a few rows, and the best one starts the full fit.
"""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.fit import Fit
from probgram.fitting.levenberg_marquardt import (
    allocate_fit_workspace,
    find_coefficient_slots,
    optimize_parameters,
)
from probgram.fitting.marginal_likelihood import LARGE_TABLE_ROWS, MarginalLikelihood
from probgram.kernels import autodiff
from probgram.kernels.autodiff import (
    FALSE,
    FIRST_ROW,
    HAS_PARAMETERS,
    LEFT,
    OPERATION,
    SLOT,
    NodeTable,
    build_node_table,
    evaluate_block,
)
from probgram.kernels.parameter_prior import compute_prior_scales
from probgram.model.likelihoods.base import Likelihood
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, Matrix, Vector

# Step counts are NumPy integers, as Numba compiles a kernel again for each literal int that it is passed.
MAX_STEPS: Any = np.int64(60)  # of the full fit
TOLERANCE = 1e-4  # nats, for the full fit
COARSE_TOLERANCE = 0.01  # nats, for fits that are only compared with each other
TRIAL_ROW_COUNT = 32
TRIAL_STEP_COUNT: Any = np.int64(3)  # of each attempt
# The roles of parameters, and the attempts that each parameter adds, by role.
LINEAR, COEFFICIENT, EXPONENT, FREQUENCY, RATE = range(5)
ATTEMPTS_BY_ROLE = (0, 3, 1, 14, 3)
MAX_ATTEMPTS = 30
INITIAL_EXPONENTS = (-2.4, -1.2, -0.4, 0.4, 1.3, 1.3, 2.6)
USUAL_SIGN_PROBABILITY = 0.65  # that a rate starts negative, or another coefficient positive
PRIMES = (2, 3, 7, 11, 13, 19)  # their square roots generate a low-discrepancy sequence
MAX_SCALED_DEPTH = 3  # levels of nested coefficients whose scales are resolved
MAX_CACHED_FITS = 10_000  # to one large table, where each is slow to repeat


class TrialProblem(NamedTuple):
    """The rows and the likelihood on which initial parameters are compared."""

    x: Matrix
    y: Vector
    weights: Vector
    settings: Vector
    effort: int  # multiplies the numbers of attempts and of steps
    first_attempt: int  # the index in the quasi-random sequence

    @classmethod
    def from_rows(
        cls, x: Floats, y: Floats, weights: Floats, settings: Floats, effort: int = 1, first_attempt: int = 0
    ) -> TrialProblem:
        """Select TRIAL_ROW_COUNT of these rows."""
        # A formula is most often undefined at the ends of an input's range.
        extremes = np.column_stack([x.argmin(axis=1), x.argmax(axis=1)]).ravel()[: TRIAL_ROW_COUNT // 2]
        ranks = shuffle_row_indices(len(y))[
            :TRIAL_ROW_COUNT
        ]  # in y, so that the table's order does not matter
        rows = np.array(list(dict.fromkeys([*extremes, *y.argpartition(ranks)[ranks]]))[:TRIAL_ROW_COUNT])
        return cls(np.ascontiguousarray(x[:, rows]), y[rows], weights[rows], settings, effort, first_attempt)


_trial_cache: WeakKeyDictionary[Likelihood, TrialProblem] = WeakKeyDictionary()
_fit_cache: WeakKeyDictionary[MarginalLikelihood, dict[str, Fit]] = WeakKeyDictionary()


def fit_from_scratch(evidence: MarginalLikelihood, formula: Formula) -> Fit:
    """Fit like `MarginalLikelihood.fit`, but ignore the values of the formula's free parameters."""
    cached_fits = _fit_cache.get(evidence, {})
    if formula.key in cached_fits:
        return cached_fits[formula.key]
    tape = evidence.compiler.compile_tape(formula)
    fits = []
    for likelihood in evidence.likelihoods.values():
        start = find_best_start(tape, build_node_table(tape), get_trial_problem(evidence, likelihood))
        fits.append(
            evidence.fit_with_likelihood(
                likelihood, replace_parameter_values(formula, start.tolist()), MAX_STEPS, TOLERANCE
            )
        )
    fit = evidence.combine_fits(fits)
    if len(evidence.data) >= LARGE_TABLE_ROWS and len(cached_fits) < MAX_CACHED_FITS:
        _fit_cache.setdefault(evidence, {})[formula.key] = fit
    return fit


def shuffle_row_indices(row_count: int) -> NDArray[np.intp]:
    """Return a fixed permutation. A constant stride could alias with a periodic experimental design."""
    return np.random.default_rng(0).permutation(row_count)


def get_trial_problem(evidence: MarginalLikelihood, likelihood: Likelihood) -> TrialProblem:
    if likelihood not in _trial_cache:
        data = evidence.data
        surrogate = likelihood.make_surrogate(data.y)
        _trial_cache[likelihood] = TrialProblem.from_rows(
            data.x, data.y, surrogate.weights, surrogate.settings
        )
    return _trial_cache[likelihood]


@compile_separate_kernel
def find_best_start(tape: Matrix, nodes: IndexMatrix, trial: TrialProblem) -> Vector:
    x, y, weights, settings, effort, first_attempt = trial
    roles = classify_parameters(nodes)
    best = np.zeros(len(roles))
    attempt_count = 0
    for role in roles:
        attempt_count += ATTEMPTS_BY_ROLE[role]
    if not len(roles):
        return best
    rows, coefficient_slots = (x, y, weights, settings), find_coefficient_slots(nodes, len(roles))
    workspace = allocate_fit_workspace(len(tape), len(roles), len(y))
    if not attempt_count:
        limits = TRIAL_STEP_COUNT, TOLERANCE, np.inf
        optimize_parameters(tape, nodes, coefficient_slots, best, rows, limits, workspace, FALSE, FALSE)
        return best
    remaining_attempts = effort * min(attempt_count + 1, MAX_ATTEMPTS)
    value = workspace[0]
    min_loss = np.inf
    for attempt in range(3 * remaining_attempts):  # one at which the formula is undefined does not count
        start = draw_start(tape, nodes, roles, first_attempt + attempt, x, value)
        limits = effort * TRIAL_STEP_COUNT, COARSE_TOLERANCE, min_loss
        loss, _ = optimize_parameters(
            tape, nodes, coefficient_slots, start, rows, limits, workspace, attempt > 0, FALSE
        )
        if loss == np.inf and not np.isfinite(value[len(tape) - 1].sum()):
            if not attempt and _is_always_undefined(nodes, value):
                break
            continue
        if loss < min_loss:
            best, min_loss = start, loss
        remaining_attempts -= 1
        if not remaining_attempts:
            break
    return best


@compile_kernel
def _is_always_undefined(nodes: NodeTable, value: Floats) -> bool:
    """Whether a subtree with no parameters is undefined, or a free power's base cannot be positive."""
    has_fixed_sign = np.empty(len(nodes), np.bool_)  # on each row, whatever the parameters
    for k in range(len(nodes)):
        operation, left = nodes[k, OPERATION], nodes[k, LEFT]
        is_fixed = True
        if not nodes[k, HAS_PARAMETERS]:
            for i in range(value.shape[1]):
                if np.isnan(value[k, i]):
                    return True
        elif operation == autodiff.FREE_POWER:
            for i in range(value.shape[1] if has_fixed_sign[k - 1] else 0):
                if value[k - 1, i] < 0:
                    return True
        elif operation in (autodiff.ADD, autodiff.MULTIPLY, autodiff.SCALE, autodiff.POWER):
            is_fixed = has_fixed_sign[left] and has_fixed_sign[k - 1]
            for i in range(value.shape[1] if operation == autodiff.ADD else 0):
                is_fixed &= value[left, i] * value[k - 1, i] > 0
        else:
            is_fixed = False
        has_fixed_sign[k] = is_fixed
    return False


@compile_kernel
def classify_parameters(nodes: NodeTable) -> NodeTable:
    """Return each parameter's role, for a tape with no named parameters."""
    roles = np.empty(len(nodes), np.int64)
    context = np.full(len(nodes), LINEAR)  # the role that a coefficient would have at each node
    parameter_count = 0
    for k in range(len(nodes) - 1, 0, -1):
        operation, left = nodes[k, OPERATION], nodes[k, LEFT]
        if operation in (autodiff.COEFFICIENT, autodiff.FREE_POWER):
            role = EXPONENT if operation == autodiff.FREE_POWER else context[k]
            is_phase = role == FREQUENCY and nodes[k - 1, OPERATION] == autodiff.NUMBER
            roles[nodes[k, SLOT]] = COEFFICIENT if is_phase else role
            parameter_count += 1
        is_sum = operation in (autodiff.ADD, autodiff.SCALE)
        is_scaled = (
            operation == autodiff.MULTIPLY and not nodes[left, HAS_PARAMETERS] & nodes[k - 1, HAS_PARAMETERS]
        )
        if operation in (autodiff.SIN, autodiff.COS, autodiff.TAN):
            context[k - 1] = FREQUENCY
        elif operation == autodiff.EXP:
            context[k - 1] = RATE
        elif operation >= autodiff.ADD:
            context[left] = context[k - 1] = context[k] if is_sum or is_scaled else COEFFICIENT
    return roles[:parameter_count]


@compile_kernel
def draw_start(
    tape: Floats, nodes: NodeTable, roles: NodeTable, attempt: int, x: Floats, value: Floats
) -> Floats:
    """Draw each inner coefficient around the scale of its prior, with either sign."""
    tape_hash = 0.0
    for k in range(len(tape)):
        number = 0.0 if tape[k, 0] == autodiff.COLUMN else tape[k, 1]  # the columns' order must not matter
        tape_hash = tape_hash * 7.31 + tape[k, 0] * 0.137 + number * 0.0571
        tape_hash -= np.floor(tape_hash)  # several times faster than % 1
    start, multiples = np.zeros(len(roles)), np.zeros(len(roles))
    drawn_count = inner_count = 0
    for j in range(len(roles)):
        if roles[j] == LINEAR:
            continue
        uniform = (tape_hash * (j + 1) + attempt * math.sqrt(PRIMES[drawn_count % len(PRIMES)])) % 1.0
        drawn_count += 1
        if roles[j] == EXPONENT:
            start[j] = INITIAL_EXPONENTS[int(uniform * len(INITIAL_EXPONENTS))] + 0.07 * j
            continue
        sign = -1.0 if roles[j] == RATE else 1.0
        if uniform < USUAL_SIGN_PROBABILITY:
            uniform /= USUAL_SIGN_PROBABILITY
        else:
            uniform = (uniform - USUAL_SIGN_PROBABILITY) / (1 - USUAL_SIGN_PROBABILITY)
            sign = -sign
        start[j] = 1.0
        multiples[j] = sign * (
            0.3 + 25 * uniform**2 if roles[j] == FREQUENCY else np.exp(3.5 * uniform - 1.75)
        )
        inner_count += 1
    # A coefficient's scale depends on those nested within its term, so each pass resolves one more level.
    sizes = np.empty(len(tape))
    for level in range(min(inner_count, MAX_SCALED_DEPTH)):
        evaluate_block(tape, nodes, start, x, FIRST_ROW, value, level > 0)
        for k in range(len(tape)):
            total = 0.0
            for i in range(value.shape[1]):
                total += abs(value[k, i])
            sizes[k] = total / value.shape[1]
        scales = compute_prior_scales(nodes, sizes, 1.0, start)
        for j in range(len(roles)):
            if multiples[j]:
                start[j] = (scales[j] if 0 < scales[j] < np.inf else 1.0) * multiples[j]
    return start
