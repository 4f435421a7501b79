import pytest
from matplotlib import pyplot
from PIL import Image

from probgram.cli import main

FIT = ["fit", "k*x", "data.csv"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("x,y\n1,2.1\n2,3.9\n3,6.0\n4,8.1\n5,9.9\n")


def test_png_is_one_column_at_300_dpi_and_needs_no_pyplot_figure():
    figure_numbers = pyplot.get_fignums()
    assert main(["compare", "k*x", "k*x + b", "data.csv", "--plot", "fit.PNG"]) == 0
    with Image.open("fit.PNG") as image:
        assert (image.width, round(image.info["dpi"][0])) == (1050, 300)
    assert pyplot.get_fignums() == figure_numbers


def test_saved_result_is_drawn_with_truetype_fonts(tmp_path):
    assert main([*FIT, "--save", "run.json", "--plot", "linear.svg"]) == 0
    assert main(["report", "run.json", "--plot", "fit.pdf"]) == 0
    pdf = (tmp_path / "fit.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert main(["report", "run.json", "--plot", "log.svg", "--xscale", "log"]) == 0
    linear, log = ((tmp_path / name).read_text(encoding="utf-8") for name in ("linear.svg", "log.svg"))
    assert "<!-- 3.0 -->" in linear and "<!-- 3.0 -->" not in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "data.csv", "--plot", "fit.jpg"], "ends in .png or .svg or .pdf"),
        (["rank", "data.csv", "--plot", "absent/fit.png"], "Cannot write absent/fit.png"),
        (["sample", "data.csv", "--xscale", "log"], "Give --plot FILE too"),
        ([*FIT, "--plot", "data.csv"], "overwrite the table"),
        (["report", "run.json"], "or give --plot"),
    ],
)
def test_invalid_options_are_rejected_before_the_run(arguments, message, capsys):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out
