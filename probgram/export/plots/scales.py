"""Chooses a linear or logarithmic axis, and gives it plain tick labels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.scale import SymmetricalLogTransform
from matplotlib.ticker import Formatter, Locator, LogLocator, NullFormatter
from matplotlib.transforms import Transform

from probgram.data.columns import Floats
from probgram.runtime.errors import InputError, make_unknown_name_error

SCALE_NAMES = ("linear", "log")
CROWDED_FRACTION = 1 / 20  # of a linear axis, which must not hold half of the values
MIN_WIDE_RATIO = 150.0  # largest over smallest value
MIN_DILUTION_RATIO = 16.0  # the same, for a dilution series
MAX_DILUTION_STEP_RATIO = 2.5  # largest over smallest logarithmic step of a dilution series
MIN_DILUTION_COUNT = 4  # distinct values
ZERO_SEGMENT_FRACTION = 0.1  # the length of the linear segment at zero, relative to the logarithmic one
POSITIONAL_RANGE = (1e-4, 1e5)  # tick labels beyond it are powers of ten


class AxisScale(NamedTuple):
    """A Matplotlib scale. "symlog" is logarithmic, with a short linear segment for the values at zero."""

    name: str
    linear_threshold: float = 0.0
    linear_decades: float = 0.0  # the length of the linear segment

    def make_grid(self, low: float, high: float, count: int) -> Floats:
        """Return `count` values from `low` to `high` that are evenly spaced on the axis."""
        if self.name != "symlog":
            return (np.geomspace if self.name == "log" else np.linspace)(low, high, count)
        transform = SymmetricalLogTransform(10, self.linear_threshold, self.linear_decades)
        start, stop = transform.transform(np.array([low, high]))
        return np.r_[low, transform.inverted().transform(np.linspace(start, stop, count))[1:-1], high]


def make_scale(name: str, values: Floats, option: str) -> AxisScale:
    """Make the scale `name` for `values`. `option` is the argument that an error message names."""
    if name not in SCALE_NAMES:
        raise make_unknown_name_error(option, name, SCALE_NAMES)
    if name == "linear" or values.min() > 0:
        return AxisScale(name)
    if values.min() < 0 or values.max() == 0:
        raise InputError(
            f"A logarithmic axis cannot show values from {values.min():g} to {values.max():g}."
            f" Set {option} to 'linear'."
        )
    threshold = values[values > 0].min() / 1.5
    decades = math.log10(values.max()) - math.log10(threshold)
    return AxisScale("symlog", threshold, ZERO_SEGMENT_FRACTION * decades)


def is_crowded(values: Floats) -> bool:
    """Whether `values` are positive, and a linear axis would crowd half of them at its start."""
    return bool(values.min() > 0 and np.median(values) < values.max() * CROWDED_FRACTION)


def is_logarithmic_design(values: Floats) -> bool:
    """Whether an input's values, apart from controls at zero, suit a logarithmic axis."""
    levels = np.unique(values[values != 0])
    if len(levels) < 2 or levels[0] < 0:
        return False
    logarithms = np.log(levels)
    steps, log_ratio = np.diff(logarithms), np.ptp(logarithms)
    is_dilution_series = (
        len(levels) >= MIN_DILUTION_COUNT
        and levels[-1] / MIN_DILUTION_RATIO >= levels[0]
        and steps.max() <= MAX_DILUTION_STEP_RATIO * steps.min()
    )
    if is_dilution_series or is_crowded(levels):
        return True
    is_wide = log_ratio >= math.log(MIN_WIDE_RATIO)
    return is_wide and _measure_unevenness(logarithms) < _measure_unevenness(levels)


def _measure_unevenness(positions: Floats) -> float:
    """Return the mean distance of sorted `positions` from an even spacing, relative to their range."""
    fractions = (positions - positions[0]) / np.ptp(positions)
    return float(np.abs(fractions - np.linspace(0, 1, len(positions))).mean())


