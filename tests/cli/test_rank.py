import json

import numpy as np
import pytest

from probgram.cli import main


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    S = rng.uniform(0.2, 9, 200)
    rows = np.column_stack([S, 2.7 * S / (1.3 + S) + 0.01 * rng.normal(size=200)])
    path = tmp_path / "assay.csv"
    np.savetxt(path, rows, delimiter=",", header="S,v", comments="")
    return str(path)


@pytest.mark.parametrize("flags", [[], ["--prune"], ["--thesis-sigma", "0.01", "--prior-weight", "2"]])
def test_rank_finds_a_formula_with_no_lack_of_fit(table, flags, capsys):
    assert main(["rank", table, "--grammar", "arithmetic", "--max-size", "7", "--json", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["verdict"] != "approximate"
    # The thesis's score does not penalise a third constant, as in (c + c/S)**c.
    assert len(result["equations"][0]["constants"]) in ((2, 3) if "--thesis-sigma" in flags else (2,))
    assert any("of the prior" in note for note in result["notes"])


def test_rank_reads_rules_from_a_file(table, tmp_path, capsys):
    rules = tmp_path / "rules.txt"
    rules.write_bytes("E → c*S | c*S/(c + S)\r\n".encode("utf-8-sig"))
    assert main(["rank", table, "--rules", str(rules)]) == 0
    assert "v = c1*S/(c2 + S)" in capsys.readouterr().out


@pytest.mark.parametrize("flags", [["--max-size", "99"], ["--rules", "missing.txt"], ["--prior-weight", "2"]])
def test_bad_input_prints_one_line(table, flags, capsys):
    assert main(["rank", table, "--grammar", "arithmetic", *flags]) == 2
    assert capsys.readouterr().err.count("\n") == 1
