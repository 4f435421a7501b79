import json
import signal

import numpy as np
import pytest

import probgram as pg
from probgram.cli import main
from probgram.config import RunConfig
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.inference.candidates import CandidateSet
from probgram.inference.mcmc import sampler
from probgram.inference.mcmc.engine import SamplerConfig, run_chains
from probgram.inference.mcmc.target import Target
from probgram.inference.problem import Problem
from probgram.inference.result import Convergence, InferenceResult
from probgram.results.assembly import build_posterior
from probgram.runtime.deadline import Deadline

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (60, 3))
Y = 2.3 * X[:, 0] * np.exp(-0.7 * X[:, 1]) + X[:, 2] + RNG.normal(0, 0.03, 60)
EXPECTED_FORM = "c1*x0*exp(c2*x1) + x2"


@pytest.fixture(scope="module")
def post():
    return pg.sample(X, Y, draws=300, n_jobs=1)


def test_sample_recovers_formula_in_unbounded_space_and_reports_chains(post):
    assert (post.best.form, post.verdict.status) == (EXPECTED_FORM, "decided")
    chains = post.chains
    assert chains.equations.shape == (4, 300)
    frequencies = np.bincount(chains.equations.ravel()) / 1200  # before importance sampling corrects them
    assert [eq.probability for eq in post] == pytest.approx(frequencies, abs=0.002)
    assert set(chains.acceptance) == {"regrow", "term", "factor", "number", "rename", "wrap", "jump"}
    assert len(chains.swap_rates) == 4 and 0 < max(chains.swap_rates) < 1
    assert "R-hat" in str(post)
    assert (post.to_arviz().posterior["equation"] == chains.equations).all()


def test_result_is_independent_of_n_jobs(post):
    parallel = pg.sample(X, Y, draws=300, n_jobs=2)
    assert (parallel.chains.equations == post.chains.equations).all()
    assert list(map(str, parallel)) == list(map(str, post))


def test_with_no_likelihood_and_no_bound_visits_follow_the_prior():
    grammar = pg.Grammar.scientific(["x0"], ["exp"])
    post = pg.sample(X[:6, :1], Y[:6], sigma=1e9, noise="constant", grammar=grammar, draws=1000, n_jobs=1)
    assert len({compute_equivalence_key(eq.formula) for eq in post}) == len(post) > 100
    top_equations = sorted(post, key=lambda eq: -eq.log_prior)[:4]
    visits, priors = np.array(
        [
            (eq.probability, np.exp(eq.log_prior + eq.log_evidence - top_equations[0].log_evidence))
            for eq in top_equations
        ]
    ).T
    assert visits / visits.sum() == pytest.approx(priors / priors.sum(), abs=0.05)


def sample_from_modes(problem, equations, convergence, draws):
    candidates = CandidateSet(problem.evidence, [problem.score(equation.formula) for equation in equations])
    search_result = InferenceResult(candidates, convergence=convergence)
    return build_posterior(
        run_chains(problem, search_result, Deadline(), RunConfig(n_jobs=1), SamplerConfig(draws, 4))
    )


def test_agreement_through_the_archive_is_not_convergence(post):
    problem = Problem(post.best.evidence, pg.Grammar.scientific(post.data.names))
    for convergence, status in [
        (Convergence.RESTARTS_DISAGREE, "unconverged"),
        (Convergence.CONVERGED, "decided"),
    ]:
        sampled = sample_from_modes(problem, post.top(3), convergence, 100)
        assert sampled.chains.r_hat < 1.05 or sampled.chains.error < 0.02
        assert sampled.verdict.status == status


def test_chains_find_what_the_search_missed(posterior_of):
    search_result = posterior_of(["a"], X[:, :2], X[:, 0] * X[:, 1] + RNG.normal(0, 0.1, 60))
    problem = Problem(search_result.best.evidence, pg.Grammar.scientific(["x0", "x1"]))
    assert sample_from_modes(problem, search_result, Convergence.CONVERGED, 200).best.form == "x0*x1"


def test_too_few_draws_or_a_timeout_is_never_decided():
    assert pg.sample(X, Y, draws=5, n_jobs=1).verdict.status == "unconverged"
    timed_out = pg.sample(X, Y, max_time=0.01, n_jobs=1)
    assert timed_out.chains is None and "not draws" in str(timed_out)
    assert timed_out.verdict.status in ("unconverged", "approximate")


def test_interrupt_keeps_completed_draws(monkeypatch):
    monkeypatch.setattr(sampler.Sampler, "_has_new_mode", lambda _: signal.raise_signal(signal.SIGINT))
    interrupted_post = pg.sample(X, Y, draws=4000, chains=1, n_jobs=1)
    assert 100 < interrupted_post.chains.equations.shape[1] < 4000
    assert "interrupted" in str(interrupted_post)


@pytest.mark.parametrize("options", [{"draws": 0}, {"chains": 1.5}, {"draws": 10**9}, {"max_time": -1}])
def test_invalid_arguments_raise(options):
    with pytest.raises(pg.InputError):
        pg.sample(X, Y, **options)


def test_sample_command_saves_its_chains(tmp_path, capsys):
    table, saved = tmp_path / "law.csv", tmp_path / "run.json"
    np.savetxt(table, np.column_stack([X, Y]), delimiter=",", header="x0,x1,x2,y", comments="")
    options = ["--draws", "60", "--chains", "2", "--jobs", "1", "--json", "--save", str(saved)]
    assert main(["sample", str(table), *options]) == 0
    assert json.loads(capsys.readouterr().out)["equations"][0]["form"] == EXPECTED_FORM
    assert pg.load(saved).chains.equations.shape == (2, 60)


@np.errstate(all="ignore")
def test_screening_keeps_the_scores_of_competitive_formulas():
    x = np.linspace(1, 3, 2500)
    problem = Problem.from_user_input({"x": x}, 2.3 * x + np.random.default_rng(0).normal(0, 0.1, len(x)))
    mode, close, distant = (
        erase_parameter_names(parse_formula(text, ["x"])) for text in ("a*x", "a*x + b", "a*exp(b*x)")
    )
    target = Target(problem, [problem.score(mode)])
    assert target.score_formula(close).score == pytest.approx(problem.score(close).score, abs=1e-4)
    screened = target.score_formula(distant)
    assert screened.score < problem.score(screened.formula).score < target.score_formula(mode).score - 20
