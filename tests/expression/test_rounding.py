import math

import pytest

from probgram.expression.rounding import format_with_uncertainty, round_to_uncertainty


@pytest.mark.parametrize(
    ("value", "error", "expected_pair", "expected_value"),
    [
        (0.1995812, 0.000123, "0.19958 ± 0.00012", "0.19958"),
        (2.5, 0.0999, "2.50 ± 0.10", "2.50"),
        (-1234.5, 210, "-1230 ± 210", "-1230"),
        (6.67408e-11, 1.5e-13, "(6.674 ± 0.015)e-11", "6.674e-11"),
        (3.04e300, 2e299, "(3.04 ± 0.20)e300", "3.04e300"),
        (-0.0012, 5, "-0.0012 ± 5.0", "-0.0012"),
        (90.86, 4.8e11, "90.86 ± 4.8e11", "91"),
        (3e-300, 2e300, "3e-300 ± 2.0e300", "3.0e-300"),
        (0.31, 5, "0.3 ± 5.0", "0.31"),
        (0.0, 5, "0.0 ± 5.0", "0"),
        (0.1 + 0.2, 2e-17, "0.3 ± 2e-17", "0.3"),
    ],
)
def test_value_is_rounded_to_the_second_digit_of_its_uncertainty(value, error, expected_pair, expected_value):
    assert (format_with_uncertainty(value, error), round_to_uncertainty(value, error)) == (
        expected_pair,
        expected_value,
    )


@pytest.mark.parametrize("error", [math.inf, math.nan])
def test_value_without_uncertainty_keeps_four_digits(error):
    assert round_to_uncertainty(math.pi, error) == "3.142"
