"""Searches for the formula that fills the hole of a template.

Solving the template for its hole, row by row, gives a surrogate target. Each formula proposed for that is
then scored in the template on the real target.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
)
from probgram.expression.parameters import (
    get_named_parameters,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.multistart import fit_multistart
from probgram.fitting.residuals import is_exact
from probgram.inference.candidates import CandidateSet
from probgram.inference.forward.grouped import GroupedModel
from probgram.inference.forward.template import HOLE, TemplateModel
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.inference.surrogates.input_errors import make_calibrated_evidence
from probgram.inference.surrogates.proposals import (
    Proposer,
    replace_candidates,
    screen_then_rescore,
    select_proposals,
)
from probgram.inference.user_formulas import read_hints
from probgram.kernels.autodiff import COLUMN
from probgram.kernels.tape import TapeCompiler
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError

PASS_TIME_FRACTIONS = (0.5, 0.5, 0.9, 0.9)  # of the time left, for the search of each pass
START_COUNT = 10  # candidates that one pass gives the next
NEWTON_STEPS = 40


def apply_template(problem: Problem, text: str) -> Problem:
    """Return the problem whose formulas fill the hole of the template `text`."""
    model = TemplateModel.from_text(text, problem.data, problem.grammar.names, problem.grammar.functions)
    restricted = problem.replace_variables(model.inputs)
    if restricted is None:
        raise InputError("With your own grammar, write the hole as ? alone: the grammar names its variables.")
    outer = problem.forward_model
    forward_model = replace(outer, within_group=model) if isinstance(outer, GroupedModel) else model
    return replace(
        restricted, forward_model=forward_model, has_plain_prior=True
    )  # the template sets the scales


def search_in_template(
    search: Proposer, problem: Problem, starts: Sequence[Formula], deadline: Deadline
) -> InferenceResult:
    """Search a problem with a `TemplateModel`. `starts` are ignored, as their template may have differed."""
    return screen_then_rescore(partial(_run_passes, search), problem, deadline)


def _run_passes(search: Proposer, problem: Problem, deadline: Deadline) -> InferenceResult:
    """Each pass solves for the hole with the parameters and the noise of the last one's best candidate."""
    evidence = problem.evidence
    assert isinstance(problem.forward_model, TemplateModel)
    model, constant_filling = _fit_constant_filling(problem.forward_model, evidence)
    hole_values, data = np.full(len(problem.data), constant_filling), make_calibrated_evidence(evidence).data
    candidates = CandidateSet(evidence)
    for time_fraction in PASS_TIME_FRACTIONS:
        surrogate = problem.make_surrogate(_solve_for_hole(model, data, hole_values))
        starts = [candidate.formula for candidate in candidates[:START_COUNT]]
        result = search(surrogate, starts, deadline.take_fraction(time_fraction))
        previous_key = candidates.best.key if candidates else None
        proposals = [proposal.formula for proposal in select_proposals(result.candidates)]
        candidates = _add_fillings(
            replace(problem, forward_model=model), model, candidates, proposals, deadline
        )
        fit, values = candidates.best.fit, get_named_parameters(model.template)
        if candidates.best.key == previous_key or deadline.has_expired or (is_exact(fit) and not values):
            break
        model = _update_template(model, values | get_named_parameters(fit.formula))
        hole_values = np.nan_to_num(
            evidence.compute_predictions(candidates.best.formula), nan=constant_filling
        )
        noise_levels = fit.sigma / fit.likelihood.compute_row_weights(evidence.get_fitted_values(fit))
        data = replace(data, sigma=noise_levels, sample_weight=None)
    return replace_candidates(result, candidates)


def _add_fillings(
    problem: Problem,
    model: TemplateModel,
    candidates: CandidateSet,
    proposals: list[Formula],
    deadline: Deadline,
) -> CandidateSet:
    scored = list(candidates)
    for filling in (form for proposal in proposals for form in _generate_fillings(proposal, model.template)):
        if deadline.has_expired and any(candidate.score > -np.inf for candidate in scored):
            break
        with contextlib.suppress(*UNDEFINED_ERRORS):
            scored.append(problem.score(filling))
    candidates = CandidateSet(problem.evidence).merge(scored)
    if not candidates:
        raise InputError("No filling was found for which the template is defined on every row.")
    return candidates


