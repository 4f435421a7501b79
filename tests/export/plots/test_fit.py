import math
from types import SimpleNamespace

import numpy as np
import pytest

import probgram as pg
from probgram.export.plots.data import PlotData

TIME = np.tile(np.arange(1.0, 7), 3)
DOSE = np.repeat([1.0, 2.0, 5.0], 6)
SUBJECT = np.repeat(["A", "B", "C"], 6)
LEVEL = DOSE * np.exp(-TIME / 3) + np.random.default_rng(0).normal(0, 0.03, len(TIME))


@pytest.fixture(scope="module")
def equation():
    return pg.fit("a*dose*exp(-k*time)", {"dose": DOSE, "time": TIME}, LEVEL, groups=SUBJECT)


def make_solution(value, low, high, group=None, input_name="time"):
    intervals = {0.95: (low, high)}
    return SimpleNamespace(
        value=value, interval=intervals.get, input_name=input_name, target_value=1.0, group=group
    )


def list_curves(ax):
    return [line for line in ax.lines if len(line.get_xdata()) > 100]


@pytest.mark.parametrize("groups", [SUBJECT, None])
def test_each_dose_has_a_curve_against_time_in_the_colour_of_its_points(groups):
    equation = pg.fit("a*dose*exp(-k*time)", {"dose": DOSE, "time": TIME}, LEVEL, groups=groups)
    ax = equation.plot("fit").axes[0]
    assert ax.get_xlabel() == "time"
    for dose, points, curve in zip([1, 2, 5], ax.lines[:3], list_curves(ax), strict=True):
        assert points.get_ydata().tolist() == LEVEL[dose == DOSE].tolist()
        assert points.get_color() == curve.get_color()
        np.testing.assert_allclose(curve.get_ydata(), dose * np.exp(-curve.get_xdata() / 3), rtol=0.05)


def test_limits_contain_a_band_that_is_wider_than_the_data():
    x = np.arange(1.0, 5)
    equation = pg.fit("a*x + b", {"x": x}, [1, 4, 2, 4.5])
    low, high = equation.interval({"x": x}, 0.9)
    bottom, top = equation.plot("fit").axes[0].get_ylim()
    assert bottom < low.min() < 0 and 6 < high.max() < top


def test_pole_between_rows_does_not_flatten_the_data():
    x = np.arange(1.0, 9)
    y = 1 / (x - 4.4) + np.cos(x) / 100
    assert np.ptp(pg.fit("a/(x - 4.4)", {"x": x}, y).plot("fit").axes[0].get_ylim()) < 10 * np.ptp(y)


def test_error_bars_show_sigma_and_x_sigma():
    ax = pg.fit("a*x", {"x": TIME}, TIME + LEVEL / 9, sigma=0.3, x_sigma={"x": 0.1}).plot("fit").axes[0]
    bars = np.array([collection.get_segments() for collection in ax.containers[0].lines[2]])
    np.testing.assert_allclose(np.ptp(bars, axis=2).mean(axis=1), [[0.2, 0], [0, 0.6]])


@pytest.mark.parametrize("option", ["trials", "exposure"])
def test_counts_are_drawn_as_ratios(option):
    counts = np.array([2, 5, 5, 9])
    ax = pg.fit("a*x", {"x": [1, 2, 3, 4]}, counts, **{option: [20] * 4}).plot("fit").axes[0]
    assert ax.get_ylabel() == f"y / {option}"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), counts / 20)


def test_mark_shows_its_interval_even_beyond_the_data(equation):
    ax = equation.plot("fit", marks={"t50": make_solution(6.512, 5.8, 7.3)}).axes[0]
    assert ax.get_legend().get_texts()[-1].get_text() == "t50 = 6.51 (95%: 5.80 to 7.30)"
    assert [[5.8, 1], [7.3, 1]] in [line.get_xydata().tolist() for line in ax.lines]
    assert list_curves(ax)[0].get_xdata()[-1] == 6.512 and ax.get_xlim()[1] > 7.3


def test_marks_by_group_have_its_colour_and_an_infinite_end_is_an_arrowhead(equation):
    solutions = {"B": make_solution(2.0, 1.5, 2.5, "B"), "C": make_solution(5.0, 4.0, math.inf, "C")}
    ax = equation.plot("fit", marks={"t": solutions}).axes[0]
    assert ax.get_legend().get_texts()[-1].get_text() == "t, C = 5 (95%: 4 to ∞)"
    (arrowhead,) = [line for line in ax.lines if line.get_marker() == ">"]
    assert arrowhead.get_xdata()[0] == ax.get_xlim()[1] < 7
    assert arrowhead.get_color() == list_curves(ax)[2].get_color()


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ([1.0], "takes a dict"),
        ({"k": pg.Estimate(1, 1)}, "not an estimate of an input"),
        ({"t": make_solution(2, 1, 3, input_name="tim")}, "Did you mean 'time'"),
        ({"d": make_solution(2, 1, 3, input_name="dose")}, "the horizontal axis is 'time'"),
    ],
)
def test_invalid_marks_are_rejected(equation, marks, message):
    with pytest.raises(pg.InputError, match=message):
        equation.plot("fit", marks=marks)


def test_mark_that_is_named_after_its_group_shows_the_group_once(equation):
    ax = equation.plot("fit", marks={"t50[B]": make_solution(2.0, 1.5, 2.5, "B")}).axes[0]
    assert ax.get_legend().get_texts()[-1].get_text() == "t50, B = 2.00 (95%: 1.50 to 2.50)"


def test_band_does_not_follow_the_trials_of_single_rows():
    x, trials = np.arange(1.0, 22.0), np.resize([10, 1000], 21)
    counts = np.random.default_rng(0).binomial(trials, 0.4 + x / 100)
    equation = pg.fit("a*x + b", {"x": x}, counts, trials=trials, noise="binomial")
    (curve,) = PlotData(equation).curves
    geometric_mean = round(np.exp(np.log(trials).mean()))
    np.testing.assert_allclose(curve.band, equation.interval(curve.inputs, trials=geometric_mean))
