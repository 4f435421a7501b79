"""Draws the pictures of the README and the docs: python examples/pictures.py DIRECTORY."""

import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import probgram as pg

DIRECTORY = Path(__file__).parent
FIGURE_SIZE = (7, 4)  # inches


def plot_planets() -> Figure:
    table = pg.read_table(DIRECTORY / "planets.csv")
    return pg.search(table[["distance"]], table["period"]).plot()


def plot_cooling() -> Figure:
    table = pg.read_table(DIRECTORY / "cooling.csv")
    return pg.search(table[["minutes"]], table["celsius"]).plot()


def plot_undecided() -> Figure:
    """Plot the predictions from the first six readings against the later readings."""
    table = pg.read_table(DIRECTORY / "cooling.csv")
    early, later = table[:6], table[6:]
    post = pg.search(early[["minutes"]], early["celsius"])
    grid = {"minutes": np.linspace(0, 60, 61)}
    figure, ax = plt.subplots(figsize=FIGURE_SIZE, layout="constrained")
    ax.fill_between(grid["minutes"], *post.interval(grid, 0.9), color="#dbeaf4", label="90% interval")
    for equation, style in zip(post.top(3), ["-", "--", "-."], strict=True):
        ax.plot(
            grid["minutes"], equation.predict(grid), style, label=f"{equation.probability:.0%}  {equation}"
        )
    ax.plot("minutes", "celsius", "ko", data=early, markersize=4, label="the first six readings")
    ax.plot("minutes", "celsius", "ko", data=later, markersize=4, fillstyle="none", label="those to come")
    ax.set(xlabel="minutes", ylabel="celsius", ylim=(0, 95))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return figure


def plot_groups() -> Figure:
    table = pg.read_table(DIRECTORY / "enzyme_kinetics.xlsx")
    equation = pg.fit("Vmax*S/(Km + S)", table[["S"]], table["v"], sigma=table["sd"], groups=table["variant"])
    return equation.plot("fit")


def plot_dose_response() -> Figure:
    table = pg.read_table(DIRECTORY / "root_growth.csv")
    equation = pg.fit("logistic4(dose)", table, table["length"])
    return equation.plot("fit", marks={"ED50": equation.solve("dose", fraction=0.5)})


def plot_outbreak() -> Figure:
    table, sir = pg.read_table(DIRECTORY / "outbreak.csv"), {"S": "-b*S*I/1200", "I": "b*S*I/1200 - g*I"}
    return pg.fit_ode(sir, table, time="day", initial={"S": 1195}, noise="poisson").plot()


def save_pictures(output_directory: Path) -> None:
    for plot in (plot_planets, plot_cooling, plot_undecided, plot_groups, plot_dose_response, plot_outbreak):
        name = plot.__name__.removeprefix("plot_")
        figure = plot()
        png = io.BytesIO()
        figure.savefig(png)
        plt.close(figure)
        quantized = Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        quantized.save(output_directory / f"{name}.png", optimize=True)


if __name__ == "__main__":
    save_pictures(Path(sys.argv[1]))
