import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpyro import handlers
from scipy import special, stats

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import draw_posterior
from probgram.kernels import likelihood as kernel
from probgram.kernels.tape import TapeCompiler

X = np.linspace(0, 10, 60)
DESIGN = sm.add_constant(X)
SIZES = np.random.default_rng(0).integers(5, 60, len(X))
P = special.expit(3 - 0.7 * X)
LOGISTIC, EXPONENTIAL = "1/(1 + exp(-a - b*x))", "exp(a + b*x)"
RATES = np.exp(1 - 0.3 * X)
TABLES = {
    "binomial": (LOGISTIC, stats.binom(SIZES, P), {"trials": SIZES}),
    "beta_binomial": (LOGISTIC, stats.betabinom(SIZES, 6 * P, 6 - 6 * P), {"trials": SIZES}),
    "poisson": (EXPONENTIAL, stats.poisson(SIZES * RATES), {"exposure": SIZES}),
    "negative_binomial": (EXPONENTIAL, stats.nbinom(4, 4 / (4 + SIZES * RATES)), {"exposure": SIZES}),
}
COUNTS = {kind: distribution.rvs(random_state=1) for kind, (_, distribution, _) in TABLES.items()}


def fit_table(kind, **options):
    formula, _, denominators = TABLES[kind]
    return pg.fit(formula, {"x": X}, COUNTS[kind], **denominators, **options)


def assert_matches_glm(equation, expected):
    constants = [equation.constants[name] for name in "ab"]
    assert [one.value for one in constants] == pytest.approx(expected.params, rel=1e-5)
    assert [one.error for one in constants] == pytest.approx(expected.bse, rel=1e-4)
    assert equation.deviance == pytest.approx(expected.deviance, rel=1e-5)
    assert -equation.fit.loss == pytest.approx(expected.llf, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "link"),
    [(LOGISTIC, sm.families.links.Logit()), ("(1 + erf((a + b*x)/sqrt(2)))/2", sm.families.links.Probit())],
)
def test_binomial_fit_matches_statsmodels(formula, link):
    y = stats.binom(SIZES, link.inverse(2 - 0.4 * X)).rvs(random_state=0)
    expected = sm.GLM(np.c_[y, SIZES - y], DESIGN, sm.families.Binomial(link)).fit(tol=1e-12)
    equation = pg.fit(formula, {"x": X}, y, trials=SIZES, noise="binomial")
    assert_matches_glm(equation, expected)
    assert f"Deviance: {expected.deviance:.5g} on 58 degrees of freedom." in equation.summary()


def test_poisson_fit_matches_statsmodels():
    expected = sm.GLM(COUNTS["poisson"], DESIGN, sm.families.Poisson(), exposure=SIZES).fit(tol=1e-12)
    assert_matches_glm(fit_table("poisson", noise="poisson"), expected)


def test_negative_binomial_fit_matches_statsmodels():
    y, equation = COUNTS["negative_binomial"], fit_table("negative_binomial", noise="negative_binomial")
    dispersion = sm.NegativeBinomial(y, DESIGN, exposure=SIZES).fit(method="newton", disp=False).params[-1]
    family = sm.families.NegativeBinomial(alpha=dispersion)
    assert_matches_glm(equation, sm.GLM(y, DESIGN, family, exposure=SIZES).fit(tol=1e-12))


@pytest.mark.parametrize(
    ("distribution", "kind"), [(stats.poisson(9 * P), "poisson"), (stats.bernoulli(P), "binomial")]
)
def test_auto_weighs_counts_without_denominators(distribution, kind):
    equation = pg.fit(
        "9/(1 + exp(-a - b*x))" if kind == "poisson" else LOGISTIC, {"x": X}, distribution.rvs(random_state=0)
    )
    assert equation.noise.kind == kind and "constant" in equation.noise.kinds


