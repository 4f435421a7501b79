"""Populations of groups, `varying`, noise by group, and groups of several columns, as a user meets them."""

import json

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.cli import main
from probgram.expression.grouping import list_varying_parameters
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.curve_priors import resolve_curve_priors
from probgram.inference.problem import Problem

LAW = "Vmax*S/(Km + S)"
RNG = np.random.default_rng(0)
CODES = np.repeat(np.arange(12), 6)
VMAX = 5 * np.exp(RNG.normal(0, 0.4, 12))
S = np.tile([0.3, 1, 2, 4, 8, 16], 12)
TABLE = pd.DataFrame(
    {
        "S": S,
        "plant": [f"plant {code + 1}" for code in CODES],
        "site": np.array(["north", "south", "river"])[CODES // 4],
        "plot": CODES % 4 + 1,
        "v": VMAX[CODES] * S / (1.5 + S) + RNG.normal(0, 0.1, len(S)),
    }
)


def fit_table(table=TABLE, formula=LAW, groups="plant", **options):
    return pg.fit(formula, table, table.v, groups=groups, **options)


def get_varying_names(equation):
    return {name.partition("[")[0] for name in equation.constants if "[" in name}


@pytest.fixture(scope="module")
def equation():
    return fit_table(varying=["Vmax"], units={"S": "mM", "v": "mM/s"})


def test_population_has_geometric_mean_and_spread_of_scale_constant(equation):
    population = equation.population["Vmax"]
    assert (list(equation.population), population.is_logarithmic) == (["Vmax"], True)
    assert population.mean.value == pytest.approx(np.exp(np.log(VMAX).mean()), rel=0.02)
    assert population.spread.value == pytest.approx(np.log(VMAX).std(ddof=1), rel=0.06)
    assert (population.mean.unit, population.spread.unit) == ("mM/s", "")


def test_summary_and_report_show_population(equation, tmp_path):
    assert "Vmax[" not in equation.summary()
    assert f"    Vmax: {equation.population['Vmax']}\n" in equation.summary()
    equation.report(tmp_path / "fit.html")
    assert str(equation.population["Vmax"].mean) in (tmp_path / "fit.html").read_text()


@pytest.mark.parametrize("varying", [[], ["Km"], ["Km", "Vmax"]])
def test_varying_overrides_evidence(varying):
    assert get_varying_names(fit_table(varying=varying)) == set(varying)


def test_compare_shares_every_constant_that_varying_omits():
    posterior = pg.compare([LAW, "a*S"], TABLE, TABLE.v, groups="plant", varying="Vmax")
    assert list(map(get_varying_names, posterior)) == [{"Vmax"}, set()]


def test_varying_applies_only_to_standard_curves_with_its_names():
    problem = Problem.from_user_input({"S": S}, TABLE.v, groups=CODES, varying=["Km"])

    def list_varying(formula):
        candidate = problem.score(formula)
        return list_varying_parameters(candidate.law, candidate.fit.formula)

    curve = resolve_curve_priors(problem.evidence, parse_formula("michaelis_menten(S)", ["S"]))
    assert list_varying(curve) == ["Km"]
    assert list_varying(parse_formula("A*S/(K + S)", ["S"])) == ["A"]
    assert list_varying(erase_parameter_names(curve)) == ["c1"]


@pytest.mark.parametrize(
    ("engine", "options", "message"),
    [
        (pg.search, {"groups": CODES, "varying": ["vmax"]}, "Did you mean 'Vmax'"),
        (pg.sample, {"groups": CODES, "varying": ["c9"]}, "no named constant 'c9'"),
        (pg.rank, {"groups": CODES, "varying": ["k"], "grammar": "arithmetic"}, "no named constants"),
        (pg.search, {"varying": ["Vmax"]}, "needs two or more groups"),
        (pg.search, {"groups": CODES, "varying": [1]}, "takes the names of constants"),
    ],
)
def test_invalid_varying_raises_input_error(engine, options, message):
    with pytest.raises(pg.InputError, match=message):
        engine({"S": S}, TABLE.v, **options)


def test_fit_rejects_varying_name_outside_formula():
    with pytest.raises(pg.InputError, match="no named constant 'EC50'"):
        fit_table(varying=["EC50"])


def test_varying_selects_between_symmetric_optima():
    t = np.tile([0.3, 0.7, 1.5, 3, 6, 12], 12)
    y = np.exp(-0.1 * t) + np.exp(-VMAX[CODES] / 3 * t) + np.random.default_rng(1).normal(0, 0.005, len(t))
    for varying, shared in ("ab", "ba"):
        fit = pg.fit("exp(-a*t) + exp(-b*t)", {"t": t}, y, groups=CODES, varying=[varying], noise="constant")
        assert fit.constants[shared].value == pytest.approx(0.1, rel=0.02)


def test_new_group_is_predicted_at_population_mean_with_wider_interval(equation):
    expected = equation.population["Vmax"].mean.value * 4 / (equation.constants["Km"].value + 4)
    rows = {"S": [4, 4], "plant": ["plant 13", "plant 1"]}
    assert equation.predict({"S": [4]}) == pytest.approx([expected])
    assert equation.predict(rows) == pytest.approx([expected, VMAX[0] * 4 / 5.5], abs=0.1)
    low, high = equation.interval(rows)
    assert np.log(high[0] / low[0]) == pytest.approx(
        2 * 1.8 * equation.population["Vmax"].spread.value, rel=0.1
    )
    assert high[1] - low[1] == pytest.approx(2 * 1.7 * 0.1, rel=0.25)


def test_posterior_predicts_new_group_like_its_only_equation():
    posterior = pg.compare([LAW], TABLE, TABLE.v, groups="plant")
    assert posterior.predict({"S": [4]}) == pytest.approx(posterior.best.predict({"S": [4]}))
    assert np.ravel(posterior.interval({"S": [4]})) == pytest.approx(
        np.ravel(posterior.best.interval({"S": [4]})), rel=0.03
    )


@pytest.mark.parametrize("label", ["Plant 1", "plnat 12", "plant 3 "])
def test_likely_typo_is_not_taken_for_new_group(equation, label):
    with pytest.raises(pg.InputError, match="Did you mean"):
        equation.predict({"S": [4], "plant": label})


def test_few_groups_have_no_population():
    fit = fit_table(TABLE[:24])
    assert fit.population == {}
    with pytest.raises(pg.InputError, match="takes 5 or more"):
        fit.interval({"S": [4], "plant": "plant 13"})


@pytest.mark.parametrize("row_count", [19, 67])
def test_group_of_one_row_is_determined_by_shrinkage(row_count):
    fit = fit_table(TABLE[:row_count], varying=["Vmax", "Km"])
    km = fit.constants[f"Km[{TABLE.plant[row_count - 1]}]"]
    assert km.value == pytest.approx(1.5, abs=0.3)
    assert km.error < 0.3
    assert not len(fit.suspects)


def test_population_has_finite_evidence_with_as_many_values_as_rows():
    rng, codes = np.random.default_rng(0), np.arange(200) % 100
    x, (a, k) = rng.uniform(1, 9, 200), rng.lognormal([[1], [0.5]], 0.3, (2, 100))
    y = a[codes] * x / (k[codes] + x) + rng.normal(0, 0.03, 200)
    fit = pg.fit("a*x/(k + x)", {"x": x}, y, groups=codes, varying=["a", "k"], noise="constant")
    assert np.isfinite(fit.log_evidence)
    assert fit.population["a"].mean.value == pytest.approx(np.e, rel=0.1)


def test_binomial_groups_form_population():
    rng, codes = np.random.default_rng(2), np.arange(400) % 10
    x, offsets = rng.uniform(-2, 2, 400), np.linspace(-1.5, 1.5, 10)
    y = rng.random(400) < 1 / (1 + np.exp(-offsets[codes] - 2 * x))
    fit = pg.fit("1/(1 + exp(-a - b*x))", {"x": x}, y, groups=codes, noise="binomial")
    low, high = fit.population["a"].spread.interval(0.95)
    assert get_varying_names(fit) == {"a"}
    assert low < offsets.std(ddof=1) < high


def test_intervals_follow_noise_level_of_each_group(equation, tmp_path):
    rng, codes = np.random.default_rng(3), np.arange(120) % 2
    x, sigmas = rng.uniform(1, 5, 120), np.array([0.1, 1.0])
    fit = pg.fit("a*x", {"x": x}, 2 * x + sigmas[codes] * rng.normal(size=120), groups=codes)
    assert [sigma.value for sigma in fit.group_sigmas.values()] == pytest.approx(sigmas, rel=0.2)
    low, high = fit.interval({"x": [3, 3], "group": [0, 1]})
    assert high - low == pytest.approx(2 * 1.67 * sigmas, rel=0.2)
    assert "The groups differ in noise" in fit.summary()
    assert equation.group_sigmas == {}
    fit.save(tmp_path / "fit.json")
    assert np.array_equal(
        pg.load(tmp_path / "fit.json").interval({"x": [3, 3], "group": [0, 1]}), (low, high)
    )


@pytest.mark.parametrize("groups", [["site", "plot"], TABLE[["site", "plot"]], dict(TABLE[["site", "plot"]])])
def test_groups_of_several_columns_match_one_column(equation, groups, tmp_path):
    fit_table(groups=groups, varying=["Vmax"]).save(tmp_path / "fit.json")
    loaded = pg.load(tmp_path / "fit.json")
    assert loaded.constants["Vmax[south/1]"].value == pytest.approx(equation.constants["Vmax[plant 5]"].value)
    assert loaded.population["Vmax"].mean.interval() == pytest.approx(
        equation.population["Vmax"].mean.interval()
    )
    expected = equation.predict({"S": [4, 4], "plant": ["plant 5", "plant 13"]})
    assert loaded.predict({"S": [4, 4], "site": "south", "plot": [1.0, 5.0]}) == pytest.approx(expected)
    with pytest.raises(pg.InputError, match="needs the column 'plot'"):
        loaded.predict({"S": [4], "site": "south"})
    with pytest.raises(pg.InputError, match="Did you mean 'south/1'"):
        loaded.predict({"S": [4], "site": "suoth", "plot": 1})


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["site", "plott"], "Did you mean 'plot'"),
        (["site", "S"], "cannot be both"),
        ({"a": ["x/y", "x"] * 36, "b": ["z", "y/z"] * 36}, "one label when joined"),
        ({"a": CODES, "b": [1, 2]}, "has 2 rows"),
    ],
)
def test_invalid_group_columns_raise_input_error(groups, message):
    with pytest.raises(pg.InputError, match=message):
        fit_table(groups=groups)


