"""The panel of residuals."""

import numpy as np
from matplotlib.axes import Axes

from probgram.data.columns import Floats
from probgram.export.plots.data import PlotData
from probgram.export.plots.points import circle_outliers, draw_points, label_axes
from probgram.export.plots.scales import apply_scale
from probgram.export.plots.style import GREY, RED
from probgram.fitting.residuals import is_exact

MIN_RESIDUAL_LIMIT = 8.0  # noise levels, within which every residual is drawn where it lies


def draw_residuals(view: PlotData, ax: Axes) -> None:
    # In noise levels, the rounding errors of an exact fit would look like structure.
    if view.is_classifier or is_exact(view.best.fit):
        values, name = view.data.y - view.to_target_scale(view.predictions), "residual"
    else:
        values, name = _clip_residuals(view, ax), "residual / noise"
        ax.axhspan(-2, 2, color=GREY, alpha=0.15, linewidth=0)
    draw_points(view, ax, values)
    circle_outliers(view, ax, values)
    ax.axhline(0, color=GREY, linewidth=1, zorder=0)
    apply_scale(ax, "x", view.x_scale)
    label_axes(ax, view.axis_names[0], name)


def _clip_residuals(view: PlotData, ax: Axes) -> Floats:
    """Draw extreme outliers as triangles at the axis limit, and return the residuals without them."""
    residuals = view.residuals
    limit = max(MIN_RESIDUAL_LIMIT, 1.2 * np.abs(np.delete(residuals, view.all_outliers)).max(initial=0.0))
    for sign, marker in ((1, "^"), (-1, "v")):
        if len(rows := view.outliers[sign * residuals[view.outliers] > limit]):
            ax.plot(view.abscissa[rows], np.full(len(rows), sign * limit), marker, color=RED)
    return np.where(np.abs(residuals) > limit, np.nan, residuals)
