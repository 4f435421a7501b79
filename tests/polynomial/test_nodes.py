import numpy as np
import pytest

from probgram.polynomial.basis import POLYNOMIALS, POWERS, get_terms
from probgram.polynomial.nodes import RIDGE_FROM_BOUND, fit_node

u, v, y = np.random.default_rng(0).normal(size=(3, 53))
H = np.column_stack([u**p * v**q for p, q in POWERS])


def run_fit_node(mask, k, second=v):
    a, values = np.empty(6), np.empty(len(y))
    return a, values, *fit_node(u, second, y, mask, k, a, values)


@pytest.mark.parametrize("k", [0.0, 0.01, 5.0])
def test_every_polynomial_solves_equation_8(k):
    for mask in POLYNOMIALS:
        h = H[:, get_terms(mask)]
        expected = np.linalg.solve(h.T @ h + k * np.eye(h.shape[1]), h.T @ y)
        a, values, error, penalty = run_fit_node(mask, k)
        assert a[get_terms(mask)] == pytest.approx(expected)
        assert values == pytest.approx(h @ expected)
        assert (error, penalty) == pytest.approx((np.sum((y - values) ** 2), k * expected @ expected))


def test_ridge_from_bound_is_midpoint_of_papers_range():
    unpenalized, (squares,), *_ = np.linalg.lstsq(H, y)
    bound = 2 * squares / (len(y) - 6) / (unpenalized @ unpenalized)
    assert run_fit_node(63, RIDGE_FROM_BOUND)[0] == pytest.approx(run_fit_node(63, bound / 2)[0])


def test_collinear_inputs_give_least_squares_values_without_ridge():
    assert run_fit_node(63, 0.0, second=u)[1] == pytest.approx(np.polyval(np.polyfit(u, y, 2), u))
