"""Fits all the coefficients of a tree at once, by Levenberg-Marquardt on a ridge-penalized deviance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from probgram.data.columns import Floats, Indices
from probgram.polynomial.basis import CONSTANT, TERM_COUNT, UU, UV, VV, U, V
from probgram.polynomial.candidate import CandidateTree
from probgram.polynomial.losses import Loss
from probgram.polynomial.tree import Mask, evaluate_steps, get_source
from probgram.runtime.compilation import compile_kernel

MIN_EXPECTED_DECREASE = 0.1  # in deviance, below which the fit has converged
DAMPINGS = (0.0, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)  # tried in order, relative to the Hessian's diagonal
JITTER = 1e-12  # added to that diagonal, to keep the Hessian positive definite
INTERCEPT_RIDGE = 1e-6  # leaves the intercept practically unpenalized
MAX_LEVERAGE = 0.999  # keeps a leave-one-out residual finite


@dataclass(frozen=True, eq=False)
class JointFit:
    """A candidate on its training data. Derived quantities are computed on first access."""

    tree: CandidateTree
    x: Floats
    loss: Loss

    @cached_property
    def values(self) -> Floats:
        values = np.empty((len(self.tree.inputs), self.x.shape[1]))
        evaluate_steps(self.x, self.tree.inputs, self.tree.coefficients, values)
        return values

    @cached_property
    def deviance(self) -> float:
        with np.errstate(over="ignore", invalid="ignore"):  # the caller rejects a divergent step
            return float(self.loss.compute_deviances(self.values[-1]).sum())

    @cached_property
    def linear(self) -> Linearization:
        tree, row_count = self.tree, self.x.shape[1]
        root_weights, residuals = self.loss.linearize(self.values[-1])
        slopes, adjoints = np.empty((len(tree.inputs), 2, row_count)), np.zeros_like(self.values)
        adjoints[-1] = root_weights
        _backpropagate(self.x, self.values, tree.inputs, tree.coefficients, adjoints, slopes)
        jacobian, mean_squares = self.compute_term_columns(adjoints, tree.free)
        ridge = self.loss.prior_precision * mean_squares
        ridge[-1] = INTERCEPT_RIDGE
        hessian = jacobian @ jacobian.T
        diagonal = np.einsum("ii->i", hessian)
        diagonal += ridge + JITTER * (1 + diagonal)
        gradient = jacobian @ residuals - ridge * tree.parameters
        return Linearization(root_weights, residuals, adjoints, slopes, jacobian, ridge, hessian, gradient)

    def compute_term_columns(self, adjoints: Floats, mask: Mask) -> tuple[Floats, Floats]:
        """Compute the Jacobian column of each coefficient in `mask`, and the mean square of its term."""
        indices = np.flatnonzero(mask)
        columns = np.empty((len(indices), self.x.shape[1]))
        return columns, _fill_term_columns(self.x, self.values, self.tree.inputs, adjoints, indices, columns)

    def estimate_noise(self) -> JointFit:
        loss = self.loss.estimate_noise(self.values[-1])
        return self if loss is self.loss else JointFit(self.tree, self.x, loss)

    def compute_objective(self, ridge: Floats) -> float:
        return self.deviance + float(ridge @ self.tree.parameters**2)

    def optimize(self, max_iterations: int) -> JointFit:
        """Run Levenberg-Marquardt. A step is accepted only if it lowers the penalized deviance."""
        fit, first_level = self, 0
        for _ in range(max_iterations):
            linear = fit.linear
            objective = fit.compute_objective(linear.ridge)
            for level in range(first_level, len(DAMPINGS)):
                damped = linear.hessian + np.diag(DAMPINGS[level] * linear.hessian.diagonal())
                _, step, failed = lapack.dposv(damped, linear.gradient)
                if failed:
                    continue
                if step @ linear.gradient < MIN_EXPECTED_DECREASE:
                    return fit
                trial = JointFit(fit.tree.replace_parameters(fit.tree.parameters + step), fit.x, fit.loss)
                if trial.compute_objective(linear.ridge) < objective:
                    fit = trial
                    first_level = max(level - 1, 0)
                    break
            else:
                break
        return fit

    def estimate_loo_deviance(self) -> float:
        """Estimate the leave-one-out deviance from the leverages, to first order."""
        linear = self.linear
        leverages = np.minimum(np.einsum("ij,ij->j", linear.whitened, linear.whitened), MAX_LEVERAGE)
        shifts = linear.residuals / linear.root_weights * leverages / (1 - leverages)
        return float(self.loss.compute_deviances(self.values[-1] - shifts).sum())


@dataclass(frozen=True, eq=False)
class Linearization:
    """The weighted least-squares problem that approximates a fit near its coefficients."""

    root_weights: Floats
    residuals: Floats
    adjoints: Floats  # the output's derivative with respect to each step's value
    slopes: Floats  # and to each step's two inputs
    jacobian: Floats
    ridge: Floats
    hessian: Floats
    gradient: Floats

    @cached_property
    def whitener(self) -> Floats:
        """W, such that W'W is the inverse of the Hessian."""
        return lapack.dtrtri(np.linalg.cholesky(self.hessian), lower=True)[0]

    @cached_property
    def unexplained(self) -> Floats:
        """The residuals without the part that the ridge's shrinkage causes.

        With that part, a duplicate of an existing term would score well: it halves that term's penalty.
        """
        unpenalized = self.hessian - np.diag((1 - 1e-6) * self.ridge)
        return self.residuals - np.linalg.solve(unpenalized, self.jacobian @ self.residuals) @ self.jacobian

    @cached_property
    def whitened(self) -> Floats:
        return self.whitener @ self.jacobian


@compile_kernel
def _backpropagate(
    x: Floats, values: Floats, inputs: Indices, coefficients: Floats, adjoints: Floats, slopes: Floats
) -> None:
    for step in range(len(inputs) - 1, -1, -1):
        a, adjoint = coefficients[step], adjoints[step]
        for side in range(2):
            value = get_source(inputs[step, side], x, values)
            other = get_source(inputs[step, 1 - side], x, values)
            linear, crossed, squared = a[U + side], a[UV], 2 * a[UU + side]
            slope = slopes[step, side]
            for row in range(len(slope)):
                slope[row] = adjoint[row] * (linear + crossed * other[row] + squared * value[row])
            if inputs[step, side] >= len(x):
                input_adjoint = adjoints[inputs[step, side] - len(x)]
                for row in range(len(slope)):
                    input_adjoint[row] += slope[row]


@compile_kernel
def _fill_term_columns(
    x: Floats, values: Floats, inputs: Indices, adjoints: Floats, indices: Indices, columns: Floats
) -> Floats:
    ones, mean_squares = np.ones(x.shape[1]), np.empty(len(indices))
    for i in range(len(indices)):
        step, term = divmod(indices[i], TERM_COUNT)
        u, v = get_source(inputs[step, 0], x, values), get_source(inputs[step, 1], x, values)
        mean_squares[i] = fill_term_column(term, u, v, ones, adjoints[step], columns[i])
    return mean_squares


@compile_kernel
def fill_term_column(term: int, u: Floats, v: Floats, ones: Floats, slope: Floats, column: Floats) -> float:
    """Fill `column` with `slope` times one term of u and v. Return the term's mean square."""
    first = ones if term == CONSTANT else v if term in (V, VV) else u
    second = ones if term < UV else u if term == UU else v
    square_sum = 0.0
    for row in range(len(column)):
        value = first[row] * second[row]
        column[row] = slope[row] * value
        square_sum += value * value
    return square_sum / len(column)
