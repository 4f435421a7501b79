"""The NumPyro model of a grouped fit, with its populations and its groups' noise levels as sites."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.distributions import constraints, transforms

from probgram.data.columns import Floats
from probgram.data.groups import NEW_GROUP
from probgram.export.jax_function import OffsetMeans
from probgram.export.numpyro_model import EquationModel
from probgram.expression.grouping import expand_group_parameters, format_group_parameter_name
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import choose_unused_name
from probgram.fitting.fit import Fit
from probgram.fitting.grouped_fit import GroupedFit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.population_draws import LinearizedPopulation
from probgram.kernels.population import MEDIAN_SPREAD, SPREAD_SHAPE

NEW_LABEL = "new"


def make_model(evidence: MarginalLikelihood, fit: Fit) -> EquationModel:
    """Make the model of any fit."""
    model = EquationModel.from_fit(evidence, fit)
    if not isinstance(fit, GroupedFit):
        return model
    if fit.group_noise:  # the model applies the groups' ratios itself
        model = replace(model, likelihood=evidence.likelihoods[fit.likelihood.name])
    inherited = {each.name: getattr(model, each.name) for each in fields(model)}
    return PopulationModel(**inherited, population=LinearizedPopulation(evidence, fit))


@dataclass(frozen=True, eq=False, kw_only=True)
class PopulationModel(EquationModel):
    """Adds the sites `c_mean` and `c_spread` for a varying constant c, and `noise_precision` by group.

    The rows of X that have a new label, or none, form one more group, whose constants are named `c[new]`.
    """

    population: LinearizedPopulation
    priors: Mapping[str, distributions.Distribution] = field(default_factory=dict)  # during one call

    @cached_property
    def population_sites(self) -> dict[str, tuple[str, str]]:
        """The names of the mean and the spread of each varying constant."""
        return {
            name: (self._choose_site(f"{name}_mean"), self._choose_site(f"{name}_spread"))
            for name in self.population.fit.spreads
        }

    @property
    def precision_site(self) -> str:
        return self._choose_site("noise_precision")

    def __call__(self, X: Any = None, y: Any = None, **options: Any) -> None:
        model, data, fit = self, self.data, self.population.fit
        assert data.groups
        codes = data.groups.codes
        if X is not None:
            x = data.prepare_inputs(X, self.formula.variables)
            codes = data.decode_groups(x)
            if fit.spreads and (codes == NEW_GROUP).any():
                model, X = self._add_new_group(x)
        ratios = 1.0
        if fit.group_noise:
            shape = fit.group_noise.degrees_of_freedom[NEW_GROUP] / 2
            prior = distributions.Gamma(shape, shape).expand([len(fit.group_noise.ratios)]).to_event(1)
            ratios = self.compute_noise_ratios(numpyro.sample(self.precision_site, prior))[codes]
        model = replace(model, priors=model._sample_populations(), noise_ratios=ratios)
        EquationModel.__call__(model, X, y, **options)

    def compute_noise_ratios(self, precisions: Any) -> Any:
        """Convert precisions, a new group's last, to multiples of sigma: the geometric mean over the rows."""
        assert self.data.groups
        log_levels = -jnp.log(precisions) / 2
        return jnp.exp(log_levels - log_levels[self.data.groups.codes].mean())

    def _choose_site(self, name: str) -> str:
        return choose_unused_name(name, list(get_named_parameters(self.population.fit.law)))

    def _add_new_group(self, x: Floats) -> tuple[PopulationModel, dict[str, Any]]:
        """Return the model with one more group, and the table that puts the new rows of x into it."""
        data, fit = self.data, self.population.fit
        assert data.groups
        labels = (*data.groups.labels, choose_unused_name(NEW_LABEL, list(data.groups.labels)))
        groups = replace(data.groups, labels=labels)
        indicators = dict(zip(labels, groups.indicator_names, strict=True))
        formula = expand_group_parameters(fit.law, fit.spreads, indicators)
        table: dict[str, Any] = dict(zip(data.input_names, x, strict=False))
        table[groups.name] = np.array(labels)[data.decode_groups(x)]
        extended = data.drop_groups().add_groups(groups)
        return replace(self, formula=formula, data=extended, named_scales=None, constraints=None), table

    def _sample_populations(self) -> dict[str, distributions.Distribution]:
        """Sample each mean and spread. Return the priors of the constants, if any has a population."""
        population, fit, priors = self.population, self.population.fit, {}
        assert self.data.groups
        for index, (name, value) in enumerate(get_named_parameters(fit.law).items() if fit.spreads else ()):
            low, high = population.bounds[:, index]
            if is_logarithmic := population.mode.is_logarithmic[index]:
                low, high = (max(low, 0.0), high) if value > 0 else (low, min(high, 0.0))
            cauchy = distributions.Cauchy(population.prior.centers[index], population.prior.scales[index])
            prior = _truncate_distribution(cauchy, low, high)
            if name not in fit.spreads:
                priors[name] = prior
                continue
            median = MEDIAN_SPREAD * (1.0 if is_logarithmic else population.prior.units[index])
            spread_prior = distributions.TransformedDistribution(
                distributions.Logistic(np.log(median), 1 / SPREAD_SHAPE), transforms.ExpTransform()
            )
            mean_site, spread_site = self.population_sites[name]
            mean, spread = numpyro.sample(mean_site, prior), numpyro.sample(spread_site, spread_prior)
            if is_logarithmic:
                prior = distributions.LogNormal(jnp.log(jnp.abs(mean)), spread, validate_args=False)
                if value < 0:
                    negation = transforms.AffineTransform(0.0, -1.0, domain=constraints.positive)
                    prior = distributions.TransformedDistribution(prior, negation, validate_args=False)
            else:
                normal = distributions.Normal(mean, spread, validate_args=False)
                prior = _truncate_distribution(normal, low, high)
            priors |= {format_group_parameter_name(name, label): prior for label in self.data.groups.labels}
        return priors

    def _make_prior(self, name: str, scale: Any, means: OffsetMeans) -> distributions.Distribution:
        return self.priors[name] if self.priors else super()._make_prior(name, scale, means)


def _truncate_distribution(base: Any, low: float, high: float) -> distributions.Distribution:
    ends = {name: end if np.isfinite(end) else None for name, end in (("low", low), ("high", high))}
    return distributions.TruncatedDistribution(base, **ends, validate_args=False)