def test_command_line_fits_and_predicts_groups_of_several_columns(equation, tmp_path, capsys):
    paths = {name: str(tmp_path / name) for name in ("table.csv", "fit.json")}
    TABLE.to_csv(paths["table.csv"], index=False)
    options = ["--groups", "site,plot", "--varying", "Vmax", "--json", "--save", paths["fit.json"]]
    main(["fit", LAW, paths["table.csv"], *options])
    population = json.loads(capsys.readouterr().out)["equations"][0]["population"]
    assert population["Vmax"]["mean"]["value"] == pytest.approx(equation.population["Vmax"].mean.value)
    expected_interval = equation.population["Vmax"].mean.interval(0.95)
    assert population["Vmax"]["mean"]["interval"] == pytest.approx(expected_interval, rel=0.01)
    main(["predict", paths["fit.json"], paths["table.csv"]])
    assert float(capsys.readouterr().out.splitlines()[1].split(",")[-3]) == pytest.approx(
        equation.predict(TABLE)[0], rel=0.01
    )


def test_new_group_keeps_its_spread_when_a_constraint_binds_a_fitted_group():
    x, labels = np.tile([1.0, 2.0, 3.0, 4.0], 6), np.repeat(np.arange(6), 4)
    y = np.array([1.0, 1.4, 1.8, 2.2, 2.6, 3.0])[labels] * x + np.random.default_rng(0).normal(0, 0.1, 24)
    options = {"groups": labels, "varying": ["a"], "noise": "constant"}
    expected_low, _ = pg.fit("a*x", {"x": x}, y, **options).interval({"x": [4]}, sigma=0)
    equation = pg.fit("a*x", {"x": x}, y, constraints=["y <= 11.8"], **options)
    low, high = equation.interval({"x": [4]}, sigma=0)
    assert equation.fit.is_on_boundary
    assert low == pytest.approx(expected_low, rel=0.1) and high == pytest.approx(11.8)
