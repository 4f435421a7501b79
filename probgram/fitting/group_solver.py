"""Fits a law whose varying parameters are drawn from populations, and integrates over that model.

A varying parameter's values are normal about a mean, on a linear or a log scale. The mean has the prior that
the parameter has if it is shared. The spreads and the noise level maximize their marginal posterior, as in
REML, and the values are the mode given those. The evidence is Laplace's method in the same two stages.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, ndtr

from probgram.data.columns import Floats
from probgram.expression.tree import Formula
from probgram.fitting.laplace import compute_prior_at_mode
from probgram.fitting.levenberg_marquardt import EXTRAPOLATED_STEPS, minimize_loss
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels import autodiff
from probgram.kernels import likelihood as kernel
from probgram.kernels.population import (
    MAX_LOG_STEP,
    MEDIAN_SPREAD,
    SPREAD_SHAPE,
    accumulate_group_systems,
    move_values,
    solve_group_systems,
    standardize_values,
    update_spreads,
)
from probgram.model.likelihoods.base import Likelihood

BLOCK_ROW_COUNT = 4096
MIN_RETRY_DAMPING = 1e-4  # relative to the diagonal of JᵀJ, after a rejected step
MAX_DAMPING = 1e8
DAMPING_DECREASE = 5.0  # divisor after an accepted step
DAMPING_INCREASE = 10.0  # factor after a rejected step
MAX_DECREASE_FOR_UPDATE = 5.0  # nats; further from the mode, the groups' values say little about the spreads
MIN_STEP_COUNT = 2  # before a fit counts as stalled
MIN_DEGREES_OF_FREEDOM = 0.5
DETERMINED_PIVOT = 1e30  # the ratio of data precision to prior precision that stands for infinity


class GroupValues(NamedTuple):
    """A law's parameters in every group."""

    values: Floats  # shape (parameters, groups + 1), with the means last
    spreads: Floats  # zero if shared; infinite, at the start of a fit, if unknown
    is_logarithmic: NDArray[np.bool_]


class MeanPrior(NamedTuple):
    """The Cauchy priors of the means and the shared parameters, and what follows from them."""

    centers: Floats
    scales: Floats
    units: Floats  # as `kernels.population` takes them
    ridge: Floats  # the precision of the normal distribution that stands in for each, in those units


class GroupSystems(NamedTuple):
    """The least-squares problem of each group at some values."""

    loss: float
    sigma: float
    work: Floats  # as `kernel.linearize` fills it
    systems: Floats


class GroupMode(NamedTuple):
    parameters: GroupValues
    log_evidence: float
    effective_ranks: Floats  # the degrees of freedom that the fit takes from each group's rows
    work: Floats


