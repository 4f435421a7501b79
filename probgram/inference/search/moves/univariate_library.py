"""The library of univariate curves: the simplest formulas of one argument u, with every parameter free."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import get_parameter_values, replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.batches import TapeBatch, fit_tapes
from probgram.fitting.initialization import TrialProblem
from probgram.grammar.grammar import Grammar
from probgram.inference.search.config import DEFAULT_CONFIG, SearchConfig
from probgram.kernels.tape import TapeCompiler
from probgram.model.likelihoods.base import Likelihood
from probgram.runtime.deadline import NO_DEADLINE, Deadline
from probgram.runtime.value_cache import load_cached_value

ARGUMENT_NAME = "u"
SIGMA_BOUNDS = (1e-10, 1e3)  # relative to the mean |target|

# The scientific grammar without its fixed numbers, which would repeat each curve hundreds of times.
# The weights only set the order of trial; the prior decides what is kept.
RULES = """
    Sum     -> Term [6] | Term + c [3] | Term + Term [2] | Term + Term + c [1]
    Term    -> c*Power [2] | c*Curve [4] | c*Power*Curve [3] | c*Curve*Curve [1]
    Power   -> u [2] | 1/u [1] | u^2 [1] | u^c [1]
    Inside  -> c*Power [10] | c*Power + c*Power [2] | c*Curve [3] | c*Power*Curve [1]
    Curve   -> exp(Inside) [8] | Raised [12] | Log [2] | 1/Log [1/2] | Rare [2]
    Raised  -> 1/Bracket [4] | Bracket^c [4] | Bracket [2] | Bracket^2 [1]
    Bracket -> 1 + Inside [5] | 1 - exp(c*Power) [1]
    Log     -> log(u) | log(c*u) | log(1 + c*Power)
    Rare    -> sin(c*u + c) [3] | tanh(c*Power) [1]
"""

_COMPILER = TapeCompiler([ARGUMENT_NAME])
_curves_by_count: dict[int, list[Formula]] = {}


def list_curves(count: int, deadline: Deadline = NO_DEADLINE) -> list[Formula]:
    """List the first `count` curves. Uncached, that takes up to a second, or raises `DeadlineExceeded`."""

    def enumerate_curves() -> list[Formula]:
        return [curve for curve, _ in Grammar.from_text(RULES).listing(count=count, deadline=deadline)]

    if count not in _curves_by_count:
        packages = "grammar", "expression"
        _curves_by_count[count] = load_cached_value(f"curves-{count}", enumerate_curves, packages)
    return _curves_by_count[count]


@cache
def compute_curve_penalties(count: int, function_names: tuple[str, ...], config: SearchConfig) -> Floats:
    """Return the penalties of the first `count` curves: infinite outside `function_names`."""
    grammar = Grammar.scientific([ARGUMENT_NAME], function_names)
    return np.array([compute_penalty(curve, grammar, config) for curve in list_curves(count)])


def compute_penalty(subexpression: Formula, grammar: Grammar, config: SearchConfig) -> float:
    """Estimate what `subexpression` and its parameters add to a formula's complexity, in nats."""
    parameter_penalty = config.univariate_parameter_penalty * len(get_parameter_values(subexpression))
    return parameter_penalty - grammar.log_prior(subexpression)


def fit_curves(
    curves: Sequence[Formula],
    u: Floats,
    direction: Floats,
    target: Floats,
    first_start_index: int,
    config: SearchConfig = DEFAULT_CONFIG,
) -> tuple[Floats, Callable[[int], Formula]]:
    """Fit target = direction * curve(u) for each of `curves`, on some rows.

    Return the losses, scaled to all rows, and a function from a curve's index to the fitted curve.
    """
    y = target / direction
    weights = np.abs(direction) / np.abs(target).mean()
    rows = np.flatnonzero(np.isfinite(y * weights * u))
    if not len(rows):
        return np.full(len(curves), np.inf), curves.__getitem__
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), config.univariate_row_count)).astype(int)]
    x, y, weights = np.array([u[rows]]), y[rows], weights[rows]
    settings = Likelihood.from_weights("constant", y, weights, SIGMA_BOUNDS).settings
    batch = TapeBatch.from_formulas(_COMPILER, curves)
    multistart = TrialProblem.from_rows(
        x, y, weights, settings, config.univariate_start_effort, first_start_index
    )
    losses, parameters = fit_tapes(
        batch.tapes, batch.offsets, multistart, x, y, weights, config.univariate_loss_margin
    )
    return losses * (len(u) / len(y)), lambda i: replace_parameter_values(
        curves[i], parameters[batch.offsets[i] :]
    )
