"""Categorical inputs, from a formula's text to predictions and exports."""

import numpy as np
import pandas as pd
import pytest
import sympy

import probgram as pg
from probgram.config import ModelConfig
from probgram.data.dataset import Dataset
from probgram.data.indicators import Indicator
from probgram.inference.user_formulas import select_all_columns

TABLE = pd.DataFrame({"state": ["control", "treated"] * 8, "x": np.repeat(np.arange(1.0, 9.0), 2)})
IS_TREATED = 1.0 * (TABLE.state == "treated")
Y = (2 + 3 * IS_TREATED.to_numpy()) * TABLE.x.to_numpy() + np.random.default_rng(0).normal(0, 0.1, 16)
FORMULA = "(a + b*(state=='treated'))*x"


@pytest.fixture(scope="module")
def equation():
    return pg.fit(FORMULA, TABLE, Y, noise="constant")


def test_indicator_fit_equals_least_squares(equation):
    expected = np.linalg.lstsq(np.column_stack([TABLE.x, IS_TREATED * TABLE.x]), Y)[0]
    assert [equation.constants[name].value for name in "ab"] == pytest.approx(expected)
    assert "b*(state == 'treated')" in equation.form
    assert r"\left[\mathrm{state} = \mathrm{treated}\right]" in equation.latex()
    assert pg.fit(equation.form, TABLE, Y).form == equation.form


@pytest.mark.parametrize(
    ("column", "comparison"),
    [
        (TABLE.state, 'state != "control"'),
        (TABLE.state.astype("category"), "state == 'treated'"),
        (TABLE.state.replace("treated", "it's (wet)"), "state == 'it''s (wet)'"),
        (IS_TREATED > 0, "state == True"),
        (IS_TREATED > 0, "state"),
        (7 * IS_TREATED, "state == 7"),
        ((7 * IS_TREATED).astype("category"), "state == 7"),
    ],
)
def test_each_column_type_gives_the_same_fit(equation, column, comparison):
    table = TABLE.assign(state=column)
    other = pg.fit(f"(a + b*({comparison}))*x", table, Y, noise="constant")
    assert other.predict(table) == pytest.approx(equation.predict(TABLE))


def test_saved_equation_and_exports_predict_from_labels(equation, tmp_path):
    expected = equation.predict(TABLE)
    equation.save(tmp_path / "fit.json")
    assert pg.load(tmp_path / "fit.json").predict(TABLE) == pytest.approx(expected)
    assert equation.predict(TABLE.to_numpy()) == pytest.approx(expected)
    assert equation.predict({"x": [1, 2], "state": "treated"}) == pytest.approx(expected[[1, 3]])
    assert equation.jax()(TABLE) == pytest.approx(expected, rel=1e-5)
    namespace = {}
    exec(equation.code(), namespace)
    assert namespace["equation"](state_treated=IS_TREATED, x=TABLE.x) == pytest.approx(expected)
    values = {sympy.Symbol("(state == 'treated')"): 1, sympy.Symbol("x"): 1}
    assert float(equation.sympy().subs(values)) == pytest.approx(expected[1])


def test_unseen_label_is_refused(equation):
    with pytest.raises(pg.InputError, match=r"'state', row 2: .* no label 'treatd'. Did you mean 'treated'"):
        equation.predict({"x": [1, 2], "state": ["control", "treatd"]})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a*x + b*state", r"holds labels.*\(state == 'control'\)"),
        ("a*x + b*(state == 'treatd')", "Did you mean 'treated'"),
        ("a*x + b*(stat == 'treated')", "Did you mean 'state'"),
        ("a*x + b*(x == 99)", "none of them is '99'"),
        ("a*x + b*(state = 'treated')", "indicator such as"),
    ],
)
def test_invalid_indicator_is_refused(formula, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit(formula, TABLE, Y)


def test_identifiers_are_refused_as_an_input():
    with pytest.raises(pg.InputError, match="'id' holds text, with 16 distinct labels"):
        pg.search(TABLE.assign(id=[f"well{row}" for row in range(16)]), Y)


def test_labels_come_from_the_fitted_rows():
    table = TABLE.assign(state=["other", None, *TABLE.state[2:]])
    data = Dataset.from_user_input(table, [np.nan, *Y[1:]])
    assert (data.names, data.dropped_rows.tolist()) == (("(state == 'treated')", "x"), [0, 1])


def test_only_categorical_input_becomes_the_groups():
    posterior = pg.rank(TABLE.to_numpy(), Y, count=6, n_jobs=1)
    assert posterior.data.groups.name == "x0"
    assert posterior.predict(TABLE.to_numpy()) == pytest.approx(Y, abs=0.4)


def test_several_categorical_inputs_are_crossed_and_refuse_an_unseen_label():
    table = TABLE.assign(site=["north"] * 6 + ["south"] * 6 + ["east"] * 4)
    data = Dataset.from_model_config(table, Y, ModelConfig(), select_all_columns(table))
    assert (data.input_names, data.groups.column_names) == (("x",), ("state", "site"))
    np.testing.assert_array_equal(data.prepare_inputs(table.to_numpy(), data.names), data.x)
    assert list(data.encode_groups(table)) == list(data.names)
    with pytest.raises(pg.InputError, match=r"'site', row 1: .* no label 'west'"):
        data.prepare_inputs(table.assign(site="west"), data.names)


def test_included_formula_selects_its_indicator():
    selection = select_all_columns(TABLE, ["a*x*(state == 'control')"])
    data = Dataset.from_model_config(TABLE, Y, ModelConfig(), selection)
    assert (data.names, data.groups) == (("(state == 'control')", "x"), None)


def test_suggestion_names_a_label():
    posterior = pg.compare(["a*x", FORMULA], TABLE, Y - 3 * IS_TREATED * TABLE.x)
    assert posterior.next_measurement().inputs["state"] in ("control", "treated")


@pytest.mark.parametrize("label", ["a", "it's", "7", "007", "-1.5", "True", "a == 'b')"])
def test_indicator_name_round_trips(label):
    assert Indicator.from_name(Indicator("T (K)", label).name) == ("T (K)", label)
