import math

import numpy as np
import pytest

from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.parser import parse_formula
from probgram.kernels.tape import TapeCompiler

POINTS = [(0.3, 0.8), (0.7, 0.2)]
pytestmark = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


def trace_kernel(operator, arguments):
    formula = parse_formula(f"{operator.name}({', '.join('ab'[: operator.arity])})", [])
    return TapeCompiler(["x"]).differentiate_formula(
        replace_parameter_values(formula, arguments), np.ones((1, 1))
    )


def test_kernel_matches_value_and_derivative(operator):
    for point in POINTS:
        arguments = point[: operator.arity]
        trace = trace_kernel(operator, arguments)
        assert trace.value[-1, 0] == pytest.approx(operator.evaluate(*arguments), rel=1e-13)
        assert trace.jacobian[:, 0] == pytest.approx(np.ravel(operator.differentiate(*arguments)), rel=1e-13)


def test_declared_properties_match_values(operator):
    arguments = np.array(POINTS[0][: operator.arity])
    value = operator.evaluate(*arguments)
    negated, doubled, quadrupled = (trace_kernel(operator, k * arguments).value[-1, 0] for k in (-1, 2, 4))
    assert operator.parity == next((sign for sign in (1, -1) if math.isclose(negated, sign * value)), 0)
    assert operator.is_logarithm == math.isclose(quadrupled - doubled, doubled - value)
    assert math.isclose(doubled, 2**operator.degree * value) == operator.is_homogeneous
    assert operator.evaluate(*arguments + operator.period) == pytest.approx(value)
    if operator.arity == 1:
        low, high = operator.domain
        for u in (-1.01, -0.99, -0.01, 0.01, 0.99, 1.01):
            assert np.isfinite(trace_kernel(operator, [u]).value[-1, 0]) == (low < u < high)
