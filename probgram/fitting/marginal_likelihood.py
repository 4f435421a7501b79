"""Fits formulas to one data set and computes their marginal likelihood, or evidence: p(y | formula)."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.constructors import make_sum, make_term, make_variable
from probgram.expression.parameters import (
    get_named_priors,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.tree import Formula, Free
from probgram.fitting.fit import Fit
from probgram.fitting.input_errors import NEGLIGIBLE_VARIANCE, InputErrorSolver
from probgram.fitting.laplace import fit_and_integrate
from probgram.kernels.tape import TapeCompiler
from probgram.model.constraints.constraint_set import ConstraintSet
from probgram.model.input_population import calibrate_inputs
from probgram.model.likelihoods import AUTO, get_likelihood_class, select_likelihoods
from probgram.model.likelihoods.base import Likelihood, Scales
from probgram.model.likelihoods.counts import round_counts
from probgram.model.likelihoods.propagated import PropagatedLikelihood, get_own_likelihood, subtract_offsets
from probgram.model.likelihoods.row_options import find_option_conflict
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import make_rng

DEFAULT_MAX_STEPS = 100  # of a fit, by default
DEFAULT_TOLERANCE = 1e-7  # nats: by default a fit stops at a smaller loss decrease
MAX_DECADES = 305  # of a column's magnitude, and of its ratio to the target's
LARGE_TABLE_ROWS = 80_000  # rows, from which a further pass over the data is worth avoiding
OUTLIER_THRESHOLD = 8.0  # sigmas


_prediction_cache: WeakKeyDictionary[Dataset, tuple[Fit, Floats]] = WeakKeyDictionary()


class MarginalLikelihood:
    """One data set, with the likelihoods that `noise` selects and the scales of the priors.

    `options` are keyword arguments of the likelihood, such as `class_count` for labels.
    """

    constraints: ConstraintSet | None = None  # on the curve; `Problem.score` conditions each fit on them

    def __init__(
        self,
        data: Dataset,
        noise: str = AUTO,
        scales: Scales | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        _check_magnitudes(data)
        self.data = data = calibrate_inputs(data)
        self.noise_option = noise
        self.options = dict(options or {})
        self.scales = scales or Scales.from_response(self.response)
        self.prior_table = np.array([[self.scales.target, self.scales.spread or self.scales.target]])
        self.compiler = TapeCompiler(data.names)
        self.likelihood_priors = select_likelihoods(noise, data, self.scales)
        self.likelihoods = self._make_likelihoods(data)

    def _make_likelihoods(self, data: Dataset) -> dict[str, Likelihood]:
        return {
            name: Likelihood.from_name(name, data, self.scales, **self.options)
            for name in self.likelihood_priors
        }

    @property
    def response(self) -> Floats:
        """y on the scale of the formula's values, for priors and heuristics. For labels it is log odds."""
        return get_likelihood_class(self.noise_option).compute_response(self.data.y, **self.options)

    def fit_formula(
        self, formula: Formula, max_steps: int = DEFAULT_MAX_STEPS, tolerance: float = DEFAULT_TOLERANCE
    ) -> Fit:
        """Fit from the formula's own parameter values. The evidence is summed over the likelihoods."""
        likelihoods = self.likelihoods.values()
        return self.combine_fits(
            [self.fit_with_likelihood(each, formula, max_steps, tolerance) for each in likelihoods]
        )

    def combine_fits(self, fits: list[Fit]) -> Fit:
        """Return the best of one formula's fits under several likelihoods, with their total evidence."""
        log_joints = [
            fit.log_evidence + math.log(self.likelihood_priors[fit.likelihood.name]) for fit in fits
        ]
        best = fits[log_joints.index(max(log_joints))]
        total = float(np.logaddexp.reduce(log_joints))
        return replace(best, log_evidence=total, combination_gain=total - best.log_evidence)

    def fit_with_likelihood(
        self,
        likelihood: Likelihood,
        formula: Formula,
        max_steps: int = DEFAULT_MAX_STEPS,
        tolerance: float = DEFAULT_TOLERANCE,
        loss_cutoff: float = math.inf,
    ) -> Fit:
        """Fit under one likelihood. The fit stops early if its loss stalls above `loss_cutoff`."""
        fit = self.fit_without_propagation(
            get_own_likelihood(likelihood), formula, max_steps, tolerance, loss_cutoff
        )
        return self.propagate_input_errors(fit, max_steps, tolerance)

    def fit_without_propagation(
        self,
        likelihood: Likelihood,
        formula: Formula,
        max_steps: int = 0,
        tolerance: float = DEFAULT_TOLERANCE,
        loss_cutoff: float = math.inf,
    ) -> Fit:
        """Fit with the row weights of `likelihood` as they are, whatever `x_sigma` would add."""
        tape = self.compiler.compile_tape(formula)
        start = np.array(get_parameter_values(formula), dtype=float)
        problem = (
            self.data.x,
            subtract_offsets(self.data.y, likelihood),
            likelihood.weights,
            likelihood.settings,
            self.get_prior_table(formula),
        )
        return Fit(
            formula, likelihood, *fit_and_integrate(tape, start, *problem, max_steps, tolerance, loss_cutoff)
        )

    def propagate_input_errors(
        self, fit: Fit, max_steps: int, tolerance: float, bounds: Floats | None = None
    ) -> Fit:
        """Continue `fit`, which took the inputs as exact, with the errors of `x_sigma`."""
        formula = fit.initial_formula
        if not self.data.true_inputs or formula.variables.isdisjoint(self.data.true_inputs):
            return fit
        with np.errstate(all="ignore"):
            solver = InputErrorSolver(self.data, self.compiler, fit.formula, fit.likelihood)
            if fit.loss == math.inf or not (moments := solver.compute_moments(fit.parameters)):
                return replace(fit, log_evidence=-math.inf, loss=math.inf)
            if moments.variances.max() < NEGLIGIBLE_VARIANCE * fit.sigma**2:
                return fit
            moments = solver.optimize_parameters(moments, max_steps, tolerance, bounds)
            mode = solver.integrate_population(moments)
            fit = self.fit_without_propagation(
                mode.likelihood, replace_parameter_values(formula, moments.parameters.tolist())
            )
            matrix, log_factor = mode.correct_laplace(fit.normal_matrix, fit.parameter_units, self.scales)
        if (
            fit.degrees_of_freedom > 0
        ):  # residuals understate the level, as the population is fitted to them too
            matrix = matrix * min(fit.unbiased_sigma / mode.likelihood.total_level, 1.0) ** 2
            log_factor += mode.likelihood.compute_level_log_ratio(fit.unbiased_sigma)
        return replace(fit, normal_matrix=matrix, log_evidence=fit.log_evidence + log_factor)

    def get_formula_likelihood(self, name: str, formula: Formula) -> Likelihood:
        """Return the likelihood `name` on these rows, with the input errors that `formula` propagates."""
        own = self.likelihoods[name]
        return self.fit_with_likelihood(own, formula, 0).likelihood if self.data.true_inputs else own

    def get_prior_table(self, formula: Formula) -> Floats:
        """Return the table of `kernels.parameter_prior`, with the priors that named parameters carry."""
        priors = get_named_priors(formula)
        if not any(priors):
            return self.prior_table
        return np.array([self.prior_table[0], *(prior[:2] if prior else (0.0, math.nan) for prior in priors)])

    def select_rows(self, rows: NDArray[np.intp]) -> MarginalLikelihood:
        """Return the same priors and likelihoods on `rows`."""
        subset = copy.copy(self)
        subset.data = self.data.select_rows(rows)
        subset.likelihoods = self._make_likelihoods(subset.data)
        return subset

    def subsample_rows(self, row_count: int, seed: int = 0) -> MarginalLikelihood:
        """Select `row_count` rows at random, if there are more."""
        if len(self.data) <= row_count:
            return self
        return self.select_rows(np.sort(make_rng(seed).choice(len(self.data), row_count, replace=False)))

    def replace_data(self, data: Dataset) -> MarginalLikelihood:
        """Return the same selection of likelihoods on other data, with scales from those data."""
        data = round_counts(data)
        if find_option_conflict(get_likelihood_class(self.noise_option), data):
            return MarginalLikelihood(data)
        return MarginalLikelihood(data, self.noise_option, options=self.options)

    def restrict_likelihoods(self, names: Collection[str]) -> MarginalLikelihood:
        """Return the same priors, with the evidence of likelihoods outside `names` taken as zero."""
        restricted = copy.copy(self)
        restricted.likelihoods = {name: each for name, each in self.likelihoods.items() if name in names}
        return restricted

    def list_plausible_likelihoods(self, fit: Fit) -> list[str]:
        """Name the likelihoods to try on all rows, given a fit to a subset, which can miss rare outliers."""
        z = self.likelihoods[fit.likelihood.name].standardize(
            self.data.y, self.compute_predictions(fit.formula), fit.sigma
        )
        has_outliers = (abs(z) > OUTLIER_THRESHOLD).any()
        return [
            name
            for name, likelihood in self.likelihoods.items()
            if name == fit.likelihood.name or (likelihood.has_heavy_tails and has_outliers)
        ]

    def compute_predictions(self, formula: Formula) -> Floats:
        return self.compiler.evaluate_formula(formula, self.data.x)

    def get_fitted_values(self, fit: Fit) -> Floats:
        """Return the fit's predictions. Those of the last fit are cached, so do not modify them."""
        cached = _prediction_cache.get(self.data)
        if cached is None or cached[0] is not fit:
            values = self.compute_predictions(fit.formula)
            if isinstance(fit.likelihood, PropagatedLikelihood):
                values += fit.likelihood.offsets
            cached = _prediction_cache[self.data] = fit, values
        return cached[1]


