"""One formula for several groups of rows, each of whose parameters is shared or varies between groups."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.cursor import walk_sums
from probgram.expression.grouping import name_parameters
from probgram.expression.normalization import normalize_bracket
from probgram.expression.parameters import get_named_parameters, replace_parameter_values
from probgram.expression.printing import get_parameter_names
from probgram.expression.tree import BRACKET, NAMED_PARAMETER_MARK, Formula, Free
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.multistart import ParameterHints, fit_multistart
from probgram.fitting.random_starts import find_linear_parameters
from probgram.fitting.symmetry import find_symmetries
from probgram.inference.forward.base import (
    ROW_WISE,
    FitConfig,
    ForwardModel,
    Initialization,
    ModelFit,
    make_undefined_fit,
)
from probgram.inference.forward.pooling import PoolingSearch
from probgram.kernels.autodiff import BLOCK_SIZE

TIE_TOLERANCE = 0.05  # nats within which the first of a formula's parametrizations or optima is kept


@dataclass(frozen=True, eq=False)
class GroupedModel(ForwardModel):
    """Evaluates `within_group` with each row's own group's parameters."""

    within_group: ForwardModel = ROW_WISE
    varying: tuple[str, ...] | None = None  # the named parameters that differ, if the user chose them

    def get_dimensional_formula(self, formula: Formula) -> Formula:
        return self.within_group.get_dimensional_formula(formula)

    def fit_formula(
        self, evidence: MarginalLikelihood, formula: Formula, config: FitConfig, start: ModelFit | None
    ) -> ModelFit:
        if start and config.initialization is Initialization.REUSE:
            return start
        searches = [
            search for search in self._start_searches(evidence, formula, config, start) if search.best
        ]
        if not searches:
            return ModelFit(
                make_undefined_fit(evidence, self.within_group.expand_formula(formula)), -math.inf
            )
        for search in searches if config.explores_choices else ():
            search.improve_pooling(config.deadline)
        best = searches[0]
        for search in searches[1:]:
            if search.compute_log_evidence() > best.compute_log_evidence() + TIE_TOLERANCE:
                best = search
        fit, law, log_evidence = best.finish_fit(config.explores_choices and not config.deadline.has_expired)
        return ModelFit(
            fit,
            log_evidence,
            _get_structure(formula, searches[0]),
            law,
            best.describe_uncertain_pooling(),
            start.prescribed if start else frozenset(),
        )

    def _start_searches(
        self, evidence: MarginalLikelihood, formula: Formula, config: FitConfig, start: ModelFit | None
    ) -> Iterator[PoolingSearch]:
        is_user_formula = bool(config.hints or (start and start.is_user_formula))
        if config.hints:
            prescribed = self._prescribe_pooling(formula, formula, is_user_formula)
            yield from _start_from_separate_fits(evidence, formula, prescribed, config.hints)
        elif start and start.law:
            prescribed = self._prescribe_pooling(formula, start.law, is_user_formula)
            search = PoolingSearch(evidence, start.law, prescribed, config.max_steps)
            search.resume_from(start.fit)
            yield search
        else:
            likelihoods = evidence.likelihoods
            likelihood = likelihoods.get(config.first_likelihood or "") or next(iter(likelihoods.values()))
            expanded = start.fit.formula if start else self.within_group.expand_formula(formula)
            for parametrization in _generate_parametrizations(expanded):
                law = name_parameters(parametrization, evidence.data.names)
                prescribed = self._prescribe_pooling(formula, law, is_user_formula)
                search = PoolingSearch(evidence, law, prescribed, min_log_evidence=config.min_log_evidence)
                search.try_extremes(likelihood)
                yield search

    def _prescribe_pooling(self, formula: Formula, law: Formula, is_user_formula: bool) -> dict[str, bool]:
        """Say whether each parameter of `law` varies, for those that `varying` decides.

        It cannot refer to a generated parameter, nor to a standard curve that has none of its names.
        """
        if self.varying is None:
            return {}
        names = get_named_parameters(self.within_group.expand_formula(formula) if self.varying else law)
        if self.varying and not is_user_formula and names.keys().isdisjoint(self.varying):
            return {}
        return {name: name in self.varying for name in names}


def _start_from_separate_fits(
    evidence: MarginalLikelihood, law: Formula, prescribed: Mapping[str, bool], hints: ParameterHints
) -> Iterator[PoolingSearch]:
    """Start from the rows as one group, and from each group alone, since they may have little in common."""
    pooled_fits = fit_multistart(evidence, law, hints)
    if not pooled_fits:
        return
    pooled = evidence.combine_fits(pooled_fits)
    nonlinear_names = itertools.compress(get_named_parameters(law), ~find_linear_parameters(law))
    has_separate_fits = any(prescribed.get(name, True) for name in nonlinear_names)
    # Pooled rows cannot tell a rate from its mirror image, but it matters which of the two is to vary.
    images = find_symmetries(evidence, pooled).images if prescribed and np.isnan(hints.start).all() else ()
    for point in [pooled.parameters, *images]:
        search = PoolingSearch(
            evidence, replace_parameter_values(law, point), prescribed, bounds=hints.bounds
        )
        is_first = point is pooled.parameters
        group_values = (
            _fit_separate_groups(evidence, pooled, hints) if has_separate_fits and is_first else None
        )
        for likelihood in evidence.likelihoods.values():
            search.try_extremes(likelihood, group_values)
        yield search


def _fit_separate_groups(evidence: MarginalLikelihood, pooled: Fit, hints: ParameterHints) -> Floats:
    """Return values of shape (parameters, groups). A group with too few rows has those of `pooled`."""
    groups = evidence.data.groups
    assert groups
    start, group_values = hints.start, []
    for code in range(len(groups.labels)):
        rows, fits = np.flatnonzero(groups.codes == code), []
        if len(rows) > len(start):
            group = evidence.select_rows(rows[:: math.ceil(len(rows) / BLOCK_SIZE)])
            group = group.restrict_likelihoods(list(evidence.likelihoods)[:1])
            fits = fit_multistart(group, pooled.initial_formula, ParameterHints(start, hints.bounds))
        group_values.append((fits or [pooled])[0].parameters)
        if fits:
            start = group_values[-1]  # so that interchangeable terms keep their names across groups
    return np.array(group_values).T


def _generate_parametrizations(formula: Formula) -> Iterator[Formula]:
    """Yield a/(1 + b*x), then c/(d + x): groups may share a parameter of one form but not of the other."""
    yield formula
    if NAMED_PARAMETER_MARK in formula.key:
        return
    for cursor in walk_sums(formula):
        free_indices = [i for i, part in enumerate(cursor.terms) if type(part.coefficient) is Free]
        is_bracket = cursor.parent_factor and cursor.parent_factor.kind == BRACKET
        if not (cursor.parent_link and is_bracket and len(free_indices) == len(cursor.terms) - 1):
            continue
        parent, term_index, _, _ = cursor.parent_link
        for index in free_indices if type(parent.terms[term_index].coefficient) is Free else ():
            with contextlib.suppress(*UNDEFINED_ERRORS):
                yield normalize_bracket(cursor, index)


def _get_structure(formula: Formula, search: PoolingSearch) -> Formula | None:
    """Return a generated formula with its parameters' means over the groups. A user's formula has none."""
    if NAMED_PARAMETER_MARK in formula.key:
        return None
    columns = search.evidence.data.names
    if name_parameters(formula, columns) != search.law:
        return formula
    means = search.get_means()
    return replace_parameter_values(formula, [means[name] for name in get_parameter_names(formula, columns)])
