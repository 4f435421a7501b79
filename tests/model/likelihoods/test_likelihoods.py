import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import LIKELIHOODS

X = np.linspace(0.1, 3, 40)
PREDICTIONS = np.linspace(-1, 2, 40)
LEVEL = 0.2


def make_case(name, predictions):
    """Return the likelihood, predictions in its domain, a level within its bounds, and a sample."""
    cls = LIKELIHOODS[name]
    options = {cls.denominator_option: 1 + np.arange(40) % 7} if cls.denominator_option else {}
    data = Dataset.from_user_input({"x": X}, (X > 1) + float(name == "lognormal"), **options)
    likelihood = MarginalLikelihood(data, name).likelihoods[name]
    predictions = np.abs(predictions) + 0.01 if name == "lognormal" else predictions
    level = 1 + LEVEL if options else LEVEL
    y = likelihood.sample(np.random.default_rng(0), predictions, level)
    if cls.is_skewed:  # its settings hold the terms of the loss in y alone
        likelihood = MarginalLikelihood(replace(data, y=y), name).likelihoods[name]
    return likelihood, predictions, level, y


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_log_prob_matches_numpyro_and_kernel(name):
    likelihood, predictions, level, y = make_case(name, PREDICTIONS)
    log_probs = likelihood.log_prob(y, predictions, level)
    observed = likelihood.to_counts(y) if likelihood.denominator_option else y
    with jax.enable_x64(True):
        distribution = likelihood.to_numpyro(predictions, level)
        assert log_probs == pytest.approx(np.asarray(distribution.log_prob(observed)))
        reported_level = level * likelihood.sigma_unit
        log_prior = 0.0
        if likelihood.has_level:
            log_prior = float(likelihood.make_level_prior().log_prob(reported_level)) + np.log(reported_level)
    work = likelihood.linearize(y, predictions)
    log_joint = kernel.compute_log_joint(likelihood.settings, y, likelihood.weights, work, level)
    assert log_joint == pytest.approx(log_probs.sum() + log_prior)


@pytest.mark.parametrize("probability", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_quantile_matches_samples(name, probability):
    likelihood, predictions, level, _ = make_case(name, PREDICTIONS)
    samples = likelihood.sample(np.random.default_rng(0), np.tile(predictions, (10_000, 1)), level)
    quantiles = likelihood.quantile(probability, predictions, level)
    assert ((samples < quantiles).mean(axis=0) < probability + 0.02).all()
    assert ((samples <= quantiles).mean(axis=0) > probability - 0.02).all()


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_linearization_gives_the_gradient_of_the_loss(name):
    likelihood, predictions, _, y = make_case(name, np.linspace(0.05, 0.95, 40))

    def compute_loss(values):
        return kernel.linearize(likelihood.settings, y, likelihood.weights, np.tile(values, (4, 1)))

    work, sigma = likelihood.linearize(y, predictions), compute_loss(predictions)[1]
    steps = 1e-6 * np.eye(40)
    slopes = [
        (compute_loss(predictions - step)[0] - compute_loss(predictions + step)[0]) / 2e-6 for step in steps
    ]
    assert work[kernel.WEIGHT] * work[kernel.RESIDUAL] / sigma**2 == pytest.approx(slopes, rel=0.01, abs=0.01)


def test_auto_weights_the_applicable_likelihoods():
    def get_priors(rows, sigma=None):
        return MarginalLikelihood(Dataset.from_user_input({"x": X[rows]}, X[rows], sigma)).likelihood_priors

    assert list(get_priors(slice(None))) == ["constant", "relative", "mixed", "robust"]
    assert get_priors(slice(5)) == pytest.approx({"constant": 12 / 17, "relative": 5 / 17})
    assert get_priors(slice(None), sigma=0.1) == pytest.approx({"constant": 0.8, "robust": 0.2})


def test_only_one_kernel_module_dispatches_on_the_likelihood():
    sources = Path(pg.__file__).parent.rglob("*.py")
    assert [path for path in sources if re.search(r"\[(\w+\.)?KIND\]", path.read_text())] == [
        Path(kernel.__file__)
    ]


@pytest.fixture
def pearson_noise():
    class PearsonLikelihood(AdditiveLikelihood):
        """Normal noise whose variance is proportional to y."""

        name = "pearson"
        kernel_code = kernel.GAUSSIAN

        @classmethod
        def from_data(cls, data, scales):
            return cls.from_weights(cls.name, data.y, data.y**-0.5, (1e-3, 1e3))

        def describe(self, level):
            return f"dispersion {level}"

    yield PearsonLikelihood.name
    del LIKELIHOODS[PearsonLikelihood.name]


def test_one_new_class_works_in_fitting_ranking_and_saving(pearson_noise, tmp_path):
    y = np.random.default_rng(0).poisson(50 * X + 20).astype(float)
    equation = pg.fit("a*x + b", {"x": X}, y, noise=pearson_noise)
    values = [equation.constants[name].value for name in "ab"]
    assert values == pytest.approx(np.polyfit(X, y, 1, w=y**-0.5))
    assert "Noise: dispersion" in equation.summary()

    grammar = pg.Grammar.from_text("E -> c*x | c*x + c")
    posterior = pg.rank({"x": X}, y, noise=pearson_noise, grammar=grammar, count=2, n_jobs=1)
    posterior.save(tmp_path / "posterior.json")
    loaded = pg.load(tmp_path / "posterior.json")
    assert loaded.best.predict({"x": X}) == pytest.approx(equation.predict({"x": X}), rel=1e-4)
    assert loaded.noise.kind == pearson_noise
    low, high = loaded.noise.sigma.interval(0.99)
    assert low < 1 < high
