import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import probgram as pg
from probgram.export.inference_data import escape_names
from probgram.fitting.posterior_draws import draw_posterior

# ArviZ divides by the variance of a quantity that no draw changes, such as a column that is always used.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered:RuntimeWarning")

RNG = np.random.default_rng(0)
X = {"u": RNG.uniform(1, 2, 10), "m/s": RNG.uniform(1, 2, 10)}
Y = 2 * X["u"] ** 1.6 + RNG.normal(0, 0.4, 10)


@pytest.fixture(scope="module")
def post(posterior_of):
    return posterior_of(["a*u**b", "a*u", "a*u + b*`m/s`"], X, Y, "auto")


@pytest.fixture(scope="module")
def nonlinear_fit(posterior_of):
    equation = posterior_of(["a*u**b"], X, Y).best
    return equation, equation.to_arviz(draws=2000)


def test_nuts_and_the_fast_path_agree_within_monte_carlo_error(nonlinear_fit):
    equation, data = nonlinear_fit
    fast = draw_posterior(equation.evidence, equation.fit, 40_000, np.random.default_rng(0))
    columns = dict(zip(equation.model().constant_sites, fast.parameters.T, strict=True))
    columns["sigma"] = fast.sigma * equation.fit.likelihood.sigma_unit
    for name, values in columns.items():
        nuts, effective = data.posterior[name].to_numpy(), float(az.ess(data)[name])
        assert effective > 2000 and float(az.rhat(data)[name]) < 1.01
        for level in (0.05, 0.5, 0.95):
            error = np.sqrt(level * (1 - level) * (1.5 / effective + 1 / 20_000))
            assert np.mean(nuts < np.quantile(values, level)) == pytest.approx(level, abs=3.5 * error)
    low, high = pg.Posterior([equation]).noise.sigma.interval(0.9)
    assert np.mean((low < nuts) & (nuts < high)) == pytest.approx(0.9, abs=0.02)
    assert not data.sample_stats["diverging"].any()


def test_draws_follow_the_probabilities(post):
    data = post.to_arviz()
    frequencies = np.bincount(data.posterior["equation"].to_numpy().ravel(), minlength=3) / 4000
    assert frequencies == pytest.approx([equation.probability for equation in post], abs=0.025)
    uses = data.posterior["uses"].sel(input="m/s").mean()
    assert float(uses) == pytest.approx(post.inclusion["m/s"], abs=0.025)
    assert float(data.posterior["sigma"].median()) == pytest.approx(post.noise.sigma.value, rel=0.15)
    assert data.posterior_predictive["y"].mean(["chain", "draw"]).to_numpy() == pytest.approx(
        post.predict(X), abs=0.1
    )
    assert (data.observed_data["y"] == Y).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_summary_loo_compare_and_trace_accept_both_exports(post, nonlinear_fit, posterior_of):
    averaged, flat = post.to_arviz(draws=300), posterior_of(["a"], X, Y).to_arviz(draws=300)
    assert {"sigma", "equation", "size", "uses[u]"} <= set(az.summary(averaged).index)
    assert list(az.summary(nonlinear_fit[1]).index) == ["c1", "c2", "sigma"]
    assert "elpd_loo" in str(az.loo(averaged))
    assert az.compare({"averaged": averaged, "one": nonlinear_fit[1], "flat": flat}).index[-1] == "flat"
    plt.switch_backend("agg")
    for data in (averaged, flat):
        az.plot_trace(data)
    assert len(plt.get_fignums()) == 2
    plt.close("all")


def test_known_sigma_is_not_sampled_and_invalid_counts_raise(posterior_of):
    post = posterior_of(["a*u"], X, Y, sigma=0.4)
    assert "sigma" not in post.to_arviz(draws=10).posterior
    for draws, message in [(0, "whole number"), (10**8, "GB")]:
        with pytest.raises(pg.InputError, match=message):
            post.to_arviz(draws=draws)


@pytest.fixture(scope="module")
def inference_data(post):
    """Short chains of each kind. The equation has reserved names, and labels that collide once escaped."""
    inputs, groups = {"u": np.tile(X["u"], 2)}, np.repeat(["mg/L", "mg_L"], 10)
    y = np.repeat([1, 2], 10) * inputs["u"] ** 3 + 5 + np.random.default_rng(1).normal(0, 0.02, 20)
    equation = pg.fit("a*u**chain + column", inputs, y, groups=groups)
    return {"posterior": post.to_arviz(draws=100), "equation": equation.to_arviz(draws=100, chains=2)}


def test_reserved_and_illegal_names_are_escaped(inference_data):
    data = inference_data["equation"]
    assert set(az.summary(data).index) == {"a[mg_L]_", "a[mg_L]", "chain_", "column_", "sigma"}
    ratio = data.posterior["a[mg_L]"] / data.posterior["a[mg_L]_"]
    assert float(ratio.median()) == pytest.approx(2, rel=0.05)


def test_constants_may_have_the_names_of_dimensions():
    names = ["draw", "row", "input", "sample", "summary", "model", "plot_axis", "ci_bound", "kwarg"]
    escaped = escape_names(dict.fromkeys(names, np.random.default_rng(0).normal(size=(2, 20))))
    assert list(az.summary(az.from_dict({"posterior": escaped})).index) == [f"{name}_" for name in names]


PLOTS = {
    "posterior": """autocorr convergence_dist dist ess ess_evolution forest loo_interval loo_pit mcse pair
        parallel ppc_dist ppc_interval ppc_pit ppc_tstat rank rank_dist ridge trace trace_dist""",
    "equation": "dist energy forest loo_pit ppc_dist ridge trace_dist",
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # short chains make ArviZ warn about its estimates
@pytest.mark.parametrize(("source", "plot"), [(key, plot) for key in PLOTS for plot in PLOTS[key].split()])
def test_arviz_plots_draw_the_result(source, plot, inference_data):
    plt.switch_backend("agg")
    figure = getattr(az, f"plot_{plot}")(inference_data[source]).viz["figure"].item()
    assert any(axes.has_data() for axes in figure.axes)
    plt.close(figure)
