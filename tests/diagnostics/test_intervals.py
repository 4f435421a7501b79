from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.diagnostics.intervals import compute_interval, select_representatives
from probgram.diagnostics.predictive import compute_column_norms, compute_predictive
from probgram.diagnostics.student_mixture import compute_student_cdf, compute_student_quantile, solve_quantile
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.candidates import CandidateSet
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.results.assembly import build_posterior


def make_posterior(texts, x, y, noise="constant", sigma=None):
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": x}, y, sigma), noise)
    formulas = [erase_parameter_names(parse_formula(text, ["x"])) for text in texts]
    problem = Problem(
        evidence, pg.Grammar.scientific(["x"]), explicit_log_priors=dict.fromkeys(formulas, 0.0)
    )
    return build_posterior(
        InferenceResult(CandidateSet(evidence, map(problem.score, formulas))), checks_fit=False
    )


@pytest.mark.parametrize(("sigma", "noise_weight"), [(None, 1), (0, 0)])
def test_linear_fit_matches_analytic_intervals(sigma, noise_weight):
    x, new = np.arange(8.0), np.array([-3.0, 3.5, 20.0])
    y = 2 * x + 1 + np.random.default_rng(0).normal(0, 0.1, 8)
    line = np.polyfit(x, y, 1)
    s = np.sqrt(np.sum((y - np.polyval(line, x)) ** 2) / 6)
    half = (
        stats.t.ppf(0.95, 6) * s * np.sqrt(noise_weight + 1 / 8 + (new - 3.5) ** 2 / np.sum((x - 3.5) ** 2))
    )
    low, high = make_posterior(["a*x + b"], x, y).best.interval({"x": new}, 0.9, sigma)
    assert (high - low) / 2 == pytest.approx(half, rel=1e-3)
    assert (high + low) / 2 == pytest.approx(np.polyval(line, new))


@pytest.mark.parametrize("noise", ["constant", "relative", "robust"])
def test_interval_has_nominal_coverage(noise):
    rng, inside = np.random.default_rng(1), []
    for _ in range(100):
        x = rng.uniform(1, 10, 80)
        truth = 3 * x**1.5
        errors = rng.standard_t(3, 80) if noise == "robust" else rng.normal(size=80)
        y = truth + errors * (0.1 * truth if noise == "relative" else 1)
        low, high = make_posterior(["a*x**b"], x[:15], y[:15], noise).interval({"x": x[15:]})
        inside.append(np.mean((low < y[15:]) & (y[15:] < high)))
    assert np.mean(inside) == pytest.approx(0.9, abs=0.025)


def test_interval_matches_mixture_quantiles():
    x, new = np.linspace(0.1, 1, 12), np.array([0.5, 3.0, 30.0])
    y = x + np.random.default_rng(2).normal(0, 0.1, 12)
    post = make_posterior(["a*x", "a*sin(x)", "a*x + b"], x, y)
    for ends, tail in zip(compute_interval(post.equations, {"x": new}), (0.05, 0.95), strict=True):
        components = [(eq.probability, compute_predictive(eq, new[None])) for eq in post]
        cdf = sum(p * stats.t.cdf(ends, f.dof, f.location, f.scale) for p, f in components)
        assert cdf == pytest.approx(tail, abs=1e-4)


def test_undefined_equation_is_excluded_at_that_row():
    x = np.linspace(4, 5, 12)
    post = make_posterior(["a*x", "a*sqrt(x)"], x, x**0.75 + np.random.default_rng(3).normal(0, 0.3, 12))
    line, root = sorted(post, key=lambda equation: equation.size)
    assert np.allclose(compute_interval(post.equations, {"x": [-1.0]}), line.interval({"x": [-1.0]}))
    assert np.isnan(root.interval({"x": [-1.0]})).all()


def test_new_rows_use_sigma_of_nearest_row():
    x = np.arange(1.0, 41)
    low, high = make_posterior(["2*x"], x, 2 * x, sigma=0.1 * x).best.interval({"x": [1.1, 39.9]})
    assert (high - low) / 2 == pytest.approx(stats.norm.ppf(0.95) * np.array([0.1, 4.0]))


def test_representatives_preserve_tail_probability():
    best = make_posterior(["a*x"], [1, 2, 3], [1, 2.1, 3]).best
    chosen, weights = select_representatives([replace(best, probability=p) for p in [0.8] + [0.0004] * 500])
    assert len(chosen) == 41
    assert weights[0] == pytest.approx(0.8)


