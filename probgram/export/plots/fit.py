"""The panel of the fit: the data with curves, bands and marks, or else against the predictions."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.export.plots.data import BAND_LEVEL, Curve, PlotData
from probgram.export.plots.labels import (
    assign_symbols,
    format_equation_label,
    format_group_parameters,
    format_series_label,
    list_symbol_definitions,
)
from probgram.export.plots.legend import Entry, LegendContent, add_legends
from probgram.export.plots.marks import Mark
from probgram.export.plots.points import circle_outliers, draw_points, label_axes
from probgram.export.plots.scales import apply_scale
from probgram.export.plots.style import LINE_STYLES, RED, get_foreground_colour, get_series_style

BAND_ALPHA = 0.17
MAX_LISTED_SERIES = 4  # more are listed in columns, and have thinner curves
MAX_LEGEND_SERIES = 28  # more cannot be told apart by colour and line style
MAX_OVERSHOOT = 3.0  # ranges of the data, beyond which a curve between the rows is taken to diverge
MARK_MARKERS = "DsoP^v"


class FitPanel:
    """Draws the panel, and collects its entries for `add_legends`, which needs the figure's final layout."""

    def __init__(self, view: PlotData, ax: Axes) -> None:
        self.view, self.ax = view, ax
        self.equations: list[tuple[Line2D, FittedFormula]] = []
        self.entries: list[Entry] = []
        apply_scale(ax, "x", view.x_scale)
        apply_scale(ax, "y", view.y_scale)
        x_errors = (view.data.x_sigma or {}).get(view.column or "")
        self.points = draw_points(view, ax, view.data.y, view.data.sigma, x_errors)
        if view.column is None:
            self._draw_diagonal()
        else:
            self._draw_curves()
        if len(view.outliers):
            self.entries.append(Entry(circle_outliers(view, ax, view.data.y), "suspected outlier"))
        self._draw_marks()
        if len(view.rows) < len(view.data):
            self.entries.append(Entry(self.points[0], f"{len(view.rows):,} of {len(view.data):,} rows"))
        label_axes(ax, *view.axis_names)

    def add_legends(self, can_grow: bool) -> None:
        add_legends(self.ax, self._list_legend_contents, can_grow)

    def _draw_diagonal(self) -> None:
        view = self.view
        grid = view.x_scale.make_grid(view.abscissa.min(), view.abscissa.max(), 100)
        line = self.ax.plot(grid, view.to_target_scale(grid), color=self._get_equation_colour())[0]
        self.equations.append((line, view.best))

    def _draw_curves(self) -> None:
        view, ax = self.view, self.ax
        data_limits = ax.dataLim.frozen()
        colour = self._get_equation_colour()
        width = matplotlib.rcParams["lines.linewidth"] * (0.7 if len(view.curves) > MAX_LISTED_SERIES else 1)
        for index, curve in enumerate(view.curves):
            style = get_series_style(index)
            curve_colour = style.colour if len(view.curves) > 1 else colour
            ax.plot(curve.grid, curve.values, color=curve_colour, linestyle=style.line_style, linewidth=width)
            if curve.band is not None:
                ax.fill_between(curve.grid, *curve.band, color=curve_colour, alpha=BAND_ALPHA, linewidth=0)
        self.equations.append((Line2D([], [], color=colour), view.best))
        if view.curves[0].band is not None:
            band = Patch(color=colour, alpha=BAND_ALPHA, linewidth=0)
            self.entries.append(Entry(band, f"{BAND_LEVEL:.0%} prediction interval"))
        if len(view.series) == 1:  # an alternative for each series would hide the data
            self._draw_alternatives(view.curves[0])
        ax.dataLim.set(data_limits)  # alternatives and poles must not rescale the axes
        for curve in view.curves:
            ax.update_datalim(self._list_extent_points(curve))
        ax.autoscale_view()

    def _draw_alternatives(self, curve: Curve) -> None:
        for index, equation in enumerate(self.view.alternatives, 1):
            if equation.formula.variables <= {self.view.column}:
                values = self.view.to_target_scale(equation.predict(curve.inputs))
                style: dict[str, Any] = {"color": get_series_style(index).colour, "ls": LINE_STYLES[index]}
                self.equations.append((self.ax.plot(curve.grid, values, zorder=1.9, **style)[0], equation))

    def _list_extent_points(self, curve: Curve) -> Floats:
        """List the points of `curve` and its band that the limits contain: all but those near a pole."""
        view = self.view
        values = np.vstack([curve.values, *(() if curve.band is None else curve.band)])
        positions = self.ax.yaxis.get_transform().transform(values.ravel()).reshape(values.shape)
        is_visible = np.isfinite(positions) & ((values > 0) | (view.y_scale.name != "log"))
        is_measured = np.zeros(len(curve.grid), bool)
        is_measured[np.searchsorted(curve.grid, view.abscissa).clip(max=len(curve.grid) - 1)] = True
        measured = np.r_[
            self.ax.yaxis.get_transform().transform(view.data.y), positions[is_visible & is_measured]
        ]
        margin = MAX_OVERSHOOT * np.ptp(measured)
        is_visible &= (measured.min() - margin <= positions) & (positions <= measured.max() + margin)
        return np.column_stack([np.broadcast_to(curve.grid, values.shape)[is_visible], values[is_visible]])

    def _draw_marks(self) -> None:
        view, ax = self.view, self.ax
        for mark in view.marks:
            near_values = view.select_near_values([mark.low, mark.value, mark.high])
            ax.update_datalim([(x, view.to_target_scale(mark.target_value)) for x in near_values])
        ax.autoscale_view()
        names = list(dict.fromkeys(mark.name for mark in view.marks))
        groups = [series.group for series in view.series]
        for mark in view.marks:
            has_colour = mark.group is not None and groups.count(mark.group) == 1
            colour = get_series_style(groups.index(mark.group)).colour if has_colour else RED
            marker = MARK_MARKERS[names.index(mark.name) % len(MARK_MARKERS)]
            self.entries.append(Entry(self._draw_mark(mark, colour, marker), mark.format_label()))

    def _draw_mark(self, mark: Mark, colour: Any, marker: str) -> Line2D:
        """Draw the value on its interval. An end beyond the axis is an arrowhead."""
        ax, size = self.ax, matplotlib.rcParams["lines.markersize"]
        (left, right), bottom = sorted(ax.get_xlim()), ax.get_ylim()[0]
        y = self.view.to_target_scale(mark.target_value)
        style: dict[str, Any] = {"color": colour, "linewidth": 0.9, "zorder": 4, "markersize": 1.3 * size}
        point_style: dict[str, Any] = {"marker": marker, "mfc": ax.get_facecolor(), "mew": 0.9, **style}
        ends = np.clip([mark.low, mark.high], left, right)
        lines = [Line2D(ends, [y, y], **style)]
        for x, end, arrowhead in zip(ends, (mark.low, mark.high), "<>", strict=True):
            lines.append(Line2D([x], [y], marker="|" if x == end else arrowhead, clip_on=False, **style))
        if left <= mark.value <= right and math.isfinite(y):
            lines.append(Line2D([mark.value] * 2, [bottom, y], color=colour, linewidth=0.7, linestyle=":"))
            lines.append(Line2D([mark.value], [y], **point_style))
        for line in lines:
            ax.add_artist(line)  # unlike `plot`, it leaves the limits as they are
        return Line2D([], [], **point_style)

    def _get_equation_colour(self) -> Any:
        return get_series_style(0).colour if len(self.view.series) == 1 else get_foreground_colour()

    def _list_legend_contents(self, size: float, max_width: float) -> list[LegendContent]:
        view, symbols = self.view, assign_symbols(self.view)
        entries = [
            Entry(line, format_equation_label(view, equation, symbols, size, max_width), is_math=True)
            for line, equation in self.equations
        ]
        for symbol, name in list_symbol_definitions(view, symbols):
            handle = Line2D(
                [], [], ls="none", marker=f"${symbol}$", ms=size, mew=0, color=get_foreground_colour()
            )
            entries.append(Entry(handle, name))
        entries += self.entries
        group_name = view.data.groups.name if view.data.groups else None
        if len(view.series) == 1:
            return [LegendContent(entries)]
        if len(view.series) > MAX_LEGEND_SERIES:
            return [
                LegendContent([Entry(self.points[0], f"{group_name}: {len(view.series)} groups"), *entries])
            ]
        has_columns = len(view.series) > MAX_LISTED_SERIES
        return [
            LegendContent(self._list_series_entries(has_columns), group_name, has_columns),
            LegendContent(entries),
        ]

    def _list_series_entries(self, is_brief: bool) -> list[Entry]:
        entries = []
        for index, (series, points) in enumerate(zip(self.view.series, self.points, strict=True)):
            colour, marker, line_style = get_series_style(index)
            line_style = line_style if len(self.view.curves) > 1 else "none"
            handle = Line2D(
                [], [], color=colour, marker=marker, ms=points.get_markersize(), ls=line_style, lw=0.9
            )
            parameters = "" if is_brief else format_group_parameters(self.view.best, series.group)
            entries.append(Entry(handle, format_series_label(self.view, series) + parameters))
        return entries
