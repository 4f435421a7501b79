"""The methods for derived quantities, which an equation and a posterior share."""

from collections.abc import Mapping
from typing import Any, cast

lazy from probgram.diagnostics.curve_solver import SolveRequest
lazy from probgram.diagnostics.derived_quantities import derive_quantity
lazy from probgram.diagnostics.distribution import FittedResult
lazy from probgram.diagnostics.inverse_prediction import solve_for_input


class DerivedQuantityMixin:
    """Adds `derive` and `solve` to a `FittedResult`."""

    def derive(self, expression: str, group: Any = None) -> Any:
        """Estimate a quantity that follows from the constants, with its error and interval.

        A posterior averages it over the equations that have those constants, by their probabilities.

        Parameters
        ----------
        expression : str
            A formula in constants, such as `Vmax/Km` or `Vmax[a]/Vmax[b]`, and in values of the curve,
            such as `y(S=2)` or `y(S=inf)`.
        group : optional
            The label of the one group to derive it for.

        Returns
        -------
        Estimate or dict of str to Estimate
            By group label, if the expression uses the curve or a constant that differs between groups.

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> round(eq.derive("y(x=10)").value)
        20
        """
        return derive_quantity(cast("FittedResult", self), expression, group)

    def solve(
        self,
        name: str,
        y: Any = None,
        *,
        fraction: Any = None,
        at: Mapping[str, float | str] | None = None,
        group: Any = None,
        within: tuple[float | None, float | None] | None = None,
        replicates: int | None = None,
    ) -> Any:
        """Estimate the input at which the curve reaches a level, such as ED50.

        A posterior averages it over its equations, by their probabilities.

        Parameters
        ----------
        name : str
            The input to solve for.
        y : float or array, optional
            The value of the curve.
        fraction : float or array, optional
            In place of `y`, the fraction of the way from the curve's limit at the low end of the input to
            its limit at the high end: 0.5 for ED50.
        at : dict of str to float or str, optional
            The values or labels of the other inputs.
        group : optional
            The label of the one group to solve for.
        within : (float or None, float or None), optional
            The range of the input, at whose ends the limits are taken. By default it starts at zero, unless
            a row is negative or the curve is a sigmoid in the input or a straight line.
        replicates : int, optional
            Treat `y` as the mean of this many new measurements, and include their noise.

        Returns
        -------
        Estimate, or a list of them for an array
            With groups and no `group`, a dict of those by label. `undefined_probability` is the probability
            that there is no solution, which also widens `interval`.

        Examples
        --------
        >>> import probgram as pg
        >>> eq = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> round(eq.solve("x", y=5).value, 1)
        2.5
        """
        request = SolveRequest.from_user_input(name, y, fraction, at, group, within, replicates)
        return solve_for_input(cast("FittedResult", self), request)
