"""Plots of a system: its trajectories with their bands and the data, and its phase plane."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import matplotlib
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D
lazy from matplotlib.patches import Patch

from probgram.data.columns import Floats
from probgram.export.plots.figures import add_axes, make_offscreen_figure
from probgram.export.plots.points import MAX_LARGE_POINTS, MAX_VECTOR_POINTS, label_axes
from probgram.export.plots.style import (
    GREY,
    PLAIN_TEXT,
    SeriesStyle,
    get_foreground_colour,
    get_series_style,
    select_default_params,
)
from probgram.export.plots.text import wrap_text
from probgram.ode.results.fitted_system import FittedSystem, SystemResult, get_best_system
from probgram.ode.results.simulation import list_group_codes
from probgram.ode.results.trajectories import (
    Experiment,
    Trajectory,
    compute_band,
    integrate_experiment,
    to_dates,
)
from probgram.ode.system import PRIME
from probgram.runtime.errors import InputError, make_unknown_name_error

KINDS = ("all", "trajectories", "phase")
BAND_LEVEL = 0.9
CURVE_OPACITY, OBSERVATION_OPACITY = 0.3, 0.13  # of the bands
TIME_COUNT, POINTS_PER_ROW, MAX_TIME_COUNT = 400, 4, 4000  # on the curve of one experiment
FIELD_POINT_COUNT = 32  # along each axis of the phase plane
MAX_PANEL_ROWS = 5
MAX_LEGEND_LABELS = 24
MAX_LABEL_WIDTH = 90.0  # points, in the legend
MARGIN = 0.08  # of the range of the values, around them
BAND_MARGIN = 0.5  # likewise, beyond which a band is cut off


def plot_system(
    result: SystemResult, kind: str, ax: Axes | None, states: Any, group: Any, **scales: str | None
) -> Figure:
    """Draw through pyplot, so that `plt.show()` and notebooks find the figure."""
    view = SystemView.from_user_input(result, kind, states, group, **scales)
    if ax is None:
        return _draw_figure(view, kind, pyplot.figure)
    if kind == "all":
        raise InputError("One set of axes holds one plot. Choose its kind from trajectories, phase.")
    with matplotlib.rc_context(select_default_params(is_paper=False)):
        if kind == "phase":
            _draw_phase_plane(view, ax)
        else:
            _draw_shared_panel(view, ax)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def draw_system_offscreen(result: SystemResult, kind: str, **scales: str | None) -> Figure:
    """Draw without pyplot, so that no display is needed."""
    return _draw_figure(
        SystemView.from_user_input(result, kind, None, None, **scales), kind, make_offscreen_figure
    )


@dataclass(frozen=True, eq=False)
class Curve:
    """One experiment's trajectory. A row of NaN separates its segments."""

    rows: slice
    times: Floats
    values: Floats
    curve_band: tuple[Floats, Floats]
    observation_band: tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class SystemView:
    system: FittedSystem
    states: Sequence[str]
    codes: Sequence[int]  # of the experiments
    xscale: str = "linear"
    yscale: str = "linear"

    @classmethod
    def from_user_input(
        cls,
        result: SystemResult,
        kind: str,
        states: Any,
        group: Any,
        xscale: str | None = None,
        yscale: str | None = None,
    ) -> SystemView:
        system = get_best_system(result)
        if kind not in KINDS:
            raise make_unknown_name_error("kind of plot", kind, KINDS)
        names = system.states if states is None else [states] if isinstance(states, str) else list(states)
        for name in names or [""]:
            if name not in system.states:
                raise make_unknown_name_error("state", name, system.states)
        for scale in {xscale, yscale} - {None, "linear", "log"}:
            raise make_unknown_name_error("scale", scale, ["linear", "log"])
        if xscale == "log" and system.series.origin:
            raise InputError(t"An axis of dates cannot be logarithmic. Leave out {'xscale':option}.")
        codes = list_group_codes(system.series, group)
        return cls(system, list(dict.fromkeys(names)), codes, xscale or "linear", yscale or "linear")

    @cached_property
    def curves(self) -> list[Curve]:
        return [self._compute_curve(code) for code in self.codes]

    def _compute_curve(self, code: int) -> Curve:
        system, series = self.system, self.system.series
        rows = slice(*series.experiments[code])
        measured = series.times[rows]
        count = int(np.clip(POINTS_PER_ROW * len(measured), TIME_COUNT, MAX_TIME_COUNT))
        # The second grid follows the rows, which are dense where the states change fast.
        by_row = np.interp(np.linspace(0, len(measured) - 1, count), np.arange(len(measured)), measured)
        starts = series.times[system.fit.lanes[system.experiment_segments[code][1:], 0]]
        times = np.unique(np.concatenate([np.linspace(measured[0], measured[-1], count), by_row, starts]))
        trajectory = integrate_experiment(system, Experiment(times, code), True)
        breaks = np.searchsorted(times, starts)
        trajectory = Trajectory(*(np.insert(one, breaks, np.nan, axis=0) for one in trajectory))
        bands = (compute_band(system, trajectory, BAND_LEVEL, sigma) for sigma in (0.0, None))
        return Curve(rows, np.insert(times, breaks, starts), trajectory.values, *bands)

    @property
    def curve_opacity(self) -> float:
        """The bands of several experiments overlap."""
        return CURVE_OPACITY / math.sqrt(len(self.codes))

    def get_observations(self, name: str) -> Floats:
        series = self.system.series
        return series.observations.get(name, np.full(len(series), np.nan))

    def to_abscissa(self, times: Floats) -> Any:
        origin = self.system.series.origin
        return to_dates(origin, times) if origin else times


