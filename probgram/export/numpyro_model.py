"""One formula's parameters, noise and data as a NumPyro model: the density that the evidence integrates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions

from probgram.data.columns import Floats, to_input_matrix
from probgram.data.dataset import Dataset
from probgram.diagnostics.new_rows import find_nearest_denominators, validate_denominators
from probgram.export.constraint_model import compute_constraint_factor
from probgram.export.input_error_model import make_marginal_distribution
from probgram.export.jax_function import (
    Array,
    JaxFunction,
    OffsetMeans,
    check_target_precision,
    evaluate_formula,
    extract_columns,
)
from probgram.expression.parameters import get_named_priors
from probgram.expression.printing import choose_unused_name, get_parameter_names
from probgram.expression.tree import Formula, NamedPrior
from probgram.fitting.constrained import compute_typical_noise
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import ConditionalPosterior
from probgram.kernels.parameter_prior import OFFSET_CANCELLATION_THRESHOLD
from probgram.model.constraints.constraint_set import ConstraintSet
from probgram.model.likelihoods.base import Likelihood, Scales
from probgram.model.likelihoods.counts import CountLikelihood
from probgram.model.likelihoods.dispersed import DISPERSION_NAME, DispersedLikelihood
from probgram.model.likelihoods.propagated import get_own_likelihood


@dataclass(frozen=True, eq=False)
class EquationModel:
    """`model()` observes the fitted data, `model(X)` samples y, and `model(X, y)` observes other rows.

    Its sites are the parameters by name, `sigma` in the unit that the result reports, and `y`. For counts,
    `y` holds the counts themselves, and new rows take `trials=` or `exposure=`.
    """

    formula: Formula
    data: Dataset  # its rows set the scales of the parameters' priors
    y: Floats | None
    likelihood: Likelihood
    scales: Scales
    named_scales: Floats | None = None  # see `ConditionalPosterior`; only those of named parameters are read
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # they truncate the priors
    noise_ratios: Any = 1.0  # of each row's noise level to the one that is sampled
    constraints: ConstraintSet | None = None
    typical_noise: float = 1.0  # in the target's unit; it sets the width of the constraints' walls

    @classmethod
    def from_fit(cls, evidence: MarginalLikelihood, fit: Fit) -> EquationModel:
        scales = evidence.scales, ConditionalPosterior(evidence, fit).named_scales
        likelihood = get_own_likelihood(fit.likelihood)
        model = cls(fit.formula, evidence.data, evidence.data.counts, likelihood, *scales, fit.bounds or {})
        return replace(
            model, constraints=evidence.constraints, typical_noise=compute_typical_noise(evidence, fit)
        )

    @cached_property
    def constant_sites(self) -> list[str]:
        return get_parameter_names(self.formula, self.data.names)

    @cached_property
    def _own_priors(self) -> dict[str, NamedPrior | None]:
        return dict(zip(self.constant_sites, get_named_priors(self.formula), strict=False))

    @cached_property
    def _function(self) -> JaxFunction:
        return JaxFunction(self.formula, self.data.names, self.data.x)

    @property
    def noise_site(self) -> str:
        return choose_unused_name(self.likelihood.level_name, self.constant_sites)

    @property
    def data_site(self) -> str:
        return choose_unused_name("y", self.constant_sites)

    def __call__(self, X: Any = None, y: Any = None, *, trials: Any = None, exposure: Any = None) -> None:
        values: dict[int, Any] = {}
        target_scales = self.scales.target, self.scales.spread or self.scales.target

        def sample_parameter(index: int, scale: Any, means: OffsetMeans) -> Any:
            if index not in values:
                name = self.constant_sites[index]
                if name in self._own_priors and self.named_scales is not None:
                    scale = self.named_scales[index] * (1.0 if scale is None else scale)
                values[index] = numpyro.sample(name, self._make_prior(name, scale, means))
            return values[index]

        def predict_rows(rows: Any) -> Array:
            columns, shape = extract_columns(rows, self.data.names, self.formula.variables)
            return evaluate_formula(self.formula, columns, shape, sample_parameter, *target_scales)

        low, high = (float(bound * self.likelihood.sigma_unit) for bound in self.likelihood.level_bounds)
        if X is not None and (self.data.groups or self.data.encoding):
            X = self.data.prepare_inputs(X, self.formula.variables).T
        self._function.check_precision(X)
        check_target_precision(self.data.y, (low, high))
        f = predict_rows(self.data.x.T)  # the fitted rows set the priors, so they come first
        if self.constraints:
            log_factor = compute_constraint_factor(self.constraints, predict_rows, self.typical_noise)
            numpyro.factor(choose_unused_name("constraints", self.constant_sites), log_factor)
        if X is not None:
            f = predict_rows(X)
        elif y is None:
            y = self.y
        level = low
        if self.likelihood.has_level:
            level = numpyro.sample(self.noise_site, self.likelihood.make_level_prior()) * self.noise_ratios
        if y is not None:
            y = jnp.asarray(y, dtype=int if self.likelihood.is_discrete else float)
        if isinstance(self.likelihood, DispersedLikelihood):
            dispersion = self.likelihood.compute_dispersion(level)
            numpyro.deterministic(choose_unused_name(DISPERSION_NAME, self.constant_sites), dispersion)
        likelihood = self._adapt_likelihood(X, len(f), {"trials": trials, "exposure": exposure})
        distribution = likelihood.to_numpyro(f, level / self.likelihood.sigma_unit)
        if X is None and not self.formula.variables.isdisjoint(self.data.true_inputs or ()):
            distribution = make_marginal_distribution(
                self.data, self.formula, predict_rows, self.likelihood, level / self.likelihood.sigma_unit
            )
        with numpyro.plate(choose_unused_name("row", self.constant_sites), len(f)):
            numpyro.sample(self.data_site, distribution, obs=y)

    def _adapt_likelihood(self, X: Any, row_count: int, options: Mapping[str, Any]) -> Likelihood:
        """Return the likelihood with the trials or exposures of the rows of `X`."""
        data, likelihood = self.data, self.likelihood
        denominators = validate_denominators(likelihood, options, row_count)
        if not isinstance(likelihood, CountLikelihood) or (X is None and denominators is None):
            return likelihood
        if denominators is None and np.ptp(likelihood.denominators):
            used = sorted(self.formula.variables)
            denominators = find_nearest_denominators(data, to_input_matrix(X, data.names, used), used)
        return likelihood.replace_denominators(
            likelihood.denominators[:1] if denominators is None else denominators
        )

    def _make_prior(self, name: str, scale: Any, means: OffsetMeans) -> distributions.Distribution:
        logarithms, others = means
        cancelled_fraction = (others / jnp.hypot(others, OFFSET_CANCELLATION_THRESHOLD * scale)) ** 2
        center = -logarithms - others * cancelled_fraction
        if (own := self._own_priors.get(name)) and own.scale > 0:
            center, scale = own.center, own.scale
        cauchy = distributions.Cauchy(center, scale, validate_args=False)  # an overflow gives NaN
        low, high = (end if np.isfinite(end) else None for end in self.bounds.get(name, (-np.inf, np.inf)))
        return distributions.TruncatedDistribution(cauchy, low=low, high=high, validate_args=False)
