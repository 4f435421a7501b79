import math

import numpy as np
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.initialization import fit_from_scratch
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.grammar.arbitrary_units import P_ARBITRARY_COHERENT_COMPLETE, compute_units_log_weight

P_ARBITRARY, P_COHERENT, P_COMPLETE = P_ARBITRARY_COHERENT_COMPLETE


def read_text(text):
    return erase_parameter_names(parse_formula(text, ["x", "z"]))


@pytest.mark.parametrize(
    "text",
    [
        *("a*x*z", "a*x + b*z", "a*x + z", "a*exp(-b*x)", "a*exp(-x)", "a*x/(b + x)", "pi*x/(1 + b*x)"),
        *("a*x/(x + z)", "a*(1 - exp(-b*x/z))", "a*log(x) + b", "a*log(x)", "a*x**b", "a*sqrt(x + b*z)"),
    ],
)
def test_formula_is_favoured_exactly_if_it_survives_change_of_units(text):
    formula, x = read_text(text), np.random.default_rng(0).uniform(0.5, 2, (2, 30))
    y = MarginalLikelihood(Dataset(("x", "z"), x, x[0])).compute_predictions(formula)
    rescaled = MarginalLikelihood(Dataset(("x", "z"), x * [[1.7], [0.6]], 2.3 * y), "constant")
    survives = fit_from_scratch(rescaled, formula).sigma < 1e-5
    assert (compute_units_log_weight(formula, 2) > math.log(P_COHERENT) + 1e-9) == survives


def test_weights_remove_cost_of_coefficients():
    assert compute_units_log_weight(read_text("a*x + b*z"), 2) == pytest.approx(
        math.log(P_COHERENT + P_ARBITRARY / 0.45**2)
    )
    assert compute_units_log_weight(read_text("x + z"), 2) == pytest.approx(
        math.log(P_COHERENT + P_COMPLETE / 0.55**2)
    )


def test_prior_of_enumerated_formulas_stays_below_one():
    listing = pg.Grammar.scientific(["x", "z"]).listing(count=3000)
    assert (
        0.2
        < sum(math.exp(log_prior + compute_units_log_weight(formula, 2)) for formula, log_prior in listing)
        < 1
    )


def test_chance_pi_does_not_win():
    x = np.random.default_rng(3).uniform(0.3, 10, 25)
    y = 3.13 * x / (1 + 0.85 * x) + np.random.default_rng(4).normal(0, 0.02, 25)
    best = pg.search({"x": x}, y, n_jobs=1).best
    assert best.name == "Michaelis-Menten"
    expected = pg.fit("a*x/(b + x)", {"x": x}, y).constants["b"]
    assert best.constants["Km"].error == pytest.approx(expected.error, rel=0.01)
