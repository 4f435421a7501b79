"""Writes systems and their posteriors as JSON, with the time series that they were fitted to."""

from dataclasses import asdict, fields
from typing import Any

from probgram.export.saving import JsonObject
from probgram.expression.serialization import serialize_formula
from probgram.ode.results.fitted_system import FittedSystem, SystemDistribution
from probgram.ode.series import TimeSeries
from probgram.runtime.files import FilePath, write_document

SYSTEM_KIND = "ode_system"
POSTERIOR_KIND = "ode_posterior"


def save_system(system: FittedSystem, path: FilePath) -> None:
    content = {"series": _serialize_series(system.series), "system": _serialize_system(system)}
    write_document(path, SYSTEM_KIND, content)


def save_system_posterior(posterior: SystemDistribution[Any], path: FilePath) -> None:
    content = {
        "series": _serialize_series(posterior.best.series),
        "systems": [_serialize_system(system) for system in posterior.systems],
        "catch_all_probability": posterior.catch_all_probability,
        "suggested_initial": posterior.suggested_initial,
        "notes": posterior.notes,
    }
    write_document(path, POSTERIOR_KIND, content)


def _serialize_series(series: TimeSeries) -> JsonObject:
    return {field.name: getattr(series, field.name) for field in fields(series)}


def _serialize_system(system: FittedSystem) -> JsonObject:
    """The trajectory is left out, since the starts give it."""
    fit = system.fit
    return {
        "probability": system.probability,
        "log_prior": system.log_prior,
        "log_evidence": fit.log_evidence,
        "verdict": asdict(system.verdict),
        "notes": system.notes,
        "bounds": system.bounds,
        "formulas": dict(zip(system.states, map(serialize_formula, fit.system.formulas), strict=True)),
        "constants": fit.system.parameter_names,
        "lanes": fit.lanes,
        "starts": fit.starts,
        "is_free": fit.is_free,
        "noise": fit.noise.name,
        "sigmas": fit.sigmas,
        "loss": fit.loss,
        "rank": fit.rank,
        "prior_scales": fit.prior_scales,
        "normal_matrix": fit.normal_matrix,
    }
