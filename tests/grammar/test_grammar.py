import math
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from probgram import Grammar
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.tree import Free

THESIS = Grammar.arithmetic(["x1", "x2"])
SCIENTIFIC = Grammar.scientific(["x", "y"], ["exp", "sin", "abs"])


def test_priors_match_thesis_examples():
    assert THESIS.prior("c*x1 + x2") == pytest.approx(1 / 216000)
    assert THESIS.prior("c*x1*x2") == pytest.approx(1 / 54000)


@pytest.mark.parametrize(
    "forms",
    [
        ("x1*c", "x1/c"),
        ("x1*(x1 + x2)", "x1**2 + x1*x2"),
        ("x1**3*x2**3*(x1 + x2**c)", "x1**4*x2**3 + x1**3*x2**c"),
        ("c*x1/(c + x1)", "c/(1 + c/x1)"),
    ],
)
def test_equivalent_forms_have_equal_priors(forms):
    first, second = map(THESIS.prior, forms)
    assert first == pytest.approx(second, rel=1e-9, abs=0)
    assert first > 0


def test_a_formula_outside_the_grammar_has_no_prior():
    assert THESIS.prior("sin(x1)") == THESIS.prior("pi*x1") == SCIENTIFIC.prior("log(x)") == 0


def test_termination_probabilities():
    assert [THESIS.rules.termination_probabilities[symbol] for symbol in "EFT"] == pytest.approx(
        [0.3, 6 / 13, 0.72]
    )
    assert min(SCIENTIFIC.rules.termination_probabilities.values()) == pytest.approx(1)


def test_sampled_derivations_follow_distribution_conditional_on_termination():
    rules, rng, draws = THESIS.rules, np.random.default_rng(0), 30_000
    counts = Counter(tuple(rules.sample_derivation(rng)) for _ in range(draws))

    def compute_p_value(termination_probability):
        expected = {
            d: draws * math.exp(rules.compute_log_probability(d)) / termination_probability for d in counts
        }
        common = [d for d in counts if expected[d] > 10]
        observed, predicted = [counts[d] for d in common], [expected[d] for d in common]
        assert len(common) > 30
        return chisquare([*observed, draws - sum(observed)], [*predicted, draws - sum(predicted)]).pvalue

    assert compute_p_value(0.3) > 0.01
    assert compute_p_value(0.33) < 1e-6


@pytest.mark.parametrize("grammar", [THESIS, SCIENTIFIC])
def test_samples_are_reproducible_and_have_positive_prior(grammar):
    formulas = grammar.sample(200, seed=1)
    assert formulas == pickle.loads(pickle.dumps(grammar)).sample(200, seed=1) != grammar.sample(200, seed=2)
    assert all(grammar.prior(str(formula)) > 0 for formula in formulas if formula.size < 40)


def test_scientific_rules_match_closed_form_prior():
    rules, rng = SCIENTIFIC.rules, np.random.default_rng(0)
    for numbers in rules.by_symbol.values():
        assert sum(rules.rules[number].probability for number in numbers) == pytest.approx(1)
    derivations = [rules.sample_derivation(rng) for _ in range(3000)]
    agreement = Counter()
    for derivation in derivations:
        try:
            formula = rules.build_formula(derivation)
        except ArithmeticError, ValueError:
            continue
        is_same = SCIENTIFIC.log_prior(formula) == pytest.approx(rules.compute_log_probability(derivation))
        agreement[is_same, any(factor.args for factor in formula.iter_factors())] += 1
    # The others were canonicalized by the constructors, as x*x is.
    assert agreement[True, False] > 1000
    assert agreement[True, True] > 50


def test_scientific_enumeration_contains_all_samples_within_bounds():
    listed = list(SCIENTIFIC.listing(5))
    assert all(SCIENTIFIC.log_prior(f) == pytest.approx(log_prior) and f.size <= 5 for f, log_prior in listed)
    keys, checked_count = {compute_equivalence_key(formula) for formula, _ in listed}, 0
    for formula in set(SCIENTIFIC.sample(20_000, seed=0)):
        sums = [formula, *(argument for factor in formula.iter_factors() for argument in factor.args)]
        has_unit_coefficients = all(
            type(t.coefficient) is Free or abs(t.coefficient) == 1 for s in sums for t in s.terms
        )
        if (
            has_unit_coefficients
            and formula.size <= 5
            and SCIENTIFIC.log_prior(formula) > SCIENTIFIC.compute_min_log_prior(5)
        ):
            assert compute_equivalence_key(formula) in keys, formula
            checked_count += 1
    assert checked_count > 300


def test_coverage_is_a_lower_bound():
    def compute_mass(max_size):
        return sum(math.exp(log_prior) for _, log_prior in THESIS.listing(max_size))

    assert (
        compute_mass(3) / 0.3
        < THESIS.estimate_coverage(compute_mass(3), 3)
        < compute_mass(3) / compute_mass(7)
    )


def test_prior_is_independent_of_placeholder_parameter_values():
    grammar = Grammar.scientific("x")
    assert grammar.prior("x/(a - b)") == grammar.prior("x/log(a)") == grammar.prior("c*x") > 0
    assert grammar.prior("x*acos(2 + a**2)") == 0


def test_prior_is_invariant_to_bracket_sign():
    grammar = Grammar.scientific(["x", "y", "z"])
    assert grammar.prior("a*(-x - y)") == grammar.prior("a*(x + y)")
    assert grammar.prior("-sin(z)/(y - x)") == grammar.prior("sin(z)/(x - y)")


@pytest.mark.parametrize("grammar", [THESIS, SCIENTIFIC, Grammar.from_text("E -> x | c*x")])
def test_pickle_preserves_type_and_omits_caches(grammar):
    fresh = pickle.loads(pickle.dumps(grammar))
    size_before_use = len(pickle.dumps(fresh))
    assert fresh.log_prior(fresh.sample()[0]) > -math.inf
    assert isinstance(fresh, Grammar) and fresh == grammar and hash(fresh) == hash(grammar)
    assert len(pickle.dumps(fresh)) == size_before_use
