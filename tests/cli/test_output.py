import pytest

import probgram as pg
from probgram.cli import main

TABLE = "run,x,y\na,1,2.1\nb,2,3.9\nc,3,6.0\nd,4,8.1\ne,5,9.9\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text(TABLE)


def test_result_is_saved_and_reported(tmp_path):
    assert main(["fit", "k*x", "data.csv", "--save", "run.json", "--report", "first.html"]) == 0
    assert main(["report", "run.json", "later.html"]) == 0
    estimate = pg.load("run.json").constants["k"]
    assert estimate.value == pytest.approx(2, abs=0.02)
    first, later = ((tmp_path / name).read_text(encoding="utf-8") for name in ("first.html", "later.html"))
    assert str(estimate) in first and str(estimate) in later
    assert "the last column" in first and "--target" not in first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "k*x", "data.csv", "--save", "./data.csv"], "overwrite the table"),
        (["fit", "k*x", "data.csv", "--save", "out", "--report", "out"], "overwrite the saved result"),
        (["fit", "k*x", "data.csv", "--report", "absent/out.html"], "Cannot write absent/out.html"),
        (["fit", "k*x", "data.csv", "--report", "out.pdf"], "ends in .html"),
        (["search", "x.csv", "--resume", "data.csv", "--report", "data.csv"], "overwrite the saved result"),
        (["fit", "k*x", "data.csv", "--save", "x" * 300], "File name too long"),
        (["search", "data.csv", "--top", "0"], "--top must be"),
        (["data.csv"], "Try: probgram search data.csv"),
        (["report", "data.csv", "data.csv"], "overwrite"),
        (["report", "data.csv", "out.html"], "not a result saved by probgram"),
    ],
)
def test_invalid_output_is_rejected_before_the_run(arguments, message, tmp_path, capsys):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out
    assert [file.read_text() for file in tmp_path.iterdir()] == [TABLE]


def test_second_name_of_the_input_file_is_rejected_as_output(tmp_path, capsys):
    (tmp_path / "alias.csv").hardlink_to(tmp_path / "data.csv")
    assert main(["fit", "k*x", "data.csv", "--save", "alias.csv"]) == 2
    assert "overwrite the table" in capsys.readouterr().err
