"""Ridge least squares at one node: a = (H'H + kI)^-1 H'y, equation 8 of the paper."""

import numpy as np

from probgram.data.columns import Floats
from probgram.polynomial.basis import TERM_COUNT
from probgram.runtime.compilation import compile_kernel

RIDGE_FROM_BOUND = -1.0  # in place of k: choose it at each node from the paper's bound
MIN_RELATIVE_PIVOT = 1e-11  # below it, a term is collinear with the earlier terms, and is dropped


@compile_kernel
def evaluate_polynomial(a: Floats, u: Floats, v: Floats, out: Floats) -> None:
    a0, a1, a2, a3, a4, a5 = a[0], a[1], a[2], a[3], a[4], a[5]
    for row in range(len(out)):
        out[row] = a0 + u[row] * (a1 + a3 * v[row] + a4 * u[row]) + v[row] * (a2 + a5 * v[row])


@compile_kernel
def solve_terms(gram: Floats, moments: Floats, mask: int, k: float, work: Floats, a: Floats) -> float:
    """Solve (gram + kI) a = moments for the terms in `mask`, and return the decrease in the error.

    `work` has the shape of `gram`. Terms outside the mask, and collinear ones, get zero.
    """
    size, decrease = len(moments), 0.0
    for i in range(size):  # Cholesky and the forward solve, with 1/pivot on the diagonal
        work[i, i] = a[i] = 0.0
        if not mask >> i & 1:
            continue
        pivot, moment = gram[i, i] + k, moments[i]
        for j in range(i):
            entry = 0.0
            if work[j, j]:
                entry = gram[i, j]
                for m in range(j):
                    entry -= work[i, m] * work[j, m]
                entry *= work[j, j]
            work[i, j] = entry
            pivot -= entry * entry
            moment -= entry * a[j]
        if pivot > MIN_RELATIVE_PIVOT * abs(gram[i, i]):
            work[i, i] = 1 / np.sqrt(pivot)
            a[i] = moment * work[i, i]
            decrease += a[i] * a[i]
    for i in range(size - 1, -1, -1):
        if work[i, i]:
            a[i] *= work[i, i]
            for j in range(i):
                a[j] -= work[i, j] * a[i]
    return decrease


@compile_kernel
def _fill_normal_equations(u: Floats, v: Floats, y: Floats, gram: Floats, moments: Floats) -> float:
    """Fill the lower triangle of H'H, and H'y, in one pass. Return y'y."""
    su = sv = suv = suu = svv = suuv = suvv = suuu = svvv = suuvv = suuuv = suvvv = suuuu = svvvv = 0.0
    sy = syu = syv = syuv = syuu = syvv = syy = 0.0
    for row in range(len(y)):
        p, q, t = u[row], v[row], y[row]
        pq, pp, qq = p * q, p * p, q * q
        su, sv, suv, suu, svv = su + p, sv + q, suv + pq, suu + pp, svv + qq
        suuv, suvv, suuu, svvv = suuv + pp * q, suvv + p * qq, suuu + pp * p, svvv + qq * q
        suuvv, suuuv, suvvv = suuvv + pq * pq, suuuv + pp * pq, suvvv + pq * qq
        suuuu, svvvv = suuuu + pp * pp, svvvv + qq * qq
        sy, syu, syv, syy = sy + t, syu + t * p, syv + t * q, syy + t * t
        syuv, syuu, syvv = syuv + t * pq, syuu + t * pp, syvv + t * qq
    gram[0, 0] = len(y)
    gram[1, 0], gram[1, 1] = su, suu
    gram[2, 0], gram[2, 1], gram[2, 2] = sv, suv, svv
    gram[3, 0], gram[3, 1], gram[3, 2], gram[3, 3] = suv, suuv, suvv, suuvv
    gram[4, 0], gram[4, 1], gram[4, 2], gram[4, 3], gram[4, 4] = suu, suuu, suuv, suuuv, suuuu
    gram[5, 0], gram[5, 1], gram[5, 2], gram[5, 3], gram[5, 4] = svv, suvv, svvv, suvvv, suuvv
    gram[5, 5] = svvvv
    moments[0], moments[1], moments[2], moments[3], moments[4], moments[5] = sy, syu, syv, syuv, syuu, syvv
    return syy


@compile_kernel
def fit_node(
    u: Floats, v: Floats, y: Floats, mask: int, k: float, a: Floats, out: Floats
) -> tuple[float, float]:
    """Fill the coefficients `a` and the node's values `out`. Return the squared error, and k*a'a.

    The paper shows that any 0 < k < 2*sigma**2/a'a beats least squares. RIDGE_FROM_BOUND takes the
    middle of that range, with sigma and a from the least-squares fit.
    """
    gram, work, moments = (
        np.empty((TERM_COUNT, TERM_COUNT)),
        np.empty((TERM_COUNT, TERM_COUNT)),
        np.empty(TERM_COUNT),
    )
    total = _fill_normal_equations(u, v, y, gram, moments)
    if k == RIDGE_FROM_BOUND:
        residual_sum = max(total - solve_terms(gram, moments, mask, 0.0, work, a), 0.0)
        rank, squared_norm = 0, 1e-300
        for value in a:
            rank += value != 0
            squared_norm += value * value
        k = residual_sum / max(len(y) - rank, 1) / max(squared_norm, 1e-100)
    solve_terms(gram, moments, mask, k, work, a)
    evaluate_polynomial(a, u, v, out)
    error = squared_norm = 0.0
    for row in range(len(y)):
        error += (y[row] - out[row]) ** 2
    for value in a:
        squared_norm += value * value
    return error, k * squared_norm
