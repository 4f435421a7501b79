"""Predictive intervals, which combine the noise with the uncertainty of the parameters and of the formula.

A posterior's predictive distribution is the mixture of those of its equations, from `predictive`.
`count_mixture` has that of counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.count_mixture import CountDraws, CountMixture, RoundedMeasurement, merge_draws
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.new_rows import (
    find_nearest_denominators,
    validate_denominators,
)
from probgram.diagnostics.predictive import (
    BATCH_ROWS,
    CurveComponent,
    Predictive,
    compute_predictive,
    split_tails,
)
from probgram.diagnostics.predictive_draws import sample_parameters
from probgram.diagnostics.sampled_tails import match_tails
from probgram.diagnostics.student_mixture import solve_quantile
from probgram.fitting.posterior_draws import Draws
from probgram.fitting.projection import evaluate_points
from probgram.kernels.autodiff import build_node_table
from probgram.model.likelihoods.counts import CountLikelihood
from probgram.runtime.blas import limit_blas_threads
from probgram.runtime.errors import InputError, check_level

REPRESENTATIVE_COUNT = 200  # equations with less than its reciprocal of the probability are subsampled
MAX_SAMPLED_COUNT = 24  # of the most probable equations; the others are linearized
MIXTURE_BATCH_ELEMENTS, MIN_MIXTURE_BATCH_ROWS = 2**15, 256  # so that the components stay in the cache
MIN_COUNT_DRAWS, MAX_COUNT_DRAWS = 16, 256  # of one equation's parameters, in a mixture of counts


def compute_row_probabilities(weights: Floats, locations: Floats) -> Floats:
    """Renormalize `weights` over the equations defined at each row. NaN if those hold half or less."""
    is_defined = np.isfinite(locations)
    defined_weight = weights @ is_defined
    totals = np.where(defined_weight > weights.sum() / 2, defined_weight, np.nan)
    return weights[:, None] * is_defined / totals


@limit_blas_threads()  # threads slow its many small factorizations, most of all on a busy machine
def compute_interval(
    equations: Sequence[FittedFormula],
    X: Any,
    level: float = 0.9,
    sigma: Any = None,
    extra: Sequence[tuple[float, CurveComponent]] = (),
    trials: Any = None,
    exposure: Any = None,
) -> tuple[Floats, Floats]:
    """Compute the mixture's central interval for a new measurement at each row of `X`.

    Each `extra` component has a probability, and the equations share what remains.
    """
    check_level(level)
    selected, weights = select_representatives(equations)
    data = selected[0].evidence.data
    x = data.prepare_inputs(X, frozenset().union(*(eq.formula.variables for eq in selected)))
    likelihood = selected[0].fit.likelihood
    denominators = validate_denominators(likelihood, {"trials": trials, "exposure": exposure}, x.shape[1])
    if sigma is not None and denominators is not None:
        raise InputError("The variance of a count follows from trials= or exposure=. Drop sigma=.")
    if sigma is None and denominators is None and isinstance(likelihood, CountLikelihood):
        denominators = find_nearest_denominators(data, x, selected[0].formula.variables)
    ends = np.array(_compute_ends(equations, extra, x, level, sigma, denominators))
    if (is_new := data.find_new_group_rows(x)).any():
        new_equations = [
            replace(eq.new_group, probability=weight) for eq, weight in zip(selected, weights, strict=True)
        ]
        new_extra = [
            (probability, one._replace(predict=partial(_predict_new_group, one.predict, selected[0])))
            for probability, one in extra
        ]
        ends = np.where(is_new, _compute_ends(new_equations, new_extra, x, level, sigma, denominators), ends)
    if sigma is not None and not np.any(sigma) and (constraints := selected[0].evidence.constraints):
        ends = constraints.clip_values(ends, x)
    return ends[0], ends[1]


def _predict_new_group(
    predict: Callable[..., Predictive], equation: FittedFormula, x: Floats, sigma: Any
) -> Predictive:
    """Give a distribution for the average fitted group the shift and spread of the equation's new group."""
    other = predict(x=x, sigma=sigma)
    average, new = (compute_predictive(each, x, 0.0) for each in (equation, equation.new_group))
    spread = np.sqrt(np.maximum(new.scale**2 - average.scale**2, 0.0))
    return Predictive(
        other.location + new.location - average.location, np.hypot(other.scale, spread), other.dof
    )


def _compute_ends(
    equations: Sequence[FittedFormula],
    extra: Sequence[tuple[float, CurveComponent]],
    x: Floats,
    level: float,
    sigma: Any,
    denominators: Floats | None,
) -> tuple[Floats, Floats]:
    if denominators is not None:
        batches = (slice(start, start + BATCH_ROWS) for start in range(0, x.shape[1], BATCH_ROWS))
        mixtures = (build_count_mixture(equations, x[:, rows], denominators[rows], extra) for rows in batches)
        low, high = np.hstack([np.empty((2, 0)), *(one.compute_interval(level) for one in mixtures)])
        return low, high
    selected, weights = select_representatives(equations)
    likelihood, tail, pairs = selected[0].fit.likelihood, (1 - float(level)) / 2, []
    for equation, draws in zip(selected, _sample_leading_equations(selected, weights), strict=True):
        linearized = compute_predictive(equation, x, sigma)
        pair = split_tails(equation, linearized, sigma, tail)
        pairs.append(match_tails(equation, draws, x, sigma, tail, linearized, pair) if draws else pair)
    pairs += [split_tails(component.equation, component(x), sigma, tail) for _, component in extra]
    extra_weights = [probability for probability, _ in extra]
    weights = np.append(weights * max(1 - sum(extra_weights), 0.0), extra_weights)
    low, high = _solve_mixture_ends(pairs, weights, tail)
    if sigma is None:
        return likelihood.convert_interval(low, high, tail)
    return likelihood.clip_predictions(low), likelihood.clip_predictions(high)


