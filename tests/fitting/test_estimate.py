import numpy as np
import pytest
from scipy import stats

import probgram as pg
from probgram.fitting.difference_noise import DifferenceNoise


def test_interval_of_a_plain_estimate_is_normal():
    assert pg.Estimate(10.0, 2.0).interval(0.95) == pytest.approx(stats.norm.interval(0.95, 10, 2))
    assert pg.Estimate(10.0, 0.0).interval() == (10.0, 10.0)
    assert pg.Estimate(10.0, 2.0).format_interval() == "6.1 to 13.9"


def test_interval_of_replicate_noise_is_chi_square():
    expected = 2 * np.sqrt(5 / stats.chi2.ppf([0.95, 0.05], 5))
    assert DifferenceNoise(2.0, 0.6, "replicates", 5).interval(0.9) == pytest.approx(expected)


def test_level_in_percent_is_rejected():
    with pytest.raises(pg.InputError, match="between 0 and 1"):
        pg.Estimate(1.0, 1.0).interval(95)
