import json

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.cli import main

LAW = "Vmax*S/(Km + S)"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    S = np.tile([0.1, 0.2, 0.5, 1, 2, 5, 10, 20], 2)
    v = np.repeat([2.2, 3.1], 8) * S / (1.2 + S) + np.random.default_rng(0).normal(0, 0.03, 16)
    pd.DataFrame({"enzyme": np.repeat(["A", "B"], 8), "S": S, "v": v}).to_csv("t.csv", index=False)


def test_quantities_are_printed_and_reported(tmp_path, capsys):
    flags = ["--derive", "Vmax/Km", "--solve", "ED50", "--solve", "S: v=1, replicates=2, within=0:5"]
    assert main(["fit", LAW, "t.csv", *flags, "--save", "run.json", "--report", "first.html"]) == 0
    assert main(["report", "run.json", "later.html", *flags]) == 0
    eq, output = pg.load("run.json"), capsys.readouterr().out
    expected = {
        "Vmax/Km": eq.derive("Vmax/Km"),
        "ED50": eq.solve("S", fraction=0.5),
        "S(v=1, replicates=2, within=0:5)": eq.solve("S", y=1, replicates=2, within=(0, 5)),
    }
    for label, estimate in expected.items():
        assert output.count(f"{label} = {estimate}") == 2 and estimate.format_interval() in output
        for name in ("first.html", "later.html"):
            page = (tmp_path / name).read_text(encoding="utf-8")
            assert label in page and estimate.format_interval() in page


def test_json_has_an_entry_for_each_group(capsys):
    flags = ["--groups", "enzyme", "--json", "--solve", "ED10", "--derive", "v(S=2)"]
    assert main(["compare", LAW, "a*S**n", "t.csv", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result["derived"]) == ["v(S=2)[A]", "v(S=2)[B]"]
    solved = result["solved"]["ED10[B]"]
    assert solved["interval"][0] < 1.2 / 9 < solved["interval"][1]
    assert (solved["group"], solved["input_name"]) == ("B", "S")
    assert solved["target_value"] == pytest.approx(0.31, abs=0.01)


def test_failed_quantity_keeps_the_result(capsys):
    assert main(["fit", LAW, "t.csv", "--solve", "y=9", "--derive", "2*Km", "--save", "run.json"]) == 2
    output = capsys.readouterr()
    assert "never reaches 9" in output.err and "2*Km = " in output.out
    assert pg.load("run.json").summary() in output.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--derive", "a/(b"], "Cannot read the formula"),
        (["--derive", "y(T=1)"], "no input 'T'"),
        (["--solve", "half"], "Cannot read --solve"),
        (["--solve", "s: ED50"], "Did you mean 'S'"),
        (["--solve", "ED150"], "between 0 and 1"),
        (["--solve", "ED50, T=1"], "no input 'T'"),
    ],
)
def test_invalid_quantity_is_rejected_before_the_run(flags, message, capsys):
    assert main(["search", "t.csv", *flags]) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out