def apply_scale(ax: Axes, direction: str, scale: AxisScale) -> None:
    """Set the scale of the "x" or "y" axis."""
    axis, set_scale = (ax.xaxis, ax.set_xscale) if direction == "x" else (ax.yaxis, ax.set_yscale)
    if scale.name == "symlog":
        set_scale("symlog", linthresh=scale.linear_threshold, linscale=scale.linear_decades)
        _draw_break(ax, direction, scale.linear_threshold * 0.6)
    elif scale.name != axis.get_scale():
        set_scale(scale.name)
    if scale.name != "linear":
        axis.set_major_locator(_LogarithmicLocator(scale.linear_threshold, is_minor=False))
        axis.set_minor_locator(_LogarithmicLocator(scale.linear_threshold, is_minor=True))
        axis.set_major_formatter(_PlainFormatter())
        axis.set_minor_formatter(NullFormatter())


def _draw_break(ax: Axes, direction: str, position: float) -> None:
    """Draw two slashes across the spine, between zero and the logarithmic segment."""
    spine = ax.spines["bottom" if direction == "x" else "left"]
    x, y = (position, 0.0) if direction == "x" else (0.0, position)
    transform: Transform = ax.get_xaxis_transform() if direction == "x" else ax.get_yaxis_transform()
    corners: Any = np.array([(-0.8, -1), (0.0, 1), (0.8, 1), (0.0, -1), (-0.8, -1)])
    corners = corners if direction == "x" else corners[:, ::-1]
    style: dict[str, Any] = {"transform": transform, "markersize": 6, "clip_on": False, "zorder": 4}
    fill = Line2D([x], [y], marker=corners, mfc=ax.get_facecolor(), mew=0, **style)
    style |= {"mec": spine.get_edgecolor(), "mew": spine.get_linewidth()}
    slashes = [Line2D([x], [y], marker=corners[start : start + 2], **style) for start in (0, 2)]
    for artist in (fill, *slashes):
        ax.add_artist(artist).set_in_layout(False)


class _LogarithmicLocator(Locator):
    """Ticks at powers of ten, and at round multiples if those are few. A `threshold` adds a tick at zero."""

    def __init__(self, threshold: float, is_minor: bool) -> None:
        self.threshold, self.is_minor = threshold, is_minor

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        return self.tick_values(*sorted(self.axis.get_view_interval()))

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low = max(vmin, self.threshold)
        zero = [0.0] if self.threshold and not self.is_minor else []
        if not 0 < low < vmax:
            return zero
        assert self.axis is not None
        max_count = int(np.clip(self.axis.get_tick_space(), 3, 9))
        decades = math.log10(vmax) - math.log10(low)
        multiples: Sequence[float] = (1,)
        if self.is_minor:
            multiples = range(1, 10) if decades <= max_count else multiples
        elif decades < 2.5:
            multiples = (1, 2, 5) if 3 * decades <= max_count - 1 else (1, 3)
        locator = LogLocator(subs=multiples, numticks=max_count if len(multiples) == 1 else 99)
        return zero + [tick for tick in locator.tick_values(low, vmax) if low <= tick <= vmax]

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        if self.threshold:
            return super().nonsingular(v0, v1)
        locator = LogLocator()
        locator.set_axis(self.axis)
        return locator.nonsingular(v0, v1)


class _PlainFormatter(Formatter):
    """Labels such as 0.1, 1 and 10, unless one would be long."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}"

    def format_ticks(self, values: list[float]) -> list[str]:
        low, high = POSITIONAL_RANGE
        is_positional = all(low <= float(f"{value:g}") <= high for value in values if value)
        return [self(value) if is_positional or not value else _format_power(value) for value in values]


def _format_power(value: float) -> str:
    mantissa, exponent = f"{value:e}".split("e")
    factor = "" if float(mantissa) == 1 else rf"{float(mantissa):g}{{\times}}"
    return rf"$\mathdefault{{{factor}10^{{{int(exponent)}}}}}$"