def _draw_figure(view: SystemView, kind: str, make_figure: Callable[[], Figure]) -> Figure:
    column_count = math.ceil(len(view.states) / MAX_PANEL_ROWS)
    row_count = math.ceil(len(view.states) / column_count)
    with matplotlib.rc_context(select_default_params(is_paper=kind != "all")):
        figure = make_figure()
        figure.set_layout_engine("constrained")
        width, height = figure.get_size_inches()
        if kind == "phase":
            _draw_phase_plane(view, add_axes(figure))
        else:
            if kind == "all":
                figure.set_size_inches(4.5 + 5.5 * column_count**0.5, max(4.5, 1.6 * row_count))
            else:
                figure.set_size_inches(width * min(column_count, 2), height * max(1, 0.2 + 0.45 * row_count))
            ratios = [1.0] * column_count + [0.7 * column_count**0.5] * (kind == "all")
            grid = figure.add_gridspec(row_count, len(ratios), width_ratios=ratios)
            for position, name in enumerate(view.states):
                column, row = divmod(position, row_count)
                ax = add_axes(figure, grid[row, column], sharex=next(iter(figure.axes), None))
                _draw_state_panel(view, ax, name, row == row_count - 1 or name == view.states[-1])
            if kind == "all":
                _draw_phase_plane(view, add_axes(figure, grid[:, -1]))
        figure.align_ylabels()
        _add_figure_legend(view, figure, kind)
    return figure


def _draw_state_panel(view: SystemView, ax: Axes, name: str, is_lowest: bool) -> None:
    for code, curve in enumerate(view.curves):
        _draw_state(view, ax, name, curve, get_series_style(code))
    _format_time_axes(view, ax, [name])
    title = (
        name if name in view.system.series.observations or name.endswith(PRIME) else f"{name} (unobserved)"
    )
    label_axes(ax, view.system.series.time_name if is_lowest else "", title)
    ax.tick_params(which="both", labelbottom=is_lowest)
    ax.xaxis.get_offset_text().set_visible(is_lowest)


