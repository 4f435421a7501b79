"""The probabilities of the equations that explain a data set."""

from dataclasses import dataclass
from typing import Any

lazy import pandas
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from probgram.data.columns import Floats
from probgram.diagnostics.averaging import average_predictions
from probgram.diagnostics.distribution import FormulaDistribution
from probgram.diagnostics.experimental_design import Suggestion, suggest_measurement
from probgram.export.summary import summarize_posterior
from probgram.results.derived import DerivedQuantityMixin
from probgram.results.equation import Equation
from probgram.runtime.files import FilePath
lazy from probgram.export.inference_data import export_posterior_draws
lazy from probgram.export.plots.figures import plot_result
lazy from probgram.export.report import render_notebook_view, write_report
lazy from probgram.export.saving import save_posterior


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(FormulaDistribution[Equation], DerivedQuantityMixin):
    """Equations with their probabilities, the most probable first.

    It supports `len`, indexing and iteration. Print it for a summary.

    Attributes
    ----------
    notes : tuple of str
        Messages on how the run went.
    chains : Chains or None
        From `sample`, its draws and convergence diagnostics.

    Examples
    --------
    >>> import probgram as pg
    >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
    >>> len(post), post.best.form
    (2, 'a*x')
    """

    def next_measurement(self, candidates: Any = None) -> Suggestion | None:
        """Choose the inputs at which one more row best discriminates between the leading equations.

        Parameters
        ----------
        candidates : table or array of shape (n_rows, n_columns), optional
            The inputs that can be set. By default, any within the measured ranges.

        Returns
        -------
        Suggestion or None
            The `inputs`, and the `share` of the uncertainty that the row should remove. None if the leading
            equations all have one structure.

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x + b"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> post.next_measurement({"x": [2, 9]}).inputs
        {'x': 9.0}
        """
        return suggest_measurement(self.probable_equations, candidates)

    def predict(self, X: Any) -> Floats:
        """Average the equations' predictions, weighted by their probabilities.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)
            A table's columns are matched by name, an array's by position.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN where the undefined equations hold half of the probability.

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> post.predict({"x": [5]}).round(1)
        array([10.])
        """
        return average_predictions(self.probable_equations, X)

    def to_frame(self) -> pandas.DataFrame:
        """Tabulate the equations.

        Returns
        -------
        pandas.DataFrame
            A row for each, with its formula, form, probability, size, log_prior and log_evidence.

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> post.to_frame().form.tolist()
        ['a*x', 'a*x**2']
        """
        columns = ["formula", "form", "probability", "size", "log_prior", "log_evidence"]
        rows = [(str(eq), eq.form, eq.probability, eq.size, eq.log_prior, eq.log_evidence) for eq in self]
        return pandas.DataFrame(rows, columns=columns)

    def to_arviz(self, draws: int | None = None, seed: int = 0) -> Any:
        """Draw the noise level, the equation, its size and its columns, for ArviZ.

        Parameters
        ----------
        draws : int, optional
            The number of draws in each chain. The default depends on the number of rows.
        seed : int, default 0

        Returns
        -------
        xarray.DataTree

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> tree = post.to_arviz(draws=200)  # doctest: +SKIP
        """
        return export_posterior_draws(self, draws, seed)

    def plot(
        self,
        kind: str = "all",
        ax: Axes | None = None,
        *,
        marks: dict[str, Any] | None = None,
        xscale: str | None = None,
        yscale: str | None = None,
    ) -> Figure:
        """Plot the result with Matplotlib.

        Parameters
        ----------
        kind : {"all", "fit", "residuals", "sizes"}, default "all"
        ax : matplotlib.axes.Axes, optional
            The axes for a single `kind`. By default a new figure is made, 3.5 inches wide.
        marks : dict, optional
            Results of `solve` by name, such as `{"ED50": estimate}`, to mark with their 95% intervals.
        xscale, yscale : {"linear", "log"}, optional
            By default they are chosen from the data. A logarithmic axis keeps values at zero.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> post.plot("fit").axes[0].get_xlabel()
        'x'
        """
        return plot_result(self, kind, ax, marks, xscale, yscale)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page that works offline.

        Parameters
        ----------
        path : str or path-like

        Examples
        --------
        >>> import tempfile
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     post.report(f"{directory}/fit.html")
        """
        write_report(self, path)

    def save(self, path: FilePath) -> None:
        """Write the result and its data as JSON that `probgram.load` reads.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically.

        Examples
        --------
        >>> import tempfile
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     post.save(f"{directory}/fit.json")
        """
        save_posterior(self, path)

    def _repr_html_(self) -> str:
        return render_notebook_view(self)

    def __str__(self) -> str:
        return summarize_posterior(self)

    __repr__ = __str__