def _check_magnitudes(data: Dataset) -> None:
    """Sums of the values, and the slope of y against each column, must be within the range of floats."""
    magnitudes = np.maximum(data.x.max(axis=1), -data.x.min(axis=1)).tolist()
    columns = [(data.target, float(np.abs(data.y).max())), *zip(data.names, magnitudes, strict=True)]
    decades = {name: math.log10(magnitude) for name, magnitude in columns if magnitude}
    for name, size in decades.items():
        gap = abs(size - decades.get(data.target, size))
        if abs(size) > MAX_DECADES:
            cause = f"Column {name!r} is of size 1e{size:.0f}"
        elif gap > MAX_DECADES:
            cause = f"Columns {name!r} and {data.target!r} differ by a factor of 1e{gap:.0f}"
        else:
            continue
        raise InputError(f"{cause}, which is too near the limits of floats. Change the unit of {name!r}.")


def load_kernels() -> None:
    """Compile the kernels, or load them from the cache, so that no later deadline includes that time."""
    evidence = MarginalLikelihood(Dataset(("x",), np.array([[1.0, 2.0, 3.0]]), np.array([1.0, 3.0, 4.0])))
    line = make_sum([make_term(Free(1.0), [make_variable("x")])])
    evidence.fit_formula(line)
    evidence.compiler.differentiate_formula(line, evidence.data.x)