def test_level_in_percent_is_rejected():
    with pytest.raises(pg.InputError, match="between 0 and 1"):
        make_posterior(["a*x"], [1, 2, 3], [1, 2.1, 3]).interval({"x": [1]}, 90)


def make_weighted_posterior(texts, probabilities):
    x = np.linspace(1, 2, 30)
    y = 2 * np.log(x) + np.random.default_rng(0).normal(0, 0.01, 30)
    equations = [make_posterior([text], x, y).best for text in texts]
    return pg.Posterior([replace(eq, probability=p) for eq, p in zip(equations, probabilities, strict=True)])


def test_prediction_is_nan_where_the_probable_equation_is_undefined():
    post, new = make_weighted_posterior(["a*log(x)", "a*x + b"], [0.99, 0.01]), {"x": [-1.0, 1.5]}
    for values in (post.predict(new), *post.interval(new)):
        assert np.isnan(values).tolist() == [True, False]


def test_divergent_improbable_equation_does_not_dominate_the_mean():
    post, new = make_weighted_posterior(["a*log(x)", "a*exp(x) + b"], [0.999, 0.001]), {"x": [1.5, 50.0]}
    (low, high), mean = post.interval(new), post.predict(new)
    assert ((low < mean) & (mean < high)).all()
    assert mean[1] == pytest.approx(2 * np.log(50), rel=0.01)


def test_probable_equations_are_not_winsorized():
    post, new = make_weighted_posterior(["a*log(x)", "a*exp(x) + b"], [0.7, 0.3]), {"x": [1.5, 50.0]}
    assert post.predict(new) == pytest.approx(0.7 * post[0].predict(new) + 0.3 * post[1].predict(new))


@pytest.mark.parametrize("measure", [np.random.Generator.poisson, lambda rng, f: rng.normal(f, 2 + 0.02 * f)])
def test_mixed_noise_has_nominal_coverage(measure):
    rng, X, inside, covered = np.random.default_rng(0), {"t": np.linspace(0, 10, 60)}, [], []
    truth = 1000 * np.exp(-0.6 * X["t"])
    for _ in range(20):
        equation = pg.fit("a*exp(-k*t)", X, measure(rng, truth))
        (low, high), new, a = equation.interval(X), measure(rng, truth), equation.constants["a"]
        inside.append((low < new) & (new < high))
        covered.append(abs(a.value - 1000) < 2 * a.error)
    assert np.mean(covered) >= 0.85
    assert min(np.mean(inside, axis=0).reshape(4, -1).mean(axis=1)) > 0.7  # in each quarter of the range


def test_transformed_student_cdf_matches_scipy():
    dof, t = np.meshgrid(
        [1, 3, 3.5, 4, 6, 8, 9.5, 30, 1e4, np.inf], np.append(np.linspace(-40, 40, 801), -np.inf)
    )
    with np.errstate(all="ignore"):
        cdf, density = compute_student_cdf(dof, t)
    assert cdf == pytest.approx(stats.t.cdf(t, dof), rel=3e-4, abs=1e-300)
    assert density[:, 1:-1] == pytest.approx(stats.t.pdf(t, dof)[:, 1:-1], rel=0.01)


@pytest.mark.parametrize("tail", [0.25, 0.05, 1e-6])
def test_interpolated_student_quantile_matches_scipy(tail):
    dof = np.array([0.8, 1, 1.7, 4.3, 29, 1e5, np.inf])
    assert compute_student_quantile(dof, tail) == pytest.approx(stats.t.ppf(tail, dof), rel=1e-6)


def test_quantile_between_separated_components_matches_their_cdf():
    probabilities = np.array([np.linspace(0.04, 0.06, 41), np.linspace(0.96, 0.94, 41)])
    location, scale, dof = (
        np.repeat([[a], [b]], 41, axis=1) for a, b in [(-9.0, 0.0), (0.1, 1.0), (9.0, 9.0)]
    )
    quantiles = solve_quantile(probabilities, location, scale, dof, 0.05)
    cdf = np.sum(probabilities * stats.t.cdf(quantiles, dof, location, scale), axis=0)
    assert cdf == pytest.approx(0.05, abs=1e-4)


def test_column_norms_neither_overflow_nor_underflow():
    matrix = np.outer([3.0, 4.0], [0.0, 1e-200, 1.0, 1e200])
    np.testing.assert_allclose(compute_column_norms(matrix), [0.0, 5e-200, 5.0, 5e200])
