"""The option --plot, which writes a result's figure."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

from probgram.runtime.errors import InputError
lazy from probgram.diagnostics.distribution import FormulaDistribution
lazy from probgram.diagnostics.fitted_formula import FittedFormula
lazy from probgram.export.plots.figures import draw_offscreen
lazy from probgram.export.plots.files import write_figure
lazy from probgram.ode.results.fitted_system import FittedSystem, SystemDistribution
lazy from probgram.ode.results.plots import draw_system_offscreen

SCALE_OPTIONS = {"xscale": "horizontal", "yscale": "vertical"}
TREE_DPI = 150  # a polynomial tree's figure can be many inches wide


def add_plot_arguments(add_argument: Callable[..., Any]) -> None:
    add_argument("--plot", metavar="FILE", help="draw the fit for a paper, in a .png, .svg or .pdf file")
    for option, direction in SCALE_OPTIONS.items():
        description = f"the {direction} axis of --plot (default: chosen from the data)"
        add_argument(f"--{option}", choices=["linear", "log"], help=description)


def check_plot_options(options: Namespace) -> None:
    if (scales := _get_scales(options)) and options.plot is None:
        raise InputError(f"--{min(scales)} sets an axis of the figure. Give --plot FILE too.")


def write_plot(result: Any, options: Namespace, marks: Mapping[str, Any] | None = None) -> None:
    """Write the file that --plot names, if any. `marks` is as for `Equation.plot`."""
    if options.plot is None:
        return
    scales = _get_scales(options)
    if isinstance(result, FittedFormula | FormulaDistribution):
        write_figure(draw_offscreen(result, "fit", marks, **scales), options.plot)
    elif isinstance(result, FittedSystem | SystemDistribution):
        write_figure(draw_system_offscreen(result, "trajectories", **scales), options.plot)
    elif scales:
        raise InputError(f"The figure of a polynomial tree has no axes. Leave out --{min(scales)}.")
    else:
        write_figure(result.plot(), options.plot, TREE_DPI)


def _get_scales(options: Namespace) -> dict[str, str]:
    return {option: scale for option in SCALE_OPTIONS if (scale := getattr(options, option, None))}
