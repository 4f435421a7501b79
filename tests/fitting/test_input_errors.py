import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import probgram as pg
from probgram.export.plots.data import PlotData
from probgram.fitting.input_quadrature import InputQuadrature

TRUE_X = np.linspace(0, 10, 40)
X = {"x": np.random.default_rng(0).normal(TRUE_X, 0.7)}
Y = np.random.default_rng(1).normal(10 * np.exp(-0.3 * TRUE_X), 0.3)
DECAY = "a*exp(-k*x)"


@pytest.fixture(scope="module")
def decay():
    return pg.fit(DECAY, X, Y, x_sigma={"x": 0.7}, noise="constant")


def test_line_matches_fullers_estimator_and_its_error():
    rng = np.random.default_rng(0)
    true_x = rng.normal(50, 2, 1000)
    x, y = rng.normal(true_x, 1.0), rng.normal(2 * true_x + 1, 2.0)
    slope = np.cov(x, y)[0, 1] / (x.var(ddof=1) - 1)
    error = np.sqrt((x.var() * np.var(y - slope * x) + slope**2) / len(x)) / (x.var() - 1)
    equation = pg.fit("a*x + b", {"x": x}, y, x_sigma={"x": 1.0}, noise="constant")
    assert equation.constants["a"].value == pytest.approx(slope, abs=error / 2)
    assert equation.constants["a"].error == pytest.approx(error, rel=0.06)
    assert equation.noise.sigma.value == pytest.approx(2.0, rel=0.1)


@pytest.mark.parametrize("sigma", [None, 0.2])
@pytest.mark.parametrize(
    ("formula", "law", "name", "expected"),
    [
        (DECAY, lambda x: 10 * np.exp(-0.3 * x), "k", 0.3),
        ("V*x/(K + x)", lambda x: 10 * x / (2 + x), "K", 2.0),
        ("a*x^b", lambda x: 0.5 * x**1.5, "b", 1.5),
    ],
    ids=["decay", "saturation", "power"],
)
def test_curved_laws_are_unbiased_and_pass_the_checks(formula, law, name, expected, sigma):
    rng = np.random.default_rng(0)
    true_x = rng.uniform(0.5, 10, 800)
    x, y = rng.normal(true_x, 0.7), rng.normal(law(true_x), 0.2)
    posterior = pg.compare([formula], {"x": x}, y, x_sigma={"x": 0.7}, sigma=sigma, noise="constant")
    estimate = posterior.best.constants[name]
    assert abs(estimate.value - expected) < 2.5 * estimate.error < 0.12 * expected
    assert abs(posterior.noise.sigma.value - 0.2) <= 3 * posterior.noise.sigma.error + 1e-9 < 0.2
    assert posterior.verdict.status != "approximate"
    assert not len(posterior.suspects)


def test_quadrature_matches_a_normal_moment_generating_function():
    x = 50 + np.sqrt(5) * stats.norm.ppf((np.arange(400) + 0.5) / 400)
    equation = pg.fit("a*exp(0.4*x)", {"x": x}, np.exp(0.4 * x), x_sigma={"x": 1.0}, noise="constant")
    data, compiler = equation.evidence.data, equation.evidence.compiler
    quadrature = InputQuadrature(data, compiler, equation.formula)
    means = quadrature.compute_means(np.exp(0.4 * quadrature.x[0]))
    assert np.median(means / np.exp(0.4 * data.x[0])) == pytest.approx(np.exp(0.4**2 * 0.8 / 2), rel=0.003)


def test_tiny_error_gives_the_plain_result():
    equation, expected = pg.fit(DECAY, X, Y, x_sigma={"x": 1e-7}), pg.fit(DECAY, X, Y)
    assert equation.fit.parameters == pytest.approx(expected.fit.parameters, rel=1e-5)
    assert equation.fit.errors == pytest.approx(expected.fit.errors, rel=1e-5)
    assert equation.log_evidence == pytest.approx(expected.log_evidence, abs=1e-3)


def test_evidence_is_continuous_where_the_error_starts_to_matter():
    small, plain = (pg.fit("a*x + b", X, Y, x_sigma=one, noise="constant") for one in ({"x": 0.05}, None))
    assert small.fit.likelihood.variances.min() > 0
    assert small.log_evidence == pytest.approx(plain.log_evidence, abs=0.1)


def test_outlier_is_still_a_suspect():
    posterior = pg.compare([DECAY], X, Y + 4 * (np.arange(len(Y)) == 30), x_sigma={"x": 0.7})
    assert posterior.suspects.tolist() == [30]


