"""A population's law as the fit of a group that was not measured."""

from dataclasses import dataclass, replace

import numpy as np

from probgram.fitting.grouped_fit import GroupedFit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.population_draws import LinearizedPopulation, get_population_draws
from probgram.fitting.posterior_draws import Draws
from probgram.runtime.seeds import make_rng


@dataclass(eq=False, kw_only=True)
class NewGroupFit(GroupedFit):
    """Its parameters are the means of `source`, and their errors include the spreads between groups."""

    source: GroupedFit


def sample_new_group(evidence: MarginalLikelihood, fit: NewGroupFit) -> Draws:
    draws = get_population_draws(evidence, fit.source)
    order = make_rng(0).permutation(len(draws.sigma))  # callers add noise from the same quasi-random sequence
    return Draws(draws.new_values[order], draws.sigma[order])


@np.errstate(all="ignore")
def make_new_group_fit(evidence: MarginalLikelihood, fit: GroupedFit) -> NewGroupFit:
    model = LinearizedPopulation(evidence, fit)
    means, sigma = model.mode.values[:, -1].copy(), fit.unbiased_sigma
    covariance = model.solve_systems(np.ones(len(means)), sigma, np.zeros(model.mode.values.shape))[4]
    slopes = np.where(model.mode.is_logarithmic, means, model.prior.units)
    precision = np.linalg.pinv(np.nan_to_num(covariance + np.diag(model.spreads**2)), rcond=0.0)
    law_fit = replace(
        fit,
        initial_formula=fit.law,
        rank=len(means),
        parameters=means,
        parameter_units=np.abs(slopes),
        normal_matrix=precision * np.sign(np.outer(slopes, slopes)) * sigma**2 / fit.likelihood.information,
        bounds=None,
        is_on_boundary=False,  # constraints that bind a fitted group do not pin the population
    )
    effective_rank = fit.likelihood.measured_row_count - fit.degrees_of_freedom
    return NewGroupFit.from_fit(
        law_fit,
        law=fit.law,
        spreads={},
        effective_rank=effective_rank,
        group_noise=fit.group_noise,
        source=fit,
    )
