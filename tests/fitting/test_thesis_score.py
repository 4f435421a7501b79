import math

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

import probgram as pg
from probgram import InputError, ThesisScore

LABELS = np.array([1, 1, 1, 1, 1, 1, -1, -1, -1, -1])
TABLE_2_1 = {
    "r1": [1, -1, 1, 1, 1, -1, -1, -1, 1, -1],
    "r2": [1, 1, 1, 1, 1, 1, 1, -1, -1, -1],
    "r3": [-1, 1, -1, -1, 1, -1, 1, 1, 1, -1],
}


def rank_by_thesis_score(X, y, rules, **score):
    return pg.rank(
        X, y, grammar=pg.Grammar.from_text(rules), count=9, evidence=ThesisScore(**score), n_jobs=1
    )


def test_likelihoods_match_table_2_1():
    likelihoods = {
        eq.form: math.exp(eq.log_evidence)
        for eq in rank_by_thesis_score(TABLE_2_1, LABELS, "E -> r1 | r2 | r3", b=5)
    }
    assert likelihoods == pytest.approx({"r1": 3.06e-7, "r2": 6.74e-3, "r3": 6.31e-16}, rel=2e-3, abs=0)


def test_infinite_b_keeps_only_formulas_with_no_mismatch():
    post = rank_by_thesis_score(TABLE_2_1 | {"r4": LABELS}, LABELS, "E -> r1 | r2 | r4", b=math.inf)
    assert [(eq.form, eq.probability) for eq in post] == [("r4", 1.0)]
    with pytest.raises(InputError, match="matches every label"):
        rank_by_thesis_score(TABLE_2_1, LABELS, "E -> r1 | r2", b=math.inf)


def test_parameters_minimize_mismatch_count():
    x = np.linspace(0, 10, 21)
    labels = np.where(x > 7.2, 1, -1) * np.where(x == 1, -1, 1)
    best = rank_by_thesis_score({"x": x}, labels, "E -> x + c", b=2).best
    assert best.log_evidence == -2
    assert -7.5 < best.constants["c1"].value <= -7


def test_parameters_minimize_absolute_error_at_fixed_sigma():
    x = np.linspace(1, 5, 15)
    y = 2 * x**1.5 + np.random.default_rng(0).normal(0, 0.3, 15) + 20 * (x == 5)
    best = rank_by_thesis_score({"x": x}, y, "E -> c*x^c", sigma=2.5).best
    reference = minimize(
        lambda c: np.abs(y - c[0] * x ** c[1]).sum(), [2, 1.5], method="Nelder-Mead", tol=1e-9
    )
    assert np.abs(y - best.predict({"x": x})).sum() == pytest.approx(reference.fun, rel=1e-3)
    assert best.log_evidence == pytest.approx(norm.logpdf(y, best.predict({"x": x}), 2.5).sum())


def test_weights_are_powers_of_prior_and_likelihood():
    post = rank_by_thesis_score(
        TABLE_2_1, LABELS, "E -> r1 [9] | r2 [1]", b=1, prior_weight=2, likelihood_weight=0.5
    )
    assert post[0].probability / post[1].probability == pytest.approx(81 * math.exp(-1))


@pytest.mark.parametrize("score", [{}, {"sigma": 1, "b": 1}, {"sigma": 0}, {"b": 1, "prior_weight": -1}])
def test_invalid_score_is_rejected(score):
    with pytest.raises(InputError):
        ThesisScore(**score)


def test_non_binary_target_is_rejected():
    with pytest.raises(InputError, match="labels -1 and 1"):
        rank_by_thesis_score(TABLE_2_1, np.arange(10), "E -> r1", b=1)
