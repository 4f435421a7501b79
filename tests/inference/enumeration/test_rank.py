import copy
import pickle

import numpy as np
import pytest
from scipy.special import softmax

import probgram as pg
from probgram.expression.equivalence import compute_equivalence_key
from probgram.fitting.initialization import fit_from_scratch
from probgram.inference.problem import Problem
from probgram.results import ranking


def make_data(row_count, law=lambda a, b: 2.7 * a * b, noise=0.1):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (row_count, 2))
    return X, law(*X.T) + noise * rng.normal(size=row_count)


def test_probabilities_are_prior_times_evidence_over_the_whole_space():
    post = pg.rank(*make_data(8, noise=8), grammar="arithmetic", max_size=5, n_jobs=1)
    log_priors = dict(pg.Grammar.arithmetic(["x0", "x1"]).listing(5))
    corrections = {eq.formula: eq.log_evidence - eq.fit.log_evidence for eq in post}
    scores = [
        log_prior + fit_from_scratch(post.best.evidence, formula).log_evidence + corrections.get(formula, 0.0)
        for formula, log_prior in log_priors.items()
    ]
    expected = {
        formula: p for formula, p, s in zip(log_priors, softmax(scores), scores, strict=True) if s > -np.inf
    }
    assert {eq.formula: eq.probability for eq in post} == pytest.approx(expected)
    assert post.best.probability < 0.9
    assert post.listed == len(log_priors)
    assert f"{len(log_priors)} formulas, which hold at least" in str(post)


def test_core_count_does_not_change_the_result():
    serial, parallel = (pg.rank(*make_data(300), grammar="arithmetic", max_size=7, n_jobs=n) for n in (1, 2))
    assert serial.best.form == "c1*x0*x1"
    assert np.array_equal(serial.probabilities, parallel.probabilities)


def test_snapping_fixes_coefficients_without_duplicates():
    post = pg.rank(*make_data(50, lambda a, b: 2 * np.pi * np.sqrt(a / b), 1e-3), max_size=6, functions=[])
    assert post.best.form == "2*pi*sqrt(x0/x1)"
    assert post.probabilities.sum() == pytest.approx(1)
    keys = [compute_equivalence_key(eq.formula) for eq in post.top(200)]
    assert len(set(keys)) == len(keys)


def test_snapping_matches_the_posterior_over_all_fixed_coefficients():
    X, y = make_data(10, lambda a, b: 3 * a, 0.5)
    post, grammar = pg.rank(X, y, max_size=3, functions=[]), pg.Grammar.scientific(["x0", "x1"], [])
    formulas = {eq.formula for eq in post} | {f for f in grammar.sample(40_000) if f.size <= 3}
    problem = Problem.from_user_input(X, y, grammar=grammar)
    scores = {
        f: problem.log_prior(f) + fit_from_scratch(post.best.evidence, f).log_evidence for f in formulas
    }
    expected = dict(zip(scores, softmax(list(scores.values())), strict=True))
    assert sum(abs(eq.probability - expected[eq.formula]) for eq in post) < 0.005


@pytest.mark.parametrize("noise", ["constant", "auto"])
@pytest.mark.parametrize("sigma", [0.02, 1.0])
def test_branch_and_bound_returns_the_top_of_the_full_run(noise, sigma):
    options = {"grammar": "arithmetic", "count": 1500, "noise": noise, "n_jobs": 1}
    X, y = make_data(1600, noise=sigma)
    full, pruned = pg.rank(X, y, **options), pg.rank(X, y, top=10, **options)
    assert [(eq.form, eq.log_evidence) for eq in pruned.top(10)] == [
        (eq.form, eq.log_evidence) for eq in full.top(10)
    ]
    assert len(pruned) < len(full) / (3 if sigma < 1 else 1)
    kept = set(map(pruned.equations.candidates.get_formula, range(len(pruned))))
    is_dropped = [full.equations.candidates.get_formula(index) not in kept for index in full.equations.order]
    assert full.probabilities[is_dropped].sum() <= pruned.dropped_mass < 1e-3


def test_pareto_front_matches_the_eager_posterior():
    post = pg.rank(*make_data(30, lambda a, b: a * b + a), grammar="arithmetic", max_size=5)
    assert [eq.form for eq in post.front] == [eq.form for eq in pg.Posterior(list(post)).front]


def test_large_ranking_saves_its_best_equations_and_pareto_front(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_SAVED_COUNT", 5)
    post = pg.rank(*make_data(30), grammar="arithmetic", max_size=5)
    post.save(tmp_path / "run.json")
    loaded = pg.load(tmp_path / "run.json")
    assert [(str(eq), eq.probability) for eq in loaded.top(5)] == [
        (str(eq), eq.probability) for eq in post.top(5)
    ]
    assert [eq.form for eq in loaded.front] == [eq.form for eq in post.front]
    assert "were saved" in loaded.notes[-1]
    assert (len(post.to_frame(3)), len(post.to_frame())) == (3, len(post))


def test_timeout_is_reported():
    post = pg.rank(*make_data(50), grammar="arithmetic", count=1_000_000, max_time=1e-6)
    assert post.listed < 1_000_000
    assert "max_time" in post.disagreement


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": 25, "grammar": "arithmetic"}, "formulas.*search or sample"),
        ({"max_size": 3, "top": 0}, "top must be"),
        ({"max_size": 3, "evidence": "thesis"}, "ThesisScore"),
        ({"max_size": 9, "grammar": pg.Grammar.from_text("E -> log(-x0)")}, "defined on every row"),
        ({"max_size": 1, "grammar": pg.Grammar.from_text("E -> c*x0")}, "No formula"),
        ({"max_size": 3, "grammar": pg.Grammar.from_text("E -> c*x2")}, "no column 'x2'"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.rank(*make_data(20), **options)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda post: pickle.loads(pickle.dumps(post))]
)
def test_pickled_or_copied_ranking_is_complete(duplicate, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_SAVED_COUNT", 5)
    X, y = make_data(10)
    post = pg.rank(X, y, grammar="arithmetic", max_size=5, n_jobs=1)
    other = duplicate(post)
    assert (str(other), other.predict(X).tolist()) == (str(post), post.predict(X).tolist())
    assert (other.listed, other.coverage, other.dropped_mass) == (post.listed, post.coverage, 0)
    assert len(post) > 20 and other.to_frame().equals(post.to_frame())
