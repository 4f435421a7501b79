"""A value with its uncertainty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.expression.printing import format_decimal
from probgram.expression.rounding import format_with_uncertainty, round_to_uncertainty
from probgram.runtime.errors import check_level

REPORTED_LEVEL = 0.95  # of the intervals in summaries, reports and JSON
INTERVAL_TITLE = f"{REPORTED_LEVEL:.0%} interval"

type QuantileFunction = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Estimate:
    """A value with its uncertainty. `str(estimate)` rounds both to the uncertainty's second digit.

    Attributes
    ----------
    value : float
        The point estimate.
    error : float
        One standard error. Infinite if the data do not determine the value.
    unit : str or None
        Empty for a dimensionless number, and None if no units were given.

    Examples
    --------
    >>> import probgram as pg
    >>> print(pg.Estimate(0.199583, 0.000121))
    0.19958 ± 0.00012
    """

    value: float
    error: float
    unit: str | None = field(default=None, kw_only=True)
    # It must be picklable, since results cache their estimates. None stands for a normal distribution.
    quantile_function: QuantileFunction | None = field(default=None, kw_only=True, repr=False, compare=False)

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        """Compute a central credible interval from the posterior, within any bounds.

        For an `Estimate` that was made from a value and an error, the distribution is normal.

        Parameters
        ----------
        level : float, default 0.9
            The probability inside the interval.

        Returns
        -------
        low, high : float
            An end is infinite if the data set no limit on that side.

        Examples
        --------
        >>> import probgram as pg
        >>> [round(end, 2) for end in pg.Estimate(10.0, 1.0).interval(0.95)]
        [8.04, 11.96]
        """
        check_level(level)
        low, high = self.compute_quantiles((1 + float(level) * np.array([-1.0, 1.0])) / 2)
        return float(low), float(high)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        if self.quantile_function:
            return self.quantile_function(probabilities)
        return self.value + self.error * special.ndtri(probabilities)

    def format_interval(self) -> str:
        """Format the interval at REPORTED_LEVEL as `low to high`, with the precision of the value."""
        ends = self.interval(REPORTED_LEVEL)
        error = min(self.error, ends[1] - ends[0])
        return " to ".join(
            round_to_uncertainty(end, error) if math.isfinite(end) else str(end) for end in ends
        )

    def to_percent(self) -> Estimate:
        return Estimate(100 * self.value, 100 * self.error)

    def __str__(self) -> str:
        unit = f" {self.unit}" if self.unit else ""
        if not 0 < self.error < math.inf:
            return format_decimal(self.value, 6) + unit + (" (undetermined)" if self.error else "")
        return format_with_uncertainty(self.value, self.error) + unit
