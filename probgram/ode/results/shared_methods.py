"""The methods that a system and a posterior over systems share."""

from collections.abc import Iterable
from typing import Any, cast

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from probgram.ode.results.fitted_system import SystemResult
from probgram.runtime.files import FilePath
lazy from probgram.ode.results.derived import derive_system_quantity
lazy from probgram.ode.results.plots import plot_system
lazy from probgram.ode.results.report import write_system_report


class SystemResultMixin:
    """Adds `derive`, `plot` and `report` to a `SystemResult`."""

    def derive(self, expression: str, group: Any = None) -> Any:
        """Estimate a quantity that follows from the constants or the trajectory, with its error and interval.

        A posterior averages it over the systems that have its names, by their probabilities.

        Parameters
        ----------
        expression : str
            A formula in constants, such as `b*763/g`, and in states at a time, such as `I(day=5)`.
        group : optional
            The label of the one experiment to derive it for.

        Returns
        -------
        Estimate or dict of str to Estimate
            By group label, if the expression uses a state.

        Examples
        --------
        >>> import probgram as pg
        >>> system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1, 2, 3], "x": [8.1, 3.9, 2.0, 1.0]}, time="t")
        >>> round(system.derive("log(2)/k").value, 1)
        1.0
        """
        return derive_system_quantity(cast("SystemResult", self), expression, group)

    def plot(
        self,
        kind: str = "all",
        ax: Axes | None = None,
        *,
        states: Iterable[str] | None = None,
        group: Any = None,
        xscale: str | None = None,
        yscale: str | None = None,
    ) -> Figure:
        """Plot the best system's trajectories with their 90% bands and the data, and its phase plane.

        Parameters
        ----------
        kind : {"all", "trajectories", "phase"}, default "all"
        ax : matplotlib.axes.Axes, optional
            The axes for a single `kind`, which then hold all the states. By default a new figure is made.
        states : list of str, optional
            The states to show. The phase plane takes two, observed ones first, or one and its slope.
        group : optional
            The label of the one experiment to show.
        xscale, yscale : {"linear", "log"}, optional
            Of the trajectories.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import probgram as pg
        >>> system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1, 2, 3], "x": [8.1, 3.9, 2.0, 1.0]}, time="t")
        >>> system.plot("trajectories").axes[0].get_xlabel()
        't'
        """
        return plot_system(cast("SystemResult", self), kind, ax, states, group, xscale=xscale, yscale=yscale)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page that works offline.

        Parameters
        ----------
        path : str or path-like
        """
        write_system_report(cast("SystemResult", self), path)
