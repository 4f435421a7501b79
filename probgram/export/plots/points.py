"""What the panels share: the rows as points, and the labels of the axes."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from probgram.data.columns import Floats
from probgram.export.plots.data import PlotData
from probgram.export.plots.style import GREY, PLAIN_TEXT, RED, get_foreground_colour, get_series_style
from probgram.export.plots.text import wrap_text

MAX_VECTOR_POINTS = 500  # more are drawn translucent and rasterized
MAX_LARGE_POINTS = 100  # more are drawn smaller
MIN_LABEL_WIDTH = 110.0  # points; a low panel's label may be longer than its axis


def draw_points(
    view: PlotData, ax: Axes, values: Floats, y_errors: Floats | None = None, x_errors: Floats | None = None
) -> list[Line2D]:
    """Draw `values` against the abscissa, and return the markers of each series."""
    size = matplotlib.rcParams["lines.markersize"] * (0.75 if len(view.rows) > MAX_LARGE_POINTS else 1)
    style: dict[str, Any] = {"markersize": size, "zorder": 3, "markeredgewidth": size / 8}
    if is_dense := len(view.rows) > MAX_VECTOR_POINTS:
        style |= {"zorder": 1.5, "markeredgewidth": 0, "alpha": 0.5, "rasterized": True}
    lines = []
    for index, series in enumerate(view.series):
        colour, marker, _ = get_series_style(index)
        if len(view.series) == 1:
            colour = GREY if is_dense else get_foreground_colour()
        rows = np.intersect1d(series.rows, view.rows, assume_unique=True)
        yerr, xerr = [None if one is None else one[rows] for one in (y_errors, x_errors)]
        x, y = view.abscissa[rows], values[rows]
        lines.append(
            ax.errorbar(x, y, yerr, xerr, fmt=marker, color=colour, elinewidth=0.6, **style).lines[0]
        )
    return lines


def circle_outliers(view: PlotData, ax: Axes, values: Floats) -> Line2D:
    rows, size = view.outliers, 2.2 * matplotlib.rcParams["lines.markersize"]
    return ax.plot(view.abscissa[rows], values[rows], "o", color=RED, ms=size, mew=0.8, fillstyle="none")[0]


def label_axes(ax: Axes, x_name: str, y_name: str) -> None:
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    ax.set_xlabel(wrap_text(x_name, float(ax.xaxis.label.get_fontsize()), width), **PLAIN_TEXT)
    ax.set_ylabel(
        wrap_text(y_name, float(ax.yaxis.label.get_fontsize()), max(0.95 * height, MIN_LABEL_WIDTH)),
        **PLAIN_TEXT,
    )
