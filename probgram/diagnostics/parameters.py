"""An equation's parameters by name, with their errors, correlations and units."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import special
lazy import pandas

from probgram.data.columns import Floats
from probgram.data.units import format_unit, parse_unit, to_exponent_vectors
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.fixed_numbers import compute_errors
from probgram.diagnostics.mixture import Mixture
from probgram.diagnostics.parameter_sample import NULL_SPACE_TOLERANCE, ParameterSample, sample_equation
from probgram.diagnostics.predictive_draws import (
    get_student_degrees_of_freedom,
    measure_boundary_error,
    sample_parameters,
)
from probgram.expression.dimensions import find_absolute_parameters, infer_dimensions
from probgram.expression.printing import get_parameter_names
from probgram.fitting.estimate import Estimate
from probgram.fitting.fit import Fit
from probgram.fitting.truncation import find_truncation

CORRELATION_TOLERANCE = 1e-9  # smaller correlations are rounding errors, as between two groups' parameters


def make_estimates(equation: FittedFormula) -> dict[str, Estimate]:
    """Return each parameter's value, standard error and unit."""
    fit = equation.fit
    values = fit.parameters.tolist()
    truncation = find_truncation(equation.evidence, fit)
    error_ratios = truncation.compute_error_ratios() if truncation else 1.0
    errors = np.where(
        find_undetermined_parameters(fit), np.inf, compute_errors(equation) * error_ratios
    ).tolist()
    if fit.is_on_boundary:
        errors = list(map(measure_boundary_error, _draw_deviations(equation), errors, strict=True))
    unit_texts = equation.evidence.data.units
    units = {} if unit_texts is None else _infer_units(equation, unit_texts)
    indices = _sort_parameters(equation)
    posterior = _ParameterPosterior(equation)
    return {
        name: Estimate(
            values[i],
            errors[i],
            unit=units.get(name),
            quantile_function=partial(posterior.compute_quantiles, name, i, errors[i]),
        )
        for name, i in indices.items()
    }


@dataclass(eq=False)
class _ParameterPosterior:
    """The marginal posteriors of an equation's parameters. Nothing is drawn until one is requested."""

    equation: FittedFormula

    @cached_property
    def _samples(self) -> list[ParameterSample]:
        return sample_equation(self.equation)

    def compute_quantiles(self, name: str, index: int, error: float, probabilities: Floats) -> Floats:
        equation, fit = self.equation, self.equation.fit
        low, high = fit.bound_array[:, index]
        if not error < math.inf:
            return np.where(probabilities < 0.5, low, high)
        if not equation.release_probability and sample_parameters(equation.evidence, fit, 1.0) is None:
            scores = special.stdtrit(get_student_degrees_of_freedom(fit), probabilities)
            return np.clip(fit.parameters[index] + error * scores, low, high)
        components = [sample.make_component(sample.get_values(name)) for sample in self._samples]
        return Mixture.from_components(components, (low, high)).compute_quantiles(probabilities)


def find_undetermined_parameters(fit: Fit) -> NDArray[np.bool_]:
    """Mark the parameters that can change, alone or together, without changing the predictions."""
    null_space = fit.decompose_jacobian()[2][:, : len(fit.parameters) - fit.rank]
    return np.abs(null_space).max(axis=1, initial=0.0) > NULL_SPACE_TOLERANCE


def make_correlation_frame(equation: FittedFormula) -> pandas.DataFrame:
    """Return the correlation matrix of the parameters."""
    indices = _sort_parameters(equation)
    order = list(indices.values())
    return pandas.DataFrame(
        _compute_correlations(equation)[np.ix_(order, order)], list(indices), list(indices)
    )


def list_correlated_pairs(equation: FittedFormula) -> list[tuple[str, str, float]]:
    """List the pairs of determined parameters that are correlated, with their correlations."""
    is_undetermined = find_undetermined_parameters(equation.fit)
    matrix = _compute_correlations(equation)
    indices = {name: i for name, i in _sort_parameters(equation).items() if not is_undetermined[i]}
    pairs = [(a, b, float(matrix[indices[a], indices[b]])) for a, b in itertools.combinations(indices, 2)]
    return [pair for pair in pairs if abs(pair[2]) > CORRELATION_TOLERANCE]


def _draw_deviations(equation: FittedFormula) -> Floats:
    """Return the draws less the fitted parameters, with a row for each parameter."""
    draws = sample_parameters(equation.evidence, equation.fit, 1.0, is_required=True)
    assert draws
    return (draws.parameters - equation.fit.parameters).T


def _compute_correlations(equation: FittedFormula) -> Floats:
    if not equation.fit.is_on_boundary:
        return equation.fit.correlations
    deviations = _draw_deviations(equation)
    errors = np.array(list(map(measure_boundary_error, deviations, equation.fit.errors, strict=True)))
    scores = deviations / np.where(errors > 0, errors, np.inf)[:, None]
    return np.where(np.eye(len(errors)), 1.0, scores @ scores.T / scores.shape[1])


def _sort_parameters(equation: FittedFormula) -> dict[str, int]:
    """Map names to vector indices in display order: c2 before c10, and groups in the table's order."""
    data = equation.evidence.data
    group_codes = {f"{label}]": code for code, label in enumerate(data.groups.labels if data.groups else ())}

    def get_sort_key(name: str) -> tuple[int, str, int]:
        stem, _, suffix = name.partition("[")
        return len(stem), stem, group_codes.get(suffix, -1)

    indices = {name: index for index, name in enumerate(get_parameter_names(equation.formula, data.names))}
    return {name: indices[name] for name in sorted(indices, key=get_sort_key)}


def infer_exponents(
    equation: FittedFormula, unit_texts: Mapping[str, str]
) -> tuple[list[str], dict[str, Floats]]:
    """Return the unit symbols of the columns, and their exponents in each column and each parameter.

    `[y]` is the symbol of a target without a unit.
    """
    data = equation.evidence.data
    symbols: dict[str, Mapping[str, float]] = {name: {} for name in data.names}
    symbols[data.target] = {f"[{data.target}]": 1.0}
    symbols |= {name: parse_unit(text).symbols for name, text in unit_texts.items()}
    basis, vectors = to_exponent_vectors(symbols)
    dimensions = infer_dimensions(equation.formula, vectors, vectors[data.target]).parameter_dimensions
    names = get_parameter_names(equation.formula, data.names)
    return basis, vectors | dict(zip(names, dimensions, strict=True))


def _infer_units(equation: FittedFormula, unit_texts: Mapping[str, str]) -> dict[str, str]:
    """Express each parameter's unit in those of the columns."""
    data = equation.evidence.data
    column_units = {name: parse_unit(text) for name, text in unit_texts.items()}
    basis, exponents = infer_exponents(equation, unit_texts)
    units = {
        name: format_unit(dict(zip(basis, exponents[name].tolist(), strict=True)))
        for name in get_parameter_names(equation.formula, data.names)
    }
    # Those are units of differences, such as Δ°C and dB. The target's scale has precedence.
    law_names = get_parameter_names(equation.law, data.names)
    for column in reversed([*data.names, data.target]):
        unit = column_units.get(column)
        if unit and unit.absolute_text:
            columns = {name for name, one in column_units.items() if one.absolute_text == unit.absolute_text}
            is_absolute = find_absolute_parameters(equation.law, columns, data.target in columns)
            absolute_names = set(itertools.compress(law_names, is_absolute))
            difference_text = format_unit(unit.symbols)
            for name, text in units.items():
                if text == difference_text and {name, name.partition("[")[0]} & absolute_names:
                    units[name] = unit.absolute_text
    return units