class GroupSolver:
    """Evaluates `law` with its parameters as columns, so that one tape serves every choice of what varies."""

    def __init__(self, evidence: MarginalLikelihood, law: Formula, bounds: Floats) -> None:
        data = self._data = evidence.data
        assert data.groups
        self.bounds = np.ascontiguousarray(bounds)
        self._codes = np.ascontiguousarray(data.groups.codes)
        self.row_counts = np.bincount(self._codes, minlength=len(data.groups.labels))
        self._prior_table = evidence.get_prior_table(law)
        self._law_tape = evidence.compiler.compile_tape(law)
        self._law_nodes = autodiff.build_node_table(self._law_tape)
        self._input_count = len(data.input_names)
        tape = self._tape = self._law_tape.copy()
        named = np.flatnonzero(tape[:, 0] == autodiff.NAMED)
        self._parameter_nodes = np.array([named, tape[named, 1]], dtype=np.intp)
        tape[named, 0] = autodiff.COLUMN
        tape[named, 1] += self._input_count
        self._nodes = autodiff.build_node_table(tape)
        self._x = np.vstack([data.x[: self._input_count], np.empty((bounds.shape[1], len(data)))])
        self._value, self._adjoint = np.empty((2, len(tape), min(len(data), BLOCK_ROW_COUNT)))

    @np.errstate(all="ignore")
    def fit_values(
        self,
        start: GroupValues,
        likelihood: Likelihood,
        max_steps: int,
        tolerance: float,
        loss_cutoff: float = math.inf,
    ) -> GroupMode | None:
        """Alternate damped Gauss-Newton steps with updates of the spreads. None if the law is undefined.

        The fit stops early if its loss stalls above `loss_cutoff`.
        """
        values, _, is_logarithmic = start
        prior = self.compute_prior(start, likelihood)
        point = self.linearize(values, prior.units, likelihood)
        if not point.loss < math.inf:
            return None
        units, spread_units = prior.units, np.where(is_logarithmic, 1.0, prior.units)
        spreads = np.where(np.isinf(start.spreads), 1.0, start.spreads / spread_units)
        zeros, is_bounded = np.zeros(values.shape), bool(np.isfinite(self.bounds).any())
        damping = effective_rank = 0.0
        for step_index in range(max_steps):
            fraction = compute_residual_fraction(likelihood, effective_rank)
            scores = standardize_values(values, units, spreads)
            systems = self._fix_active_bounds(point.systems, values, spreads) if is_bounded else point.systems
            precision = fraction / point.sigma**2
            steps, _, _, resolutions, _ = solve_group_systems(
                systems, precision, likelihood.information, scores, spreads, prior.ridge, damping, zeros
            )
            trial_values = move_values(values, steps, units, self.bounds, MAX_LOG_STEP)
            trial = self.linearize(trial_values, units, likelihood)
            trial_scores = standardize_values(trial_values, units, spreads)
            penalty_increase = (np.vdot(trial_scores, trial_scores) - np.vdot(scores, scores)) / 2
            decrease = fraction * (point.loss - trial.loss) - penalty_increase
            if not decrease > -tolerance / 10:
                damping = max(damping * DAMPING_INCREASE, MIN_RETRY_DAMPING)
                if damping > MAX_DAMPING:
                    break
                continue
            has_stalled = trial.loss - EXTRAPOLATED_STEPS * max(point.loss - trial.loss, 0.0) > loss_cutoff
            values, point, damping = trial_values, trial, damping / DAMPING_DECREASE
            effective_rank = len(values) + resolutions.sum()
            if decrease < MAX_DECREASE_FOR_UPDATE:
                change = update_spreads(trial_scores, resolutions, spreads)
                if decrease < tolerance and change**2 < tolerance:
                    break
            if has_stalled and step_index >= MIN_STEP_COUNT:
                break
        return self._integrate(
            GroupValues(values, spreads * spread_units, is_logarithmic), likelihood, effective_rank
        )

    def compute_prior(self, parameters: GroupValues, likelihood: Likelihood) -> MeanPrior:
        """Compute the priors that the law's parameters have at the means."""
        means = parameters.values[:, -1].copy()
        rows = self._data.x, self._data.y, likelihood.weights, likelihood.settings
        mode = minimize_loss(self._law_tape, self._law_nodes, means, *rows, 0, 0.0, math.inf)
        centers, scales, _ = compute_prior_at_mode(mode, self._law_nodes, self._prior_table)
        widths = np.hypot(scales, means - centers)
        units = np.where(parameters.is_logarithmic, 0.0, widths)
        ridge = 2 / math.pi * np.where(parameters.is_logarithmic, means / widths, 1.0) ** 2
        return MeanPrior(centers, scales, units, ridge)

    def linearize(self, values: Floats, units: Floats, likelihood: Likelihood) -> GroupSystems:
        y, value, adjoint = self._data.y, self._value, self._adjoint
        self._x[self._input_count :] = values.take(self._codes, axis=1)
        program, work = (self._tape, self._nodes, np.empty(0)), np.empty((4, len(y)))
        starts = range(0, len(y), BLOCK_ROW_COUNT)
        for start in starts:
            count = autodiff.evaluate_block(*program, self._x, start, value, False)
            work[kernel.PREDICTION, start : start + count] = value[-1, :count]
        loss, sigma = kernel.linearize(_add_resolution(likelihood), y, likelihood.weights, work)
        systems = np.zeros((len(self.row_counts), len(values) + 1, len(values)))
        for start in reversed(starts) if loss < math.inf else ():
            if start != starts[-1]:
                count = autodiff.evaluate_block(*program, self._x, start, value, False)
            rows = slice(start, start + count)
            adjoint[-1, :count] = work[kernel.WEIGHT, rows]
            autodiff.backpropagate(*program, value, count, adjoint, adjoint[:0], True)
            accumulate_group_systems(
                adjoint,
                self._parameter_nodes,
                values,
                units,
                self._codes[rows],
                work[kernel.RESIDUAL, rows],
                systems,
            )
        return GroupSystems(loss, sigma, work, systems)

    def _fix_active_bounds(self, systems: Floats, values: Floats, spreads: Floats) -> Floats:
        """Remove from `systems` each shared parameter that the gradient holds at a bound."""
        limits = np.where(systems[:, -1].sum(axis=0) > 0, self.bounds[1], self.bounds[0])
        is_free = (values[:, -1] != limits) | (spreads > 0)
        return systems if is_free.all() else systems * np.outer(np.append(is_free, True), is_free)

    def _integrate(self, parameters: GroupValues, likelihood: Likelihood, effective_rank: float) -> GroupMode:
        values, means = parameters.values, parameters.values[:, -1]
        prior = self.compute_prior(parameters, likelihood)
        point = self.linearize(values, prior.units, likelihood)
        spreads = parameters.spreads / np.where(parameters.is_logarithmic, 1.0, prior.units)
        scores = standardize_values(values, prior.units, spreads)
        fraction = compute_residual_fraction(likelihood, effective_rank)
        precision, zeros = fraction / point.sigma**2, np.zeros(values.shape)
        _, _, log_determinant, resolutions, covariance = solve_group_systems(
            point.systems, precision, likelihood.information, scores, spreads, prior.ridge, 0.0, zeros
        )
        ranks = resolutions.sum(axis=0)
        ranks += (
            max(len(means) - float(prior.ridge @ covariance.diagonal()), 0.0)
            * self.row_counts
            / len(self._data)
        )
        rank = float(np.nan_to_num(ranks.sum()))

        log_evidence = self._integrate_level(point, likelihood, rank)
        log_evidence -= (log_determinant - rank * math.log(fraction) + np.vdot(scores, scores)) / 2
        # With the ridge, this is the Cauchy density as `fitting.laplace` approximates it.
        log_evidence += np.log(prior.ridge / (1 + ((means - prior.centers) / prior.scales) ** 2)).sum() / 2
        if (is_varying := spreads > 0).any():
            curvatures = compute_spread_curvatures(resolutions[is_varying])
            log_evidence += compute_spread_log_prior(np.log(spreads[is_varying])).sum()
            log_evidence += np.log(2 * math.pi / curvatures).sum() / 2
        if np.isfinite(self.bounds).any():
            log_evidence += self._compute_log_truncation(parameters, prior, covariance)
        return GroupMode(
            parameters, log_evidence if log_evidence < math.inf else -math.inf, ranks, point.work
        )

    def _integrate_level(self, point: GroupSystems, likelihood: Likelihood, rank: float) -> float:
        """Integrate over sigma, with a posterior volume that grows as sigma**rank from its optimum."""
        settings, y = _add_resolution(likelihood), self._data.y
        integrate = partial(
            kernel.integrate_level, settings, y, likelihood.weights, point.work, point.loss, point.sigma
        )
        pivots = np.full(int(rank) + 1, DETERMINED_PIVOT)
        pivots[-1] = rank % 1 / (1 - rank % 1)
        if math.isfinite(log_integral := integrate(pivots)) or likelihood.has_fixed_sigma:
            return log_integral
        # The kernel's product over hundreds of pivots overflows. For normal noise it has a closed form.
        half_count = likelihood.measured_row_count / 2
        half_dof = half_count * compute_residual_fraction(likelihood, rank)
        log_ratio = math.lgamma(half_dof) - math.lgamma(half_count) + rank / 2 * math.log(half_count)
        return integrate(np.empty(0)) + log_ratio

    def _compute_log_truncation(self, parameters: GroupValues, prior: MeanPrior, covariance: Floats) -> float:
        """Compare the probabilities that the means' posterior and their prior give to the bounds."""
        errors = np.sqrt(covariance.diagonal()) * prior.units
        low, high = ndtr((self.bounds - parameters.values[:, -1]) / errors)
        prior_low, prior_high = np.arctan2(prior.scales, prior.centers - self.bounds) / math.pi
        log_ratios = np.log((high - low) / (prior_high - prior_low))
        return float(log_ratios[np.isfinite(log_ratios)].sum())


