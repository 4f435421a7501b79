"""Writes a figure in the form that journals accept."""

import io
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from probgram.runtime.files import FilePath, write_atomically

PRINT_DPI = 300
TRUETYPE = 42  # publishers reject Matplotlib's default, Type 3 fonts


def write_figure(figure: Figure, path: FilePath, dpi: int = PRINT_DPI) -> None:
    """Write `figure` atomically, in the format of the extension of `path`."""
    image = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": TRUETYPE}):
        figure.savefig(image, format=Path(path).suffix[1:].lower(), dpi=dpi)
    write_atomically(path, image.getvalue())
