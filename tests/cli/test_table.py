import argparse
import subprocess
import sys

import pytest

from probgram import InputError
from probgram.cli.engine import add_engine_arguments
from probgram.cli.table import read_input_columns

ASSAY = "enzyme,S,v,sd\nwild,1,2,0.1\nwild,2,3,0.2\nmutant,3,5,0.3\n"


@pytest.fixture
def select_columns(tmp_path):
    def select_columns(text, *arguments, **options):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        parser = argparse.ArgumentParser()
        add_engine_arguments(parser)
        return read_input_columns(parser.parse_args([str(tmp_path / "table.csv"), *arguments]), **options)

    return select_columns


def test_notes_report_default_choices(select_columns):
    selection = select_columns(ASSAY, "--sigma", "sd")
    assert (list(selection.X), selection.y.name, selection.row_options["sigma"].tolist()) == (
        ["S"],
        "v",
        [0.1, 0.2, 0.3],
    )
    assert "target is 'v'" in selection.notes[0].fact
    assert "'enzyme' is left out" in selection.notes[1].fact


def test_explicit_columns_produce_no_notes(select_columns):
    selection = select_columns(
        ASSAY, "--target", "v", "--sigma", "0.5", "--groups", "enzyme", "--inputs", "sd, S"
    )
    assert (list(selection.X), selection.row_options["sigma"], selection.notes) == (["sd", "S"], 0.5, ())
    assert selection.groups.tolist() == ["wild", "wild", "mutant"]


@pytest.mark.parametrize("name", ["sd", "v_err", "SEM", "sigma", "error (mM)", "yerr", "± v"])
def test_uncertainty_column_is_refused_as_default_target(select_columns, name):
    with pytest.raises(InputError, match=r"--sigma.*--target"):
        select_columns(ASSAY.replace("sd", name))


@pytest.mark.parametrize("name", ["speed", "stress", "terrain", "dose", "used"])
def test_name_containing_uncertainty_abbreviation_is_default_target(select_columns, name):
    assert select_columns(ASSAY.replace("sd", name)).y.name == name


def test_target_uncertainty_is_excluded_from_inputs(select_columns):
    selection = select_columns("z,sigma,H_err,H\n1,1,2,3\n4,2,5,6\n")
    assert list(selection.X) == ["z", "sigma"]
    assert "'H_err' is left out" in selection.notes[1].fact


def test_index_date_and_text_columns_are_excluded(select_columns):
    selection = select_columns(",day,x,y,remark\n0,2024-03-01,1,2,\n1,2024-03-02,3,4,wet\n")
    assert (list(selection.X), selection.y.name, len(selection.notes)) == (["x"], "y", 4)


def test_similar_group_labels_produce_note(select_columns):
    selection = select_columns(ASSAY.replace("mutant", "Wild"), "--sigma", "sd", "--groups", "enzyme")
    assert "'wild' and 'Wild' count as different groups" in selection.notes[1].fact


def test_target_can_be_labels(select_columns):
    text = "x,z,kind\n1,5,a\n2,6,b\n"
    assert select_columns(text, labels=True).y.tolist() == ["a", "b"]
    assert select_columns(text).y.name == "z"


@pytest.mark.parametrize("first_label", ["a", "#REF!"])
def test_spreadsheet_error_is_not_class_label(select_columns, first_label):
    with pytest.raises(InputError, match=r"'kind', row \d: '#REF!'"):
        select_columns(f"x,z,kind\n1,5,{first_label}\n2,6,#REF!\n", labels=True)


def test_input_name_can_contain_comma(select_columns):
    assert list(select_columns('"T, K",p,q,y\n1,2,3,4\n5,6,7,8\n', "--inputs", "q,T, K").X) == ["q", "T, K"]


def test_missing_value_in_unused_column_is_ignored(select_columns):
    assert len(select_columns("a,b,y\n1,,3\n4,5,6\n", "--inputs", "a").X) == 2


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x,y\n1,2\n,4\n5,6\n", ["--missing", "error"], "'x', row 2: the cell is empty"),
        ("x,y\n1,2\n3,high\n5,6\n", [], "'y', row 2: 'high' is not a real number"),
        ("x,y\n1,2\n3,4\n5,inf\n", [], "'y', row 3: the value is infinite"),
        ("x,z,y\n1 mM,1,2\n2.5mM,3,4\n", [], "'x', row 1: '1 mM'"),
        ("x,z,y\n1,1,<0.1\n2,3,<0.1\n3,4,5\n", [], "'y', row 1: '<0.1'"),
        ("x,z,y\n1,1,#REF!\n2,3,#REF!\n3,4,#REF!\n", [], "'y', row 1: '#REF!'"),
        ("x;z;y\n#NV;1;2\n#NV;3;4\n3;4;5\n", [], "'x', row 1: '#NV'"),
        (
            ASSAY.replace("mutant", "#REF!"),
            ["--sigma", "sd", "--groups", "enzyme"],
            "'enzyme', row 3: '#REF!'",
        ),
        ("x,y\n1,2\n", [], "one row"),
        ("y\n1\n2\n", [], "no input columns"),
        (ASSAY, ["--target", "V"], "Did you mean 'v'"),
        (ASSAY, ["--target", "v", "--inputs", "v,S"], "both the target and an input"),
        (ASSAY, ["--target", "enzyme"], "'enzyme', row 1: 'wild'"),
        (ASSAY.replace("0.2", "0"), ["--sigma", "sd"], "'sd', row 2: a noise level must be above zero"),
        (
            ASSAY.replace("mutant", ""),
            ["--sigma", "sd", "--groups", "enzyme", "--missing", "error"],
            "'enzyme', row 3",
        ),
    ],
)
def test_invalid_input_error_names_column_and_row(select_columns, text, arguments, message):
    with pytest.raises(InputError, match=message):
        select_columns(text, *arguments)


def test_argument_definitions_do_not_import_numpy():
    code = "import sys, probgram.cli.table; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
