import numpy as np
import pytest

from probgram.expression.centering import generate_centerings
from probgram.expression.parameters import free_coefficients
from probgram.expression.parser import parse_formula
from probgram.kernels.tape import TapeCompiler

NAMES = ["x", "y"]


def parse_free_formula(text):
    return free_coefficients(parse_formula(text, NAMES))


@pytest.mark.parametrize(
    ("text", "occurrence_count"),
    [("1/(x**2 - 6*x + y**2 + 2*y + 15)", 2), ("y*x**3 - 6*y*x**2 + 12*y*x - 8*y + exp(x)", 3)],
)
def test_centering_keeps_the_values_and_drops_terms(text, occurrence_count):
    formula, x = parse_free_formula(text), np.random.default_rng(0).normal(size=(2, 9))
    (move,) = generate_centerings(formula)
    compiler = TapeCompiler(NAMES)
    assert compiler.evaluate_formula(move(), x) == pytest.approx(compiler.evaluate_formula(formula, x))
    assert sum(factor.name in NAMES for factor in move().iter_factors()) == occurrence_count


def test_polynomial_without_a_second_term_is_left():
    assert not list(generate_centerings(parse_free_formula("x**3 + x + y")))
