"""The panel of probability against the size of the equation."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probgram.diagnostics.distribution import FormulaDistribution
from probgram.export.plots.data import PlotData
from probgram.export.plots.points import label_axes
from probgram.export.plots.style import GREY, get_foreground_colour, get_series_style
from probgram.expression.rounding import format_percent

MAX_EQUATION_COUNT = 300
MIN_PROBABILITY = 1e-6  # the lower end of the probability axis


def draw_sizes(view: PlotData, ax: Axes) -> None:
    assert isinstance(view.result, FormulaDistribution)
    shown = view.result.top(MAX_EQUATION_COUNT) + view.result.front
    sizes = np.array([equation.size for equation in shown])
    probabilities = np.array([equation.probability for equation in shown])
    below = probabilities < MIN_PROBABILITY
    ax.semilogy(sizes[~below], probabilities[~below], "o", color=GREY)
    floor = np.unique(sizes[below])  # those off the scale point down from its end
    ax.plot(floor, np.full(len(floor), MIN_PROBABILITY), "v", color=GREY, fillstyle="none")
    for index, equation in enumerate([view.best, *view.alternatives]):  # in the colours of their curves
        colour = get_series_style(index).colour if len(view.series) == 1 else get_foreground_colour()
        ax.plot(equation.size, equation.probability, "o", color=colour, markersize=6)
    best = (view.best.size, view.best.probability)
    ax.annotate("best", best, (0, 6), textcoords="offset points", ha="center")
    ax.set(xlim=(sizes.min() - 1, sizes.max() + 1), ylim=(MIN_PROBABILITY / 2, 2))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if view.result.has_catch_all:
        title = f"none is the law: {format_percent(view.result.catch_all_probability)}"
        ax.set_title(title, loc="right", fontsize="small")
    label_axes(ax, "size of the equation", "probability")
