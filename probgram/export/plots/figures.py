"""Arranges the panels of a result in a figure."""

from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

from probgram.diagnostics.distribution import FittedResult, FormulaDistribution
from probgram.export.plots.data import PlotData
from probgram.export.plots.fit import FitPanel
from probgram.export.plots.marks import read_marks
from probgram.export.plots.residuals import draw_residuals
from probgram.export.plots.sizes import draw_sizes
from probgram.export.plots.style import select_default_params
from probgram.runtime.errors import InputError, make_unknown_name_error

Marks = Mapping[str, Any] | None


def plot_result(
    result: FittedResult, kind: str, ax: Axes | None, marks: Marks, xscale: str | None, yscale: str | None
) -> Figure:
    """Draw through pyplot, so that `plt.show()` and notebooks find the figure."""
    view = _make_view(result, kind, marks, xscale, yscale)
    if ax is None:
        return _draw_figure(view, kind, pyplot.figure)
    if kind == "all":
        raise InputError(
            f"One set of axes holds one plot. Choose its kind from {', '.join(_list_kinds(result))}."
        )
    with matplotlib.rc_context(select_default_params(is_paper=False)):
        _draw_panel(view, kind, ax, can_grow=False)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def draw_offscreen(
    result: FittedResult, kind: str, marks: Marks = None, xscale: str | None = None, yscale: str | None = None
) -> Figure:
    """Draw without pyplot, so that no display is needed."""
    view = _make_view(result, kind, marks, xscale, yscale)
    return _draw_figure(view, kind, make_offscreen_figure)


def make_offscreen_figure() -> Figure:
    return FigureCanvasAgg(Figure()).figure


def _list_kinds(result: FittedResult) -> list[str]:
    return ["fit", "residuals", "sizes"] if isinstance(result, FormulaDistribution) else ["fit", "residuals"]


def _make_view(
    result: FittedResult, kind: str, marks: Marks, xscale: str | None, yscale: str | None
) -> PlotData:
    if kind not in (kinds := ["all", *_list_kinds(result)]):
        raise make_unknown_name_error("kind of plot", kind, kinds)
    given = {"marks": marks, "yscale": yscale, "xscale": xscale if kind == "sizes" else None}
    if kind in ("residuals", "sizes") and (names := [name for name, value in given.items() if value]):
        raise InputError(f"{names[0]} does not apply to the plot {kind!r}. Leave it out, or plot 'fit'.")
    view = PlotData(result, read_marks(marks, PlotData(result).data), xscale, yscale)
    for mark in view.marks:
        if mark.input_name != view.column:
            raise InputError(
                f"{mark.name!r} cannot be marked: it is a value of {mark.input_name!r}, but the horizontal"
                f" axis is {view.axis_names[0]!r}."
            )
    return view


def _draw_figure(view: PlotData, kind: str, make_figure: Callable[[], Figure]) -> Figure:
    with matplotlib.rc_context(select_default_params(is_paper=kind != "all")):
        figure = make_figure()
        figure.set_layout_engine("constrained")
        if kind == "all":
            _draw_overview(view, figure)
        else:
            _draw_panel(view, kind, add_axes(figure), can_grow=True)
    return figure


def add_axes(figure: Figure, *position: Any, **options: Any) -> Axes:
    ax = figure.add_subplot(*position, **options)
    for axis in (ax.xaxis, ax.yaxis):  # ticks are made when the figure is drawn, under the rcParams of then
        axis.set_tick_params(labelsize=axis.get_major_ticks()[0].label1.get_fontsize())
    return ax


def _draw_panel(view: PlotData, kind: str, ax: Axes, can_grow: bool) -> None:
    if kind == "fit":
        FitPanel(view, ax).add_legends(can_grow)
    else:
        (draw_residuals if kind == "residuals" else draw_sizes)(view, ax)


def _draw_overview(view: PlotData, figure: Figure) -> None:
    has_sizes = "sizes" in _list_kinds(view.result)
    figure.set_size_inches(10 if has_sizes else 8, 5.6)
    mosaic: Any = [[name, "sizes"] if has_sizes else [name] for name in ("fit", "residuals")]
    axes = figure.subplot_mosaic(mosaic, height_ratios=[3, 1], width_ratios=[2, 1] if has_sizes else [1])
    axes["residuals"].sharex(axes["fit"])
    draw_residuals(view, axes["residuals"])
    if has_sizes:
        draw_sizes(view, axes["sizes"])
    panel = FitPanel(view, axes["fit"])
    axes["fit"].set_xlabel("")
    axes["fit"].tick_params(which="both", labelbottom=False)
    panel.add_legends(can_grow=True)
