import numpy as np
import pytest

from probgram.expression.parser import parse_formula
from probgram.expression.structure import get_structure_key
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.moves.similarity_forms import scan_similarity_forms


@pytest.mark.parametrize("text", ["3*a*c**2/(b + c)**2", "2*b*exp(-a*c)/sqrt(a)", "5*c*tanh(a/b)/a"])
def test_scan_ranks_true_form_first(text):
    rng = np.random.default_rng(0)
    columns = dict(zip("abc", rng.uniform(0.4, 3, (3, 15)), strict=True))
    formula = parse_formula(text, columns)
    y = Problem.from_user_input(columns, columns["a"]).evidence.compute_predictions(formula)
    problem = Problem.from_user_input(columns, y + 0.005 * y.std() * rng.normal(size=15))
    first = scan_similarity_forms(problem, np.ones(15), DEFAULT_CONFIG)[0]
    assert get_structure_key(first) == get_structure_key(formula)
    assert problem.evidence.compute_predictions(first) == pytest.approx(y, rel=0.01)
