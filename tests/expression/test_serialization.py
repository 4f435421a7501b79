import json

import numpy as np
import pytest

import probgram as pg
from probgram.expression.parameters import get_parameter_values, replace_parameter_values
from probgram.expression.parser import parse_formula
from probgram.expression.serialization import deserialize_formula, serialize_formula

NAMED_FORMULAS = ["k*exp(-k*x)", "(b + x)**(-1/n)", "a**2*log10(x) + min(x, 8)/pi", "x - x"]


def test_round_trip_preserves_parameter_order():
    rng = np.random.default_rng(0)
    for structure in [
        *pg.Grammar.scientific(["x", "z"]).sample(300, seed=0),
        *(parse_formula(text, "x") for text in NAMED_FORMULAS),
    ]:
        formula = replace_parameter_values(structure, rng.normal(size=len(get_parameter_values(structure))))
        restored = deserialize_formula(json.loads(json.dumps(serialize_formula(formula))))
        assert (restored, get_parameter_values(restored)) == (formula, get_parameter_values(formula))


@pytest.mark.parametrize("name", ["eval", "min"])
def test_unknown_operator_or_wrong_arity_raises(name):
    with pytest.raises(ValueError, match="no known kind"):
        deserialize_formula([[1, {"function": name, "of": [[[1]]], "power": 1}]])
