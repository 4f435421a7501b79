import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import optimize, stats

import probgram as pg

S = np.linspace(0.5, 10, 15)
Y = 7 * S / (2 + S) + np.random.default_rng(0).normal(0, 0.3, 15)
X, DENSE = {"S": S}, np.linspace(0.5, 10, 20_001)
SATURATION = ["y >= 0", "increasing(S)", "concave(S)", "y(S=0) == 0", "y(S=inf) < inf"]


def assert_saturates(equation):
    values = equation.predict({"S": DENSE})
    assert values.min() >= -1e-9 and np.diff(values).min() >= -1e-9 and np.diff(values, 2).max() <= 1e-9
    assert abs(equation.predict({"S": [1e-200]})[0]) < 1e-3


@pytest.mark.parametrize(
    ("text", "curve", "constraint", "margin"),
    [
        ("a*S**2 + b*S + c", lambda p, s: np.polyval(p, s), "increasing(S)", lambda p: 20 * p[0] + p[1]),
        ("a*S/(b + S)", lambda p, s: p[0] * s / (p[1] + s), "y <= 5", lambda p: 5 - p[0] * 10 / (p[1] + 10)),
    ],
)
def test_fit_matches_constrained_least_squares(text, curve, constraint, margin):
    equation = pg.fit(text, X, Y, noise="constant", constraints=constraint)
    expected = optimize.minimize(
        lambda p: np.sum((curve(p, S) - Y) ** 2),
        [5.0, 1.0, 1.0][: len(equation.constants)],
        constraints={"type": "ineq", "fun": margin},
        tol=1e-12,
    ).x
    values = [estimate.value for estimate in equation.constants.values()]
    assert margin(values) >= 0
    assert values == pytest.approx(expected, rel=6e-3)


def test_an_equality_gives_the_fit_of_the_reduced_formula():
    pinned = pg.fit("A*exp(k*S) + b", X, Y, noise="constant", constraints="y(S=0) == 1")
    reduced = pg.fit("A*(exp(k*S) - 1) + 1", X, Y, noise="constant")
    assert pinned.predict({"S": [0.0]}) == pytest.approx(1, abs=1e-7)
    assert pinned.predict(X) == pytest.approx(reduced.predict(X), rel=1e-3)


@pytest.mark.parametrize("z_score", [3.0, 0.5, -0.5, -4.0])
def test_evidence_is_multiplied_by_the_posterior_probability_of_the_constraint(z_score):
    """With known noise, a slope's posterior is normal, so that probability is Phi(z)."""
    centered = S - S.mean()
    y = 50 + 9 * centered**2 + z_score * centered / np.linalg.norm(centered)
    free, constrained = (
        pg.fit("a*S + b", X, y, sigma=1.0, noise="constant", constraints=given)
        for given in (None, "increasing(S)")
    )
    assert constrained.log_evidence - free.log_evidence == pytest.approx(stats.norm.logcdf(z_score), abs=0.2)


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        (pg.search, {"max_size": 7}),
        (pg.rank, {"count": 100}),
        (pg.sample, {"max_size": 7, "draws": 20, "chains": 2}),
    ],
)
def test_every_listed_equation_satisfies_the_constraints(engine, options):
    posterior = engine(X, Y, constraints=SATURATION, n_jobs=1, **options)
    assert posterior.best.form == "Vmax*S/(Km + S)"
    assert "contradict" not in posterior.verdict.reason
    for equation in posterior:
        assert_saturates(equation)


def test_constraints_hold_in_every_group():
    groups = np.repeat(["a", "b"], 15)
    y = np.append(Y, 3 - 0.05 * S + 0.2 * (Y - 7 * S / (2 + S)))
    equation = pg.fit("a*S + b", {"S": np.tile(S, 2)}, y, groups=groups, constraints="increasing(S)")
    slopes = [np.diff(equation.predict({"S": [1, 2], "group": [label] * 2}))[0] for label in "ab"]
    assert slopes[0] > 0.2 and 0 <= slopes[1] < 0.01


