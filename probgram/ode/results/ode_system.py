"""One fitted system of differential equations, with its probability."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

lazy import pandas

from probgram.ode.results.fitted_system import FittedSystem
from probgram.ode.results.shared_methods import SystemResultMixin
from probgram.runtime.files import FilePath
lazy from probgram.ode.results.code import generate_system_code
lazy from probgram.ode.results.inference_data import export_system_draws
lazy from probgram.ode.results.numpyro_model import SystemModel
lazy from probgram.ode.results.saving import save_system
lazy from probgram.ode.results.simulation import Simulation
lazy from probgram.ode.results.summary import summarize_result


@dataclass(frozen=True, eq=False, repr=False)
class OdeSystem(FittedSystem, SystemResultMixin):
    """A system of differential equations with its fitted constants. `str(system)` shows their values.

    Attributes
    ----------
    probability : float
        Prior times evidence, normalized over the systems that were compared.
    log_prior : float
        The log of the system's prior probability.
    verdict : Verdict
        Whether to believe the system: a `status` and a `reason`.
    notes : tuple of str
        Messages on segments, and on a constant that is at a bound, is undetermined or looks mistyped.

    Examples
    --------
    >>> import probgram as pg
    >>> system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1, 2, 3], "x": [8.1, 3.9, 2.0, 1.0]}, time="t")
    >>> system.form, round(system.constants["k"].value, 1)
    ("x' = -k*x", 0.7)
    """

    def summary(self) -> str:
        """Describe the constants and the initial values with their intervals, the noise and the verdict.

        Returns
        -------
        str
        """
        return summarize_result(self)

    def simulate(
        self, times: Any, initial: Mapping[str, Any] | None = None, *, inputs: Any = None, group: Any = None
    ) -> pandas.DataFrame:
        """Integrate the fitted system, from the fitted start or from another.

        Parameters
        ----------
        times : array of shape (n_times,)
            In any order. If the table had dates, these are dates, or days since its earliest.
        initial : dict of str to float, optional
            Another start, at the earliest of `times` or at the time that is given under the time's name.
            A state that is left out has its fitted initial value.
        inputs : table, optional
            New values of measured inputs: one for each of `times`, or one for all. By default, the table's.
        group : optional
            The label of the one experiment to simulate.

        Returns
        -------
        pandas.DataFrame
            A column for each state, indexed by time. With groups and no `group`, it is indexed by label and
            time, unless `initial` and `inputs` leave nothing to differ. From where the system blows up or is
            undefined, it is NaN.

        Examples
        --------
        >>> import probgram as pg
        >>> system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1, 2, 3], "x": [8.1, 3.9, 2.0, 1.0]}, time="t")
        >>> system.simulate([0, 1], initial={"x": 20})["x"].round().tolist()
        [20.0, 10.0]
        """
        return Simulation.from_user_input(self, times, initial, inputs, group).tabulate_states()

    def interval(
        self,
        times: Any,
        level: float = 0.9,
        sigma: float | None = None,
        *,
        initial: Mapping[str, Any] | None = None,
        inputs: Any = None,
        group: Any = None,
    ) -> tuple[pandas.DataFrame, pandas.DataFrame]:
        """Compute the central predictive interval for a new observation of each state at each time.

        It covers the uncertainty of the constants and of the start, and an observed state's noise.

        Parameters
        ----------
        times : array of shape (n_times,)
        level : float, default 0.9
            The probability inside the interval.
        sigma : float, optional
            The new observations' noise level, by default that of the data. 0 gives the trajectory's band.
        initial, inputs, group : optional
            As for `simulate`.

        Returns
        -------
        low, high : pandas.DataFrame
            In the layout of `simulate`. The ends are infinite for a state that the data do not determine.

        Examples
        --------
        >>> import probgram as pg
        >>> system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1, 2, 3], "x": [8.1, 3.9, 2.0, 1.0]}, time="t")
        >>> low, high = system.interval([4])
        >>> bool(low["x"][4] < 0.5 < high["x"][4])
        True
        """
        return Simulation.from_user_input(self, times, initial, inputs, group).tabulate_band(level, sigma)

    def code(self) -> str:
        """Generate Python source for `scipy.integrate.solve_ivp`, with every digit of the constants.

        Returns
        -------
        str
            It defines `equation(time, state)`, `START_TIME` and `INITIAL_STATE`, the last two by label if
            there are groups. Each measured input is a further argument of `equation`: a function of the time.

        Examples
        --------
        >>> import probgram as pg
        >>> system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1, 2, 3], "x": [8.1, 3.9, 2.0, 1.0]}, time="t")
        >>> "def equation(t, state):" in system.code()
        True
        """
        return generate_system_code(self)

    def model(self) -> Callable[..., None]:
        """Build the NumPyro model of the constants, the starts, the noise and the observations, on Diffrax.

        Returns
        -------
        callable
            `model()` is conditioned on the fitted data, and `model(is_observed=False)` samples them. Its
            attribute `fitted_values` holds the optimum by site, for NumPyro's `init_to_value`.
        """
        return SystemModel(self)

    def to_arviz(self, draws: int | None = None, chains: int = 4, seed: int = 0) -> Any:
        """Sample the constants, the fitted starts and the noise levels with NUTS, for ArviZ.

        Parameters
        ----------
        draws : int, optional
            The number of draws in each chain. The default depends on the number of observations.
        chains : int, default 4
        seed : int, default 0

        Returns
        -------
        xarray.DataTree
        """
        return export_system_draws(self, draws, chains, seed)

    def save(self, path: FilePath) -> None:
        """Write the result and its data as JSON that `probgram.load` reads.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically.
        """
        save_system(self, path)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex()}$"

    def __repr__(self) -> str:
        return f"<OdeSystem {self}, probability {self.probability:.3g}>"