def _generate_fillings(proposal: Formula, template: Formula) -> Iterator[Formula]:
    """Yield the proposal, and it without a scale or an offset that the template's parameters may supply."""
    yield proposal
    varying_terms = [part for part in proposal.terms if part.factors]
    for terms in (proposal.terms, varying_terms) if varying_terms and get_parameter_values(template) else ():
        yield make_sum(terms)
        with contextlib.suppress(*UNDEFINED_ERRORS):
            inverse_scale = make_power(make_sum([make_term(float(terms[0].coefficient))]), -1.0)
            yield make_sum(
                [make_term(1.0, terms[0].factors), *(make_product(part, inverse_scale) for part in terms[1:])]
            )


def _update_template(model: TemplateModel, values: dict[str, float]) -> TemplateModel:
    template = replace_parameter_values(
        model.template, [values[name] for name in get_named_parameters(model.template)]
    )
    return replace(model, template=template)


def _fit_constant_filling(model: TemplateModel, evidence: MarginalLikelihood) -> tuple[TemplateModel, float]:
    """Fit the template's parameters together with a single value for its hole."""
    formula = model.expand_formula(make_sum([make_term(1.0, [make_named_parameter(HOLE)])]))
    fits = fit_multistart(evidence, formula, read_hints([formula], None, None)[0])
    if not fits:
        return model, 1.0
    fitted = get_named_parameters(evidence.combine_fits(fits).formula)
    # A zero would hide the hole from the rest of the template.
    values = {name: fitted.get(name) or 1.0 for name in (*get_named_parameters(model.template), HOLE)}
    return _update_template(model, values), values[HOLE]


def _solve_for_hole(model: TemplateModel, data: Dataset, values: Floats) -> Dataset:
    """Find the hole's value that gives each row's target, by damped Newton steps from `values`."""
    compiler = TapeCompiler((*data.names, HOLE))
    hole_node = int(
        np.flatnonzero((compiler.compile_tape(model.template) == (COLUMN, len(data.names))).all(axis=1))[0]
    )

    def linearize_template(hole_values: Floats) -> tuple[Floats, Floats]:
        trace = compiler.differentiate_formula(model.template, np.vstack([data.x, hole_values]))
        return data.y - trace.value[-1], trace.adjoint[hole_node]

    residuals, slopes = first_residuals, first_slopes = linearize_template(values)
    step_sizes = np.ones(len(data))
    for _ in range(NEWTON_STEPS):
        trial = values + step_sizes * residuals / slopes
        trial_residuals, trial_slopes = linearize_template(trial)
        is_better = np.abs(trial_residuals) < np.abs(residuals)
        values, residuals, slopes = np.where(
            is_better, [trial, trial_residuals, trial_slopes], [values, residuals, slopes]
        )
        step_sizes = np.where(is_better, np.minimum(4 * step_sizes, 1.0), step_sizes / 4)
    tolerance = 1e-6 * np.abs(first_residuals) + 1e-12 * np.abs(data.y)
    is_solved = (np.abs(residuals) <= tolerance) & (slopes != 0) & np.isfinite(values)
    noise_factors = 1 / np.abs(np.where(first_slopes != 0, first_slopes, slopes))
    if data.relative_sigma is not None:
        is_solved &= np.isfinite(data.relative_sigma * noise_factors)
    if is_solved.sum() < 2:
        raise InputError("No value in the template's hole gives the target. Check the template.")
    x = data.x[[data.names.index(name) for name in model.inputs]]
    units = data.units and {name: data.units[name] for name in model.inputs}
    rows = np.flatnonzero(is_solved)
    noise = data.select_rows(rows).rescale_noise(noise_factors[rows])
    return replace(Dataset(model.inputs, x, values, HOLE, units=units).select_rows(rows), **noise)
