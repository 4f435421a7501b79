import json

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.cli import main

LAW = "Vmax*S/(Km + S)"


@pytest.fixture
def table(tmp_path):
    S = np.tile([0.1, 0.2, 0.5, 1, 2, 5, 10, 20], 2)
    scale = np.repeat([2.2, 3.1], 8)
    v = scale * S / (1.2 + S) + np.random.default_rng(0).normal(0, 0.03, 16)
    pd.DataFrame({"enzyme": np.repeat(["A", "B"], 8), "v": v, "S": S}).to_csv(tmp_path / "t.csv", index=False)
    return str(tmp_path / "t.csv")


def test_fit_uses_the_column_absent_from_the_formula_as_target(table, capsys):
    assert main(["fit", LAW, table, "--groups", "enzyme", "--units", "S=mM,v=mM/s", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    data = pd.read_csv(table)
    km = pg.fit(LAW, data, data.v, groups="enzyme").constants["Km"]
    assert result["target"] == "v"
    assert result["equations"][0]["constants"]["Km"] == {
        "value": pytest.approx(km.value),
        "error": pytest.approx(km.error),
        "unit": "mM",
        "interval": pytest.approx(list(km.interval(0.95))),
    }


def test_fit_accepts_start_bounds_and_save(table, capsys, tmp_path):
    saved = str(tmp_path / "fit.json")
    assert (
        main(["fit", f"v = {LAW}", table, "--start", "Km=3,Vmax=1", "--bounds", "Km=2:", "--save", saved])
        == 0
    )
    output = capsys.readouterr().out
    assert "At a bound: Km" in output
    assert output.strip() == pg.load(saved).summary()


def test_compare_ranks_the_formulas(table, capsys):
    assert main(["compare", "a*S", LAW, table, "--groups", "enzyme", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["verdict"], result["equations"][0]["form"]) == ("decided", LAW)


def test_search_accepts_groups_definitions_template_and_include(table, capsys):
    flags = [
        "--groups",
        "enzyme",
        "--define",
        "sat(u) = u/(1 + u)",
        "--template",
        "V*?(S)",
        "--include",
        "a*sat(S/2)",
    ]
    assert main(["search", table, "--target", "v", "--jobs", "1", *flags]) == 0
    output = capsys.readouterr().out
    assert "differ in V" in output
    assert "Your a*sat(S/2) is number" in output


def test_units_are_read_from_the_header(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("t (s),h [m]\n1,4.9\n2,19.7\n3,44.1\n")
    assert main(["fit", "g*`t (s)`^2/2", str(tmp_path / "t.csv"), "--units", "header"]) == 0
    assert " m/s^2 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Vmax*s/(Km + s)"], "Did you mean 'S'"),
        ([LAW, "--start", "Km"], "NAME=VALUE"),
        ([LAW, "--start", "Km=big"], "must be a number"),
        ([LAW, "--bounds", "Km=1"], "LOW:HIGH"),
        (["rate = a*S"], "no column 'rate'"),
        (["a*S + v", "--target", "v"], "which is the target"),
    ],
)
def test_bad_input_prints_one_line(table, capsys, arguments, message):
    assert main(["fit", arguments[0], table, *arguments[1:]]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
