import numpy as np
import pytest

import probgram as pg
from probgram.inference.problem import Problem
from probgram.inference.search.derivation_search import EvolutionTask, evolve_derivations
from probgram.runtime.deadline import NO_DEADLINE

RNG = np.random.default_rng(0)
X = {name: RNG.uniform(0.5, 5, 40) for name in "xz"}
NOISE = RNG.normal(0, 0.02, 40)


def test_a_finite_grammar_gives_the_probabilities_of_rank():
    grammar, y = pg.Grammar.from_text("E -> c*x | c*x + c | c*x + c*z | c*x^c"), 2 * X["x"] + NOISE
    searched, ranked = (engine(X, y, grammar=grammar, n_jobs=1) for engine in (pg.search, pg.rank))
    assert {eq.form: eq.probability for eq in searched} == pytest.approx(
        {eq.form: eq.probability for eq in ranked}
    )


def test_a_law_beyond_the_enumerated_formulas_is_found_within_the_grammar():
    grammar = pg.Grammar.from_text(
        "S -> S + T [1] | T [2]; T -> c | c*F | c*F*F | c*F*F*F; F -> x | z | sin(c*x)"
    )
    y = 2 * X["x"] * X["z"] ** 2 + 3 * np.sin(1.7 * X["x"]) * X["z"] + 5 * X["x"] + 4 + NOISE
    posterior = pg.search(X, y, grammar=grammar, noise="constant", n_jobs=1)
    assert len(posterior.best.constants) == 5 and posterior.noise.sigma.value < 0.03
    assert posterior.best.log_prior == pytest.approx(np.log(grammar.prior(posterior.best.form)))


def test_evolution_finds_a_nested_law_with_the_prior_of_its_derivation():
    grammar = pg.Grammar.from_text("R -> R + P [1] | P [2]; P -> c*A | c*A*A; A -> V/(c + V) | V; V -> x | z")
    y = 5 * X["x"] * X["z"] / (1 + X["x"]) + 2 * X["z"] / (0.6 + X["z"]) + NOISE
    problem = Problem.from_user_input(X, y, grammar=grammar, noise="constant")
    best = evolve_derivations(EvolutionTask(problem, "constant", 0, 0, NO_DEADLINE))[0]
    assert sorted(best.fit.parameters) == pytest.approx([0.6, 1, 2, 5], rel=0.1)
    assert best.log_prior == pytest.approx(grammar.log_prior(best.formula))
