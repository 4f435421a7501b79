"""One fitted formula, with its probability."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from sympy import Expr

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.intervals import compute_interval
from probgram.diagnostics.outliers import find_outliers, to_table_indices
from probgram.diagnostics.parameters import make_correlation_frame, make_estimates
from probgram.fitting.estimate import Estimate
from probgram.results.derived import DerivedQuantityMixin
from probgram.runtime.files import FilePath
lazy from probgram.diagnostics.noise import Noise, estimate_noise
lazy from probgram.diagnostics.population import Population, estimate_group_sigmas, estimate_populations
lazy from probgram.export.code import generate_code
lazy from probgram.export.inference_data import export_equation_draws
lazy from probgram.export.jax_function import JaxFunction
lazy from probgram.export.plots.figures import plot_result
lazy from probgram.export.population_model import make_model
lazy from probgram.export.report import write_report
lazy from probgram.export.saving import save_equation
lazy from probgram.export.summary import summarize_equation
lazy from probgram.export.symbolic import to_sympy
lazy from probgram.export.typesetting import format_latex_equation, format_latex_expression


@dataclass(frozen=True, eq=False, repr=False)
class Equation(FittedFormula, DerivedQuantityMixin):
    """One formula with its fitted constants and its probability. `str(eq)` shows the constants' values.

    Attributes
    ----------
    probability : float
        Prior times evidence, normalized over the equations that were compared.
    notes : tuple of str
        Messages on a constant that is at a bound, is undetermined, or looks like a mistyped column.

    Examples
    --------
    >>> import probgram as pg
    >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
    >>> eq.form, round(eq.constants["a"].value, 1)
    ('a*x', 2.0)
    """

    @cached_property
    def constants(self) -> dict[str, Estimate]:
        """An `Estimate` of each fitted constant (maximum likelihood), by its name in `form`."""
        return make_estimates(self)

    @cached_property
    def population(self) -> dict[str, Population]:
        """With five or more groups, the `mean` and `spread` of each constant that varies between them."""
        return estimate_populations(self)

    @cached_property
    def group_sigmas(self) -> dict[str, Estimate]:
        """Each group's noise level by label, if the groups differ in noise. Otherwise it is empty."""
        return estimate_group_sigmas(self)

    @property
    def correlations(self) -> pandas.DataFrame:
        """The correlation matrix of the constants' errors, as a DataFrame."""
        return make_correlation_frame(self)

    @cached_property
    def noise(self) -> Noise:
        """The kind and level of the noise, if this equation is right."""
        return estimate_noise([self])

    @cached_property
    def suspects(self) -> NDArray[np.intp]:
        """The zero-based indices of the rows that are outliers under this equation."""
        return to_table_indices(self.evidence.data, find_outliers(self))

    @property
    def dropped_rows(self) -> NDArray[np.intp]:
        """The zero-based indices of the rows that were left out, for an empty cell or a zero weight."""
        return self.evidence.data.dropped_rows

    def summary(self) -> str:
        """Describe the constants, their correlations, the noise, any lack of fit, and the notes.

        Returns
        -------
        str

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> eq.summary().splitlines()[0]
        'y = a*x'
        """
        return summarize_equation(self)

    def interval(
        self, X: Any, level: float = 0.9, sigma: Any = None, *, trials: Any = None, exposure: Any = None
    ) -> tuple[Floats, Floats]:
        """Compute the central predictive interval for a new measurement at each row.

        It covers the noise and the uncertainty of the constants.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)
            A table's columns are matched by name, an array's by position.
        level : float, default 0.9
            The probability inside the interval.
        sigma : float or array of shape (n_rows,), optional
            The new rows' noise level, by default that of the data. 0 gives the band of the curve.
        trials, exposure : float or array of shape (n_rows,), optional
            For counts, those of the new rows; by default the nearest measured row's. The interval is for the
            count divided by them.

        Returns
        -------
        low, high : ndarray of shape (n_rows,)
            NaN where `predict` is NaN.

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> low, high = eq.interval({"x": [5]})
        >>> bool(low[0] < 10 < high[0])
        True
        """
        return compute_interval([self], X, level, sigma, trials=trials, exposure=exposure)

    def sympy(self) -> Expr:
        """Convert the equation to a SymPy expression, with its parameters' values in full precision.

        Returns
        -------
        sympy.Expr
            Each column is a plain `sympy.Symbol`. A base or exponent that SymPy would split into numbers
            that overflow, as in `exp(k*(t - 1995))`, is held in an `UnevaluatedExpr`; `.doit()` releases it.

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> eq.sympy().free_symbols
        {x}
        """
        return to_sympy(self.clipped_formula)

    def jax(self) -> Callable[..., Any]:
        """Convert the equation to a function that supports JAX's `jit`, `vmap` and `grad`.

        Returns
        -------
        callable
            `f(X, constants=None)`, of shape (n_rows,) in JAX's configured precision. `X` is a table or an
            array of shape (n_rows, n_columns), and `constants` replaces fitted values by name. It raises
            an InputError if single precision is insufficient and `jax_enable_x64` is off.

        Examples
        --------
        >>> import jax
        >>> import probgram as pg
        >>> f = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9]).jax()
        >>> float(jax.grad(f)({"x": 1.0}, {"a": 3.0})["x"])
        3.0
        """
        data = self.evidence.data
        function = JaxFunction(self.clipped_formula, data.names, data.x)
        return lambda X, constants=None: function(data.encode_groups(X, self.formula.variables), constants)

    def model(self) -> Callable[..., None]:
        """Build the NumPyro model of the constants, the noise and the observations.

        Returns
        -------
        callable
            `model()` is conditioned on the fitted data, `model(X)` predicts at new rows, and `model(X, y)`
            is conditioned on other data.

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> callable(eq.model())
        True
        """
        return make_model(self.evidence, self.fit)

    def to_arviz(self, draws: int | None = None, chains: int = 4, seed: int = 0) -> Any:
        """Sample the constants and the noise level with NUTS, for ArviZ.

        Parameters
        ----------
        draws : int, optional
            The number of draws in each chain. The default depends on the number of rows.
        chains : int, default 4
        seed : int, default 0

        Returns
        -------
        xarray.DataTree

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> tree = eq.to_arviz(draws=200)  # doctest: +SKIP
        """
        return export_equation_draws(self, draws, chains, seed)

    def latex(self) -> str:
        """Format the right-hand side as LaTeX, with each constant rounded to its uncertainty.

        Returns
        -------
        str
            It needs the `amsmath` package.

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> eq.latex().endswith("x")
        True
        """
        return format_latex_expression(self)

    def code(self, language: str = "python") -> str:
        """Generate source code that computes what `predict` computes, with every digit of the parameters.

        Parameters
        ----------
        language : {"python", "c", "spreadsheet"}, default "python"
            A NumPy or C99 function `equation` of all the input columns in order, or a formula of the
            cells A2, B2, ...

        Returns
        -------
        str

        Examples
        --------
        >>> import probgram as pg
        >>> pg.fit("2*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9]).code("spreadsheet")
        '=2*A2'
        """
        return generate_code(
            language, self.clipped_formula, self.evidence.data.names, self.evidence.data.target
        )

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
        kind : {"all", "fit", "residuals"}, default "all"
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
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> eq.plot("fit").axes[0].get_xlabel()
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
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     eq.report(f"{directory}/fit.html")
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
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     eq.save(f"{directory}/fit.json")
        """
        save_equation(self, path)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {format_latex_equation(self)}$"

    def __repr__(self) -> str:
        return f"<Equation {self}, probability {self.probability:.3g}>"
