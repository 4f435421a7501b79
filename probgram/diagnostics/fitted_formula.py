"""The value that diagnostics and exports are functions of: a scored formula with its data and probability."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.new_rows import make_distant_inputs
from probgram.expression.constructors import make_clipped
from probgram.expression.grouping import list_varying_parameters, mark_as_variables
from probgram.expression.parameters import get_named_priors, replace_parameter_values
from probgram.expression.printing import format_with_names, format_with_values
from probgram.expression.tree import Formula
from probgram.fitting.fit import Fit
from probgram.fitting.grouped_fit import GroupedFit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.new_group import make_new_group_fit
from probgram.inference.problem import Candidate
from probgram.runtime.errors import InputError
lazy from probgram.inference.include import get_grammar_form

MIN_DIGITS = 4  # significant digits of a printed parameter
MAX_DIGITS = 17  # enough to round-trip a float
PRINTING_TOLERANCE = 0.02  # the fraction of the noise level by which rounding may change the predictions
PRINTING_CHECK_ROWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class FittedFormula:
    """A candidate, with the marginal likelihood that scored it and its posterior probability."""

    evidence: MarginalLikelihood
    candidate: Candidate
    probability: float
    notes: tuple[str, ...] = ()
    release_probability: float = 0.0  # given its structure, that some of its fixed coefficients are not exact

    @property
    def fit(self) -> Fit:
        return self.candidate.fit

    @property
    def formula(self) -> Formula:
        """The formula that is evaluated. With groups, indicator columns select each group's parameters."""
        return self.fit.formula

    @property
    def law(self) -> Formula:
        """The formula with one name for all the groups' values of a parameter."""
        return self.candidate.law or self.formula

    @property
    def display_formula(self) -> Formula:
        """The formula to print with values. A parameter that differs between groups stays a name."""
        if not self.candidate.law:
            return make_clipped(self.formula, *self._active_bounds)
        marked = mark_as_variables(self.law, list_varying_parameters(self.law, self.formula))
        return make_clipped(marked, *self._active_bounds)

    @cached_property
    def clipped_formula(self) -> Formula:
        """The formula that predicts and is exported: within max(0, ...) if it crosses a bound of y.

        A probability, rate or median is also clipped if it crosses one only beyond the rows.
        """
        if not self.fit.likelihood.is_skewed:
            return make_clipped(self.formula, *self._active_bounds)
        values = self.evidence.compiler.evaluate_formula(
            self.formula, make_distant_inputs(self.evidence.data)
        )
        return make_clipped(self.formula, *self._find_crossed_bounds(values))

    @cached_property
    def _active_bounds(self) -> tuple[float, float]:
        """The likelihood's bounds that the formula crosses at a row; infinite for the others."""
        return self._find_crossed_bounds(np.empty(0))

    def _find_crossed_bounds(self, further_values: Floats) -> tuple[float, float]:
        low, high = self.fit.likelihood.prediction_bounds
        if math.isinf(low) and math.isinf(high):
            return low, high
        values = np.append(self.evidence.get_fitted_values(self.fit), further_values)
        return low if (values < low).any() else -math.inf, high if (values > high).any() else math.inf

    @cached_property
    def grammar_form(self) -> Formula:
        """The formula as a grammar derives it."""
        return self.candidate.structure or get_grammar_form(self.law)

    @property
    def name(self) -> str | None:
        """The name of the standard curve, such as "Michaelis-Menten", or of several. Otherwise None."""
        titles = dict.fromkeys(prior.curve_title for prior in get_named_priors(self.law) if prior)
        return " + ".join(titles) or None

    @property
    def log_prior(self) -> float:
        """The logarithm of the formula's prior probability."""
        return self.candidate.log_prior

    @property
    def log_evidence(self) -> float:
        """log p(y | formula), with the constants and the noise level integrated out."""
        return self.candidate.log_evidence

    @property
    def deviance(self) -> float:
        """For counts, twice the log likelihood by which the fit falls short of the saturated model's.

        Otherwise the sum of the squared residuals: relative, logarithmic or over `sigma=`, as the noise is.
        """
        predictions = self.evidence.get_fitted_values(self.fit)
        return self.fit.likelihood.compute_deviance(self.evidence.data.y, predictions, self.fit.sigma)

    @property
    def score(self) -> float:
        """The logarithm of prior times evidence."""
        return self.candidate.score

    @property
    def size(self) -> int:
        """The number of variables, constants, operators and functions."""
        return self.law.size

    @property
    def form(self) -> str:
        """The formula's text with names for the fitted constants, such as `c1*x + c2`."""
        return format_with_names(make_clipped(self.law, *self._active_bounds), self.evidence.data.names)

    def predict(self, X: Any) -> Floats:
        """Evaluate the equation on new rows.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)
            A table needs only the columns that the formula uses, in any order. With a population of groups,
            a row with a new label, or with none, has the population's means.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN where the formula is undefined. For censored values and counts, it is clipped to y's range.

        Examples
        --------
        >>> import probgram as pg
        >>> pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9]).predict({"x": [5]}).round(1)
        array([10.])
        """
        x = self.evidence.data.prepare_inputs(X, self.formula.variables)
        return self.evaluate_rows(x)

    def evaluate_rows(self, x: Floats) -> Floats:
        """Predict each column of x, which is from `Dataset.prepare_inputs`."""
        compiler = self.evidence.compiler
        values = compiler.evaluate_formula(self.formula, x)
        if (is_new := self.evidence.data.find_new_group_rows(x)).any():
            values[is_new] = compiler.evaluate_formula(
                self.new_group.formula, np.ascontiguousarray(x[:, is_new])
            )
        return self.fit.likelihood.clip_predictions(values)

    @cached_property
    def new_group(self) -> FittedFormula:
        """The equation of a group that was not fitted, whose constants come from the populations."""
        if not list_varying_parameters(self.law, self.formula):
            return self
        if not isinstance(self.fit, GroupedFit):
            raise InputError(
                "This result was saved without a population. Fit it again to predict a new group."
            )
        candidate = replace(self.candidate, fit=make_new_group_fit(self.evidence, self.fit), law=None)
        return FittedFormula(self.evidence, candidate, self.probability)

    def __str__(self) -> str:
        return format_with_values(self.display_formula, self._digit_count)

    @cached_property
    def _digit_count(self) -> int:
        """The fewest significant digits with which the printed formula fits as well as the exact one."""
        data, compiler = self.evidence.data, self.evidence.compiler
        rows = slice(None, None, max(len(data) // PRINTING_CHECK_ROWS, 1))
        x = np.ascontiguousarray(data.x[:, rows])
        exact = compiler.evaluate_formula(self.formula, x)
        weights = self.fit.likelihood.compute_row_weights(exact, rows)
        for digits in range(MIN_DIGITS, MAX_DIGITS):
            values = [float(f"{value:.{digits}g}") for value in self.fit.parameters]
            rounded = replace_parameter_values(self.formula, values)
            with np.errstate(all="ignore"):
                error = np.mean(np.abs(compiler.evaluate_formula(rounded, x) - exact) * weights)
            if error <= PRINTING_TOLERANCE * self.fit.sigma:
                return digits
        return MAX_DIGITS
