import json
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "benchmarks" / "laws.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_two_easy_laws_are_recovered(script, tmp_path, monkeypatch, capsys):
    (tmp_path / "easy.csv").write_text(
        "name,formula,variables\nohm,V/R,V:1:9:slog R:1:100:log\ndecay,n*exp(-0.37*t),n:1:6:int t:0:8\n"
    )
    output_path = tmp_path / "runs.jsonl"
    monkeypatch.setattr(
        sys, "argv", ["laws", "easy", "--data", str(tmp_path), "--jobs", "1", "--out", str(output_path)]
    )
    script["main"]()
    runs = [json.loads(line) for line in output_path.read_text().splitlines()]
    assert [(run["name"], run["right"]) for run in runs] == [("ohm", True), ("decay", True)]
    assert "2 of 2 right" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3*x0*exp(-0.4*x1)", True),
        ("3.02*x0/exp(0.41*x1)", True),
        ("2.97*x0**1.01*exp(-0.4*x1) + 0.01", True),
        ("3*x0*exp(-0.4*x1) + 0.002*x1", False),
        ("3*x0*(1 - 0.04*x1)**10", False),
        ("3*x0/(1 + 0.4e-12*x1)**1e12", False),
        ("30*x0*exp(-0.4*x1)", False),
        ("3*x0*exp(-0.4*x1)*(sin(x0)**2 + cos(x0)**2)*(sin(x1)**2 + cos(x1)**2)", False),
    ],
)
def test_recovery_allows_other_constants_but_no_redundant_terms_or_approximations(script, text, expected):
    assert script["is_recovered"](text, script["Law"]("decay", "3*a*exp(-0.4*t)", "a:1:5 t:0:4")) == expected