def _draw_shared_panel(view: SystemView, ax: Axes) -> None:
    """Draw all the states in the user's axes."""
    labels: list[str] = []
    series = view.system.series
    for name in view.states:
        for code, curve in enumerate(view.curves):
            _draw_state(view, ax, name, curve, get_series_style(len(labels)))
            labels.append(f"{name}, {series.labels[code]}" if len(view.curves) > 1 else name)
    _format_time_axes(view, ax, view.states)
    label_axes(ax, series.time_name, view.states[0] if len(view.states) == 1 else "")
    if 1 < len(labels) <= MAX_LEGEND_LABELS:
        _add_legend(ax, list(_generate_series_entries(labels)))


def _draw_state(view: SystemView, ax: Axes, name: str, curve: Curve, style: SeriesStyle) -> None:
    series, index, times = view.system.series, view.system.states.index(name), view.to_abscissa(curve.times)
    bands = [(curve.curve_band, view.curve_opacity)]
    if len(view.curves) == 1 and name in series.observations:
        bands.append((curve.observation_band, OBSERVATION_OPACITY))
    for (low, high), opacity in bands:
        is_long = len(times) > 2 * MAX_VECTOR_POINTS
        ax.fill_between(
            times, low[:, index], high[:, index], color=style.colour, alpha=opacity, lw=0, rasterized=is_long
        )
    ax.plot(times, curve.values[:, index], color=style.colour, linestyle=style.line_style)
    errors = series.sigma[name][curve.rows] if name in series.sigma else None
    _draw_points(
        view,
        ax,
        view.to_abscissa(series.times[curve.rows]),
        view.get_observations(name)[curve.rows],
        style,
        errors,
    )


def _draw_points(
    view: SystemView, ax: Axes, x: Any, y: Floats, style: SeriesStyle, errors: Floats | None = None
) -> None:
    row_count = len(view.system.series)
    size = matplotlib.rcParams["lines.markersize"] * (0.6 if row_count > MAX_LARGE_POINTS else 1)
    options: dict[str, Any] = {"color": style.colour, "markersize": size, "markeredgewidth": 0, "zorder": 3}
    if row_count > MAX_VECTOR_POINTS:
        options |= {"alpha": 0.4, "rasterized": True, "zorder": 1.5}
    ax.errorbar(x, y, errors, fmt=style.marker, elinewidth=0.6, **options)


def _format_time_axes(view: SystemView, ax: Axes, names: Sequence[str]) -> None:
    ax.set_yscale(view.yscale)
    if view.system.series.origin:
        locator = AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        ax.set_xscale(view.xscale)
        if view.xscale == "linear":
            ax.locator_params("x", steps=[1, 2, 5, 10])  # the default can give years such as 1902.5
    # The band of a state that is poorly determined would otherwise flatten its curve.
    low, high = _compute_range(view, names, BAND_MARGIN, view.yscale)
    ax.set_ylim(max(ax.get_ylim()[0], low), min(ax.get_ylim()[1], high))


def _compute_range(view: SystemView, names: Sequence[str], margin: float, scale: str = "linear") -> Floats:
    """Return the range of the states' curves and observations, widened by the fraction `margin`."""
    indices = [view.system.states.index(name) for name in names]
    observed = np.transpose([view.get_observations(name) for name in names])
    values = np.vstack([part for one in view.curves for part in (one.values[:, indices], observed[one.rows])])
    values = np.log(values[values > 0]) if scale == "log" else values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    ends = np.array([low, high]) + margin * (high - low or abs(high) or 1.0) * np.array([-1, 1])
    return np.exp(ends) if scale == "log" else ends


@np.errstate(all="ignore")
def _draw_phase_plane(view: SystemView, ax: Axes) -> None:
    """Draw two states against each other, the observed ones first; or one state's slope against it."""
    system, series = view.system, view.system.series
    chosen = sorted(view.states, key=lambda name: name not in series.observations)[:2]
    names = [name for name in view.states if name in chosen]
    indices = [system.states.index(name) for name in names]
    for code, curve in enumerate(view.curves):
        style, x = get_series_style(code), curve.values[:, indices[0]]
        y = curve.values[:, indices[1]] if len(names) == 2 else _evaluate_slopes(system, curve)[indices[0]]
        ax.plot(x, y, color=style.colour, linestyle=style.line_style)
        ax.plot(
            x[:1],
            y[:1],
            "o",
            color=style.colour,
            fillstyle="none",
            ms=2 * matplotlib.rcParams["lines.markersize"],
        )
        if len(names) == 2:
            first, second = (view.get_observations(name)[curve.rows] for name in names)
            _draw_points(view, ax, first, second, style)
    if len(names) == 1:
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)
    elif all(system.fit.system.formulas[index].variables <= set(names) for index in indices):
        _draw_flow(view, ax, names)
    label_axes(ax, names[0], names[1] if len(names) == 2 else names[0] + PRIME)


