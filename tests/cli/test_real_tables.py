"""The commands on tables with empty cells, labels, per-row options and several targets."""

import argparse
import json

import pytest

from probgram.cli import main
from probgram.cli.engine import add_engine_arguments
from probgram.cli.options import parse_model_options
from probgram.cli.table import read_input_columns

TABLE = """well,state,pH,conc,u,v
A1,off,7.1,1,2.1,3.1
A2,on,NA,2,5.9,6.1
A3,off,NA,3,6.1,
A4,on,NA,4,12.1,11.9
A5,NA,NA,5,9.9,15.1
A6,on,,6,17.9,17.9
A7,off,7.3,7,14.1,21.0
"""


@pytest.fixture
def write_table(tmp_path):
    def write_table(text=TABLE):
        (tmp_path / "table.csv").write_text(text)
        return str(tmp_path / "table.csv")

    return write_table


@pytest.fixture
def parse_command(write_table):
    def parse_command(text, *arguments):
        parser = argparse.ArgumentParser()
        add_engine_arguments(parser)
        options = parser.parse_args([write_table(text), *arguments])
        columns = read_input_columns(options)
        return columns, parse_model_options(columns, options)

    return parse_command


def test_labels_are_used_but_not_identifiers_or_sparse_columns(parse_command):
    columns, _ = parse_command(TABLE, "--target", "u,v")
    assert (list(columns.X), list(columns.y)) == (["state", "conc"], ["u", "v"])
    assert [note.fact for note in columns.notes] == [
        "Column 'well' is left out: it holds words, and not a few repeated labels.",
        "Column 'pH' is left out: it is empty in 5 rows.",
        "Column 'state' is categorical: 'off', 'on'.",
    ]


@pytest.mark.parametrize("option", ["sigma", "trials", "exposure", "sample_weight"])
def test_per_row_flag_takes_a_column_or_a_number(parse_command, option):
    text, flag = "x,y,n\n1,2,8\n2,3,9\n", "--" + option.replace("_", "-")
    columns, values = parse_command(text, flag, "n")
    assert (list(columns.X), columns.y.name, values[option].tolist()) == (["x"], "y", [8, 9])
    assert parse_command(text, flag, "20")[1][option] == 20


@pytest.mark.parametrize("name", ["x_err", "x_sd", "xerr", "x error", "sd x"])
def test_error_column_beside_an_input_is_its_x_sigma(parse_command, name):
    text = f"x,y,{name}\n1,2,0.1\n2,3,0.2\n"
    columns, values = parse_command(text)
    assert (list(columns.X), columns.y.name, values["x_sigma"]["x"].tolist()) == (["x"], "y", [0.1, 0.2])
    assert f"{name!r} is used as the error of the input 'x'" in columns.notes[1].fact
    assert parse_command(text, "--x-sigma", "none")[1]["x_sigma"] is None
    assert parse_command(text, "--x-sigma", "x=0.3")[1]["x_sigma"] == {"x": 0.3}


def test_list_flags_are_split(parse_command):
    flags = [
        "--constraint",
        "y(a=0, b=1) == 0",
        "--constraint",
        "y >= 0",
        "--varying",
        "a,b",
        "--varying",
        "c",
    ]
    _, values = parse_command("x,y\n1,2\n2,3\n", *flags)
    assert (values["constraints"], values["varying"]) == (["y(a=0, b=1) == 0", "y >= 0"], ["a", "b", "c"])


def test_several_targets_fit_save_and_predict(write_table, tmp_path, capsys):
    saved, formula = str(tmp_path / "fit.json"), "(a + b*(state == 'on'))*conc"
    flags = ["--target", "u,v", "--sigma", "0.1,0.2", "--json", "--save", saved]
    assert main(["fit", formula, write_table(), *flags]) == 0
    targets = json.loads(capsys.readouterr().out)["targets"]
    assert {name: result["dropped_rows"] for name, result in targets.items()} == {"u": [5], "v": [3, 5]}
    assert main(["predict", saved, write_table("state,conc\noff,10\non,10\n")]) == 0
    header, row, _ = (line.split(",") for line in capsys.readouterr().out.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert [float(cells[f"{name}_predicted"]) for name in "uv"] == pytest.approx([20, 30], abs=0.3)


def test_fit_reports_a_typo_and_ignores_errors_of_unused_columns(write_table, capsys):
    assert main(["fit", "v = a*u + con", write_table(), "--x-sigma", "conc=0.1"]) == 0
    assert "Did you mean the column 'conc'?" in capsys.readouterr().out


def test_missing_error_refuses_an_empty_cell(write_table, capsys):
    assert main(["fit", "v = a*conc", write_table(), "--missing", "error"]) == 2
    assert "'v', row 3: the cell is empty" in capsys.readouterr().err
