"""Rebuilds and validates the results that `saving` wrote."""

from typing import Any, get_args, get_type_hints

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.diagnostics.verdict import Verdict
from probgram.export.saving import JsonObject
from probgram.expression.serialization import deserialize_formula
from probgram.ode.noise import KINDS, NoiseModel
from probgram.ode.results.ode_posterior import OdePosterior
from probgram.ode.results.ode_system import OdeSystem
from probgram.ode.results.summary import summarize_result
from probgram.ode.series import MAX_STATE_COUNT, TimeSeries, read_times
from probgram.ode.shooting import FINAL, Shooting, SystemFit
from probgram.ode.system import MAX_PARAMETER_COUNT, System
from probgram.results.loading import to_array, to_positive_array


def read_system(content: JsonObject) -> OdeSystem:
    return _read_system(content["system"], _read_series(content["series"]))


def read_system_posterior(content: JsonObject) -> OdePosterior:
    series = _read_series(content["series"])
    systems = [_read_system(stored, series) for stored in content["systems"]]
    _check(bool(systems) and systems[0].probability > 0, "it has no systems")
    catch_all_probability = float(content["catch_all_probability"])
    _check(0 <= catch_all_probability <= 1, "a probability is out of range")
    suggestion = content["suggested_initial"]
    suggestion = None if suggestion is None else {name: float(value) for name, value in suggestion.items()}
    return OdePosterior(systems, catch_all_probability, suggestion, tuple(map(str, content["notes"])))


def _check(is_valid: Any, message: str) -> None:
    if not is_valid:
        raise ValueError(message)


def _read_series(stored: JsonObject) -> TimeSeries:
    times, labels = to_array(stored["times"], -1), tuple(map(str, stored["labels"]))
    codes, table_indices = (_to_indices(stored[name], len(times)) for name in ("codes", "table_indices"))
    experiment_count = max(len(labels), 1)
    is_sorted = np.array_equal(np.lexsort((times, codes)), np.arange(len(times))) and np.isfinite(times).all()
    _check(
        is_sorted and np.array_equal(np.unique(codes), range(experiment_count)), "the rows are out of order"
    )

    def read_columns(key: str, length: int) -> dict[str, Floats]:
        return {name: to_array(values, length) for name, values in stored[key].items()}

    series = TimeSeries(
        time_name=str(stored["time_name"]),
        times=times,
        codes=codes,
        observations=read_columns("observations", len(times)),
        inputs=read_columns("inputs", len(times)),
        initial=read_columns("initial", experiment_count),
        sigma=read_columns("sigma", len(times)),
        table_indices=table_indices,
        group_name=str(stored["group_name"]) if labels else None,
        labels=labels,
        origin=None if stored["origin"] is None else read_times([stored["origin"]], "origin")[1],
    )
    _check(series.duration > 0 and series.observation_count, "it has no observations")
    return series


def _read_system(stored: JsonObject, series: TimeSeries) -> OdeSystem:
    probability, status = float(stored["probability"]), stored["verdict"]["status"]
    _check(0 <= probability <= 1, "a probability is out of range")
    _check(status in get_args(get_type_hints(Verdict)["status"]), "a verdict is unknown")
    system = OdeSystem(
        series,
        _read_fit(stored, series),
        {name: (float(low), float(high)) for name, (low, high) in stored["bounds"].items()},
        float(stored["log_prior"]),
        probability,
        Verdict(status, str(stored["verdict"]["reason"])),
        tuple(map(str, stored["notes"])),
    )
    summarize_result(system)  # so that invalid numbers are reported as a damaged file
    return system


@np.errstate(all="ignore")
def _read_fit(stored: JsonObject, series: TimeSeries) -> SystemFit:
    states = tuple(stored["formulas"])
    formulas = tuple(map(deserialize_formula, stored["formulas"].values()))
    system = System(states, formulas, (*states, series.time_name, *series.inputs))
    names, columns = system.parameter_names, set(system.columns)
    _check(len(states) <= MAX_STATE_COUNT and len(names) <= MAX_PARAMETER_COUNT, "a system is too large")
    _check(len(columns) == len(system.columns), "a column has two roles")
    _check(all(one.variables <= columns for one in formulas), "a formula uses a column that is not there")
    _check(
        all(names) and sorted(names) == sorted(stored["constants"]), "the constants do not match the formulas"
    )
    _check(stored["noise"] in KINDS, "a kind of noise is unknown")
    noise, lanes = NoiseModel.from_name(stored["noise"], series, states), _read_lanes(stored["lanes"], series)
    starts = to_array(stored["starts"], len(lanes), len(states))
    is_free = to_array(stored["is_free"], *starts.shape) != 0
    count = len(names) + int(is_free.sum())
    order = [*map(stored["constants"].index, names), *range(len(names), count)]  # versions may differ in it
    matrix, rank = to_array(stored["normal_matrix"], count, count), float(stored["rank"])
    _check(
        0 <= rank <= count and np.isfinite(matrix).all() and np.isfinite(starts).all(),
        "a number is out of range",
    )
    tolerances = Shooting(series, states, noise).make_tolerances(FINAL.relative_error)
    solution = system.integrate(
        system.parameters, series.times, series.input_matrix, lanes, starts, tolerances, FINAL.max_steps
    )
    return SystemFit(
        system=system,
        noise=noise,
        lanes=lanes,
        is_free=is_free,
        trajectory=solution[:, :, 0],
        loss=float(stored["loss"]),
        sigmas=tuple(to_positive_array(stored["sigmas"], len(noise.blocks)).tolist()),
        log_evidence=float(stored["log_evidence"]),
        rank=rank,
        prior_scales=to_positive_array(stored["prior_scales"], count)[order],
        normal_matrix=matrix[np.ix_(order, order)],
    )


def _read_lanes(stored: Any, series: TimeSeries) -> Indices:
    """The integrator does not check indices, so the segments must partition each experiment's rows."""
    lanes = _to_indices(stored, -1, 2)
    is_partition = np.array_equal(np.append(lanes[:, 0], len(series)), np.append(0, lanes[:, 1]))
    is_partition &= bool((np.diff(lanes) > 0).all() and np.isin(series.experiments[:, 0], lanes[:, 0]).all())
    _check(is_partition, "the segments do not match the rows")
    return lanes


def _to_indices(values: Any, *shape: int) -> Indices:
    return np.array(values, dtype=np.intp).reshape(shape)
