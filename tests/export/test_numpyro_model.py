import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import special

import probgram as pg
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws

RNG = np.random.default_rng(0)
X = {"u": RNG.uniform(1, 2, 30), "v": RNG.uniform(1, 2, 30)}
Y = 2 * X["u"] ** 1.3 + X["v"] + RNG.normal(0, 0.1, 30)
NESTED = "a*u**b + c*sin(d*v + u)/(v + e*tanh(f*u)) + max(u, g*v)"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (NESTED, {}),
        (NESTED, {"noise": "relative"}),
        (NESTED, {"noise": "robust"}),
        (NESTED, {"sigma": np.linspace(0.1, 0.2, 30)}),
        ("sigma*u**y + v/sigma", {"named": True}),
        ("a*u + b", {"noise": "labels"}),
        ("a*log(u) - b*log(v) + c*u + d/(2*log(u + v) + e) + f", {}),
        ("a*sin(b*u + c) + d*log(e*v + f) + g/(u + h) + min(u + k, m*v + n) + p", {}),
        ("a*log(u) - 2*b*log10(v) + c*u + d/(g*log(u + v) + e) - f/2", {"named": True}),
        ("a*sin(b*u + c) + d/(u - 2*h) + k + (v + e)*e - p", {"named": True}),
    ],
)
def test_the_model_is_the_density_that_the_kernels_integrate(posterior_of, text, options):
    y = (Y > 5).astype(float) if options.get("noise") == "labels" else Y
    equation = posterior_of([text], X, y, **options).best
    model = equation.model()
    posterior = ConditionalPosterior(equation.evidence, equation.fit)
    constants = equation.fit.parameters * 1.01
    sigma = 0.02 if equation.fit.likelihood.has_level else 1.0
    level = sigma * equation.fit.likelihood.sigma_unit
    with jax.enable_x64(True):
        values = dict(zip(model.constant_sites, constants, strict=True)) | {model.noise_site: level}
        expected = float(log_density(model, (), {}, values)[0]) + np.log(level)
    assert posterior.compute_log_density(Draws(constants[None], np.array([sigma])))[0] == pytest.approx(
        expected, rel=1e-9
    )
    rows = equation.fit.likelihood.log_prob(y, evaluate_equation(equation, values), sigma)
    with jax.enable_x64(True):
        site = log_density(model, (), {}, values)[1][model.data_site]
        assert rows == pytest.approx(np.asarray(site["fn"].log_prob(site["value"])), rel=1e-8)


def evaluate_equation(equation, values):
    with jax.enable_x64(True):
        return np.asarray(equation.jax()(X, {name: values[name] for name in equation.constants}))


@pytest.mark.parametrize("noise", ["constant", "relative", "robust"])
def test_the_evidence_is_that_density_summed_over_a_grid(posterior_of, noise):
    equation = posterior_of(["a*u**b + v"], X, Y, noise).best
    fit = equation.fit
    steps = np.linspace(-1, 1, 41)
    axes = [*(fit.parameters[:, None] + 7 * fit.errors[:, None] * steps), np.log(fit.sigma) + steps]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    densities = ConditionalPosterior(equation.evidence, fit).compute_log_density(
        Draws(points[:, :2], np.exp(points[:, 2]))
    )
    integral = special.logsumexp(densities) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert equation.log_evidence == pytest.approx(integral, abs=0.25 if noise == "robust" else 0.03)


def test_predictive_draws_new_rows_from_prior_or_posterior(posterior_of):
    model, key = posterior_of(["a*u"], X, 2 * X["u"] + Y / 100).best.model(), jax.random.key(0)
    prior = Predictive(model, num_samples=2000)(key, X)
    assert prior["y"].shape == (2000, 30)
    assert np.median(np.abs(prior["c1"])) == pytest.approx(2.03, rel=0.12)  # the Cauchy's scale
    samples = {"c1": np.full(2000, 3.0), "sigma": np.full(2000, 0.5)}
    new = Predictive(model, samples)(key, {"u": np.array([10.0, 20.0])})["y"]
    assert [*new.mean(axis=0), *new.std(axis=0)] == pytest.approx([30, 60, 0.5, 0.5], abs=0.05)


def test_bounds_truncate_the_prior_also_after_saving(tmp_path):
    pg.fit("a*u + b*v + c", X, Y, bounds={"a": (0, 2.5), "c": (0, None)}).save(tmp_path / "fit.json")
    prior = Predictive(pg.load(tmp_path / "fit.json").model(), num_samples=500)(jax.random.key(0))
    assert 0 <= prior["a"].min() < prior["a"].max() <= 2.5 and prior["b"].min() < 0 <= prior["c"].min()


@pytest.mark.parametrize("bounds", [{"b": (0.3, None)}, {"a": (None, 50), "b": (0.05, 0.2)}])
def test_nuts_draws_the_truncated_posterior(bounds):
    y = 3 * X["u"] + np.random.default_rng(1).normal(0, 0.1, 30)
    equation = pg.fit("a*u + b", X, y, bounds=bounds, sigma=0.1)
    tree = equation.to_arviz(draws=3000, chains=1)
    (a_low, a_high), (b_low, b_high) = (bounds.get(name, (None, None)) for name in "ab")
    a = np.linspace(max(a_low or 0, 2), min(a_high or 4, 4), 1001)[:, None]
    b = np.linspace(b_low or -1, min(b_high or 1, 1), 1001)
    design = np.array([X["u"], np.ones(30)])
    (uu, u1), (_, n) = design @ design.T
    squares = a * a * uu + 2 * a * b * u1 + b * b * n - 2 * a * (y @ X["u"]) - 2 * b * y.sum()
    weights = special.softmax(-squares / 0.02)  # the priors are flat on this scale
    for name, grid in {"a": a, "b": b}.items():
        values, mean = tree.posterior[name].values, (weights * grid).sum()
        std = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert grid.min() <= values.min() and values.max() <= grid.max()
        assert [values.mean(), values.std()] == pytest.approx([mean, std], abs=0.15 * std)
    assert tree.sample_stats["diverging"].values.mean() < 0.01


def test_grouped_model_takes_labels_and_bounds_each_groups_parameter():
    table = {"u": X["u"], "lab": np.repeat(["north", "south"], 15)}
    y = np.repeat([2, 5], 15) * X["u"] + Y / 100
    model, key = pg.fit("a*u", table, y, bounds={"a": (0, None)}, groups="lab").model(), jax.random.key(0)
    samples = {"a[north]": np.array([2.0]), "a[south]": np.array([5.0]), "sigma": np.array([1e-3])}
    new = Predictive(model, samples)(key, {"u": [1.0, 3.0], "lab": ["south", "north"]})["y"]
    assert np.asarray(new[0]) == pytest.approx([5, 6], abs=0.01)
    assert Predictive(model, num_samples=100)(key)["a[south]"].min() >= 0
    with pytest.raises(pg.InputError, match="needs the column 'lab'"):
        Predictive(model, samples)(key, {"u": [1.0]})