def _solve_mixture_ends(
    pairs: Sequence[tuple[Predictive, Predictive]], weights: Floats, tail: float
) -> Floats:
    """Return the low and the high ends, given each component's Student's t for either tail."""
    ends = np.empty((2, len(pairs[0][0].location)))
    batch_size = max(MIXTURE_BATCH_ELEMENTS // len(pairs), MIN_MIXTURE_BATCH_ROWS)
    for start in range(0, ends.shape[1], batch_size):
        rows = slice(start, start + batch_size)
        location = np.array([low.location[rows] for low, _ in pairs])
        dof = np.array([low.dof[rows] for low, _ in pairs])
        probabilities = compute_row_probabilities(weights, location)
        for side, sign in enumerate((1, -1)):
            scale = np.array([pair[side].scale[rows] for pair in pairs])
            ends[side, rows] = sign * solve_quantile(probabilities, sign * location, scale, dof, tail)
    return ends


@np.errstate(all="ignore")
def build_count_mixture(
    equations: Sequence[FittedFormula],
    x: Floats,
    denominators: Floats,
    extra: Sequence[tuple[float, CurveComponent]] = (),
) -> CountMixture:
    """Build the distribution of a new count at each column of x, for those trials or exposures."""
    selected, weights = select_representatives(equations)
    listed_probability, x = (
        max(1 - sum(probability for probability, _ in extra), 0.0),
        np.ascontiguousarray(x),
    )
    draw_sets: list[CountDraws] = []
    measurements: list[RoundedMeasurement] = []

    def add_component(probability: float, curve: CurveComponent, draws: Draws | None = None) -> None:
        fit, compiler = curve.equation.fit, curve.equation.evidence.compiler
        if not isinstance(fit.likelihood, CountLikelihood):
            measurements.append(RoundedMeasurement(probability, *curve(x)))
            return
        likelihood = fit.likelihood.replace_denominators(denominators)
        if draws is None:
            level = float(np.clip(curve.level, *likelihood.level_bounds))
            draw_sets.append(
                CountDraws.from_curve(probability, likelihood, level, *curve.predict(x=x, sigma=0.0))
            )
            return
        count = int(np.clip(2 * probability * MAX_COUNT_DRAWS, MIN_COUNT_DRAWS, MAX_COUNT_DRAWS))
        kept, tape = (
            ((np.arange(count) + 0.5) * len(draws.sigma) / count).astype(int),
            compiler.compile_tape(fit.formula),
        )
        values = evaluate_points(tape, build_node_table(tape), draws.parameters[kept], x)
        draw_sets.append(
            CountDraws.from_values(probability, likelihood, values, draws.sigma[kept], np.ones(count))
        )

    for equation, weight, draws in zip(
        selected, weights, _sample_leading_equations(selected, weights), strict=True
    ):
        predict = partial(compute_predictive, equation)
        add_component(
            weight * listed_probability, CurveComponent(equation, equation.fit.sigma, predict, None), draws
        )
    for probability, component in extra:
        add_component(probability, component)
    return CountMixture(
        [*merge_draws(draw_sets), *measurements],
        denominators,
        selected[0].fit.likelihood.prediction_bounds[1] * denominators,
    )


def _sample_leading_equations(equations: Sequence[FittedFormula], weights: Floats) -> list[Draws | None]:
    ranks = np.argsort(np.argsort(-weights, kind="stable"))
    return [
        sample_parameters(equation.evidence, equation.fit, weight) if rank < MAX_SAMPLED_COUNT else None
        for equation, weight, rank in zip(equations, weights, ranks, strict=True)
    ]


def select_representatives(equations: Sequence[FittedFormula]) -> tuple[list[FittedFormula], Floats]:
    """Select the probable equations and a systematic sample of the others, with their weights."""
    probabilities = np.array([equation.probability for equation in equations]) + np.finfo(float).tiny
    probabilities /= probabilities.sum()
    weights = np.where(probabilities >= 1 / REPRESENTATIVE_COUNT, probabilities, 0.0)
    tail_cdf = np.cumsum(probabilities - weights)
    if count := round(tail_cdf[-1] * REPRESENTATIVE_COUNT):
        drawn = np.searchsorted(tail_cdf, tail_cdf[-1] * (np.arange(count) + 0.5) / count)
        np.add.at(weights, drawn, tail_cdf[-1] / count)
    kept = np.flatnonzero(weights)
    return [equations[i] for i in kept.tolist()], weights[kept] / weights.sum()
