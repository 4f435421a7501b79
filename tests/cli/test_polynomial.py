import io
import json

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).normal(size=(2, 80))
    frame = pd.DataFrame(
        {"a": a, "b": b, "grade": 1 * (a > b), "side": np.where(a > 0, "up", "down"), "y": a * b}
    )
    frame.to_csv("data.csv", index=False)
    return frame


def run_polynomial(capsys, flags):
    assert main(["polynomial", "data.csv", *flags.split()]) == 0
    return capsys.readouterr().out


def test_regression_model_is_printed_saved_and_plotted(table, capsys, tmp_path):
    output = run_polynomial(capsys, "--save model.json --plot tree.png --report page.html")
    assert "The target is 'y'" in output and str(pg.load("model.json")) in output
    assert pg.load("model.json").predict(table) == pytest.approx(table["y"], abs=1e-5)
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")
    assert "<h1>Polynomial tree for y</h1>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_saved_classifier_predicts_and_its_report_escapes_labels(table, capsys, tmp_path):
    table.replace("up", "<b>up").to_csv("data.csv", index=False)
    run_polynomial(capsys, "--target side --inputs a,b --save model.json")
    assert main(["predict", "model.json", "data.csv"]) == main(["report", "model.json", "page.html"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert (predicted["predicted"] == predicted["side"]).mean() > 0.95
    assert "<b>" not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_text_target_is_classes_and_numeric_target_needs_the_flag(table, capsys):
    assert json.loads(run_polynomial(capsys, "--target side --json"))["classes"] == ["down", "up"]
    assert "give --classes" in run_polynomial(capsys, "--target grade")
    result = json.loads(
        run_polynomial(capsys, "--target grade --classes --json --method paper --ridge bound")
    )
    assert result["classes"] == [0, 1] and result["held_out_score"] > 0.9


def test_code_is_the_only_standard_output(table, capsys):
    namespace = {}
    exec(run_polynomial(capsys, "--inputs a,b --code python"), namespace)
    assert namespace["equation"](0.5, -1.0) == pytest.approx(-0.5, abs=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--plot tree.doc",
        "--plot no/tree.png",
        "--save data.csv",
        "--classes --max-nodes 0",
    ],
)
def test_bad_input_prints_one_line(table, capsys, flags):
    assert main(["polynomial", "data.csv", *flags.split()]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("probgram: ")
    assert pd.read_csv("data.csv").shape == table.shape
