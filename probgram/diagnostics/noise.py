"""The posterior of the noise's kind and level, averaged over equations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, softmax

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.intervals import select_representatives
from probgram.fitting.difference_noise import DifferenceNoise, estimate_difference_noise
from probgram.fitting.estimate import Estimate
from probgram.fitting.fit import Fit
from probgram.fitting.grouped_fit import GroupedFit, is_shrunk
from probgram.fitting.marginal_likelihood import DEFAULT_MAX_STEPS, LARGE_TABLE_ROWS, MarginalLikelihood
from probgram.fitting.posterior_draws import (
    MAX_ROW_EVALUATIONS,
    PROFILE_HALF_WIDTH,
    PROFILE_NODE_COUNT,
    ConditionalPosterior,
)
from probgram.fitting.residuals import is_exact
from probgram.model.likelihoods.dispersed import DispersedLikelihood
from probgram.model.likelihoods.propagated import PropagatedLikelihood
from probgram.runtime.seeds import make_rng

ONE_SIGMA_QUANTILES = (0.15865, 0.84135)  # of a normal, one standard deviation from its mean
QUANTILE_COUNT = 1024
MIXTURE_NODES = 4096
MAX_LOSS_GAP = 1000.0  # nats behind the best likelihood, at which a refit is abandoned
MAX_ROW_STEPS = 1_500_000  # rows times steps of a refit; on many rows it starts near its optimum
SUBSAMPLE_ROWS = 20_000
DECISIVE_LOSS_GAP = 100.0  # nats on the subsample that rule out the other likelihoods
ACTIVE_BOUND_LOSS = 0.5  # nats: an unbounded refit that gains more shows that bounds are active
MAX_RATE_DRAWS = 2000  # of the label error rate, over all equations
MIN_RATE_DRAWS = 100  # for each equation


@dataclass(frozen=True)
class NoiseLevel(Estimate):
    """A noise level's posterior. `value` is its mode in log sigma, `error` half its central 68% interval."""

    log_levels: Floats = field(repr=False, compare=False)
    cdf: Floats = field(repr=False, compare=False)  # the probability that log sigma is under each of `logs`

    @classmethod
    def from_value(cls, value: float) -> NoiseLevel:
        return cls(value, 0.0, np.full(2, math.log(value)), np.array([0.0, 1.0]))

    @classmethod
    def from_mixture(cls, components: Sequence[NoiseLevel], weights: Floats) -> NoiseLevel:
        """Build the mixture on its components' own nodes, so that a narrow component is resolved."""
        log_levels = np.unique(np.concatenate([component.log_levels for component in components]))
        log_levels = log_levels[np.unique(np.linspace(0, len(log_levels) - 1, MIXTURE_NODES).astype(int))]
        cdfs = [np.interp(log_levels, level.log_levels, level.cdf) for level in components]
        return cls.from_cdf(log_levels, weights @ cdfs / weights.sum())

    @classmethod
    def from_cdf(cls, log_levels: Floats, cdf: Floats) -> NoiseLevel:
        probabilities = np.linspace(0, 1, QUANTILE_COUNT + 1)
        quantiles, window = np.interp(probabilities, cdf, log_levels), QUANTILE_COUNT // 5
        start = int(np.argmin(quantiles[window:] - quantiles[:-window]))
        low, high = np.exp(np.interp(ONE_SIGMA_QUANTILES, cdf, log_levels))
        return cls(math.exp(quantiles[start + window // 2]), float(high - low) / 2, log_levels, cdf)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.exp(np.interp(probabilities, self.cdf, self.log_levels))


@dataclass(frozen=True)
class Noise:
    """The posterior of the noise. `str(noise)` describes it.

    Attributes
    ----------
    kind : str
        The most probable value of `noise=`, such as "constant" or "censored"; or "labels".
    kinds : dict of str to float
        The probability of each kind.
    sigma : Estimate
        The level given `kind`, with a method `interval(level=0.9)`. It is in the target's unit, or a fraction
        of the value for relative and mixed noise. For given error bars it is their median, and for labels
        the fraction that is wrong. For counts it is the ratio of a typical row's standard deviation to the
        Poisson or binomial one.

    Examples
    --------
    >>> import probgram as pg
    >>> noise = pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9], noise="constant").noise
    >>> noise.kind, round(noise.sigma.value, 1)
    ('constant', 0.1)
    """

    kind: str
    kinds: dict[str, float]
    sigma: NoiseLevel
    is_known: bool
    is_rounding: bool
    evidence: MarginalLikelihood = field(repr=False, compare=False)

    @cached_property
    def formula_free(self) -> DifferenceNoise | None:
        """The same level from replicates or near neighbours alone. None for counts, x_sigma or few rows."""
        data, likelihood = self.evidence.data, self.evidence.likelihoods[self.kind]
        if likelihood.is_discrete or data.x_sigma:
            return None
        unit = likelihood.sigma_unit if data.sigma is None else self.sigma.value
        rows, weights = likelihood.find_measured_rows(data.y), likelihood.compute_row_weights(data.y) * unit
        y, weights = likelihood.stabilize_variance(data.y, weights)
        return estimate_difference_noise(data.x[:, rows], y[rows], weights[rows])

    @cached_property
    def dispersion(self) -> NoiseLevel | None:
        """The dispersion of negative binomial or beta-binomial counts, like `sigma`. Otherwise None."""
        likelihood, sigma = self.evidence.likelihoods[self.kind], self.sigma
        if not isinstance(likelihood, DispersedLikelihood):
            return None
        levels = np.exp(sigma.log_levels).clip(*likelihood.level_bounds)
        log_dispersions = np.log(likelihood.compute_dispersion(levels))
        low, high = np.exp(np.interp(ONE_SIGMA_QUANTILES, sigma.cdf, log_dispersions))
        value = float(likelihood.compute_dispersion(sigma.value))
        return NoiseLevel(value, float(high - low) / 2, log_dispersions, sigma.cdf)

    def __str__(self) -> str:
        likelihood = self.evidence.likelihoods[self.kind]
        is_noise_free = self.is_rounding and not self.is_known
        noise = (
            "none, beyond the rounding of the numbers"
            if is_noise_free
            else likelihood.describe(self.dispersion or self.sigma)
        )
        if self.evidence.data.sample_weight is not None and not is_noise_free:
            noise += " at the mean weight"
        if self.evidence.data.x_sigma:
            noise += f", apart from the errors in {', '.join(self.evidence.data.x_sigma)}"
        return "; ".join(filter(None, [noise, likelihood.describe_zeros()]))


def estimate_noise(equations: Sequence[FittedFormula]) -> Noise:
    selected, weights = select_representatives(equations)
    fits, probabilities = zip(*map(fit_each_likelihood, selected), strict=True)
    evidence = selected[0].evidence
    joint = weights[:, None] * np.array(probabilities)
    kinds = dict(zip(evidence.likelihoods, np.minimum(joint.sum(axis=0), 1.0).tolist(), strict=True))
    column = int(np.argmax(joint.sum(axis=0)))
    kept = np.flatnonzero(joint[:, column] > 1e-6)
    components = [_estimate_level(selected[i].evidence, fits[i][column], joint[i, column]) for i in kept]
    likelihood = fits[kept[0]][column].likelihood
    sigma = (
        NoiseLevel.from_mixture(components, joint[kept, column]) if likelihood.has_level else components[0]
    )
    if evidence.data.sigma is not None:
        sigma = NoiseLevel.from_value(float(np.median(evidence.data.sigma)))
    is_rounding = is_exact(equations[0].fit)
    return Noise(likelihood.name, kinds, sigma, not likelihood.has_level, is_rounding, evidence)


def fit_each_likelihood(equation: FittedFormula) -> tuple[list[Fit], Floats]:
    """Fit the equation under each likelihood, and compute each one's probability given the equation."""
    evidence = equation.evidence
    one_hot = np.array([float(name == equation.fit.likelihood.name) for name in evidence.likelihoods])
    is_tied = isinstance(equation.fit, GroupedFit) or equation.fit.is_on_boundary  # to its own likelihood
    if len(one_hot) == 1 or is_tied or _is_decided_by_subsample(equation):
        return [equation.fit] * len(one_hot), one_hot
    loss_cutoff, likelihoods = equation.fit.loss + MAX_LOSS_GAP, evidence.likelihoods.values()
    steps = min(MAX_ROW_STEPS // len(evidence.data), DEFAULT_MAX_STEPS)
    fit_likelihood = partial(evidence.fit_with_likelihood, formula=equation.formula)
    fits = [fit_likelihood(one, max_steps=steps, loss_cutoff=loss_cutoff) for one in likelihoods]
    if fits[int(one_hot.argmax())].loss < equation.fit.loss - ACTIVE_BOUND_LOSS:
        fits = [fit_likelihood(one, max_steps=0) for one in likelihoods]
    scores = np.log(list(evidence.likelihood_priors.values())) + [fit.log_evidence for fit in fits]
    if np.isneginf(scores).all():
        return [equation.fit] * len(fits), one_hot
    return fits, softmax(scores)


def _is_decided_by_subsample(equation: FittedFormula) -> bool:
    """Whether a subsample of a large table rules out every other likelihood."""
    if len(equation.evidence.data) < LARGE_TABLE_ROWS:
        return False
    sample = equation.evidence.subsample_rows(SUBSAMPLE_ROWS)
    fits = [sample.fit_with_likelihood(one, equation.formula, 5) for one in sample.likelihoods.values()]
    losses = {fit.likelihood.name: -fit.log_evidence for fit in fits}
    return losses.pop(equation.fit.likelihood.name) + DECISIVE_LOSS_GAP < min(losses.values())


def _estimate_level(evidence: MarginalLikelihood, fit: Fit, probability: float) -> NoiseLevel:
    """Estimate one equation's level. For normal noise and full rank, sigma² is s² (n - p) / chi²(n - p)."""
    if not fit.likelihood.has_level:
        return NoiseLevel.from_value(fit.sigma * fit.likelihood.sigma_unit)
    if isinstance(fit.likelihood, PropagatedLikelihood):
        log_levels, cdf = fit.likelihood.own_level_profile
        return NoiseLevel.from_cdf(log_levels + math.log(fit.likelihood.sigma_unit), cdf)
    if not fit.likelihood.is_discrete and (len(evidence.data) >= LARGE_TABLE_ROWS or is_shrunk(fit)):
        return _approximate_level(fit)
    conditional = ConditionalPosterior(evidence, fit)
    if fit.likelihood.has_fixed_sigma:  # the level is an error rate, which Laplace's method does not cover
        count = int(min(MAX_RATE_DRAWS, MAX_ROW_EVALUATIONS / len(evidence.data)) * probability)
        rates = np.log(conditional.sample_draws(max(count, MIN_RATE_DRAWS), make_rng(0)).sigma)
        # The mode of an empirical distribution is unstable, so smooth it with Silverman's bandwidth.
        bandwidth = 0.9 * rates.std() * len(rates) ** -0.2
        upper = min(rates.max() + 4 * bandwidth, 0)
        log_levels = np.linspace(rates.min() - 4 * bandwidth, upper, PROFILE_NODE_COUNT)
        return NoiseLevel.from_cdf(log_levels, ndtr((log_levels[:, None] - rates) / bandwidth).mean(axis=1))
    log_levels, masses = conditional.profile
    edges = np.r_[log_levels, 2 * log_levels[-1] - log_levels[-2]] - (log_levels[1] - log_levels[0]) / 2
    edges += math.log(fit.likelihood.sigma_unit)
    return NoiseLevel.from_cdf(edges, np.r_[0.0, np.cumsum(masses)])


def _approximate_level(fit: Fit) -> NoiseLevel:
    """With many rows log sigma is normal. Heavy tails reduce its Fisher information."""
    information = fit.likelihood.sigma_information
    z = np.linspace(-PROFILE_HALF_WIDTH, PROFILE_HALF_WIDTH, PROFILE_NODE_COUNT)
    std = 1 / math.sqrt(2 * information * fit.degrees_of_freedom)
    center = math.log(fit.unbiased_sigma * fit.likelihood.sigma_unit)
    return NoiseLevel.from_cdf(center + std * z, ndtr(z))
