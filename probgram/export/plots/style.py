"""Colours, markers and sizes. Each default yields to an rcParam that the user has changed."""

from typing import Any, NamedTuple

import matplotlib

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
BLACK, GREY = "#222222", "#999999"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK)
MARKERS = "os^DvP"  # their count is coprime to that of COLOURS, so 42 pairs are distinct
LINE_STYLES = ("-", "--", ":", "-.")
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' names and labels

DEFAULT_PARAMS = {"legend.fontsize": "small", "lines.markersize": 4.0}
PAPER_PARAMS = {
    "figure.figsize": (3.5, 2.6),  # inches: one column of a journal
    "figure.dpi": 200.0,
    "font.size": 8.0,
    "legend.fontsize": 7.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.2,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.minor.width": 0.4,
    "ytick.minor.width": 0.4,
}


class SeriesStyle(NamedTuple):
    colour: Any
    marker: str
    line_style: str


def get_series_style(index: int) -> SeriesStyle:
    """Return the style of a group. The line style changes whenever the colours repeat."""
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key()
    colours = COLOURS if is_default("axes.prop_cycle") else cycle.get("color", COLOURS)
    repetition, colour_index = divmod(index, len(colours))
    return SeriesStyle(
        colours[colour_index], MARKERS[index % len(MARKERS)], LINE_STYLES[repetition % len(LINE_STYLES)]
    )


def get_foreground_colour() -> Any:
    """Return the colour of the text, which contrasts with a dark background too."""
    return matplotlib.rcParams["text.color"]


def select_default_params(is_paper: bool) -> dict[Any, Any]:
    """Select the rcParams to draw with, among those that the user has not changed."""
    params = DEFAULT_PARAMS | PAPER_PARAMS if is_paper else dict(DEFAULT_PARAMS)
    if not is_default("font.size"):
        params["legend.fontsize"] = DEFAULT_PARAMS["legend.fontsize"]
    params |= {"axes.spines.top": False, "axes.spines.right": False}
    return {name: value for name, value in params.items() if is_default(name)}


def is_default(name: Any) -> bool:
    return bool(matplotlib.rcParams[name] == matplotlib.rcParamsDefault[name])
