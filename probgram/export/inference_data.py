"""Draws from a posterior, or from one equation, as an ArviZ DataTree."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
lazy import arviz

from probgram.diagnostics.noise import Noise, fit_each_likelihood
from probgram.diagnostics.predictive_draws import draw_within_constraints, is_restricted
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.printing import choose_unused_name
from probgram.fitting.fit import Fit
from probgram.fitting.input_quadrature import compute_expected_responses
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws, draw_posterior
from probgram.inference.chains import Chains
from probgram.model.likelihoods.counts import CountLikelihood
from probgram.model.likelihoods.dispersed import DISPERSION_NAME, DispersedLikelihood
from probgram.model.likelihoods.propagated import PropagatedLikelihood, draw_own_levels, get_own_likelihood
from probgram.runtime.caches import silence_matplotlib
from probgram.runtime.errors import InputError, check_counts
from probgram.runtime.seeds import Seed, make_rng, resolve_seed
lazy from probgram.export.nuts import WhiteningTransform, run_nuts
lazy from probgram.export.population_model import PopulationModel, make_model
lazy from probgram.export.population_nuts import run_population_nuts

DEFAULT_CHAINS = 4
DEFAULT_DRAWS = 1000  # per chain
MIN_DEFAULT_DRAWS = 25  # per chain, on a long table
DEFAULT_MAX_CELLS = 10**7  # draws times rows, in each of two arrays; it lowers the default
MAX_CELLS = 2 * 10**8  # likewise, for an explicit `draws`
# Dimensions and coordinates of the result, and those that ArviZ's statistics and plots add to it.
RESERVED_NAMES = {"chain", "draw", "row", "input", "trials", "exposure"}
RESERVED_NAMES |= {"ci_bound", "column", "kwarg", "model", "plot_axis", "sample", "summary"}

type Variables = dict[str, NDArray[Any]]


class FittedEquation(Protocol):
    @property
    def evidence(self) -> MarginalLikelihood: ...
    @property
    def fit(self) -> Fit: ...
    @property
    def constants(self) -> Iterable[str]: ...


class EquationPosterior(Protocol):
    @property
    def chains(self) -> Chains | None: ...
    @property
    def noise(self) -> Noise: ...
    def __getitem__(self, index: int) -> Any: ...
    def __len__(self) -> int: ...


def export_posterior_draws(posterior: EquationPosterior, draws: int | None, seed: Seed) -> Any:
    """Export the sampler's chains, or else independent draws, each with exact parameters and sigma."""
    rng = make_rng(resolve_seed(seed))
    evidence = posterior[0].evidence
    data = evidence.data
    statistics: Variables = {}
    if chains := posterior.chains:
        chain_count, length = chains.equations.shape
        draw_count = min(resolve_draw_count(draws, chain_count, len(data)), length)
        thinned = np.linspace(0, length - 1, draw_count).astype(int)
        indices = chains.equations[:, thinned]
        statistics["acceptance_rate"] = chains.accepted[:, thinned]
    else:
        shape = DEFAULT_CHAINS, resolve_draw_count(draws, DEFAULT_CHAINS, len(data))
        indices = _sample_equation_indices(posterior, rng.random(shape))
    pointwise = np.empty((2, *indices.shape, len(data)))
    sigma, score = np.empty((2, *indices.shape))
    size, kind = np.empty((2, *indices.shape), dtype=int)
    uses = np.empty((*indices.shape, len(data.input_names)), dtype=int)
    reported = evidence.likelihoods[posterior.noise.kind]
    for index in np.unique(indices).tolist():
        equation = posterior[index]
        is_equation = indices == index
        size[is_equation] = equation.size
        score[is_equation] = equation.log_prior + equation.log_evidence
        uses[is_equation] = [name in equation.formula.variables for name in data.input_names]
        fits, probabilities = fit_each_likelihood(equation)
        kind[is_equation] = rng.choice(len(fits), is_equation.sum(), p=probabilities)
        for kind_index in np.unique(kind[is_equation]):
            fit = fits[kind_index]
            mask = is_equation & (kind == kind_index)
            samples = _draw_parameters(equation.evidence, fit, int(mask.sum()), rng)
            pointwise[:, mask] = _compute_pointwise(evidence, fit, samples, rng)
            own, levels = (
                get_own_likelihood(fit.likelihood),
                draw_own_levels(fit.likelihood, samples.sigma, rng),
            )
            # Convert sigma to the reported kind's unit, keeping the geometric mean of the rows' noise.
            ratios = reported.compute_row_weights(data.y) / own.compute_row_weights(data.y)
            sigma[mask] = levels * (np.exp(np.mean(np.log(ratios))) * reported.sigma_unit)
    variables: Variables = {"equation": indices, "size": size, "uses": uses}
    if not posterior.noise.is_known:
        variables = {reported.level_name: sigma} | variables
    if isinstance(reported, DispersedLikelihood):
        variables[DISPERSION_NAME] = np.maximum(reported.compute_dispersion(sigma), 0.0)
    if len(evidence.likelihoods) > 1:
        statistics["noise_kind"] = kind
    tree = _build_data_tree(evidence, variables, statistics | {"lp": score}, pointwise, "y")
    tree.posterior.attrs["noise_kinds"] = list(evidence.likelihoods)
    return tree


