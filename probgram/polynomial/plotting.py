"""Plots a model's trees."""

from typing import Any

lazy from matplotlib import pyplot

from probgram.polynomial.basis import UV
from probgram.polynomial.steps import Program, ScaledColumn, Step
from probgram.runtime.caches import silence_matplotlib

with silence_matplotlib():
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

LINEAR_COLOR = "#cfe3f5"
QUADRATIC_COLOR = "#fbd5a5"
EDGE_COLOR = "#7a7a7a"
ROW_HEIGHT = 0.27  # inches
LEVEL_WIDTH = 0.4  # inches
CHARACTER_WIDTH = 0.085  # inches
FONT_SIZE = 9  # points


def plot_trees(program: Program) -> Figure:
    """Draw through pyplot, so that `plt.show()` and notebooks find the figure."""
    return draw_trees(program, pyplot.figure())


def draw_trees(program: Program, figure: Figure | None = None) -> Figure:
    """The layout is in inches, so that text never overlaps in a large tree."""
    figure = figure or Figure()
    axes = figure.add_subplot()
    left = CHARACTER_WIDTH * max((len(column.column) for column in program.columns), default=0) + 0.4
    right, top = 4.5, 0.7
    for steps in program.trees:
        plotter = _TreePlotter(axes, top)
        x, y = plotter.draw_node(steps[-1], is_output=True)
        name = program.target if program.classes is None else steps[-1].name
        axes.text(x + 0.2, y, name, va="center", size=FONT_SIZE + 1, weight="bold", parse_math=False)
        right, top = max(right, x + 0.5 + 1.3 * CHARACTER_WIDTH * len(name)), plotter.next_y + ROW_HEIGHT
    figure.set_size_inches(left + right, top)
    axes.set(position=(0, 0, 1, 1), xlim=(-left, right), ylim=(top, 0))
    axes.set_axis_off()
    kinds = {"linear in its inputs": LINEAR_COLOR, "with a square or a product": QUADRATIC_COLOR}
    handles = [Line2D([], [], ls="", marker="o", ms=10, mfc=fill, mec=EDGE_COLOR) for fill in kinds.values()]
    axes.legend(handles, kinds, loc="upper left", ncols=2, frameon=False, fontsize=FONT_SIZE)
    return figure


class _TreePlotter:
    """One tree. Each leaf takes the next row down, and a step lies just right of its deeper input."""

    def __init__(self, axes: Axes, top: float) -> None:
        self.axes, self.next_y = axes, top
        self.drawn: set[Step] = set()  # a step that is used again appears by its name

    def draw_node(self, value: ScaledColumn | Step, is_output: bool = False) -> tuple[float, float]:
        if isinstance(value, ScaledColumn):
            return self._draw_leaf(value.column)
        if value in self.drawn:
            return self._draw_leaf(value.name)
        self.drawn.add(value)
        sources = dict.fromkeys(filter(None, value.inputs))
        inputs = list(map(self.draw_node, sources)) or [self._draw_leaf("")]
        x, y = max(x for x, _ in inputs) + LEVEL_WIDTH, sum(y for _, y in inputs) / len(inputs)
        for from_x, from_y in inputs:
            self.axes.plot([from_x, x, x], [from_y, from_y, y], color=EDGE_COLOR, lw=1, zorder=1)
        color = QUADRATIC_COLOR if value.coefficients[UV:].any() else LINEAR_COLOR
        self.axes.plot(x, y, "o", ms=19, mfc=color, mec=EDGE_COLOR)
        self._draw_text(x, y, "=" if is_output else value.name, ha="center", size=FONT_SIZE - 2)
        return x, y

    def _draw_leaf(self, name: str) -> tuple[float, float]:
        y = self.next_y
        self.next_y += ROW_HEIGHT
        self._draw_text(-0.05, y, name, ha="right", size=FONT_SIZE)
        return 0.0, y

    def _draw_text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.axes.text(x, y, text, va="center_baseline", parse_math=False, **style)
