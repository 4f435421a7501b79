"""Backward elimination of the terms of a linear regression."""

import numpy as np
from scipy.linalg import lapack

from probgram.data.columns import Floats

SINGLE_PRECISION = 1e-7  # the relative error of the term library's values
RIDGE_RATIO = 3.0  # of the ridge on a term of unit norm, to the precision


def eliminate_terms(
    design: Floats,
    target: Floats,
    penalties: Floats,
    min_benefit: float = 0.0,
    keep_last: bool = False,
    precision: float = SINGLE_PRECISION,
) -> tuple[list[int], Floats]:
    """Drop rows of `design` that lower the penalized loss by less than `min_benefit`, the worst first.

    Return the indices and the coefficients of the remaining rows, of which there is at least one.
    Errors below `precision`, relative to the target, count as none.
    """
    count = len(design)
    kept = list(range(count))
    norms = np.linalg.norm(design, axis=1)
    ridge = RIDGE_RATIO * precision * np.eye(count, count + 1)
    # A QR factor, since the normal equations would square the condition number.
    factor = np.vstack([np.vstack([design / norms[:, None], target]).T, ridge, np.zeros(count + 1)])
    min_error = precision**2 * (target @ target)
    while True:
        factor = np.triu(lapack.dgeqrf(factor)[0][: len(kept) + 1])
        inverse = lapack.dtrtri(factor[:-1, :-1])[0]
        coefficients = inverse @ factor[:-1, -1]
        error_increases = coefficients**2 / np.vecdot(inverse, inverse) / (factor[-1, -1] ** 2 + min_error)
        benefits = len(target) / 2 * np.log1p(error_increases) - penalties[kept]
        if keep_last or len(kept) == 1:
            benefits[-1] = np.inf
        worst = int(benefits.argmin())
        if not benefits[worst] < min_benefit:
            return kept, coefficients / norms[kept]
        del kept[worst]
        factor = np.delete(factor, worst, axis=1)
