"""The populations of an equation's varying constants, and the groups' own noise levels."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.noise import ONE_SIGMA_QUANTILES
from probgram.diagnostics.parameters import make_estimates
from probgram.expression.grouping import format_group_parameter_name
from probgram.expression.parameters import get_named_parameters
from probgram.fitting.estimate import Estimate
from probgram.fitting.grouped_fit import GroupedFit, get_group_noise
from probgram.fitting.population_draws import get_population_draws


def _summarize_draws(value: float, draws: Floats, unit: str | None) -> Estimate:
    """`value` is the posterior's mode, and the error is half its central 68% interval."""
    low, high = np.quantile(draws, ONE_SIGMA_QUANTILES)
    return Estimate(value, float(high - low) / 2, unit=unit, quantile_function=partial(np.quantile, draws))


@dataclass(frozen=True)
class Population:
    """The distribution of a constant over groups: normal, or normal in its logarithm.

    Attributes
    ----------
    mean : Estimate
        In the constant's unit. If `is_logarithmic`, it is the geometric mean.
    spread : Estimate
        The standard deviation between groups. If `is_logarithmic`, it is that of the natural logarithm,
        so 0.2 is about 20% of the mean.
    is_logarithmic : bool

    Examples
    --------
    >>> import probgram as pg
    >>> y = [1.0, 2.1, 1.9, 4.0, 3.1, 5.9, 1.5, 3.1, 2.4, 5.0]
    >>> eq = pg.fit("a*x", {"x": [1, 2] * 5}, y, groups=list("AABBCCDDEE"), varying=["a"])
    >>> round(eq.population["a"].mean.value)
    2
    """

    mean: Estimate
    spread: Estimate
    is_logarithmic: bool

    def __str__(self) -> str:
        if self.is_logarithmic:
            return f"geometric mean {self.mean}, spread {self.spread.to_percent()} %"
        return f"mean {self.mean}, spread {self.spread}"


def estimate_populations(equation: FittedFormula) -> dict[str, Population]:
    """Return each varying constant's population. There are none unless the groups are enough to show one."""
    fit, groups = equation.fit, equation.evidence.data.groups
    if not (isinstance(fit, GroupedFit) and fit.spreads and groups and groups.has_population):
        return {}
    draws, constants = get_population_draws(equation.evidence, fit), make_estimates(equation)
    populations = {}
    for index, (name, mean) in enumerate(get_named_parameters(fit.law).items()):
        if spread := fit.spreads.get(name):
            first = constants[format_group_parameter_name(name, groups.labels[0])]
            unit, estimate = (
                first.unit,
                _summarize_draws(mean, draws.values[:, index, -1], first.unit),
            )
            # A spread is a difference, so it has no absolute unit such as °C.
            spread_unit = unit and (
                "" if spread.is_logarithmic else f"Δ{unit}" if unit in ("°C", "°F") else unit
            )
            populations[name] = Population(
                replace(estimate, error=math.inf) if math.isinf(first.error) else estimate,
                _summarize_draws(spread.value, draws.spreads[:, index], spread_unit),
                spread.is_logarithmic,
            )
    return dict(sorted(populations.items(), key=lambda item: (len(item[0]), item[0])))


def estimate_group_sigmas(equation: FittedFormula) -> dict[str, Estimate]:
    """Return each group's noise level by label, or nothing if the groups share one."""
    fit, groups = equation.fit, equation.evidence.data.groups
    if not (groups and (noise := get_group_noise(fit))):
        return {}
    levels = fit.unbiased_sigma * fit.likelihood.sigma_unit * noise.ratios
    errors = levels / np.sqrt(2 * noise.degrees_of_freedom)
    return dict(
        zip(groups.labels, map(Estimate, levels.tolist(), errors.tolist(), strict=True), strict=False)
    )
