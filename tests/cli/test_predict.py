import csv
from pathlib import Path

import numpy as np
import pytest

import probgram as pg
from probgram.cli import main

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def run_predict(tmp_path, capsys):
    def run_predict(saved, text, *arguments):
        (tmp_path / "new.csv").write_text(text, encoding="utf-8")
        status = main(["predict", str(saved), str(tmp_path / "new.csv"), *arguments])
        output = capsys.readouterr()
        return status, list(csv.reader(output.out.splitlines())), output.err

    return run_predict


@pytest.mark.parametrize("kind", ["posterior", "equation"])
def test_output_has_predictions_and_intervals(run_predict, kind):
    status, rows, _ = run_predict(SAVED / f"{kind}.json", "well;S\nA1;0,5\nA2;4\n", "--level", "0.5")
    result = pg.load(SAVED / f"{kind}.json")
    X = {"S": [0.5, 4]}
    assert (status, rows[0], rows[1][:2]) == (0, ["well", "S", "predicted", "low", "high"], ["A1", "0.5"])
    np.testing.assert_array_equal(
        np.array(rows)[1:, 2:].astype(float).T, [result.predict(X), *result.interval(X, 0.5)]
    )


def test_polynomial_model_has_no_interval(run_predict):
    assert run_predict(SAVED / "polynomial.json", "S\n2\n")[1][0] == ["S", "predicted"]


def test_input_columns_are_escaped_and_keep_their_names(run_predict):
    _, rows, _ = run_predict(SAVED / "equation.json", "S,=1+1,low\n2,@SUM(A1),-3\n")
    assert rows[0] == ["S", "'=1+1", "low", "new_predicted", "new_low", "new_high"]
    assert rows[1][:3] == ["2", "'@SUM(A1)", "-3"]


def test_undefined_predictions_are_reported(run_predict, tmp_path):
    pg.fit("a*log(x)", {"x": [1, 2, 3, 4]}, [0, 0.7, 1.1, 1.4]).save(tmp_path / "fit.json")
    status, rows, errors = run_predict(tmp_path / "fit.json", "x\n2\n-1\n0\n")
    assert (status, rows[2], rows[3]) == (0, ["-1", "", "", ""], ["0", "", "", ""])
    assert "2 of the rows, first row 2" in errors


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("s\n2\n", [], "no column 'S'"),
        ("S,z\n2,1\n,1\n", [], "'S', row 2"),
        ("S\n2\n", ["--level", "90"], "between 0 and 1"),
    ],
)
def test_bad_input_prints_one_line(run_predict, text, arguments, message):
    status, rows, errors = run_predict(SAVED / "equation.json", text, *arguments)
    assert (status, rows, errors.count("\n")) == (2, [], 1)
    assert message in errors


def test_identifiers_keep_their_original_text(run_predict):
    text = "S,vial,barcode,lot,drift\n2,007,12345678901234567890,1.10,-1.5\n3,1E3,12345678901234567891,1.1,\n"
    _, rows, _ = run_predict(SAVED / "equation.json", text)
    assert [row[:5] for row in rows] == [line.split(",") for line in text.splitlines()]


def test_group_labels_are_compared_as_text(run_predict, tmp_path, capsys):
    slopes = {"1.1": 2, "1.10": 5, "007": 9}
    lines = [f"{lot},{x},{a * x + np.cos(7 * x) / 99}" for lot, a in slopes.items() for x in range(1, 7)]
    (tmp_path / "lots.csv").write_text("\n".join(["lot,x,y", *lines]))
    main(["fit", "a*x", str(tmp_path / "lots.csv"), "--groups", "lot", "--save", str(tmp_path / "fit.json")])
    assert "'1.1' and '1.10' count as different groups" in " ".join(capsys.readouterr().out.split())
    _, rows, _ = run_predict(tmp_path / "fit.json", "lot,x\n1.10,1\n1.1,1\n7,1\n")
    assert [float(row[2]) for row in rows[1:]] == pytest.approx([5, 2, 9], abs=0.01)
    status, _, errors = run_predict(tmp_path / "fit.json", "lot,x\n1.100,1\n")
    assert status == 2 and "'1.100'" in errors
