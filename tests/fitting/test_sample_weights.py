import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from statsmodels import api

import probgram as pg

RNG = np.random.default_rng(0)
X = np.linspace(0, 10, 24)
WEIGHTS = RNG.uniform(0.05, 20, len(X))
Y = RNG.normal(2 * X + 1, 3 / np.sqrt(WEIGHTS))


def fit_line(**options):
    return pg.fit("a*x + b", {"x": X}, Y, **options)


def test_constants_and_intervals_match_weighted_least_squares():
    expected = api.WLS(Y, api.add_constant(X, prepend=False), WEIGHTS).fit()
    equation = fit_line(sample_weight=WEIGHTS, noise="constant")
    assert [one.value for one in equation.constants.values()] == pytest.approx(expected.params)
    assert [one.error for one in equation.constants.values()] == pytest.approx(expected.bse)
    assert equation.noise.sigma.value == pytest.approx(np.sqrt(expected.scale / WEIGHTS.mean()), rel=0.03)
    # Each new row takes the weight of the nearest measured row.
    prediction = expected.get_prediction(api.add_constant(X + 0.1, prepend=False), weights=WEIGHTS)
    ends = np.transpose(equation.interval({"x": X + 0.1}, 0.9))
    assert ends == pytest.approx(prediction.conf_int(obs=True, alpha=0.1), abs=0.01)


@pytest.mark.parametrize(
    ("weights", "equivalent"),
    [(1e12 * WEIGHTS, WEIGHTS), (np.full(len(X), 7.0), None)],
    ids=["scaled", "equal"],
)
def test_result_ignores_the_scale_of_the_weights(weights, equivalent):
    equation, expected = fit_line(sample_weight=weights), fit_line(sample_weight=equivalent)
    assert equation.summary() == expected.summary()
    assert equation.log_evidence == pytest.approx(expected.log_evidence, abs=1e-9)


def test_automatic_noise_keeps_only_the_kinds_that_take_weights():
    assert list(fit_line(sample_weight=WEIGHTS).noise.kinds) == ["constant", "robust"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"noise": "relative"}, "cannot take sample_weight"), ({"sigma": 1.0}, "Drop sample_weight")],
)
def test_conflicting_options_are_refused(options, message):
    with pytest.raises(pg.InputError, match=message):
        fit_line(sample_weight=WEIGHTS, **options)


def test_search_ignores_rows_of_negligible_weight():
    is_corrupt = np.arange(len(X)) % 2 == 0
    y = np.where(
        is_corrupt, np.random.default_rng(1).normal(0, 300, len(X)), 3 * X**2 + (Y - 2 * X - 1) / 100
    )
    posterior = pg.search({"x": X}, y, sample_weight=np.where(is_corrupt, 1e-9, 1), functions=[], n_jobs=1)
    assert posterior.best.predict({"x": X}) == pytest.approx(3 * X**2, abs=0.05)
    assert not len(posterior.suspects)


def test_numpyro_model_weights_the_rows():
    model = fit_line(sample_weight=WEIGHTS, noise="constant").model()
    site = log_density(model, (), {}, {"a": 2.0, "b": 1.0, "sigma": 0.7})[1]["y"]
    expected = stats.norm.logpdf(Y, 2 * X + 1, 0.7 * np.sqrt(WEIGHTS.mean() / WEIGHTS))
    assert np.asarray(site["fn"].log_prob(Y)) == pytest.approx(expected, rel=1e-3)
