"""Measures and wraps the text of a plot."""

import textwrap

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

MAX_LINE_COUNT = 3  # of a user's name or label
HINTING_FACTOR = 1.03  # by which rasterized text may be wider than its outlines


def measure_width(line: str, size: float, is_math: bool = False) -> float:
    """Return the width of `line` in points. Raise ValueError for mathtext that Matplotlib cannot parse."""
    width = text_to_path.get_text_width_height_descent(line, FontProperties(size=size), is_math)[0]
    return HINTING_FACTOR * width


def wrap_text(text: str, size: float, max_width: float) -> str:
    """Wrap plain `text` to `max_width` points, and shorten it if it needs over MAX_LINE_COUNT lines."""
    text = " ".join(text.split())
    lines, length = [text], len(text)
    while length > 2 and (width := max(measure_width(line, size) for line in lines)) > max_width:
        length = max(2, min(length - 1, int(max(map(len, lines)) * max_width / width)))
        lines = textwrap.wrap(text, length, max_lines=MAX_LINE_COUNT, placeholder="…")
    return "\n".join(lines)
