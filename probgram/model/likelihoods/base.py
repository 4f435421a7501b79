"""The base class and the registry of likelihoods, and the scales of the priors."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
lazy from numpyro import distributions

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel

# Equivalent formulas can differ by this fraction of a value through rounding alone.
RELATIVE_ROUNDING = 1e-12
MAX_TERM_TO_RANGE = 10.0  # the largest typical size of a term, as a multiple of y's range
MIN_FLEXIBLE_ROWS = 10  # with fewer, a flexible likelihood could explain away any row that a formula misses
LABELS = "labels"  # the name of the likelihood that classifiers select
LIKELIHOODS: dict[str, type[Likelihood]] = {}  # every subclass that has a `name`
DENOMINATOR_KINDS = {
    "trials": "'binomial' or 'beta_binomial'",
    "exposure": "'poisson' or 'negative_binomial'",
}

type RowIndex = slice | NDArray[np.intp]
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Scales:
    """The scales of the priors. Engines take them from the data; `simulate` takes fixed ones.

    Parameters
    ----------
    target : float
        The typical size of a term of the whole formula.
    sigma : (float, float)
        The bounds of a constant noise level's log-uniform prior, in the target's unit.
    relative_sigma : (float, float), default (1e-13, 1.0)
        The same for a relative noise level, as a fraction of the value.
    spread : float, optional
        The typical range, over the rows, of a term beside the formula's offset. By default `target`.

    Examples
    --------
    >>> import probgram as pg
    >>> simulations = pg.simulate({"x": [1, 2, 3]}, scales=pg.Scales(10.0, (0.1, 1.0)))
    """

    target: float
    sigma: tuple[float, float]
    relative_sigma: tuple[float, float] = (RELATIVE_ROUNDING / 10, 1.0)
    spread: float | None = None

    @classmethod
    def from_response(cls, y: Floats) -> Scales:
        peak = float(np.abs(y).max()) or 1.0
        mean_size = float(np.abs(y / peak).mean()) or 1.0
        root_mean_square = float(np.sqrt(np.mean((y / peak) ** 2))) or 1.0
        # Beside a large offset, as in Unix times, the other terms are only as large as y's variation.
        target = min(mean_size, MAX_TERM_TO_RANGE * float(np.ptp(y / peak)) or mean_size)
        sigma = (RELATIVE_ROUNDING / 1000 * mean_size * peak, 3 * root_mean_square * peak)
        return cls(target * peak, sigma, spread=float(np.ptp(y / peak)) * peak or None)


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """The distribution of y given a formula's predictions and a noise level, on one set of rows.

    A subclass that sets `name` is registered under it, and `noise=name` selects it. The level is sigma,
    in units of `sigma_unit`, unless the subclass says otherwise. Predictions and levels broadcast.
    """

    name: ClassVar[str]
    kernel_code: ClassVar[int]  # its branch in `kernels.likelihood`
    prior_weight: ClassVar[float] = 0.0  # under noise="auto", which leaves out a weight of zero
    level_name: ClassVar[str] = "sigma"
    accepts_sigma: ClassVar[bool] = False  # whether `sigma=` can give each row's level
    denominator_option: ClassVar[str | None] = None  # "trials" or "exposure", if y is a count over that
    is_discrete: ClassVar[bool] = False  # whether y is an integer, rather than the prediction plus noise
    is_binary: ClassVar[bool] = False  # whether y is 0 or 1, and the prediction its log odds
    is_skewed: ClassVar[bool] = False  # whether y's distribution is asymmetric about the prediction
    is_least_squares: ClassVar[bool] = False  # whether the loss depends on a sum of squares alone
    is_heteroscedastic: ClassVar[bool] = False  # whether the row weights depend on the predictions
    has_zero_mass: ClassVar[bool] = False  # whether y = 0 stands for a value that was not measured
    has_random_zeros: ClassVar[bool] = False  # whether those zeros are independent of the inputs
    degrees_of_freedom: ClassVar[float] = math.inf  # of the Student's t that matches its tails
    information: ClassVar[float] = 1.0  # see `kernel.INFORMATION`
    sigma_information: ClassVar[float] = 1.0  # see `kernel.SIGMA_INFORMATION`

    weights: Floats  # one number for each row, for the kernel
    settings: Floats  # from `pack_settings`
    sigma_unit: float = 1.0  # the level times this is in the unit that results report

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            LIKELIHOODS[cls.name] = cls

    @staticmethod
    def from_name(name: str, data: Dataset, scales: Scales, **options: Any) -> Likelihood:
        return LIKELIHOODS[name].from_data(data, scales, **options)

    @staticmethod
    def from_weights(
        name: str,
        y: Floats,
        weights: Floats,
        bounds: tuple[float, float],
        unit: float = 1.0,
    ) -> Any:
        """Return noise of scale sigma / weight on each row, with sigma within `bounds`."""
        floor = float(np.mean((RELATIVE_ROUNDING * y * weights) ** 2)) or RELATIVE_ROUNDING**2
        cls = LIKELIHOODS[name]
        return cls(weights, cls.pack_settings(bounds, floor, np.log(weights).sum()), unit)

    @classmethod
    @abstractmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self: ...

    @classmethod
    def pack_settings(
        cls,
        sigma_bounds: tuple[float, float] = (1.0, 1.0),
        floor: float = 0.0,
        log_weight_sum: float = 0.0,
        shape: float = 0.0,
    ) -> Floats:
        """Return the kernel's settings, in the order of the indices in `kernels.likelihood`."""
        settings = np.zeros(kernel.SETTING_COUNT)
        settings[: kernel.FLOOR + 1] = cls.kernel_code, *sigma_bounds, floor
        settings[kernel.LOG_WEIGHT_SUM] = log_weight_sum
        settings[kernel.SHAPE] = shape
        settings[kernel.INFORMATION] = cls.information
        settings[kernel.SIGMA_INFORMATION] = cls.sigma_information
        settings[kernel.ADAPTS_STEP] = cls.is_heteroscedastic
        return settings

    @classmethod
    def find_data_conflict(cls, data: Dataset) -> str | None:
        """Return the error message if it cannot describe the target of `data`, with its denominators."""
        for option, kinds in DENOMINATOR_KINDS.items():
            if getattr(data, option) is not None and option != cls.denominator_option:
                return f"noise={cls.name!r} cannot take {option}=. Use {kinds}, or drop {option}=."
        return None

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        """Whether noise="auto" considers it for these data."""
        return True

    @classmethod
    def compute_response(cls, y: Floats) -> Floats:
        """Return y on the scale of the predictions."""
        return y

    @classmethod
    def decode_response(cls, response: Floats) -> tuple[Floats, dict[str, Any]]:
        """Invert `compute_response`: return y and the options. Saved results hold the response."""
        return response, {}

    @abstractmethod
    def log_prob(self, y: Floats, predictions: Floats, level: Any) -> Floats:
        """Return log p(y | predictions, level) for each row."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, predictions: Floats, level: Any) -> Floats:
        """Draw a new y for each prediction."""

    @abstractmethod
    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        """Return the least y whose cumulative probability reaches `probability`, for each prediction."""

    @abstractmethod
    def to_numpyro(self, predictions: Any, level: Any) -> distributions.Distribution:
        """Return the distribution of y, for predictions and a level that JAX may be tracing."""

    @abstractmethod
    def describe(self, level: Any) -> str:
        """Describe the noise for a summary, given an `Estimate` of the reported level or the dispersion."""

    def describe_zeros(self) -> str | None:
        """Say what y = 0 stands for, unless it is a value like any other."""
        return None

    def linearize(self, y: Floats, predictions: Floats) -> Floats:
        """Return the work array: predictions, z, and a least-squares step's weights and residuals."""
        work = np.empty((4, len(y)))
        work[kernel.PREDICTION] = predictions
        kernel.linearize(self.settings, y, self.weights, work)
        return work

    def standardize(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        """Return each row's residual, in noise levels."""
        return self.linearize(y, predictions)[kernel.STANDARDIZED] / sigma

    def compute_deviance(self, y: Floats, predictions: Floats, sigma: float) -> float:
        """Return the sum of the squared residuals, in the reported unit of the level."""
        with np.errstate(over="ignore"):
            return float(np.sum((self.standardize(y, predictions, sigma) * sigma * self.sigma_unit) ** 2))

    def stabilize_variance(self, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return y and its row `weights` on a scale on which the noise is additive."""
        return y, weights

    def compute_deviates(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        """Return how extreme each row is, on the scale of a standard normal magnitude."""
        return np.abs(self.standardize(y, predictions, sigma))

    def compute_row_weights(self, predictions: Floats, rows: RowIndex = ALL_ROWS) -> Floats:
        """Return the factors that turn the residuals of `rows`, at these predictions, into z."""
        return self.weights[rows]

    @property
    def prediction_bounds(self) -> tuple[float, float]:
        """The range that y can take."""
        return -math.inf, math.inf

    def clip_predictions(self, predictions: Floats) -> Floats:
        return np.clip(predictions, *self.prediction_bounds)

    def convert_interval(self, low: Floats, high: Floats, tail: float) -> tuple[Floats, Floats]:
        """Turn an interval for the prediction plus noise, with `tail` beyond each end, into one for y."""
        return low, high

    def find_measured_rows(self, y: Floats) -> NDArray[np.intp]:
        """Return the indices of the rows where y is the prediction plus noise."""
        return np.flatnonzero(y) if self.has_zero_mass else np.arange(len(y))

    def make_surrogate(self, y: Floats) -> Likelihood:
        """Return a similar likelihood that is safe to optimize from predictions of zero."""
        return self

    def make_level_prior(self) -> distributions.Distribution:
        """Return the prior of the level, in the reported unit."""
        low, high = self.level_bounds
        return distributions.LogUniform(low * self.sigma_unit, high * self.sigma_unit)

    def profile_level(
        self, y: Floats, work: Floats, sigma: float, pivots: Floats, node_count: int, half_width: float
    ) -> Floats:
        """Return two rows: a uniform grid in the log of the level, and its unnormalized posterior."""
        return kernel.profile_sigma(
            self.settings, y, self.weights, work, sigma, pivots, node_count, half_width
        )

    @property
    def measured_row_count(self) -> int:
        """The number of fitted rows that have a residual."""
        return len(self.weights)

    @property
    def level_bounds(self) -> tuple[float, float]:
        return float(self.settings[kernel.MIN_SIGMA]), float(self.settings[kernel.MAX_SIGMA])

    @property
    def has_level(self) -> bool:
        """Whether there is a level to infer."""
        low, high = self.level_bounds
        return low < high

    @property
    def has_fixed_sigma(self) -> bool:
        """Whether sigma is fixed: it was given, or the level is not a scale."""
        return bool(self.settings[kernel.MIN_SIGMA] == self.settings[kernel.MAX_SIGMA])

    @property
    def has_heavy_tails(self) -> bool:
        return self.degrees_of_freedom < math.inf

    @property
    def floor(self) -> float:
        """The mean square of z that rounding in the predictions causes."""
        return float(self.settings[kernel.FLOOR])

    @property
    def resolution(self) -> float:
        """The mean square of z that digits lost in y can cause."""
        return float(self.settings[kernel.RESOLUTION])


def has_repeated_zeros(y: Floats) -> bool:
    return bool(np.count_nonzero(y == 0) > 1)


def compute_small_magnitude(y: Floats) -> float:
    """Return the 5% quantile of the magnitudes that are not zero."""
    return float(np.quantile(np.abs(y[y != 0]), 0.05, method="lower")) if y.any() else 1.0