def export_equation_draws(equation: FittedEquation, draws: int | None, chains: int, seed: Seed) -> Any:
    """Export NUTS draws of the equation's parameters and sigma, under its own likelihood."""
    evidence, fit = equation.evidence, equation.fit
    seed = resolve_seed(seed)
    shape = chains, resolve_draw_count(draws, chains, len(evidence.data))
    model, rng = make_model(evidence, fit), make_rng(seed)
    statistics: Variables = {}
    sites: Variables = {}
    ratios = np.ones(1)
    # NUTS's coordinates lack the inputs' population, and constraints are walls at which it diverges.
    if isinstance(fit.likelihood, PropagatedLikelihood) or is_restricted(evidence, fit):
        samples = _draw_parameters(evidence, fit, shape[0] * shape[1], rng)
    elif isinstance(model, PopulationModel):
        posterior = ConditionalPosterior(evidence, fit)
        samples, statistics, sites, ratios = run_population_nuts(model, posterior, *shape, seed)
    else:
        transform = WhiteningTransform(model, ConditionalPosterior(evidence, fit))
        samples, statistics = run_nuts(transform, *shape, seed)
    pointwise = _compute_pointwise(evidence, fit, samples, rng, ratios).reshape(2, *shape, -1)
    columns = dict(zip(model.constant_sites, samples.parameters.T, strict=True))
    variables = {name: columns[name].reshape(shape) for name in equation.constants}
    variables |= {name: values.reshape(shape) for name, values in sites.items()}
    if fit.likelihood.has_level or not variables:
        levels = draw_own_levels(fit.likelihood, samples.sigma, make_rng(seed))
        variables[model.noise_site] = levels.reshape(shape) * fit.likelihood.sigma_unit
    if isinstance(fit.likelihood, DispersedLikelihood):
        name = choose_unused_name(DISPERSION_NAME, model.constant_sites)
        variables[name] = fit.likelihood.compute_dispersion(samples.sigma.reshape(shape))
    return _build_data_tree(evidence, escape_names(variables), statistics, pointwise, model.data_site)


def _draw_parameters(evidence: MarginalLikelihood, fit: Fit, count: int, rng: np.random.Generator) -> Draws:
    if not is_restricted(evidence, fit):
        return draw_posterior(evidence, fit, count, rng)
    draws = draw_within_constraints(evidence, fit, count)
    order = rng.permutation(count)
    return Draws(draws.parameters[order], draws.sigma[order])


