"""Turns a law's values in each group into a fit of one formula over the groups' indicator columns."""

from dataclasses import replace

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.grouping import expand_group_parameters, index_group_parameters
from probgram.expression.parameters import get_named_parameters, replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.bounded_solver import BoundedSolver
from probgram.fitting.fit import Fit
from probgram.fitting.group_noise import GroupNoise
from probgram.fitting.group_solver import GroupMode
from probgram.fitting.grouped_fit import GroupedFit, Spread
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.random_starts import find_linear_parameters
from probgram.fitting.truncation import apply_bounds
from probgram.model.likelihoods.base import Likelihood


class GroupExpansion:
    """Each method returns the fit, and the law with a typical value for each varying parameter."""

    def __init__(self, evidence: MarginalLikelihood, law: Formula, bounds: Floats, mode: GroupMode) -> None:
        groups = evidence.data.groups
        assert groups
        self._evidence, self._law, self._mode = evidence, law, mode
        values, spreads, is_logarithmic = mode.parameters
        self._spreads = {
            name: Spread(float(spread), bool(flag))
            for name, spread, flag in zip(get_named_parameters(law), spreads, is_logarithmic, strict=True)
            if spread
        }
        indicators = dict(zip(groups.labels, groups.indicator_names, strict=True))
        self._formula = expand_group_parameters(law, self._spreads, indicators)
        indices = self._indices = index_group_parameters(law, self._formula, groups.labels)
        self._law_indices = np.empty(indices.max(initial=-1) + 1, np.intp)
        self._law_indices[indices] = np.arange(len(indices))[:, None]
        self._parameters = np.empty(len(self._law_indices))
        self._parameters[indices] = values[:, :-1]
        self._bounds = bounds[:, self._law_indices]

    def make_shrunk_fit(self, likelihood: Likelihood, noise: GroupNoise | None) -> tuple[Fit, Formula]:
        """Keep the mode's values. The typical ones are the populations' means."""
        formula = replace_parameter_values(self._formula, self._parameters)
        fit = self._evidence.fit_with_likelihood(likelihood, formula, max_steps=0)
        if fit.rank:  # which is not computed for a formula that has a hidden pole
            fit = replace(fit, log_evidence=self._mode.log_evidence)
        law = replace_parameter_values(self._law, self._mode.parameters.values[:, -1])
        grouped = GroupedFit.from_fit(
            apply_bounds(self._evidence, fit, self._bounds),
            law=law,
            spreads=self._spreads,
            effective_rank=float(np.nan_to_num(self._mode.effective_ranks.sum())),
            group_noise=noise,
        )
        return grouped.add_population_precision(self._evidence.data), law

    def maximize_likelihood(
        self, likelihood: Likelihood, noise: GroupNoise | None, max_steps: int, tolerance: float
    ) -> tuple[Fit, Formula]:
        """Fit each group's values without shrinkage. The typical ones are the medians."""
        is_linear = find_linear_parameters(self._law)[self._law_indices]
        solver = BoundedSolver(self._evidence, self._formula, self._bounds, is_linear)
        fit = solver.fit_from_start(self._evidence, likelihood, self._parameters, max_steps, tolerance)
        law = replace_parameter_values(self._law, np.median(fit.parameters[self._indices], axis=1))
        if noise:
            fit = GroupedFit.from_fit(fit, law=law, spreads={}, effective_rank=fit.rank, group_noise=noise)
        return fit, law
