from collections import Counter

import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer import Predictive
from scipy import stats

import probgram as pg
from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.kernels.tape import TapeCompiler

ARITHMETIC = pg.Grammar.arithmetic(["x1", "x2"])
KEY = jax.random.key(0)


def test_draws_match_their_probabilities():
    distribution = pg.Derivations(ARITHMETIC, max_length=12)
    draws = np.asarray(jax.jit(lambda key: distribution.sample(key, (20_000,)))(KEY))
    common, counts = zip(*Counter(map(tuple, draws.tolist())).most_common(8), strict=True)
    expected = 20_000 * np.exp(np.asarray(jax.jit(distribution.log_prob)(np.array(common)), dtype=float))
    assert stats.chisquare([*counts, 20_000 - sum(counts)], [*expected, 20_000 - sum(expected)]).pvalue > 1e-3


def test_log_prob_is_the_rule_product_conditioned_on_termination():
    distribution = pg.Derivations(ARITHMETIC, 400)
    derivation = ARITHMETIC.rules.sample_derivation(np.random.default_rng(0))
    padded = np.array(derivation + [-1] * (400 - len(derivation)))
    invalid = [
        np.roll(padded, 1),
        np.full(400, -1),
        np.r_[padded[:-1], 0],
        np.r_[derivation[:-1], -1, padded[len(derivation) :]],
    ]
    log_probs = jax.jit(jax.vmap(distribution.log_prob))(np.array([padded, *invalid]))
    assert float(log_probs[0]) == pytest.approx(
        ARITHMETIC.rules.compute_log_probability(derivation) - np.log(0.3), abs=1e-3
    )
    assert np.isneginf(log_probs[1:]).all()


def test_distribution_works_inside_a_numpyro_model():
    grammar = pg.Grammar.scientific(["u", "v"], ["default", "max"])
    derivations, x = pg.Derivations(grammar, max_length=40), np.array([[0.3, 0.5, 0.9], [0.8, 0.6, 0.2]])

    def sample_curve():
        derivation = numpyro.sample("derivation", derivations)
        constants = numpyro.sample("constants", numpyro.distributions.Normal(0.7, 0.1).expand([40]))
        numpyro.deterministic("f", derivations.evaluate(derivation, x.T, constants))

    samples, checked_count = jax.device_get(Predictive(sample_curve, num_samples=300, parallel=True)(KEY)), 0
    for derivation, f in zip(samples["derivation"], samples["f"], strict=True):
        is_free = any(str(grammar.rules.rules[number].leaf) == "c1" for number in derivation[derivation >= 0])
        if not is_free and np.isfinite(f).all() and np.abs(f).max() < 100:
            try:
                formula = derivations.formula(derivation)
            except UNDEFINED_ERRORS:
                continue
            assert f == pytest.approx(
                TapeCompiler(grammar.names).evaluate_formula(formula, x), rel=2e-3, abs=1e-4
            )
            checked_count += 1
    assert checked_count > 50


def test_free_parameter_takes_the_value_at_its_index_and_has_a_gradient():
    derivations, rng = pg.Derivations(ARITHMETIC, max_length=12), np.random.default_rng(0)
    derivation = next(
        d
        for d in iter(lambda: ARITHMETIC.rules.sample_derivation(rng), None)
        if len(d) < 7 and str(derivations.formula(d)) == "c1*x1"
    )
    padded = np.array(derivation + [-1] * (12 - len(derivation)))
    gradient = jax.grad(lambda c: derivations.evaluate(padded, {"x1": 3.0, "x2": 5.0}, c))(np.ones(12))
    assert sorted(np.abs(gradient)) == [0] * 11 + [3]


@pytest.mark.parametrize("length", [0, 1, 2.5, 10**6])
def test_invalid_max_length_raises(length):
    with pytest.raises(pg.InputError, match="max_length"):
        pg.Derivations(ARITHMETIC, length)
