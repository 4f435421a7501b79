"""Conditions a scored formula on the constraints of its evidence."""

import math
from dataclasses import replace

from probgram.data.validation import MIN_ROW_COUNT
from probgram.expression.constructors import ONE, make_sum
from probgram.expression.grouping import update_shared_values
from probgram.fitting.constrained import condition_fit, satisfies_constraints
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.forward.base import FitConfig, ModelFit

MAX_GENERATED_STEPS = 4  # along the boundary, for a formula that an engine proposed


def apply_constraints(
    evidence: MarginalLikelihood, model_fit: ModelFit, config: FitConfig, is_provisional: bool
) -> ModelFit:
    """Restrict the parameters to the constraints, which `is_provisional` checks only on the coarse grid."""
    constraints = evidence.constraints
    if constraints is None or model_fit.fit.loss == math.inf:
        return model_fit
    grids = [constraints.coarse] + (
        [] if is_provisional else [constraints.get_dense_grid(model_fit.fit.formula)]
    )
    # Steps on the likelihood alone would undo the shrinkage of the groups' parameters.
    max_steps = 0 if model_fit.law else config.max_steps if config.hints else MAX_GENERATED_STEPS
    fit, log_factor, violated_index = condition_fit(evidence, model_fit.fit, grids, max_steps)
    conditioned = replace(model_fit, log_evidence=model_fit.log_evidence + log_factor)
    if violated_index is None:
        return conditioned
    if log_factor == -math.inf:
        fit = replace(fit, log_evidence=-math.inf, loss=math.inf)
    law = model_fit.law and update_shared_values(model_fit.law, fit.formula)
    violated = constraints.constraints[violated_index].text
    return replace(
        conditioned,
        fit=fit,
        law=law,
        violated_constraint=violated,
        constraint_loss=fit.loss - model_fit.fit.loss,
    )


def load_constraint_kernels(evidence: MarginalLikelihood) -> None:
    """Compile the kernels that check the constraints of `evidence`, or load them from the cache."""
    if evidence.constraints:
        rows = evidence.subsample_rows(MIN_ROW_COUNT)
        satisfies_constraints(rows, rows.fit_formula(make_sum([ONE])))
