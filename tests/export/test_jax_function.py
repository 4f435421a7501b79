import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpyro.infer import MCMC, NUTS, Predictive

import probgram as pg
from probgram.expression.operators import OPERATORS

RNG = np.random.default_rng(0)
X = pd.DataFrame({"u": RNG.uniform(0.1, 0.9, 20), "v": RNG.uniform(0.1, 0.9, 20)})
Y = X.u + X.v + RNG.normal(0, 0.1, 20)


def test_every_operator_agrees_with_the_kernels(posterior_of):
    calls = [f"{name}({', '.join(['u', 'v'][: function.arity])})" for name, function in OPERATORS.items()]
    equation = posterior_of(["a*(" + " + ".join(calls) + ") + cbrt(-u)/(v + b)**2"], X, Y, named=True).best
    with jax.enable_x64(True):
        function = jax.jit(equation.jax())
        assert np.asarray(function(X.to_numpy())) == pytest.approx(equation.predict(X), rel=1e-12)


def test_function_is_differentiable_in_inputs_and_parameters_even_at_zero(posterior_of):
    equation = posterior_of(["a*u**b"], X, 2 * X.u**1.5).best
    function = equation.jax()
    assert jax.grad(function)({"u": 4.0})["u"] == pytest.approx(6.0, rel=1e-4)
    gradient = jax.grad(lambda constants: function({"u": np.array([0.0, 4.0])}, constants).sum())
    assert gradient({"c1": 2.0, "c2": 1.5}) == pytest.approx({"c1": 8.0, "c2": 16 * np.log(4)}, rel=1e-5)
    assert function(X).shape == posterior_of(["a"], X, Y).best.jax()(X).shape == (20,)


def test_unknown_names_and_wrong_shapes_raise(posterior_of):
    function = posterior_of(["a*u"], X, Y).best.jax()
    for arguments, message in [
        (({"v": 1.0},), "column 'u'"),
        ((np.ones((3, 5)),), "2 columns"),
        ((X, {"k": 1}), "'k'"),
    ]:
        with pytest.raises(pg.InputError, match=message):
            function(*arguments)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pa.table])
def test_model_matches_the_columns_of_a_frame_by_name(posterior_of, make_frame):
    model = posterior_of(["a*u + v"], X, Y).best.model()
    parameters = {"c1": np.array([2.0]), "sigma": np.array([1e-6])}
    frame = make_frame({"v": [10.0, 20.0], "label": ["a", "b"], "u": [1.0, 3.0]})
    predictive = Predictive(lambda: model(frame), parameters)
    np.testing.assert_allclose(predictive(jax.random.key(0))["y"], [[12, 26]], rtol=1e-4)
    with pytest.raises(pg.InputError, match="column 'u'"):
        Predictive(model, parameters)(jax.random.key(0), make_frame({"v": [1.0], "w": [2.0]}))


def fit_timestamps():
    t = 1.7e9 + np.linspace(0, 300, 20)
    y = 5 * np.exp(-0.01 * (t - 1.7e9)) + np.random.default_rng(1).normal(0, 0.01, 20)
    return pg.fit("a*exp(-k*(t - 1700000000))", {"t": t}, y), {"t": t}


def fit_gravitation():
    m, M, r = np.random.default_rng(1).uniform(1, 3, (3, 20)) * [[1e24], [1e30], [1e11]]
    columns = {"m": m, "M": M, "r": r}
    return pg.fit("G*m*M/r^2", columns, 6.674e-11 * m * M / r**2 * (1 + Y.to_numpy() / 100)), columns


@pytest.mark.parametrize("fit_equation", [fit_timestamps, fit_gravitation])
def test_insufficient_precision_gives_the_right_value_or_raises(fit_equation):
    equation, columns = fit_equation()
    function, model, key = equation.jax(), equation.model(), jax.random.key(0)
    expected = equation.predict(columns)
    np.testing.assert_allclose(function(columns), expected, rtol=1e-7)
    np.testing.assert_allclose(jax.jit(lambda: 2 * function(columns))(), 2 * expected, rtol=1e-6)

    name, estimate = next(iter(equation.constants.items()))
    parameters = {name: np.array([estimate.value]) for name, estimate in equation.constants.items()}
    parameters["sigma"] = np.array([1e-10])
    calls = [
        lambda: jax.jit(function)(columns),
        lambda: jax.vmap(function)(columns),
        lambda: jax.jvp(lambda value: function(columns, {name: value}), [estimate.value], [1.0])[0],
        lambda: Predictive(model, parameters)(key, columns)["y"][0],
    ]
    sampler = MCMC(NUTS(model), num_warmup=1, num_samples=1)
    gradient = jax.grad(lambda value: function(columns, {name: value}).sum())
    for call in [*calls, lambda: sampler.run(key), lambda: gradient(estimate.value)]:
        with pytest.raises(pg.InputError, match="jax_enable_x64"):
            call()
    with jax.enable_x64(True):
        for call in calls:
            np.testing.assert_allclose(call(), expected, rtol=1e-7)


def test_precision_is_checked_on_new_rows():
    equation = pg.fit("a*u*v", X, X.u * X.v + Y / 100)
    with pytest.raises(pg.InputError, match="values on X"):
        equation.jax()({"u": [1e30], "v": [1e30]})
    columns = {"u": np.array([1e60]), "v": np.array([1e-50])}
    np.testing.assert_allclose(equation.jax()(columns), equation.predict(columns), rtol=1e-7)
    with pytest.raises(pg.InputError, match="computation on X"):
        Predictive(equation.model(), num_samples=1)(jax.random.key(0), columns)


@pytest.mark.parametrize(("y", "message"), [(Y + 1e9, "observations"), (Y * 1e-30, "noise level")])
def test_model_raises_if_single_precision_cannot_represent_the_target(y, message):
    with pytest.raises(pg.InputError, match=message):
        Predictive(pg.fit("a*u + b", X, y).model(), num_samples=1)(jax.random.key(0))
