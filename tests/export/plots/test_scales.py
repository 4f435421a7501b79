import numpy as np
import pytest

import probgram as pg
from probgram.export.plots.scales import is_logarithmic_design

DOSE = np.r_[0, 0, 30 / 2 ** np.arange(6)]


@pytest.fixture(scope="module")
def equation():
    return pg.fit("a/(1 + dose/b)", {"dose": DOSE}, 8 / (1 + DOSE / 3) + np.cos(range(8)) / 5)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (2.0 ** np.arange(9), True),
        (np.geomspace(1, 256, 40), True),
        ([0, 0.94, 1.88, 3.75, 7.5, 15, 30], True),
        ([1, 2, 5, 10, 20, 50], True),
        ([1, 2, 4, 8], False),
        (np.arange(1000), False),
        (np.r_[0.001, 1:20], False),
        (np.random.default_rng(0).uniform(0, 1, 500), False),
        ([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24], False),
        ([-1, 1, 10, 100, 1000], False),
        ([0, 5], False),
    ],
)
def test_only_wide_geometric_designs_are_logarithmic(values, expected):
    assert is_logarithmic_design(np.array(values, float)) == expected


def test_zero_control_has_a_tick_and_labels_are_plain(equation):
    ax = equation.plot("fit").axes[0]
    assert ax.get_xscale() == "symlog" and ax.get_xlim()[0] < 0
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1", "2", "5", "10", "20"]


def test_doses_and_curve_are_spread_over_the_axis_of_each_panel(equation):
    fit, residuals = equation.plot().axes
    for ax in (fit, residuals):
        positions = ax.xaxis.get_transform().transform(np.unique(DOSE))
        assert np.diff(positions).min() > np.ptp(positions) / 10
    steps = np.diff(fit.xaxis.get_transform().transform(fit.lines[-1].get_xdata()))
    np.testing.assert_allclose(steps, steps.mean())


def test_option_overrides_the_scale(equation):
    ax = equation.plot("fit", xscale="linear", yscale="log").axes[0]
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")


def test_narrow_logarithmic_axis_has_ticks():
    ax = pg.fit("a*x", {"x": [52, 55, 60, 68]}, [5, 5.6, 6, 6.7]).plot("fit", xscale="log").axes[0]
    assert len(ax.get_xticks()) >= 3


def test_invalid_scale_is_rejected(equation):
    with pytest.raises(pg.InputError, match="no xscale 'logit'"):
        equation.plot(xscale="logit")
    with pytest.raises(pg.InputError, match="yscale does not apply"):
        equation.plot("residuals", yscale="log")
    with pytest.raises(pg.InputError, match="values from -1 to 2"):
        pg.fit("a*x", {"x": [-1, 1, 2]}, [-1, 1.1, 2]).plot(xscale="log")
