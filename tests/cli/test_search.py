import json
import subprocess
import sys
from pathlib import Path

import pytest

from probgram.cli import main

PLANETS = str(Path(__file__).parents[2] / "examples" / "planets.csv")


def test_search_finds_keplers_third_law(capsys):
    assert main(["search", PLANETS, "--jobs", "1"]) == 0
    output = capsys.readouterr().out
    assert "period = c1*distance**(3/2)\n    c1 = 365." in output
    for part in ("'period'", "±", "probability  size  equation", "Noise: relative", "Decided: "):
        assert part in output


def test_saved_run_resumes(tmp_path, capsys):
    saved_path = str(tmp_path / "run.json")
    assert main(["search", PLANETS, "--jobs", "1", "--max-time", "0.2", "--save", saved_path]) == 0
    assert main(["search", PLANETS, "--jobs", "1", "--resume", saved_path]) == 0
    assert capsys.readouterr().out.count("period = c1*distance**(3/2)") == 2


def test_json_output_is_one_object(capsys):
    assert main(["search", PLANETS, "--json", "--target", "distance", "--top", "3", "--jobs", "1"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["verdict"], len(result["equations"])) == ("decided", 3)
    assert result["equations"][0]["formula"].endswith("*period**(2/3)")
    assert result["equations"][0]["probability"] > 0.5


@pytest.mark.parametrize(
    ("rows", "flags", "expected_parts"),
    [
        ("1,2\n2,\n3,6\n4,8", ["--missing", "error"], ["'y'", "row 2"]),
        ("1,2\n2,4\nthree,6\n4,8", [], ["'x'", "row 3"]),
        ("1,2\n2,4\n3,6\n4,inf", [], ["'y'", "row 4"]),
        ("1,2\n2,4\n3\n4,8", [], ["'y'", "row 3"]),
        ("1,2", [], ["one row"]),
        ("1,2\n2,4\n3,6", ["--target", "z"], ["no column 'z'"]),
        ("1,2\n2,4\n3,6", ["--functions", "sine"], ["'sine'"]),
        ("1,2\n2,4\n3,6", ["--jobs", "0"], [": --jobs must"]),
        ("1,2\n2,4\n3,6", ["--target", "max_time"], ["column 'max_time'"]),
    ],
)
def test_bad_input_prints_one_line_that_names_it(tmp_path, capsys, rows, flags, expected_parts):
    (tmp_path / "table.csv").write_text(f"x,y\n{rows}\n")
    assert main(["search", str(tmp_path / "table.csv"), *flags]) == 2
    output, error = capsys.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert all(part.lower() in error.lower() for part in expected_parts), error


def test_help_imports_no_heavy_library():
    program = "import sys, probgram.cli\ntry: probgram.cli.main(['--help'])\nfinally: print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "search" in process.stdout.split()
    assert not {"numpy", "numba", "pandas", "sympy", "jax", "sklearn"} & set(process.stdout.split())
