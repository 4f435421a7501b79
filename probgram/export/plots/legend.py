"""Places legends where they cover nothing: in an empty part of the axes, or else outside them."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.transforms import Bbox, ScaledTranslation

from probgram.export.plots.text import measure_width, wrap_text

LOCATIONS: tuple[Any, ...] = (
    *("upper right", "upper left", "lower right", "lower left"),
    *("center right", "center left", "upper center", "lower center"),
)
CLEARANCE = 4.0  # points, between a legend and the centre of a marker or line
HANDLE_LENGTH, HANDLE_PADDING, COLUMN_SPACING, BORDER_PADDING = 1.8, 0.5, 1.0, 0.1  # font sizes
FONT_FACTORS = (1.0, 0.85, 0.7)  # tried in turn if the figure cannot grow
MAX_OUTSIDE_FRACTION = 0.4  # of the height of the axes, above which a smaller font is tried


class Entry(NamedTuple):
    handle: Any
    label: str
    is_math: bool = False


class LegendContent(NamedTuple):
    entries: list[Entry]
    title: str | None = None
    has_columns: bool = False


def add_legends(
    ax: Axes, list_contents: Callable[[float, float], Sequence[LegendContent]], can_grow: bool
) -> None:
    """Add the legends of `list_contents(font_size, max_label_width)`, both in points.

    For a legend outside the axes, the figure becomes taller if it `can_grow`. Otherwise the axes shrink.
    """
    figure = _get_root(ax)
    engine = figure.get_layout_engine()
    has_layout = isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine)
    if engine and has_layout:
        engine.execute(figure)
    points_per_pixel = 72 / figure.dpi
    width, height = ax.bbox.width * points_per_pixel, ax.bbox.height * points_per_pixel
    base_size = FontProperties(size=matplotlib.rcParams["legend.fontsize"]).get_size_in_points()
    for factor in FONT_FACTORS:
        size = factor * base_size
        max_label_width = width - size * (HANDLE_LENGTH + HANDLE_PADDING + 2 * BORDER_PADDING)
        legends = [
            _make_legend(ax, one, size, max_label_width) for one in list_contents(size, max_label_width)
        ]
        heights = [legend.get_window_extent().height * points_per_pixel + CLEARANCE for legend in legends]
        inside: list[Bbox] = []
        is_outside = [not _place_inside(ax, legend, inside) for legend in legends]
        outside_height = float(np.dot(heights, is_outside))
        if can_grow or outside_height <= MAX_OUTSIDE_FRACTION * height:
            break
    if any(is_outside) and not can_grow:  # the axes will shrink, and move the data under a legend inside
        is_outside, outside_height = [True] * len(legends), sum(heights)
    for legend in legends[:-1]:  # `ax.legend` keeps only the last
        ax.add_artist(legend).set_clip_on(False)
    is_above = not ax.get_xlabel()  # the axes below share the horizontal axis
    _stack_outside(ax, list(compress(legends, is_outside)), is_above)
    if can_grow:
        figure.set_figheight(figure.get_figheight() + outside_height / 72)
    elif outside_height and not has_layout:
        box = ax.get_position()
        removed = box.height * min(outside_height / height, 0.75)
        ax.set_position((box.x0, box.y0 + (0 if is_above else removed), box.width, box.height - removed))
        ax.set_in_layout(True)


def _make_legend(ax: Axes, content: LegendContent, size: float, max_label_width: float) -> Legend:
    entries = content.entries
    labels = [one.label if one.is_math else wrap_text(one.label, size, max_label_width) for one in entries]
    column_count = 1
    if content.has_columns:
        padding = size * (HANDLE_LENGTH + HANDLE_PADDING + COLUMN_SPACING)
        label_width = max(measure_width(line, size) for label in labels for line in label.split("\n"))
        max_count = max(1, int((max_label_width + padding) / (label_width + padding)))
        row_count = -(-len(labels) // max_count)
        column_count = -(-len(labels) // row_count)
    legend = ax.legend(
        [entry.handle for entry in entries],
        labels,
        loc=LOCATIONS[0],
        ncols=column_count,
        title=content.title and wrap_text(content.title, size, max_label_width),
        fontsize=size,
        title_fontsize=size,
        alignment="left",
        frameon=False,
        handlelength=HANDLE_LENGTH,
        handletextpad=HANDLE_PADDING,
        columnspacing=COLUMN_SPACING,
        borderpad=BORDER_PADDING,
        labelspacing=0.35,
    )
    flags = [False, *(entry.is_math for entry in entries)]
    for text, is_math in zip([legend.get_title(), *legend.get_texts()], flags, strict=True):
        text.set(parse_math=is_math, usetex=False)
    return legend


def _place_inside(ax: Axes, legend: Legend, occupied: list[Bbox]) -> bool:
    """Move `legend` to the first free location and add its box to `occupied`. Return whether there is one."""
    for location in LOCATIONS:
        legend.set_loc(location)
        box = legend.get_window_extent()
        padded = box.padded(CLEARANCE * _get_root(ax).dpi / 72)
        is_contained = ax.bbox.count_contains(box.corners()) == 4
        if is_contained and not padded.count_overlaps(occupied) and not _covers_artists(ax, padded):
            occupied.append(box)
            return True
    return False


def _covers_artists(ax: Axes, box: Bbox) -> bool:
    """Whether `box`, in pixels, touches anything in `ax`, which includes what the user has drawn."""
    for line in ax.lines:
        path = line.get_transform().transform_path(line.get_path())
        is_connected = line.get_linestyle() != "None"
        if box.count_contains(path.vertices) or (is_connected and path.intersects_bbox(box, filled=False)):
            return True
    for collection in ax.collections:
        if isinstance(collection, PathCollection):  # a scatter plot
            if box.count_contains(collection.get_offset_transform().transform(collection.get_offsets())):
                return True
            continue
        paths = map(collection.get_transform().transform_path, collection.get_paths())
        if any(path.intersects_bbox(box, filled=isinstance(collection, PolyCollection)) for path in paths):
            return True
    return any(box.overlaps(artist.get_window_extent()) for artist in [*ax.texts, *ax.patches])


def _stack_outside(ax: Axes, legends: list[Legend], is_above: bool) -> None:
    figure = _get_root(ax)
    label_box = None if is_above or not legends else ax.xaxis.get_tightbbox()
    offset = (ax.bbox.y0 - label_box.y0) / figure.dpi if label_box else 0.0  # inches
    for legend in reversed(legends) if is_above else legends:
        offset += CLEARANCE / 72
        shift = ScaledTranslation(0, offset if is_above else -offset, figure.dpi_scale_trans)
        legend.borderaxespad = 0
        legend.set_loc("lower left" if is_above else "upper left")
        legend.set_bbox_to_anchor((0, int(is_above)), ax.transAxes + shift)
        offset += legend.get_window_extent().height / figure.dpi


def _get_root(ax: Axes) -> Figure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
