"""The noise about a fitted trajectory: its levels, and its quantiles for a new observation."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.diagnostics.noise import ONE_SIGMA_QUANTILES
from probgram.expression.printing import quote_name
from probgram.fitting.estimate import Estimate
from probgram.model.likelihoods.base import Likelihood
from probgram.model.likelihoods.counts import CountLikelihood
from probgram.model.likelihoods.dispersed import DispersedLikelihood
from probgram.ode.noise import Block
from probgram.ode.results.uncertainty import Uncertainty


@dataclass(frozen=True)
class SystemNoise:
    """The noise of a system's observations. `str(noise)` describes it.

    Attributes
    ----------
    kind : str
        The most probable value of `noise=`.
    sigmas : dict of str to Estimate
        The level of each observed state: in its unit, or a fraction of the value for relative and mixed
        noise. For given error bars it is their median, and for negative binomial counts the dispersion.
    """

    kind: str
    sigmas: dict[str, Estimate]
    description: str = field(repr=False)

    def __str__(self) -> str:
        return self.description


def estimate_system_noise(uncertainty: Uncertainty) -> SystemNoise:
    fit, sigmas, descriptions = uncertainty.fit, {}, {}
    for block, sigma in zip(fit.noise.blocks, fit.sigmas, strict=True):
        for name in block.states:
            likelihood = _make_row_likelihood(block, fit.system.states, name)
            if likelihood.has_level:
                sigmas[name] = _estimate_level(block, sigma, uncertainty)
            else:
                sigmas[name] = Estimate(1 / likelihood.weights.item(), 0.0)
            descriptions[name] = likelihood.describe(sigmas[name]).replace("the formula", "the state")
    if len(distinct := set(descriptions.values())) == 1:
        return SystemNoise(fit.noise.name, sigmas, distinct.pop())
    description = "; ".join(f"for {quote_name(name)}, {text}" for name, text in descriptions.items())
    return SystemNoise(fit.noise.name, sigmas, description)


def _estimate_level(block: Block, sigma: float, uncertainty: Uncertainty) -> Estimate:
    """For normal noise, sigma² is s² n / chi²(n), where n is the block's share of the degrees of freedom."""
    likelihood = block.likelihood
    count = uncertainty.residual_fraction * len(block.y) * likelihood.sigma_information
    if not count:
        return Estimate(sigma * likelihood.sigma_unit, math.inf)
    sigma *= uncertainty.sigma_factor
    quantile_function = partial(_compute_level_quantiles, likelihood, sigma, count)
    low, high = quantile_function(np.array(ONE_SIGMA_QUANTILES))
    value = float(_convert_levels(likelihood, np.array(sigma)))
    return Estimate(value, float(high - low) / 2, quantile_function=quantile_function)


def _compute_level_quantiles(
    likelihood: Likelihood, sigma: float, count: float, probabilities: Floats
) -> Floats:
    return _convert_levels(likelihood, sigma * np.sqrt(count / special.chdtri(count, probabilities)))


def _convert_levels(likelihood: Likelihood, levels: Floats) -> Floats:
    if isinstance(likelihood, DispersedLikelihood):
        return likelihood.compute_dispersion(levels.clip(*likelihood.level_bounds))
    return levels * likelihood.sigma_unit


def find_state_noise(uncertainty: Uncertainty, name: str) -> tuple[Likelihood, float] | None:
    """Return the likelihood of a new observation of the state, and the fit's level. None if unobserved."""
    fit = uncertainty.fit
    for block, sigma in zip(fit.noise.blocks, fit.sigmas, strict=True):
        if name in block.states:
            return _make_row_likelihood(block, fit.system.states, name), sigma
    return None


def _make_row_likelihood(block: Block, states: tuple[str, ...], name: str) -> Likelihood:
    """Return the likelihood of the state's typical row, which broadcasts to any rows."""
    likelihood = block.likelihood
    if isinstance(likelihood, CountLikelihood):
        return likelihood.replace_denominators(np.ones(1))
    weights = likelihood.weights[block.cells % len(states) == states.index(name)]
    return replace(likelihood, weights=1 / np.median(1 / weights, keepdims=True))
