"""The likelihood of a time series about a trajectory: the row-wise likelihoods, on blocks of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods import AUTO, select_likelihoods
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import MIN_FLEXIBLE_ROWS, Likelihood, Scales
from probgram.ode.series import TimeSeries
from probgram.runtime.errors import InputError, make_unknown_name_error

CONSTANT = "constant"  # one level for all states
SEPARATE = "separate"  # a constant level for each state, as all other kinds have their own too
AUTO_WEIGHTS = {CONSTANT: 0.3, SEPARATE: 0.3, "relative": 0.25, "mixed": 0.15}
KINDS = (*AUTO_WEIGHTS, "robust", "lognormal", "poisson", "negative_binomial")
DETERMINED_PIVOT = 1e6
INTEGRATION_ERROR, SCREENING_ERROR = 1e-6, 1e-4  # bounds on a trajectory's relative error, at each effort


class Block(NamedTuple):
    """Observations that share one noise level."""

    states: tuple[str, ...]
    cells: Indices  # into a flattened array of shape (rows, states)
    y: Floats
    likelihood: Likelihood


class Residuals(NamedTuple):
    loss: float
    weights: Floats  # shape (rows, states), in inverse noise levels; zero at a cell without an observation
    scores: Floats  # the residuals of the next least-squares step, in noise levels
    works: list[Floats]  # of each block
    losses: list[float]
    sigmas: list[float]


@dataclass(frozen=True, eq=False)
class NoiseModel:
    name: str
    blocks: tuple[Block, ...]
    prior_probability: float = 1.0

    @classmethod
    def from_name(cls, name: str, series: TimeSeries, states: Sequence[str]) -> NoiseModel:
        observed = list(series.observations)
        blocks = []
        for names in [observed] if name == CONSTANT else [[one] for one in observed]:
            rows = [
                np.flatnonzero(~np.isnan(series.observations[one] + series.sigma.get(one, 0.0)))
                for one in names
            ]
            pairs = list(zip(names, rows, strict=True))
            y = np.concatenate([series.observations[one][own] for one, own in pairs])
            sigma = np.concatenate([series.sigma[one][own] for one, own in pairs]) if series.sigma else None
            data = Dataset((series.time_name,), series.times[None, np.concatenate(rows)], y, names[0], sigma)
            kind, scales = CONSTANT if name == SEPARATE else name, Scales.from_response(y)
            select_likelihoods(kind, data, scales)  # raises if the data do not suit the kind
            cells = np.concatenate([own * len(states) + states.index(one) for one, own in pairs])
            blocks.append(
                Block(
                    tuple(names),
                    cells,
                    y,
                    _add_error_floor(Likelihood.from_name(kind, data, scales), y, INTEGRATION_ERROR),
                )
            )
        return cls(name, tuple(blocks))

    def linearize(self, trajectory: Floats) -> Residuals:
        """Compute the loss of `trajectory`, shape (rows, states), at its best noise levels."""
        weights, scores = np.zeros((2, trajectory.size))
        values, works, losses, sigmas = trajectory.ravel(), [], [], []
        for _, cells, y, likelihood in self.blocks:
            work = np.empty((4, len(y)))
            work[kernel.PREDICTION] = values[cells]
            loss, sigma = kernel.linearize(likelihood.settings, y, likelihood.weights, work)
            weights[cells], scores[cells] = work[kernel.WEIGHT] / sigma, work[kernel.RESIDUAL] / sigma
            works.append(work)
            losses.append(loss)
            sigmas.append(sigma)
        return Residuals(
            sum(losses),
            weights.reshape(trajectory.shape),
            scores.reshape(trajectory.shape),
            works,
            losses,
            sigmas,
        )

    def integrate_levels(self, residuals: Residuals, rank: float) -> float:
        """Return the log likelihood with the levels integrated out, for a fit of `rank` parameters."""
        total, count = 0.0, sum(len(block.y) for block in self.blocks)
        for block, work, loss, sigma in zip(self.blocks, *residuals[3:], strict=True):
            own_rank, likelihood = rank * len(block.y) / count, block.likelihood
            pivots = np.full(int(own_rank) + 1, DETERMINED_PIVOT)
            pivots[-1] = own_rank % 1 / (1 - own_rank % 1)
            total += kernel.integrate_level(
                likelihood.settings, block.y, likelihood.weights, work, loss, sigma, pivots
            )
        return total

    def make_surrogate(self, reference: Floats | None = None) -> NoiseModel:
        """Return normal noise with fixed weights: of the magnitudes `reference`, or else of the data."""
        blocks = []
        for block in self.blocks:
            likelihood = block.likelihood
            if likelihood.is_heteroscedastic:
                weights = likelihood.compute_row_weights(
                    block.y if reference is None else reference.ravel()[block.cells]
                )
                size = float(np.abs(block.y * weights).max()) or 1.0
                likelihood = Likelihood.from_weights(CONSTANT, block.y, weights, (1e-12 * size, 1e6 * size))
            blocks.append(block._replace(likelihood=_add_error_floor(likelihood, block.y, SCREENING_ERROR)))
        return replace(self, blocks=tuple(blocks))


def _add_error_floor(likelihood: Likelihood, y: Floats, relative_error: float) -> Likelihood:
    """Set a floor under the noise, so that on exact data no term is fitted to the integrator's error."""
    if not isinstance(likelihood, AdditiveLikelihood):
        return likelihood
    settings, errors = likelihood.settings.copy(), relative_error * y * likelihood.compute_row_weights(y)
    settings[kernel.FLOOR] = max(settings[kernel.FLOOR], np.mean(errors**2))
    return replace(likelihood, settings=settings)


def list_noise_models(noise: str, series: TimeSeries, states: Sequence[str]) -> list[NoiseModel]:
    """List the kinds that `noise` allows on `series`, with their prior probabilities."""
    if noise != AUTO:
        if noise not in KINDS:
            raise make_unknown_name_error("kind of noise", noise, [AUTO, *KINDS])
        return [NoiseModel.from_name(noise, series, states)]
    columns = [values[~np.isnan(values)] for values in series.observations.values()]
    fewest = min(map(len, columns))
    if fewest < 1:
        raise InputError("A state has no observation. Drop its column.")
    # A state's own level needs more rows than the constants can fit exactly.
    has_own_levels = not series.sigma and all(map(np.any, columns)) and (len(columns) == 1 or fewest >= 5)
    is_applicable = {
        CONSTANT: True,
        SEPARATE: has_own_levels and len(columns) > 1,
        "relative": has_own_levels,
        "mixed": has_own_levels and fewest >= MIN_FLEXIBLE_ROWS,
    }
    weights = {name: weight for name, weight in AUTO_WEIGHTS.items() if is_applicable[name]}
    return [
        replace(NoiseModel.from_name(name, series, states), prior_probability=weight / sum(weights.values()))
        for name, weight in weights.items()
    ]
