"""A population in `eq.model()` and in ArviZ."""

import jax
import numpy as np
import pytest
from numpyro import handlers

import probgram as pg

RNG = np.random.default_rng(0)
CODES = np.repeat(np.arange(6), 12)
X = RNG.uniform(1, 5, len(CODES))
SIGMAS = np.array([0.05, 0.05, 0.1, 0.2, 0.5, 1.0])
Y = -np.array([1.0, 1.5, 2.0, 2.2, 4.0, 9.0])[CODES] * X + SIGMAS[CODES] * RNG.normal(size=len(CODES))


@pytest.fixture(scope="module")
def equation():
    return pg.fit("a*x", {"x": X}, Y, groups=CODES, noise="constant")


def test_model_draws_new_group_from_population_sites(equation):
    model = handlers.condition(handlers.seed(equation.model(), 0), {"a_mean": -3.0, "a_spread": 1e-4})
    rows = {"x": [2.0], "group": ["another"]}
    value = jax.jit(lambda: handlers.trace(model).get_trace(rows)["a[new]"]["value"])()
    assert float(value) == pytest.approx(-3.0, rel=1e-3)


def test_nuts_agrees_with_linearized_population(equation):
    tree = equation.to_arviz(draws=400, chains=2)
    population, draws = equation.population["a"], tree.posterior
    assert population.is_logarithmic
    assert np.quantile(draws["a_mean"], [0.25, 0.75]) == pytest.approx(
        population.mean.interval(0.5), rel=0.08
    )
    assert np.quantile(draws["a_spread"], [0.25, 0.75]) == pytest.approx(
        population.spread.interval(0.5), rel=0.08
    )
    assert np.median(draws["sigma[5]"]) == pytest.approx(equation.group_sigmas["5"].value, rel=0.1)
    assert np.std(draws["a[0]"].values) == pytest.approx(equation.constants["a[0]"].error, rel=0.3)