def test_precise_whole_numbers_stay_continuous():
    assert pg.fit("a*x + b", {"x": X}, np.rint(20 * X + 50 + np.sin(9 * X))).noise.kinds["poisson"] < 1e-9
    posterior = pg.compare(["3*x**2", "a*x**b", "a*x"], {"x": [1, 2, 3, 4]}, [3, 12, 27, 48])
    assert posterior.best.form == "3*x**2" and posterior.noise.kinds["poisson"] < 1e-6


@pytest.mark.parametrize("kind", TABLES)
def test_auto_detects_overdispersion_and_saves_it(kind, tmp_path):
    equation = fit_table(kind)
    assert equation.noise.kind == kind and len(equation.noise.kinds) == 2
    if dispersion := {"beta_binomial": 1 / 7, "negative_binomial": 1 / 4}.get(kind):
        low, high = equation.noise.dispersion.interval(0.99)
        assert low < dispersion < high < 4 * low
        assert f"dispersion = {equation.noise.dispersion}" in equation.summary()
    assert "No check on the residuals" in equation.summary() and not len(equation.suspects)
    equation.save(tmp_path / "equation.json")
    assert pg.load(tmp_path / "equation.json").summary() == equation.summary()


@pytest.mark.parametrize(("kind", "noise"), [("beta_binomial", "binomial"), ("negative_binomial", "poisson")])
def test_overdispersion_is_reported(kind, noise):
    summary = " ".join(fit_table(kind, noise=noise).summary().split())
    assert "Approximate: the counts are overdispersed" in summary and f"noise={kind!r}" in summary


def test_outlying_count_is_a_suspect():
    y = COUNTS["poisson"].copy()
    y[40] += 40
    assert pg.fit(EXPONENTIAL, {"x": X}, y, exposure=SIZES, noise="poisson").suspects.tolist() == [40]


@pytest.mark.parametrize("kind", TABLES)
def test_distribution_matches_scipy(kind):
    _, expected, options = TABLES[kind]
    data = Dataset.from_user_input({"x": X}, COUNTS[kind], **options)
    likelihood = MarginalLikelihood(data, kind).likelihoods[kind]
    dispersion = {"beta_binomial": 1 / 7, "negative_binomial": 1 / 4}.get(kind, 0.0)
    arguments = expected.mean() / SIZES, np.sqrt(1 + dispersion * likelihood.settings[kernel.TYPICAL_COUNT])
    assert likelihood.log_prob(data.y, *arguments) == pytest.approx(expected.logpmf(data.counts))
    assert likelihood.compute_variance(*arguments) == pytest.approx(expected.var())
    for counts in (data.counts, data.counts - 1):
        assert likelihood.compute_cdf(counts, *arguments) == pytest.approx(expected.cdf(counts))


def test_long_beta_binomial_tail_is_close_to_scipy():
    data = Dataset.from_user_input({"x": X[:3]}, [300, 900, 1500], trials=2000)
    likelihood = MarginalLikelihood(data, "beta_binomial").likelihoods["beta_binomial"]
    cdf = likelihood.compute_cdf(data.counts, np.full(3, 0.4), np.sqrt(1 + 1999 / 11))
    assert cdf == pytest.approx(stats.betabinom(2000, 4, 6).cdf(data.counts), abs=1e-3)


