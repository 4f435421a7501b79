"""Writes posteriors and equations as JSON, with all that they need to predict, plot and resume."""

from dataclasses import asdict
from typing import Any

from probgram.data.dataset import ROW_FIELDS
from probgram.diagnostics.distribution import FittedResult, FormulaDistribution
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.expression.serialization import serialize_formula
from probgram.fitting.grouped_fit import serialize_grouped_fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.runtime.files import FilePath, write_document

POSTERIOR_KIND = "posterior"
EQUATION_KIND = "equation"
JsonObject = dict[str, Any]


def save_posterior(posterior: FormulaDistribution[Any], path: FilePath) -> None:
    write_document(path, **serialize_result(posterior))


def save_equation(equation: FittedFormula, path: FilePath) -> None:
    write_document(path, **serialize_result(equation))


def serialize_result(result: FittedResult) -> JsonObject:
    """Return the `kind` and the `content` of the document for `result`."""
    if isinstance(result, FormulaDistribution):
        return {"kind": POSTERIOR_KIND, "content": _serialize_posterior(result)}
    content = {"equation": _serialize_equation(result), "evidence": _serialize_evidence(result.evidence)}
    return {"kind": EQUATION_KIND, "content": content}


def _serialize_posterior(posterior: FormulaDistribution[Any]) -> JsonObject:
    return {
        "disagreement": posterior.disagreement,
        "is_approximate": posterior.is_approximate,
        "has_catch_all": posterior.has_catch_all,
        "notes": posterior.notes,
        "chains": posterior.chains and asdict(posterior.chains),
        "equations": [_serialize_equation(equation) for equation in posterior],
        "evidence": _serialize_evidence(posterior.best.evidence),
    }


def _serialize_evidence(evidence: MarginalLikelihood) -> JsonObject:
    data, kinds = evidence.data.recorded, list(evidence.likelihood_priors)
    return {
        "noise": kinds[0] if len(kinds) == 1 else "auto",
        "scales": asdict(evidence.scales),
        "target": data.target,
        "inputs": dict(zip(data.input_names, data.x, strict=False)),
        "y": evidence.response,
        **{name: getattr(data, name) for name in ROW_FIELDS},
        "x_sigma": data.x_sigma and dict(data.x_sigma),
        "groups": data.groups
        and {"name": data.groups.name, "labels": data.groups.labels, "codes": data.groups.codes},
        "group_columns": data.groups and data.groups.columns,
        "units": data.units and dict(data.units),
        "counted": data.counted,
        "constraints": evidence.constraints and evidence.constraints.texts,
        "dropped": data.dropped and asdict(data.dropped),
        "encoding": data.encoding and asdict(data.encoding),
    }


def _serialize_equation(equation: FittedFormula) -> JsonObject:
    candidate, fit = equation.candidate, equation.fit
    return {
        "probability": equation.probability,
        "release_probability": equation.release_probability,
        "log_prior": equation.log_prior,
        "log_evidence": candidate.log_evidence,
        "formula": serialize_formula(fit.formula),
        "notes": equation.notes,
        "grouped": candidate.law and serialize_formula(candidate.law),
        "population": serialize_grouped_fit(fit),
        "twin": candidate.structure and serialize_formula(candidate.structure),
        "prescribed": sorted(candidate.prescribed),
        "violated_constraint": candidate.violated_constraint,
        "constraint_loss": candidate.constraint_loss,
        "noise": fit.likelihood.name,
        "loss": fit.loss,
        "sigma": fit.sigma,
        "rank": fit.rank,
        "constants": fit.parameters,
        "unit": fit.parameter_units,
        "normal": fit.normal_matrix,
        "root": fit.qr_factor,
        "bounds": fit.bounds,
        "optima": [[optimum.log_odds, *optimum.parameters.tolist()] for optimum in fit.other_optima],
    }
