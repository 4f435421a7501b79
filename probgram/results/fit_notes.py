"""What a user should know about the fit of their own formula."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches

from probgram.data.naming import index_by_short_name
from probgram.data.units import to_dimension_vectors
from probgram.diagnostics.parameters import find_undetermined_parameters
from probgram.export.messages import join_words
from probgram.expression.dimensions import infer_dimensions
from probgram.expression.grouping import index_group_parameters
from probgram.expression.parameters import get_named_parameters, get_named_priors, replace_parameter_values
from probgram.expression.printing import format_decimal, get_parameter_names
from probgram.expression.rounding import format_percent
from probgram.fitting.modes import LOSS_TOLERANCE
from probgram.fitting.symmetry import RELATIVE_TOLERANCE, find_compensated_swaps, find_symmetries
from probgram.fitting.truncation import find_truncation
from probgram.inference.problem import Candidate
from probgram.kernels.autodiff import BLOCK_SIZE
from probgram.results.equation import Equation
from probgram.results.posterior import Posterior

MIN_REPORTED_ODDS = 0.05  # of another optimum's posterior mass, against the reported one's
MAX_REPORTED_COUNT = 3
REPORTED_DIGITS = 4
MIN_TYPO_SIMILARITY = 0.75  # difflib's ratio: one wrong letter in four
_ORDINARY_CONSTANT = re.compile(r"..?|.\d+|.+_.|.+0")  # such as a, Km, c12, k_a and dose0


def describe_fit_problems(equation: Equation) -> Iterator[str]:
    fit, data = equation.fit, equation.evidence.data
    values = get_named_parameters(equation.formula)
    if bounded := [name for name, limits in (fit.bounds or {}).items() if values[name] in limits]:
        truncation = find_truncation(equation.evidence, fit)
        excess = (
            f" Without bounds, the best fit is about {truncation.excess:.1f} standard errors away."
            if truncation
            else ""
        )
        yield f"At a bound: {join_words(bounded)}. The errors are one-sided there.{excess}"
    if math.isfinite(fit.log_evidence):
        yield from (_describe_law_images if equation.candidate.law else _describe_other_optima)(equation)
    if equation.log_evidence == -math.inf:
        yield "The curve has a pole between the rows, where the data show none. Bounds can keep it out."
    if undetermined := list(itertools.compress(values, find_undetermined_parameters(fit))):
        names = join_words(sorted(undetermined))
        yield f"The data do not determine {names}: other values give the same curve."
    if not fit.degrees_of_freedom and not fit.likelihood.has_fixed_sigma:
        yield "There are as many constants as rows, so nothing tests the formula or shows the noise."
    if data.units and data.target in data.units:
        vectors = to_dimension_vectors(data.units)
        if not infer_dimensions(equation.law, vectors, vectors[data.target]).is_consistent:
            yield "The formula's units do not balance, whatever the units of its constants."


def _describe_other_optima(equation: Equation) -> Iterator[str]:
    """Describe the optima that compete with the reported one, apart from its trivial images."""
    fit, evidence = equation.fit, equation.evidence
    points = [each.parameters for each in fit.other_optima if each.log_odds > math.log(MIN_REPORTED_ODDS)]
    points = [*find_symmetries(evidence, fit).alternatives, *points]
    for point in points[:MAX_REPORTED_COUNT]:
        other = evidence.fit_with_likelihood(fit.likelihood, replace_parameter_values(fit.formula, point), 0)
        values = dict(zip(get_parameter_names(fit.formula, evidence.data.names), point, strict=True))
        changes = [
            f"{name} = {format_decimal(values[name], REPORTED_DIGITS)}"
            for name, estimate in equation.constants.items()
            if abs(values[name] - estimate.value) > min(estimate.error, abs(estimate.value) / 100)
        ]
        gap = other.loss - fit.loss
        quality = "equally well" if abs(gap) < LOSS_TOLERANCE else "almost as well" if gap > 0 else "better"
        if changes:
            yield f"Another optimum fits {quality}: {join_words(changes)}. Choose one with bounds."


def _describe_law_images(equation: Equation) -> Iterator[str]:
    """Describe the symmetries of a grouped law, at its shared values and its means over the groups."""
    law, data = equation.law, equation.evidence.data
    assert data.groups
    pooled = equation.evidence.replace_data(data.drop_groups()).subsample_rows(BLOCK_SIZE)
    fit = pooled.fit_with_likelihood(pooled.likelihoods[equation.fit.likelihood.name], law, 0)
    if not math.isfinite(fit.loss):
        return
    indices = index_group_parameters(law, equation.fit.initial_formula, data.groups.labels)[:, 0]
    values, bounds = get_named_parameters(law), equation.fit.bound_array[:, indices]
    for point in find_compensated_swaps(pooled, fit, bounds)[:MAX_REPORTED_COUNT]:
        changes = sorted(
            f"{name} = {format_decimal(other, REPORTED_DIGITS)}"
            for (name, value), other in zip(values.items(), point.tolist(), strict=True)
            if not math.isclose(other, value, rel_tol=RELATIVE_TOLERANCE)
        )
        yield f"Other values give the same average curve: {join_words(changes)}. Choose one set with bounds."


def describe_likely_typos(equation: Equation, columns: Collection[str]) -> Iterator[str]:
    """Describe the parameters that were probably meant as something else."""
    data = equation.evidence.data
    columns_by_name = index_by_short_name(name for name in columns if name != data.target)
    used = data.get_column_names(equation.law.variables) | set(
        data.groups.column_names if data.groups else ()
    )
    unused_by_name = {name: column for name, column in columns_by_name.items() if column not in used}
    for name, prior in zip(get_named_parameters(equation.law), get_named_priors(equation.law), strict=True):
        if prior and prior.curve_title:  # the user did not type the names in a standard curve
            continue
        is_undetermined = name in equation.constants and math.isinf(equation.constants[name].error)
        if column := find_similar_column(name, columns_by_name if is_undetermined else unused_by_name):
            yield f"{name!r} was fitted as a constant. Did you mean the column {column!r}?"
    bases = [str(factor.args[0]) for factor in equation.law.iter_factors() if factor.function == "pow"]
    if "e" in bases and "e" not in columns:
        yield "'e' was fitted as a constant. For a power of Euler's number, write exp(...)."


def find_similar_column(parameter: str, columns_by_name: Mapping[str, str]) -> str | None:
    """Find the column whose name `parameter` equals but for case and unit, abbreviates, or misspells."""
    name = parameter.lower()
    if name in columns_by_name or _ORDINARY_CONSTANT.fullmatch(name):
        return columns_by_name.get(name)
    # A column's name with an affix, such as dose50 or tempmax, is a constant's usual name.
    candidates = [each for each in columns_by_name if each not in name or len(name) == len(each) + 1]
    matches = get_close_matches(name, candidates, 1, MIN_TYPO_SIMILARITY)
    matches += [each for each in candidates if each.startswith(name)]
    return columns_by_name[matches[0]] if matches else None


def describe_included_ranks(posterior: Posterior, included: Iterable[Candidate]) -> Iterator[str]:
    keys = {candidate.fit.initial_formula.key for candidate in included}
    for position, equation in enumerate(posterior, 1):
        if equation.fit.initial_formula.key in keys:
            probability = format_percent(equation.probability)
            yield f"Your {equation.form} is number {position} of {len(posterior)}, with {probability}."
