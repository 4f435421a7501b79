import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from probgram.inference.enumeration.thesis_measures import compute_accuracy, compute_agreement


def test_agreement_matches_thesis_table_2_2():
    m, max_m = compute_agreement([1, 2, 3, 4, 5, 6], [0.70, 0.65, 0.60, 0.55, 0.50, 0.45], [2, 7, 1, 8, 4, 9])
    assert (m, max_m) == pytest.approx((6.25, 36.417), abs=5e-4)


def test_accuracy_counts_an_undefined_prediction_as_wrong():
    predictions, y = np.array([[1.0, -2.0, np.nan, 9.0]]), np.array([3.0, -1.0, -1.0, 1.0])
    assert compute_accuracy(predictions, y, 2.5) == [0.5]
    assert compute_accuracy(predictions, y) == [0.75]


def test_thesis_example_prints_tables_and_saves_figures(tmp_path):
    script = Path(__file__).parents[3] / "examples" / "thesis.py"
    output = subprocess.check_output(
        [sys.executable, script, tmp_path, "--count=300", "--search-time=0"], text=True
    )
    assert "Table 3.1" in output
    assert "nan" not in output
    assert len(list(tmp_path.glob("*.png"))) == 4
