"""The functions for differential equations: each returns scored systems with their probabilities."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from probgram.config import GrammarConfig, RunConfig, SeriesConfig
from probgram.data.columns import get_named_columns
from probgram.ode.engines import SeriesOptions, score_user_systems, search_table
from probgram.ode.results.assembly import build_ode_posterior
from probgram.ode.results.ode_posterior import OdePosterior
from probgram.ode.results.ode_system import OdeSystem
from probgram.runtime.errors import InputError
from probgram.runtime.progress import Progress
from probgram.runtime.seeds import resolve_seed
from probgram.signatures import accept_options, make_config

SEARCH_ONLY_OPTIONS = ("seed", "n_jobs")  # a fit is deterministic, and runs on one core

type Equations = Mapping[str, str] | str
type Starts = Mapping[str, float] | None
type Bounds = Mapping[str, tuple[float | None, float | None]] | None


@accept_options(SeriesConfig, GrammarConfig, RunConfig)
def search_ode(
    table: Any,
    time: str,
    *,
    states: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    known: Equations | None = None,
    order: int | Mapping[str, int] = 1,
    **options: Any,
) -> OdePosterior:
    """Search for the differential equations that best explain a time series, each with its probability.

    Parameters
    ----------
    table : data frame or dict of columns
        A row for each time, in any order. A state's cell may be empty.
    time : str
        The column of times: numbers, or dates, which count in days.
    states : list of str, optional
        The columns whose equations are sought. By default, all numeric columns that have no other role.
    inputs : list of str, optional
        Measured columns that may drive the states, interpolated linearly. List `time` to allow explicit time.
    known : dict of str to str, or str, optional
        Equations that are given, as `fit_ode` takes them. Their constants are fitted.
    order : int, or dict of str to int, default 1
        The order of the equations that are sought, for all states or by state.

    Returns
    -------
    OdePosterior
        The systems that were found, with probabilities normalized over them.

    Examples
    --------
    >>> table = {"t": [0, 1, 2, 3, 4, 5, 6, 7], "x": [80.3, 48.4, 29.5, 17.7, 10.9, 6.5, 4.0, 2.4]}
    >>> pg.search_ode(table, time="t", max_size=4, n_jobs=1).best.form
    "x' = -c1*x"
    """
    run = make_config(RunConfig, {**options, "seed": resolve_seed(options["seed"])})
    grammar, series_options = make_config(GrammarConfig, options), _make_series_options(time, options)
    scored = search_table(table, series_options, states, inputs, known, order, grammar, run)
    return build_ode_posterior(scored, get_named_columns(table))


@accept_options(SeriesConfig, RunConfig, exclude=SEARCH_ONLY_OPTIONS)
def fit_ode(
    equations: Equations,
    table: Any,
    time: str,
    *,
    start: Starts = None,
    bounds: Bounds = None,
    **options: Any,
) -> OdeSystem:
    """Fit your own differential equations to a time series. They need no starting values.

    A name that is neither a state nor a column is a constant, and a state that is no column is unobserved.

    Parameters
    ----------
    equations : dict of str to str, or str
        Each state's right-hand side, as in ``{"x": "-k*x"}`` or ``"x'' = -k*x - c*x'; y' = x"``.
    table : data frame or dict of columns
        A row for each time, in any order. A state's cell may be empty.
    time : str
        The column of times: numbers, or dates, which count in days.
    start : dict of str to float, optional
        Starting values for any of the constants, by name.
    bounds : dict of str to (low, high), optional
        Bounds for any of the constants, by name.

    Returns
    -------
    OdeSystem
        The fitted system, with its constants and their standard errors.

    Examples
    --------
    >>> table = {"t": [0, 1, 2, 3, 4, 5], "x": [80.3, 48.4, 29.5, 17.7, 10.9, 6.5]}
    >>> round(pg.fit_ode({"x": "-k*x"}, table, time="t").constants["k"].value, 2)
    0.5
    """
    posterior = compare_ode([equations], table, time, start=start, bounds=bounds, **options)
    return replace(posterior.best, notes=(*posterior.notes, *posterior.best.notes))


@accept_options(SeriesConfig, RunConfig, exclude=SEARCH_ONLY_OPTIONS)
def compare_ode(
    systems: Iterable[Equations],
    table: Any,
    time: str,
    *,
    start: Starts = None,
    bounds: Bounds = None,
    **options: Any,
) -> OdePosterior:
    """Fit your own systems and compute their probabilities, taking them as equally likely beforehand.

    Parameters
    ----------
    systems : list
        Systems as `fit_ode` takes them. They must have the same observed states.
    table : data frame or dict of columns
        A row for each time, in any order. A state's cell may be empty.
    time : str
        The column of times: numbers, or dates, which count in days.
    start : dict of str to float, optional
        Starting values for any of the constants, by name.
    bounds : dict of str to (low, high), optional
        Bounds for any of the constants, by name.

    Returns
    -------
    OdePosterior
        The probabilities sum to 1 over your list.

    Examples
    --------
    >>> table = {"t": [0, 1, 2, 3, 4, 5], "x": [80.3, 48.4, 29.5, 17.7, 10.9, 6.5]}
    >>> pg.compare_ode(["x' = -k*x**2", "x' = -k*x"], table, time="t").best.form
    "x' = -k*x"
    """
    is_list = isinstance(systems, Iterable) and not isinstance(systems, str | Mapping)
    if not (listed := list(systems) if is_list else []):
        raise InputError("""compare_ode takes a list of systems, such as ["x' = -k*x", "x' = -k*x**2"].""")
    run, series_options = make_config(RunConfig, options), _make_series_options(time, options)
    with Progress("Fitting", run.progress, has_total=False):
        scored = score_user_systems(listed, table, series_options, start, bounds, run)
    return build_ode_posterior(scored, get_named_columns(table))


def _make_series_options(time: str, options: Mapping[str, Any]) -> SeriesOptions:
    return make_config(SeriesOptions, {**options, "time": time})
