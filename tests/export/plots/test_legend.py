import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.legend import Legend

import probgram as pg
from probgram.export.plots.data import PlotData
from probgram.export.plots.labels import assign_symbols, format_equation_label
from probgram.expression.operators import OPERATORS

TIME = np.linspace(0.5, 6, 30)
NOISE = np.random.default_rng(0).normal(0, 0.05, len(TIME))
LONG_NAME = r"цена in $ per $\alpha_x^2$, with a description that is much longer than the axis is"


def fit_sines(count):
    formula = " + ".join(f"a{index}*sin({index + 1}*time)" for index in range(count))
    return pg.fit(formula, {"time": TIME}, 1e-7 * (np.sin(3 * TIME) + NOISE), noise="constant")


def fit_groups(count, prefix=""):
    labels = np.resize([f"{prefix}{index}" for index in range(count)], len(TIME))
    return pg.fit("a*time", {"time": TIME}, TIME + NOISE, groups=labels, noise="constant")


def list_labels(figure):
    return [text.get_text() for legend in figure.findobj(Legend) for text in legend.get_texts()]


def check_geometry(figure):
    figure.draw_without_rendering()
    boxes = [legend.get_window_extent() for legend in figure.findobj(Legend)]
    assert boxes
    for ax in figure.axes:
        labels = [label.get_window_extent() for label in (ax.xaxis.label, ax.yaxis.label) if label.get_text()]
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes + labels, 2))
        assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes + labels)
        for line, box in itertools.product(ax.lines, boxes):
            assert not box.count_contains(line.get_transform().transform(line.get_xydata()))


@pytest.mark.parametrize(
    ("term_count", "expected"), [(1, r"\times 10^"), (5, "$\n$"), (9, "a_{8}"), (24, "fitted equation")]
)
def test_long_formula_is_broken_then_named_then_omitted(term_count, expected):
    figure = fit_sines(term_count).plot("fit")
    check_geometry(figure)
    assert expected in list_labels(figure)[0] and figure.get_figwidth() == 3.5


@pytest.mark.parametrize(("count", "prefix"), [(3, LONG_NAME), (14, "subject ")])
def test_every_group_is_listed(count, prefix):
    figure = fit_groups(count, prefix).plot("fit")
    check_geometry(figure)
    handles = figure.findobj(Legend)[0].legend_handles
    assert len({(handle.get_color(), handle.get_marker()) for handle in handles}) == count


@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
def test_legend_fits_in_users_axes(layout):
    figure, ax = pyplot.subplots(figsize=(4, 4), layout=layout)
    ax.scatter(*np.mgrid[0:6:20j, 0:6:20j])
    fit_groups(14).plot("fit", ax)
    check_geometry(figure)
    assert not any(legend.get_window_extent().overlaps(ax.bbox) for legend in ax.findobj(Legend))
    assert (figure.get_size_inches().tolist(), ax.xaxis.label.get_fontsize()) == ([4, 4], 10)


def test_overview_keeps_the_legend_clear():
    check_geometry(fit_sines(5).plot())


def test_constants_are_rounded_and_the_curve_is_named():
    equation = pg.fit("michaelis_menten(S)", {"S": TIME}, 3 * TIME / (1.5 + TIME) + NOISE)
    label = list_labels(equation.plot("fit"))[0]
    assert "Michaelis-Menten" in label
    assert all(str(estimate).split()[0] in label for estimate in equation.constants.values())


def test_column_names_stay_text():
    X = {LONG_NAME: TIME, "T_0": np.resize([1.0, 2.0], len(TIME))}
    y = pd.Series(TIME + NOISE, name=f"{LONG_NAME} $y$")
    figure = pg.fit(f"a*`{LONG_NAME}` + b*T_0", X, y).plot("fit")
    check_geometry(figure)
    equation, definition, _ = figure.axes[0].get_legend().get_texts()
    assert r"\mathrm{T\_0}" in equation.get_text() and "alpha" not in equation.get_text()
    for text in (definition, figure.axes[0].xaxis.label):
        assert text.get_text().split() == LONG_NAME.split() and not text.get_parse_math()


def test_every_operator_is_typeset():
    for name, operator in OPERATORS.items():
        call = f"{name}({', '.join(['x', '0.5'][: operator.arity])})"
        equation = pg.fit(f"a*{call}", {"x": TIME / 7}, TIME + NOISE, noise="constant")
        view = PlotData(equation)
        assert format_equation_label(view, equation, assign_symbols(view), 8, 200).startswith("$y = "), name


def test_paper_style_yields_to_rcparams_and_leaves_them_unchanged():
    equation, before = fit_sines(1), dict(matplotlib.rcParams)
    ax = equation.plot("fit").axes[0]
    ax.figure.draw_without_rendering()
    assert {text.get_fontsize() for text in [ax.xaxis.label, *ax.get_yticklabels()]} == {8}
    assert {**matplotlib.rcParams, "backend": None} == {**before, "backend": None}
    with pyplot.rc_context({"font.size": 11, "axes.prop_cycle": "cycler(color=['red', 'blue'])"}):
        ax = equation.plot("fit").axes[0]
    assert (ax.xaxis.label.get_fontsize(), ax.lines[-1].get_color()) == (11, "red")