@pytest.mark.parametrize("kind", ["beta_binomial", "negative_binomial"])
def test_evidence_and_draws_match_quadrature(kind):
    """One constant and the level, so that a grid gives the exact posterior."""
    equation = pg.fit(
        "a*x",
        {"x": np.ones(15)},
        COUNTS[kind][25:40],
        noise=kind,
        **{next(iter(TABLES[kind][2])): SIZES[25:40]},
    )
    evidence, fit = equation.evidence, equation.fit
    values = np.linspace(0.01, 0.99 if kind == "beta_binomial" else 2.5, 300)
    log_levels = np.linspace(*np.log(fit.likelihood.level_bounds), 300)
    log_likelihoods = fit.likelihood.log_prob(
        evidence.data.y, values[:, None, None], np.exp(log_levels)[:, None]
    )
    log_joint = log_likelihoods.sum(axis=2) + stats.cauchy.logpdf(values, 0, evidence.scales.target)[:, None]
    expected = special.logsumexp(log_joint) + np.log((values[1] - values[0]) / len(log_levels))
    assert equation.log_evidence == pytest.approx(expected, abs=0.15)

    masses, draws = special.softmax(log_joint), draw_posterior(evidence, fit, 1000, np.random.default_rng(0))
    for samples, grid, marginal in (
        (draws.parameters, values, masses.sum(axis=1)),
        (np.log(draws.sigma), log_levels, masses.sum(axis=0)),
    ):
        cdf = np.interp(np.quantile(samples, [0.05, 0.5, 0.95]), grid, np.cumsum(marginal) - marginal / 2)
        assert cdf == pytest.approx([0.05, 0.5, 0.95], abs=0.04)


def test_interval_matches_the_conjugate_predictive():
    y = np.array([2, 0, 3, 1, 4, 2, 1, 3])
    equation = pg.fit("a*x", {"x": np.ones(8)}, y, noise="poisson", exposure=2.0)
    low, high = equation.interval({"x": [1, 1]}, exposure=[5, 400])
    # Near its scale the Cauchy prior falls as 1/a, which gives the posterior Gamma(16, 16).
    expected = stats.nbinom(16, 16 / (16 + np.array([5, 400])))
    assert expected.cdf(high * [5, 400]) - expected.cdf(low * [5, 400] - 1) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("kind", TABLES)
def test_intervals_hold_the_nominal_mass(kind):
    equation, options = fit_table(kind), TABLES[kind][2]
    low, high = np.array(equation.interval({"x": X})) * SIZES
    assert np.allclose(equation.interval({"x": X}, **options), [low / SIZES, high / SIZES])
    assert np.allclose([low, high], np.rint([low, high])) and low.min() >= 0
    arguments = equation.predict({"x": X}), equation.fit.sigma
    below, within = (equation.fit.likelihood.compute_cdf(np.rint(end), *arguments) for end in (low - 1, high))
    # The constants' uncertainty widens an interval beyond that of the fitted distribution.
    assert 0.88 < np.mean(within - below) < 0.95


def test_predictions_bands_and_exports_stay_in_range():
    equation, new = (
        pg.fit("a + b*x", {"x": X[20:35] - 5}, COUNTS["binomial"][20:35], trials=SIZES[20:35]),
        np.array([-9.0, 30.0]),
    )
    namespace = {}
    exec(equation.code(), namespace)
    assert "max" not in equation.form  # it stays in range on the rows
    assert equation.predict({"x": new}).tolist() == namespace["equation"](new).tolist() == [1, 0]
    assert np.array(equation.interval({"x": new}, sigma=0))[:, 1].tolist() == [0, 0]


def test_crossing_the_range_is_penalized():
    y = np.array([0, 0, 0, 0, 2, 6, 10, 14])
    equation = pg.fit("a + b*x", {"x": np.arange(8)}, y, noise="poisson")
    assert -0.2 < equation.constants["a"].value < 0.01


@pytest.mark.parametrize("kind", ["binomial", "negative_binomial"])
def test_numpyro_model_observes_counts(kind):
    equation, option = fit_table(kind), next(iter(TABLES[kind][2]))
    model = handlers.trace(handlers.substitute(equation.model(), {"a": 1.0, "b": 0.0, "sigma": 1.01}))
    mean = special.expit(1) if kind == "binomial" else np.e
    with jax.enable_x64(True):
        assert np.array_equal(model.get_trace()["y"]["value"], COUNTS[kind])
        for options, sizes in (({option: 100}, 100), ({}, SIZES[::-1])):
            site = model.get_trace({"x": X[::-1]}, COUNTS[kind], **options)["y"]
            assert np.asarray(site["fn"].base.mean) == pytest.approx(sizes * mean)


