"""Averages a formula over the true values of the inputs that have errors."""

from typing import Any, NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.data.true_inputs import RowPosteriors
from probgram.expression.tree import Formula
from probgram.fitting.projection import evaluate_points
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.tape import TapeCompiler
from probgram.model.likelihoods.propagated import PropagatedLikelihood

MAX_BATCH_CELLS = 2**20  # draws times points in memory at a time


class InputQuadrature:
    """The points at which `formula` is evaluated: the calibrated rows, then each input moved to each node."""

    def __init__(self, data: Dataset, compiler: TapeCompiler, formula: Formula) -> None:
        self._row_count = len(data)
        self.inputs: list[RowPosteriors] = []
        blocks = [data.x]
        for name, true_input in (data.true_inputs or {}).items():
            if name not in formula.variables:
                continue
            for posterior in true_input.posteriors:
                x = np.tile(data.x, len(posterior.offsets))
                x[data.names.index(name)] += posterior.offsets.ravel()
                is_last = posterior is true_input.posteriors[-1]
                if is_last or np.isfinite(compiler.evaluate_formula(formula, x)).all():
                    break
            self.inputs.append(posterior)
            blocks.append(x)
        self.x = np.hstack(blocks)

    def split_values(self, values: Any) -> tuple[Any, list[Any]]:
        """Return the values at the calibrated rows, and their changes at each input's nodes."""
        values = values.reshape(*values.shape[:-1], self.x.shape[1] // self._row_count, self._row_count)
        changes = values[..., 1:, :] - values[..., :1, :]
        count = changes.shape[-2] // len(self.inputs)
        return values[..., 0, :], [
            changes[..., i * count : (i + 1) * count, :] for i in range(len(self.inputs))
        ]

    def compute_means(self, values: Any) -> Any:
        """Compute E[f] from the values at `x`, in NumPy or JAX. The inputs' effects are added."""
        means, changes = self.split_values(values)
        for one, change in zip(self.inputs, changes, strict=True):
            means = means + (one.probabilities * change).sum(axis=-2)
        return means

    def compute_spreads(self, values: Any, weights: Any) -> tuple[list[Any], list[Any]]:
        """Compute each input's part of Var[f * weights], and the loadings of E[f] on its population."""
        variances, loadings = [], []
        for one, change in zip(self.inputs, self.split_values(values)[1], strict=True):
            deviations = change - (one.probabilities * change).sum(axis=0)
            variances.append((one.probabilities * (deviations * weights) ** 2).sum(axis=0))
            unit = one.offsets[-1] - one.offsets[0]
            offsets = (one.offsets - (one.probabilities * one.offsets).sum(axis=0)) / unit
            weighted = one.probabilities * offsets
            slopes = (weighted * deviations).sum(axis=0) / (weighted * offsets).sum(axis=0)
            loadings.append(slopes * (one.loadings / unit))
        return variances, loadings


class ExpectedResponses(NamedTuple):
    """Each array has a row for each vector of parameters."""

    values: Floats  # of the formula at the calibrated inputs
    means: Floats  # of y, at the population's best coordinates
    coordinates: Floats


def compute_expected_responses(
    data: Dataset, formula: Formula, likelihood: PropagatedLikelihood, points: Floats
) -> ExpectedResponses:
    compiler = TapeCompiler(data.names)
    quadrature, tape = InputQuadrature(data, compiler, formula), compiler.compile_tape(formula)
    nodes, batch_size = build_node_table(tape), max(MAX_BATCH_CELLS // quadrature.x.shape[1], 1)
    values, means = np.empty((2, len(points), len(data)))
    for start in range(0, len(points), batch_size):
        batch = slice(start, start + batch_size)
        results = evaluate_points(tape, nodes, np.ascontiguousarray(points[batch]), quadrature.x)
        values[batch], means[batch] = results[:, : len(data)], quadrature.compute_means(results)
    coordinates = (data.y - means) @ likelihood.population_gains.T
    return ExpectedResponses(values, means + coordinates @ likelihood.population_loadings, coordinates)


@np.errstate(all="ignore")
def compute_log_density_ratios(
    data: Dataset, formula: Formula, likelihood: PropagatedLikelihood, points: Floats, levels: Floats
) -> Floats:
    """Return each draw's gain in log likelihood if the offsets and the population follow its parameters."""
    values, means, coordinates = compute_expected_responses(data, formula, likelihood, points)
    exact, fixed = (
        likelihood.log_prob(data.y, predictions, levels[:, None]).sum(axis=1)
        for predictions in (means, values + likelihood.offsets)
    )
    ratios = exact - fixed - np.sum(coordinates**2, axis=1) * (likelihood.total_level / levels) ** 2 / 2
    return np.where(np.isfinite(ratios), ratios, -np.inf)
