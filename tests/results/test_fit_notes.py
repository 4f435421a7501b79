import numpy as np
import pytest

import probgram as pg

T = np.arange(1.0, 9.0)


@pytest.mark.parametrize(
    ("formula", "column", "is_reported"),
    [
        ("a*t + con", "conc", True),
        ("a*t + conc", "Concentration (mM)", True),
        ("a*t + tmep", "temp", True),
        ("a*t + c1", "c", False),
        ("a*t + b", "age", False),
        ("a*t + dose50", "dose", False),
        ("a*t + conc0", "conc", False),
        ("line(t)", "slopes", False),
        ("a*t + b*conc + con", "conc", False),
    ],
)
def test_parameter_that_resembles_an_unused_column_is_reported(formula, column, is_reported):
    equation = pg.fit(formula, {"t": T, column: T**2}, 2 * T + np.sin(T))
    assert any(f"Did you mean the column {column!r}?" in note for note in equation.notes) == is_reported


@pytest.mark.parametrize(("bounds", "expected_count"), [(None, 1), ({"ka": (0.5, None)}, 0)])
def test_swapped_rates_are_reported_with_groups(bounds, expected_count):
    t, labels = np.tile([0.25, 0.5, 1, 2, 4, 8, 12, 24], 2), np.repeat(["a", "b"], 8)
    y = np.repeat([1.0, 1.5], 8) * 1.5 / 1.4 * (np.exp(-0.1 * t) - np.exp(-1.5 * t))
    y += np.random.default_rng(0).normal(0, 0.001, 16)
    law = "ka/(V*(ka - ke))*(exp(-ke*t) - exp(-ka*t))"
    equation = pg.fit(law, {"t": t}, y, {"ka": 1.5}, bounds, groups=labels, varying=["V"], noise="constant")
    notes = [note for note in equation.notes if "the same average curve" in note]
    assert len(notes) == expected_count
    assert all("V = 0.05" in note and "ka = 0.1" in note for note in notes)
