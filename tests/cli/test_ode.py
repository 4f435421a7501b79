import io
import json

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.cli import main

DECAY = ["--equations", "x' = -k*x", "--noise", "constant"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Two runs of x' = -0.3*x in shuffled rows, written to t.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    t, start = np.tile(np.arange(10), 2), np.repeat([8, 4], 10)
    x = start * np.exp(-0.3 * t) + np.random.default_rng(0).normal(0, 0.05, 20)
    columns = {"run": np.repeat(["007", "010"], 10), "date": [f"2024-01-{day + 1:02}" for day in t]}
    frame = pd.DataFrame(columns | {"t": t, "start": start, "x": x.round(3), "x_err": 0.05})
    frame = frame.sample(frac=1, random_state=0)
    frame.to_csv("t.csv", index=False)
    return frame


def run_ode(capsys, *arguments):
    assert main(["ode", "t.csv", "--groups", "run", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


def test_fit_of_unsorted_dates_matches_the_library(table, capsys):
    result = run_ode(capsys, "--time", "date", *DECAY, "--derive", "log(2)/k")
    expected = pg.fit_ode("x' = -k*x", table, time="t", groups="run", noise="constant")
    (system,), k = result["systems"], expected.constants["k"]
    assert system["constants"]["k"]["interval"] == pytest.approx(k.interval(0.95))
    assert system["initial"]["x"]["007"]["value"] == pytest.approx(expected.initial["x"]["007"].value)
    assert system["equations"]["x"]["form"] == "-k*x" and system["rss"] == pytest.approx(expected.rss)
    assert result["derived"]["log(2)/k"]["value"] == pytest.approx(np.log(2) / k.value)


def test_flags_give_columns_numbers_and_bounds(table, capsys):
    flags = ["--initial", "x=start", "--sigma", "x=x_err", "--bounds", "k=0.31:", "--start", "k=1"]
    result = run_ode(capsys, "--time", "t", *DECAY, *flags)
    assert result["systems"][0]["initial"]["x"]["010"]["value"] == 4
    assert result["systems"][0]["constants"]["k"]["value"] == 0.31
    assert result["noise"]["sigmas"]["x"] == {"value": pytest.approx(0.05), "error": 0}


def test_repeated_equations_are_compared(table, capsys):
    result = run_ode(capsys, "--time", "t", "--equations", "x' = -k*x**2", *DECAY)
    assert [system["equations"]["x"]["form"] for system in result["systems"]] == ["-k*x", "-k*x**2"]
    assert result["systems"][0]["probability"] > 0.999


def test_search_chooses_its_states_and_says_so(table, capsys):
    flags = ["--initial", "x=start", "--max-size", "4", "--functions", "exp", "--jobs", "1", "--top", "1"]
    result = run_ode(capsys, "--time", "t", "--noise", "constant", *flags)
    assert [system["equations"]["x"]["form"] for system in result["systems"]] == ["-c1*x"]
    assert result["notes"][0].startswith("The state is 'x'.")
    assert [note.split("'")[1] for note in result["notes"][1:3]] == ["date", "x_err"]


def test_saved_result_predicts_reports_and_plots(table, tmp_path, capsys):
    assert main(["ode", "t.csv", "--time", "date", "--groups", "run", *DECAY, "--save", "run.json"]) == 0
    system = pg.load("run.json")
    assert capsys.readouterr().out == system.summary() + "\n"
    (tmp_path / "new.csv").write_text("run,date\n010,2024-01-15\n007,2024-01-02\n")
    assert main(["predict", "run.json", "new.csv", "--level", "0.5"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert predicted["x_predicted"].tolist() == pytest.approx([4 * np.exp(-4.2), 8 * np.exp(-0.3)], abs=0.05)
    assert predicted["x_high"][0] == pytest.approx(system.interval([14], 0.5, group="010")[1]["x"].item())
    assert main(["report", "run.json", "page.html", "--plot", "fit.svg", "--derive", "1/k"]) == 0
    assert str(system.derive("1/k")) in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<svg" in (tmp_path / "fit.svg").read_text(encoding="utf-8")
    assert main(["report", "run.json", "--solve", "ED50"]) == 2
    assert "has no curve to solve" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--time", "T"], "Did you mean 't'?"),
        (["--time", "t", "--equations", "-k*x + 1"], "Give each state's right-hand side"),
        (["--time", "t", *DECAY, "--states", "x"], "--states applies to a search"),
        (["--time", "t", "--bounds", "k=0:1"], "--bounds applies to your own system"),
        (["--time", "t", *DECAY, "--initial", "8"], "Write it as NAME=VALUE"),
        (["--time", "t", *DECAY, "--sigma", "x_er"], "Did you mean 'x_err'?"),
        (["--time", "t", "--states", "x", "--order", "x=two"], "must be 1 to 3"),
    ],
)
def test_bad_input_gets_one_line(table, capsys, flags, message):
    assert main(["ode", "t.csv", *flags]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