@pytest.mark.parametrize("curve", ["log_logistic", "log_probit"])
def test_jax_gradient_is_finite_at_a_dose_of_zero(curve):
    function = pg.fit(f"{curve}(x)", {"x": X}, (SIZES - COUNTS["binomial"]) * (X > 0), trials=SIZES).jax()
    with jax.enable_x64(True):
        slopes = jax.jit(jax.jacrev(lambda values: function({"x": X[:2]}, values)))({"ED50": 0.3, "n": 2.0})
    assert all(slope[0] == 0 and slope[1] < 0 for slope in map(np.asarray, slopes.values()))


def test_arviz_holds_counts_and_the_dispersion():
    posterior = pg.compare([EXPONENTIAL], {"x": X}, COUNTS["negative_binomial"], exposure=SIZES)
    tree = posterior.to_arviz(draws=25)
    assert np.array_equal(tree.observed_data["y"], COUNTS["negative_binomial"])
    assert float(tree.posterior_predictive["y"].mean()) == pytest.approx(np.mean(SIZES * RATES), rel=0.2)
    assert float(tree.posterior["dispersion"].median()) == pytest.approx(
        posterior.noise.dispersion.value, rel=0.15
    )


def test_simulated_counts_follow_the_formula():
    evaluate = TapeCompiler(["x"]).evaluate_formula
    (simulation,) = pg.simulate({"x": X}, noise="poisson", exposure=1e6, max_size=1)
    assert simulation.y / 1e6 == pytest.approx(evaluate(simulation.formula, X[None]), abs=0.02)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 2, 9], {"trials": 5}, "9 successes in 5 trials"),
        ([1, -2, 3], {"noise": "poisson"}, "row 2: a count must be zero or more"),
        ([0.1, 0.2, 0.5], {"noise": "negative_binomial"}, "must be a whole number"),
        ([0.1, 0.2, 0.5], {"trials": 10}, "must be a whole number"),
        ([0.1, 0.2, 0.5], {"noise": "binomial"}, "counts of successes with trials="),
        ([1, 2, 3e9], {"exposure": 2}, "above 1e9"),
        ([0, 1, 1], {"noise": "beta_binomial"}, "needs trials= above 1"),
        ([1, 2, 3], {"trials": 5, "noise": "constant"}, "cannot take trials="),
        ([1, 2, 3], {"trials": 5, "noise": "poisson"}, "cannot take trials="),
        ([1, 2, 3], {"exposure": 5, "noise": "binomial"}, "cannot take exposure="),
        ([1, 2, 3], {"exposure": 5, "sigma": 1}, "Drop sigma="),
        ([1, 0, 3], {"noise": "lognormal"}, "row 2: noise='lognormal' needs values above zero"),
    ],
)
def test_invalid_target_or_option_is_refused(y, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit("a*x", {"x": [1, 2, 3]}, y, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposure": 5}, "has no exposure"),
        ({"trials": 2.5}, "whole number"),
        ({"trials": 5, "sigma": 0}, "Drop sigma="),
    ],
)
def test_invalid_interval_option_is_refused(options, message):
    with pytest.raises(pg.InputError, match=message):
        fit_table("binomial").interval({"x": [1.0]}, **options)


def test_a_zero_dose_inside_a_logarithm_keeps_the_evidence():
    dose, affected = np.array([0, 2.5, 4, 5, 8, 10]), [0, 6, 16, 24, 42, 44]
    logit = "1/(1 + exp(-a - b*log(dose)))"
    posterior = pg.compare([logit, "a*dose**2"], {"dose": dose}, affected, trials=50, noise="binomial")
    without_control = pg.fit(logit, {"dose": dose[1:]}, affected[1:], trials=50, noise="binomial")
    assert posterior.best.form == without_control.form and not posterior.best.notes
    assert posterior.best.fit.parameters == pytest.approx(without_control.fit.parameters, rel=1e-4)