def test_constraints_apply_to_a_column_far_from_zero():
    years = np.arange(2000.0, 2015.0)
    posterior = pg.search({"t": years}, Y, constraints="y <= 5.5", max_size=5, n_jobs=1)
    assert (
        max(equation.predict({"t": np.linspace(2000, 2014, 999)}).max() for equation in posterior)
        <= 5.5 + 1e-9
    )


@pytest.mark.parametrize("constraint", ["decreasing(S)", "convex(S)", "y <= 4", "y(S=0.5) == 4"])
def test_the_verdict_names_a_contradicted_constraint(constraint, tmp_path):
    formulas = ["a", "a*S + b", "a*S/(b + S)"]
    pg.compare(formulas, X, Y, constraints=["y > -9", constraint]).save(tmp_path / "run.json")
    verdict = pg.load(tmp_path / "run.json").verdict
    assert verdict.status == "approximate" and f"contradict the constraint {constraint!r}" in verdict.reason


def test_a_fit_reports_a_contradiction_only_if_it_is_significant():
    assert "contradict" in pg.fit("a*S/(b + S)", X, Y, constraints="y <= 4").summary()
    mild = pg.fit("a*S/(b + S)", X, Y, constraints="y <= 5.6")
    assert mild.candidate.violated_constraint and "contradict" not in mild.summary()


def test_a_formula_that_cannot_satisfy_a_constraint_is_named():
    with pytest.raises(pg.InputError, match=r"a\*S \+ b satisfies 'y\(S=inf\) < inf'"):
        pg.fit("a*S + b", X, Y, constraints="y(S=inf) < inf")
    posterior = pg.compare(["a*S + b", "a*S/(b + S)"], X, Y, constraints="y(S=inf) < inf")
    assert len(posterior) == 1 and "satisfies" in posterior.notes[0]


def test_errors_and_intervals_under_an_equality_are_those_of_the_reduced_formula():
    pinned = pg.fit("a*S + b", X, Y, noise="constant", constraints="y(S=0) == 2")
    reduced = pg.fit("a*S + 2", X, Y, noise="constant")
    assert (pinned.constants["b"].value, pinned.constants["b"].error) == (pytest.approx(2), 0)
    assert pinned.constants["a"].error == pytest.approx(reduced.constants["a"].error, rel=0.15)
    assert pinned.constants["a"].interval(0.9) == pytest.approx(
        reduced.constants["a"].interval(0.9), rel=0.02
    )
    assert pinned.derive("y(S=0)").interval(0.9) == pytest.approx((2, 2))
    assert np.ravel(pinned.interval({"S": [0.0]}, sigma=0)) == pytest.approx([2, 2], abs=1e-6)


@pytest.mark.parametrize("z_score", [1.0, -2.0])
def test_an_inequality_truncates_the_posterior(z_score):
    centered = S - S.mean()
    error = 1 / np.linalg.norm(centered)
    y = 50 + 9 * centered**2 + z_score * centered * error
    equation = pg.fit("a*S + b", X, y, sigma=1.0, noise="constant", constraints="increasing(S)")
    expected = stats.truncnorm(-z_score, np.inf, z_score, 1).ppf([0.05, 0.95])
    assert np.array(equation.constants["a"].interval(0.9)) / error == pytest.approx(expected, abs=0.06)


def test_the_band_and_the_exports_respect_a_bound():
    formulas, new_rows = ["a*S/(b + S)", "a*S + b"], {"S": np.linspace(0.5, 10, 30)}
    posterior = pg.compare(formulas, X, Y, constraints="y <= 5.6")
    assert posterior.interval(new_rows, 0.99, sigma=0)[1].max() <= 5.6 < posterior.interval(new_rows)[1].max()
    draws = posterior.best.to_arviz(draws=50).posterior
    assert 5.5 < (draws["a"] * 10 / (draws["b"] + 10)).max() <= 5.6 + 1e-9
    model = posterior.best.model()
    inside, outside = (log_density(model, (), {}, {"a": a, "b": 2.0, "sigma": 0.3})[0] for a in (6.7, 6.8))
    assert inside > outside + 50