def _evaluate_slopes(system: FittedSystem, curve: Curve) -> Floats:
    series = system.series
    inputs = [
        np.interp(curve.times, series.times[curve.rows], one[curve.rows]) for one in series.inputs.values()
    ]
    return system.fit.system.evaluate_slopes(np.vstack([curve.values.T, curve.times, *inputs]))


def _draw_flow(view: SystemView, ax: Axes, names: Sequence[str]) -> None:
    """Draw the streamlines of two states whose slopes depend on nothing else."""
    system = view.system.fit.system
    indices = [system.states.index(name) for name in names]
    low, high = np.transpose([_compute_range(view, [name], MARGIN) for name in names])
    x, y = np.linspace(low, high, FIELD_POINT_COUNT, axis=1)
    points = np.zeros((len(system.columns), FIELD_POINT_COUNT**2))
    points[indices] = np.reshape(np.meshgrid(x, y), (2, -1))
    slopes = system.evaluate_slopes(points)[indices].reshape(2, FIELD_POINT_COUNT, FIELD_POINT_COUNT)
    u, v = np.ma.masked_invalid(slopes)
    ax.streamplot(
        x,
        y,
        u,
        v,
        density=0.6,
        color="#cccccc",
        linewidth=0.5,
        arrowsize=0.6,
        zorder=1,
    )
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])


def _add_figure_legend(view: SystemView, figure: Figure, kind: str) -> None:
    series, colour = view.system.series, get_series_style(0).colour
    entries: list[tuple[Any, str]] = []
    if len(view.curves) > 1:
        entries += _generate_series_entries(series.labels if len(series.labels) <= MAX_LEGEND_LABELS else ())
        colour = get_foreground_colour()
    if kind != "phase":
        entries.append((Patch(color=colour, alpha=view.curve_opacity, lw=0), f"{BAND_LEVEL:.0%}: trajectory"))
        if len(view.curves) == 1:
            entries.append(
                (Patch(color=colour, alpha=OBSERVATION_OPACITY, lw=0), f"{BAND_LEVEL:.0%}: new observation")
            )
    if kind != "trajectories":
        entries.append((Line2D([], [], color=colour, marker="o", fillstyle="none", ls="", ms=6), "start"))
    column_count = min(len(entries), 7 if kind == "all" else 3)
    title = series.group_name if len(view.curves) > 1 else None
    _add_legend(figure, entries, loc="outside upper center", ncols=column_count, title=title)
    line_count = math.ceil(len(entries) / column_count) + bool(title)
    figure.set_figheight(figure.get_figheight() + 1.5 * line_count * matplotlib.rcParams["font.size"] / 72)


def _generate_series_entries(labels: Sequence[str]) -> Iterator[tuple[Line2D, str]]:
    for index, label in enumerate(labels):
        colour, marker, line_style = get_series_style(index)
        text = wrap_text(label, matplotlib.rcParams["font.size"], MAX_LABEL_WIDTH)
        style: dict[str, Any] = {"color": colour, "marker": marker, "linestyle": line_style}
        yield Line2D([], [], **style), text


def _add_legend(parent: Axes | Figure, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    handles, labels = zip(*entries, strict=True)
    legend = parent.legend(handles, labels, frameon=False, columnspacing=1.2, **options)
    for text in [*legend.get_texts(), legend.get_title()]:
        text.set(**PLAIN_TEXT)
