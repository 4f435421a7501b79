"""Formulas in t - origin, for a column t that lies far from zero, such as years or Unix times."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from probgram.data.dataset import Dataset
from probgram.expression.constructors import make_sum, make_term, make_variable
from probgram.expression.definitions import substitute_variables
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.forward.base import FitConfig, ForwardModel, ModelFit

MAX_RELATIVE_RANGE = 0.1  # a column's range over its least magnitude, below which it gets an origin
ORIGIN_PRIOR_ODDS = 0.05  # of a formula in t - origin, against the same formula in t

_shifted_evidences: WeakKeyDictionary[MarginalLikelihood, tuple[ForwardModel, MarginalLikelihood]] = (
    WeakKeyDictionary()
)


def find_origins(data: Dataset) -> dict[str, float]:
    """Find each narrow column's minimum, rounded down to the decimals that its range calls for."""
    origins = {}
    for name, column in zip(data.input_names, data.x, strict=False):
        low, high = float(column.min()), float(column.max())
        is_narrow = high - low < MAX_RELATIVE_RANGE * min(abs(low), abs(high))
        if is_narrow and not np.isin(column, (low, high)).all():
            decimals = max(1 - math.floor(math.log10(high - low)), 0)
            origin = round(low, decimals)
            origins[name] = origin if origin <= low else round(origin - 10.0**-decimals, decimals)
    return origins


@dataclass(frozen=True, eq=False)
class ShiftedModel(ForwardModel):
    """Evaluates the formula on columns from which `origins` are subtracted."""

    origins: Mapping[str, float]

    def expand_formula(self, formula: Formula) -> Formula:
        differences = {
            name: make_sum([make_term(1.0, [make_variable(name)]), make_term(-origin)])
            for name, origin in self.origins.items()
        }
        return substitute_variables(formula, differences)

    def compute_log_prior_odds(self, formula: Formula) -> float:
        return len(formula.variables & self.origins.keys()) * math.log(ORIGIN_PRIOR_ODDS)

    def transform_evidence(self, evidence: MarginalLikelihood) -> MarginalLikelihood:
        model, shifted = _shifted_evidences.get(evidence, (None, evidence))
        if model is not self:
            data = evidence.data
            origins = np.array([[self.origins.get(name, 0.0)] for name in data.names])
            shifted = evidence.replace_data(replace(data, x=data.x - origins)).restrict_likelihoods(
                evidence.likelihoods
            )
            shifted.constraints = evidence.constraints and evidence.constraints.shift_origins(self.origins)
            _shifted_evidences[evidence] = self, shifted
        return shifted

    def fit_formula(
        self, evidence: MarginalLikelihood, formula: Formula, config: FitConfig, start: ModelFit | None
    ) -> ModelFit:
        shifted = super().fit_formula(self.transform_evidence(evidence), formula, config, start)
        likelihood = evidence.likelihoods[shifted.fit.likelihood.name]
        if formula.variables.isdisjoint(self.origins):
            likelihood = shifted.fit.likelihood if evidence.data.true_inputs else likelihood
            return replace(shifted, fit=replace(shifted.fit, likelihood=likelihood))
        # Expansion can reorder the parameters, so their covariance is computed again.
        fit = evidence.fit_with_likelihood(likelihood, self.expand_formula(shifted.formula), max_steps=0)
        return replace(shifted, fit=fit, structure=shifted.formula)