def test_wrong_law_lacks_fit():
    y = 10 * np.sin(TRUE_X / 2) + Y - 10 * np.exp(-0.3 * TRUE_X)
    assert pg.compare(["a*x + b"], X, y, x_sigma={"x": 0.7}).verdict.status == "approximate"


def test_bounds_hold():
    equation = pg.fit(DECAY, X, Y, x_sigma={"x": 0.7}, bounds={"k": (0, 0.2)}, noise="constant")
    assert equation.constants["k"].value == 0.2


def test_groups_share_a_constant():
    labels = np.tile(["low", "high"], 20)
    equation = pg.fit(DECAY, X, Y * np.tile([1, 3], 20), x_sigma={"x": 0.7}, groups=labels, noise="constant")
    assert list(equation.constants) == ["a[low]", "a[high]", "k"]
    assert equation.constants["k"].value == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("engine", "options"), [(pg.search, {}), (pg.rank, {"count": 100})], ids=["search", "rank"]
)
def test_engines_score_formulas_with_the_errors(engine, options):
    rng = np.random.default_rng(0)
    true_x = rng.normal(0, 2, 150)
    x, y = rng.normal(true_x, 1.0), rng.normal(2.7 * true_x, 0.5)
    best = engine({"x": x}, y, x_sigma={"x": 1.0}, sigma=0.5, functions=[], n_jobs=1, **options).best
    expected = pg.fit("a*x", {"x": x}, y, x_sigma={"x": 1.0}, sigma=0.5).constants["a"]
    assert best.predict({"x": [1.0, 2.0]}) == pytest.approx([expected.value, 2 * expected.value], rel=0.04)
    assert expected.value == pytest.approx(2.7, abs=2 * expected.error)


def test_predictions_are_for_exact_inputs(decay):
    a, k = (estimate.value for estimate in decay.constants.values())
    assert decay.predict({"x": [2.0]}) == pytest.approx(a * np.exp(-2 * k))
    low, high = decay.interval({"x": [4.0]}, 0.68)
    assert (high - low) / 2 == pytest.approx(decay.noise.sigma.value, rel=0.25)


def test_saved_file_and_plot_keep_the_recorded_inputs(decay, tmp_path):
    decay.save(tmp_path / "decay.json")
    loaded = pg.load(tmp_path / "decay.json")
    assert np.array_equal(loaded.evidence.data.recorded.x[0], X["x"])
    assert loaded.summary() == decay.summary()
    assert np.array(loaded.interval(X)) == pytest.approx(np.array(decay.interval(X)))
    assert np.array_equal(PlotData(loaded).abscissa, X["x"])


def test_arviz_draws_match_the_errors_and_the_noise(decay):
    tree = decay.to_arviz(draws=200, chains=2)
    assert tree.posterior["k"].std().item() == pytest.approx(decay.constants["k"].error, rel=0.3)
    assert tree.posterior["sigma"].median().item() == pytest.approx(decay.noise.sigma.value, rel=0.15)
    assert np.array_equal(tree.constant_data["inputs"].values[:, 0], X["x"])


def test_numpyro_model_has_the_marginal_distribution_of_a_line():
    equation = pg.fit("a*x + b", X, Y, x_sigma={"x": 0.7}, noise="constant")
    posterior = equation.evidence.data.true_inputs["x"].posteriors[0]
    nodes = equation.evidence.data.x[0] + posterior.offsets
    means = np.sum(posterior.probabilities * nodes, axis=0)
    variances = np.sum(posterior.probabilities * (nodes - means) ** 2, axis=0)
    values = {"a": -2.0, "b": 1.0, "sigma": 0.4, "input_population": np.eye(len(posterior.loadings))[0]}
    site = log_density(equation.model(), (), {}, values)[1]["y"]
    expected = stats.norm.logpdf(Y, 1 - 2 * (means + posterior.loadings[0]), np.sqrt(0.16 + 4 * variances))
    assert np.asarray(site["fn"].log_prob(Y)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x_sigma": {"x": 5.0}}, "own standard deviation is only"),
        ({"x_sigma": {"x": 0.5}, "noise": "poisson"}, "cannot take x_sigma"),
        ({"x_sigma": {"x": 0.5}, "exposure": 2.0}, "needs a continuous target"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit(DECAY, X, np.rint(np.abs(Y)), **options)