def escape_names(variables: Variables) -> Variables:
    """Replace "/", a DataTree's path separator, by "_", and append "_" to a reserved or duplicate name."""
    escaped: Variables = {}
    for name, values in variables.items():
        key = name.replace("/", "_")
        while key in RESERVED_NAMES or key in escaped or (key != name and key in variables):
            key += "_"
        escaped[key] = values
    return escaped


def _compute_pointwise(
    evidence: MarginalLikelihood, fit: Fit, draws: Draws, rng: np.random.Generator, ratios: Any = 1.0
) -> NDArray:
    """Return the log likelihood and a posterior predictive sample, with shape (2, draws, rows)."""
    formulas = (replace_parameter_values(fit.initial_formula, row) for row in draws.parameters.tolist())
    f = np.array([evidence.compute_predictions(formula) for formula in formulas])
    if isinstance(likelihood := fit.likelihood, PropagatedLikelihood):
        f = compute_expected_responses(evidence.data, fit.initial_formula, likelihood, draws.parameters).means
    levels = draws.sigma[:, None] * ratios
    log_likelihood = fit.likelihood.log_prob(evidence.data.y, f, levels)
    samples = fit.likelihood.sample(rng, f, levels)
    if isinstance(fit.likelihood, CountLikelihood):
        samples = fit.likelihood.to_counts(samples)
    return np.array([log_likelihood, samples])


def resolve_draw_count(draws: int | None, chains: int, row_count: int) -> int:
    """Validate `draws`. The default is lower for a long table, as each draw holds two numbers per row."""
    check_counts(draws=1 if draws is None else draws, chains=chains)
    draws = draws or min(max(DEFAULT_MAX_CELLS // (chains * row_count), MIN_DEFAULT_DRAWS), DEFAULT_DRAWS)
    if (cell_count := draws * chains * row_count) > MAX_CELLS:
        gigabytes = 16 * cell_count / 1e9
        raise InputError(f"{draws * chains} draws of {row_count} rows need {gigabytes:.0f} GB. Lower draws=.")
    return draws


def _sample_equation_indices(posterior: EquationPosterior, uniforms: NDArray) -> NDArray[np.intp]:
    """Invert the equations' CDF at `uniforms`. A long posterior is read only as far as they reach."""
    max_uniform = uniforms.max()
    cdf = [posterior[0].probability]
    while cdf[-1] <= max_uniform and len(cdf) < len(posterior):
        cdf.append(cdf[-1] + posterior[len(cdf)].probability)
    return np.searchsorted(cdf, uniforms * min(cdf[-1] / max_uniform, 1.0)).clip(max=len(cdf) - 1)


def _build_data_tree(
    evidence: MarginalLikelihood, variables: Variables, statistics: Variables, pointwise: NDArray, y_name: str
) -> Any:
    data = evidence.data
    dtype = int if all(likelihood.is_discrete for likelihood in evidence.likelihoods.values()) else float
    groups: dict[str, Any] = {
        "posterior": variables,
        "sample_stats": statistics,
        "log_likelihood": {y_name: pointwise[0]},
        "posterior_predictive": {y_name: pointwise[1].astype(dtype, copy=False)},
        "observed_data": {y_name: data.counts.astype(dtype)},
        "constant_data": {"inputs": data.recorded.x[: len(data.input_names)].T},
    }
    coords: Any = {"row": data.table_indices, "input": list(data.input_names)}
    dims: Any = {name: ["input"] for name, values in variables.items() if values.ndim > 2}
    dims |= {y_name: ["row"], "inputs": ["row", "input"]}
    if data.denominators is not None:
        option = "exposure" if data.trials is None else "trials"
        groups["constant_data"][option] = data.denominators
        dims[option] = ["row"]
    return make_data_tree(groups, coords, dims)


def make_data_tree(groups: dict[str, Any], coords: Any, dims: Any) -> Any:
    groups = {name: group for name, group in groups.items() if group}
    with silence_matplotlib():  # importing ArviZ imports Matplotlib
        return arviz.from_dict(groups, coords=coords, dims=dims)
