import numpy as np
import pytest

from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.screening import select_columns

LAWS = {
    "product": lambda a, b, c: a * b * c,
    "ratio": lambda a, b, c: a / (b + 1.5) * (c + 2),
    "high frequency": lambda a, b, c: a * b + np.sin(12 * c),
    "no marginal effect": lambda a, b, c: a + np.sin(np.pi * (b + c)),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("column_count", [12, 50])
def test_screening_selects_the_relevant_columns_and_few_others(law, column_count):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, column_count))
    y = LAWS[law](*X.T[[3, 7, 11]]) + rng.normal(0, 0.01, 1000)
    selected = select_columns(Problem.from_user_input(X, y), None, rng, DEFAULT_CONFIG)
    assert {3, 7, 11} <= set(selected)
    assert len(selected) <= 6
