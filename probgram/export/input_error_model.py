"""The likelihood of the fitted rows under `x_sigma`, for NumPyro."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro
from numpyro import distributions

from probgram.data.dataset import Dataset
from probgram.expression.printing import choose_unused_name, get_parameter_names
from probgram.expression.tree import Formula
from probgram.fitting.input_quadrature import InputQuadrature
from probgram.kernels.tape import TapeCompiler
from probgram.model.likelihoods.base import Likelihood


def make_marginal_distribution(
    data: Dataset,
    formula: Formula,
    predict_rows: Callable[[Any], Any],
    likelihood: Likelihood,
    level: Any,
) -> distributions.Distribution:
    """Return the distribution of y with the true inputs integrated out, and sample their population."""
    quadrature = InputQuadrature(data, TapeCompiler(data.names), formula)
    reserved_sites = get_parameter_names(formula, data.names)
    values = predict_rows(quadrature.x.T)
    means = quadrature.compute_means(values)
    variances, loadings = quadrature.compute_spreads(values, likelihood.compute_row_weights(means))
    matrix = jnp.vstack(loadings)
    prior = distributions.Normal().expand([len(matrix)]).to_event(1)
    coordinates = numpyro.sample(choose_unused_name("input_population", reserved_sites), prior)
    totals = level**2 + sum(variances)
    if likelihood.has_level:  # Jeffreys' prior; a log-uniform one would have most of its mass near zero
        log_ratio = jnp.log(jnp.mean((level**2 / totals) ** 2)) / 2
        numpyro.factor(choose_unused_name("noise_prior", reserved_sites), log_ratio)
    return likelihood.to_numpyro(means + coordinates @ matrix, jnp.sqrt(totals))
