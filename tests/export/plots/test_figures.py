import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.legend import Legend

import probgram as pg

FORMULAS = ["a*S/(b + S)", "a*S**b", "a*log(S) + b"]
S = np.linspace(0.2, 10, 20)
RATE = 3 * S / (1.5 + S) + np.random.default_rng(0).normal(0, 0.15, len(S))


@pytest.fixture(scope="module")
def posterior():
    return pg.compare(FORMULAS, {"S": S}, RATE)


def test_one_input_shows_data_curves_and_band(posterior):
    ax = posterior.plot("fit").axes[0]
    points, *curves = ax.lines
    assert points.get_xydata().tolist() == np.c_[S, RATE].tolist()
    assert len(curves) == sum(equation.probability >= 0.01 for equation in posterior) > 1
    for curve, equation in zip(curves, posterior, strict=False):
        np.testing.assert_allclose(curve.get_ydata(), equation.predict({"S": curve.get_xdata()}))
    corners = ax.collections[-1].get_paths()[0].vertices
    at_end = corners[corners[:, 0] == 10, 1]
    np.testing.assert_allclose(
        [at_end.min(), at_end.max()], np.ravel(posterior.interval({"S": [10]}, 0.9)), rtol=1e-4
    )


def test_several_inputs_show_observed_against_predicted():
    X = {"S": S, "z": np.cos(S)}
    equation = pg.fit("a*S + b*z", X, RATE)
    fit, _ = equation.plot().axes
    np.testing.assert_allclose(fit.lines[0].get_xydata(), np.c_[equation.predict(X), RATE])


def test_each_group_has_its_points_and_its_curve():
    X, groups = {"S": np.r_[S, S]}, np.repeat(["wild", "_mutant"], len(S))
    equation = pg.fit("a*S/(b + S)", X, np.r_[RATE, 2 * RATE], groups=groups, units={"S": "mM"})
    ax = equation.plot("fit").axes[0]
    labels = [text.get_text() for text in ax.findobj(Legend)[0].get_texts()]
    assert [label.partition(": a = ")[0] for label in labels] == ["wild", "_mutant"]
    assert float(labels[0].partition(" = ")[2]) == pytest.approx(
        equation.constants["a[wild]"].value, abs=0.01
    )
    wild, mutant = ax.lines[-2:]
    np.testing.assert_allclose(mutant.get_ydata(), 2 * wild.get_ydata(), rtol=0.01)
    assert ax.get_xlabel() == "S (mM)"


def test_residuals_are_in_noise_levels():
    equation = pg.fit("a*S/(b + S)", {"S": S}, RATE, sigma=0.15, noise="constant")
    ax = Figure().add_subplot()
    assert equation.plot("residuals", ax=ax) is ax.figure
    np.testing.assert_allclose(ax.lines[0].get_ydata(), (RATE - equation.predict({"S": S})) / 0.15)


def test_extreme_residual_is_drawn_at_the_axis_limit():
    ax = pg.fit("a*S/(b + S)", {"S": S}, RATE + 100 * (S[7] == S)).plot("residuals").axes[0]
    assert ax.get_ylim()[1] < 10
    assert [line.get_xdata().tolist() for line in ax.lines if line.get_marker() == "^"] == [[S[7]]]


def test_the_legend_gives_each_curves_probability(posterior):
    labels = [text.get_text() for text in posterior.plot("fit").axes[0].get_legend().get_texts()]
    assert labels[0].startswith(r"$y = \dfrac{") and labels[0].endswith(f"({posterior.best.probability:.1%})")
    assert labels[1].endswith(f"({posterior[1].probability:.1%})")


def test_probability_is_drawn_against_size(posterior):
    points = posterior.plot("sizes").axes[0].lines[0].get_xydata().tolist()
    assert all([equation.size, equation.probability] in points for equation in posterior)


def test_a_classifiers_curve_is_the_probability_of_the_class():
    is_high = np.random.default_rng(0).logistic(S - 5) > 0
    equation = pg.fit("a*S + b", {"S": S}, is_high, noise="labels")
    points, curve = equation.plot("fit").axes[0].lines
    assert points.get_ydata().tolist() == is_high.tolist()
    np.testing.assert_allclose(
        curve.get_ydata(), 1 / (1 + np.exp(-equation.predict({"S": curve.get_xdata()})))
    )


def test_large_table_is_subsampled_but_keeps_its_outlier():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 20_000)
    y = x + rng.normal(0, 0.01, len(x))
    y[12_345] = 9
    ax = pg.fit("a*x", {"x": x}, y).plot("fit").axes[0]
    assert len(ax.lines[0].get_ydata()) < 4000
    assert ax.lines[0].get_ydata().max() == 9
    assert "of 20,000 rows" in ax.get_legend().get_texts()[-1].get_text()


def test_many_decades_get_logarithmic_axes():
    x = np.geomspace(1, 1e6, 20)
    ax = pg.fit("a*x**2", {"x": x}, 3 * x**2).plot("fit").axes[0]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


@pytest.mark.parametrize("y", [np.zeros(20), np.full(20, 5.0), RATE * 1e-100, RATE * 1e300, np.exp(5 * S)])
def test_extreme_data_and_special_characters_are_drawn(y):
    figure = pg.compare(["a*`$\\input$` + b"], {"$\\input$": S}, y).plot()
    figure.canvas.draw()
    low, high = figure.axes[0].get_ylim()
    assert low <= y.min() <= y.max() <= high


def test_an_unknown_kind_suggests_the_nearest(posterior):
    with pytest.raises(pg.InputError, match="Did you mean 'residuals'"):
        posterior.plot("residual")
