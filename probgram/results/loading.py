"""Rebuilds and validates the posteriors and equations that `probgram.export.saving` wrote."""

from dataclasses import replace
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import ROW_FIELDS, Dataset
from probgram.data.encoding import Encoding
from probgram.data.groups import Groups
from probgram.data.missing import DroppedRows
from probgram.data.row_values import validate_input_sigmas
from probgram.data.units import validate_units
from probgram.export.saving import JsonObject
from probgram.expression.parameters import get_parameter_values
from probgram.expression.serialization import deserialize_formula
from probgram.fitting.fit import Fit, Optimum
from probgram.fitting.grouped_fit import deserialize_grouped_fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.chains import Chains
from probgram.inference.problem import Candidate
from probgram.model.constraints.constraint_set import ConstraintSet
from probgram.model.likelihoods import get_likelihood_class
from probgram.model.likelihoods.base import Scales
from probgram.results.equation import Equation
from probgram.results.posterior import Posterior

MAX_PARAMETER_COUNT = 500  # more than any engine fits


def read_posterior(content: JsonObject) -> Posterior:
    evidence = _read_evidence(content["evidence"])
    equations = [_read_equation(stored, evidence) for stored in content["equations"]]
    if not equations or not equations[0].probability:
        raise ValueError("it has no equations")
    disagreement = content["disagreement"] and str(content["disagreement"])
    chains = None if content["chains"] is None else Chains.from_dict(content["chains"], len(equations))
    notes, is_approximate = tuple(map(str, content["notes"])), bool(content["is_approximate"])
    has_catch_all = bool(content["has_catch_all"])
    posterior = Posterior(
        equations, disagreement or None, notes, chains, is_approximate, has_catch_all=has_catch_all
    )
    for equation in posterior.probable_equations:
        _check_usable(equation)
    return posterior


def read_equation(content: JsonObject) -> Equation:
    equation = _read_equation(content["equation"], _read_evidence(content["evidence"]))
    _check_usable(equation)
    return equation


def _check_usable(equation: Equation) -> None:
    """Compute what printing needs, so that invalid numbers are reported as a damaged file."""
    _ = equation.constants, equation.grammar_form, equation.fit.sigma**2


def _read_evidence(stored: JsonObject) -> MarginalLikelihood:
    data = Dataset.from_user_input(dict(stored["inputs"]), stored["y"], stored["sigma"], missing="error")
    y, options = get_likelihood_class(stored["noise"]).decode_response(data.y)
    data = replace(data, y=y, target=str(stored["target"]))
    for name in ROW_FIELDS[1:]:
        if stored[name] is not None:
            data = replace(data, **{name: to_positive_array(stored[name], len(data))})  # type: ignore[arg-type]
    if stored["x_sigma"] is not None:
        data = replace(
            data, x_sigma=validate_input_sigmas(stored["x_sigma"], data.names, data.target, len(data))
        )
    if stored["units"] is not None:
        data = replace(data, units=validate_units(stored["units"], data.names, data.target))
    if (counted := stored["counted"]) is not None:
        if sum(map(bool, counted)) != len(data):
            raise ValueError("the rows do not match their count")
        data = replace(data, counted=np.array(list(map(bool, counted))))
    data = replace(
        data,
        dropped=stored["dropped"] and DroppedRows.from_dict(stored["dropped"]),
        encoding=stored["encoding"] and Encoding.from_dict(stored["encoding"]),
    )
    if groups := stored["groups"]:
        labels = [groups["labels"][code] for code in groups["codes"]]
        columns = map(str, stored["group_columns"] or ())
        data = data.add_groups(Groups.from_labels(str(groups["name"]), labels, len(data), columns))
    bounds = [to_positive_array(stored["scales"][name], 2).tolist() for name in ("sigma", "relative_sigma")]
    spread = stored["scales"]["spread"]
    scales = Scales(
        float(to_positive_array(stored["scales"]["target"])),
        tuple(bounds[0]),
        tuple(bounds[1]),
        None if spread is None else float(to_positive_array(spread)),
    )
    evidence = MarginalLikelihood(data, stored["noise"], scales, options)
    evidence.constraints = ConstraintSet.from_texts(stored["constraints"], data)
    return evidence


def _read_equation(stored: JsonObject, evidence: MarginalLikelihood) -> Equation:
    formula, noise = deserialize_formula(stored["formula"]), evidence.likelihoods[stored["noise"]]
    if not formula.variables <= set(evidence.data.names):
        raise ValueError("a formula uses a column that is not there")
    parameters, log_evidence = get_parameter_values(formula), float(stored["log_evidence"])
    if len(parameters) > MAX_PARAMETER_COUNT:
        raise ValueError(f"a formula is over the limit of {MAX_PARAMETER_COUNT} constants")
    noise = evidence.get_formula_likelihood(noise.name, formula)
    if parameters == stored["constants"]:
        count = len(parameters)
        if not 0 <= (rank := int(stored["rank"])) <= count:
            raise ValueError("a rank is out of range")
        loss, sigma = float(stored["loss"]), float(to_positive_array(stored["sigma"]))
        curvature = to_array(stored["unit"], count), to_array(stored["normal"], count, count)
        values = np.array(parameters, dtype=float)
        fit = Fit(formula, noise, log_evidence, loss, sigma, rank, values, *curvature)
        fit.qr_factor = None if stored["root"] is None else to_array(stored["root"], count, count)
        optima = to_array(stored["optima"], -1, count + 1)
        fit.other_optima = tuple(Optimum(row[1:], float(row[0])) for row in optima)
    else:  # this version orders the parameters differently, so the saved matrix does not apply
        fit = evidence.fit_with_likelihood(noise, formula, max_steps=0)
    if bounds := dict(stored["bounds"] or {}):
        fit.bounds = {name: (float(low), float(high)) for name, (low, high) in bounds.items()}
    fit.is_on_boundary = stored["violated_constraint"] is not None
    probability, release_probability = (
        float(stored["probability"]),
        float(stored["release_probability"]),
    )
    if not (0 <= probability <= 1 and 0 <= release_probability <= 1):
        raise ValueError("a probability is out of range")
    law = None if stored["grouped"] is None else deserialize_formula(stored["grouped"])
    fit = deserialize_grouped_fit(stored["population"], fit, law, evidence.data)
    structure = None if stored["twin"] is None else deserialize_formula(stored["twin"])
    notes = tuple(map(str, stored["notes"]))
    prescribed = frozenset(map(str, stored["prescribed"]))
    log_prior = float(stored["log_prior"])
    candidate = Candidate(
        fit,
        log_evidence,
        structure,
        law,
        notes,
        prescribed,
        violated_constraint=stored["violated_constraint"] and str(stored["violated_constraint"]),
        constraint_loss=float(stored["constraint_loss"]),
        log_prior=log_prior,
    )
    return Equation(evidence, candidate, probability, notes, release_probability)


def to_array(values: Any, *shape: int) -> Floats:
    return np.array(values, dtype=float).reshape(shape)


def to_positive_array(values: Any, *shape: int) -> Floats:
    if not ((numbers := to_array(values, *shape)) > 0).all():
        raise ValueError("a scale is not above zero")
    return numbers