def compute_residual_fraction(likelihood: Likelihood, effective_rank: float) -> float:
    """Compute the ratio of the maximum likelihood noise variance to the unbiased one."""
    if likelihood.has_fixed_sigma:
        return 1.0
    row_count = likelihood.measured_row_count
    return max(row_count - effective_rank, MIN_DEGREES_OF_FREEDOM) / row_count


def compute_spread_log_prior(log_spreads: Floats) -> Floats:
    """Compute the prior density of the logarithms of spreads, each in its parameter's unit."""
    logits = SPREAD_SHAPE * (log_spreads - math.log(MEDIAN_SPREAD))
    return 2 * log_expit(logits) - logits + math.log(SPREAD_SHAPE)


def compute_spread_curvatures(resolutions: Floats) -> Floats:
    """Approximate the posterior precision of each log spread: Fisher's information, plus the prior's part."""
    group_count = resolutions.shape[1]
    return 2 * (resolutions**2).sum(axis=1) * group_count / (group_count - 1) + 2 * SPREAD_SHAPE


def _add_resolution(likelihood: Likelihood) -> Floats:
    """Return the settings under which no law gains by fitting the digits that y has lost."""
    settings = likelihood.settings.copy()
    settings[kernel.FLOOR] += settings[kernel.RESOLUTION]
    return settings
