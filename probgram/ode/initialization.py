"""Fits a system whose parameters have no starting values."""

import heapq
import math
from collections.abc import Iterator, Mapping
from operator import attrgetter, itemgetter

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.export.messages import join_words
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
)
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import choose_unused_name
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.multistart import ParameterHints, fit_multistart
from probgram.ode.segments import join_segments
from probgram.ode.shooting import DESCENT, SCREENING, Shooting, SystemFit
from probgram.ode.smoothing import Reference
from probgram.ode.system import System
from probgram.runtime.deadline import Deadline
from probgram.runtime.seeds import make_rng

MATCHED_POINT_COUNT = 60  # of each state, at which slopes are matched
ROUND_COUNT = 4  # of random starts, at most
DRAW_COUNT, DESCENT_COUNT = 150, 8  # in a round: the starts that are integrated, and those that are fitted
TYPICAL_RATE = 5.0  # per duration
CHOICE_PROBABILITIES = (0.5, 0.35, 0.15)  # of a natural scale, one that allows for the others, and 1
LOG_SPREAD = 2.3  # of a random start about its natural scale
NEGATIVE_PROBABILITY = 0.1
EQUAL_LOSS = 0.1  # nats
MIN_MODE_DISTANCE = 3.0  # standard errors
AGREEMENT_COUNT, AGREEMENT_LOSS = 3, 0.5  # fits within this many nats of the best, which end the rounds


def find_best_fits(
    shooting: Shooting, system: System, reference: Reference, start: Mapping[str, float], deadline: Deadline
) -> list[SystemFit]:
    """Try the user's `start`, a match to the slopes, and random values. Return the equally best fits."""
    rng, names = make_rng(0), system.parameter_names
    is_given = np.array([name in start for name in names], bool)
    system = system.replace_parameters(
        np.array([start.get(name, value) for name, value in zip(names, system.parameters, strict=True)])
    )
    trajectory = _fill_hidden_states(shooting, reference.trajectory, np.ones(len(system.states)))
    is_observed = not np.isnan(reference.values).any()
    segmented = shooting.replace_options(shooting.max_segment_count if is_observed else 1)

    def descend(first: Shooting, system: System, trajectory: Floats) -> Iterator[SystemFit]:
        fit = first.fit_system(system, trajectory, DESCENT, deadline=deadline)
        if fit and first.segment_count > shooting.segment_count:
            fit = join_segments(shooting, fit, DESCENT, deadline)
        yield from filter(None, [fit])

    matched = _match_slopes(shooting, system, reference, start) if is_observed else None
    fits = [
        fit
        for one in filter(None, [system, matched])
        for first in dict.fromkeys([segmented, shooting])
        for fit in descend(first, one, trajectory)
    ]
    observed = np.where(
        np.nan_to_num(shooting.observations), shooting.observations, np.abs(reference.trajectory)
    )
    signs = np.where(system.parameters < 0, -1, 1)
    rate = TYPICAL_RATE / shooting.series.duration
    scales = shooting.measure_prior_scales(matched or system, trajectory, rate)
    # A nonlinear parameter's natural scale depends on the others' values.
    choices = np.array(
        [
            scales,
            shooting.measure_prior_scales(system.replace_parameters(scales), trajectory, rate),
            np.ones(len(names)),
        ]
    )
    for round_index in range(ROUND_COUNT if len(names) or not is_observed else 0):
        best_loss = min(map(attrgetter("loss"), fits), default=math.inf)
        is_confirmed = sum(fit.loss < best_loss + AGREEMENT_LOSS for fit in fits) >= AGREEMENT_COUNT
        # A system that keeps its segments is chaotic: no random start would converge in one shot.
        is_chaotic = bool(fits) and shooting.count_segments(min(fits, key=attrgetter("loss"))) > 1
        if (round_index and is_confirmed) or is_chaotic or deadline.has_expired:
            break
        first, draws = segmented if round_index % 2 else shooting, []
        for _ in range(DRAW_COUNT):
            chosen = rng.choice(len(choices), (1, len(names)), p=CHOICE_PROBABILITIES)
            parameters = np.take_along_axis(choices, chosen, 0)[0] * rng.lognormal(0, LOG_SPREAD, len(names))
            parameters *= signs * np.where(rng.random(len(names)) < NEGATIVE_PROBABILITY * round_index, -1, 1)
            parameters = np.where(is_given & (round_index < 2), system.parameters, parameters)
            # Growth starts from a small value, of which a smooth curve can miss even the sign.
            near = reference.trajectory if rng.random() < 0.5 else observed
            guess = _fill_hidden_states(shooting, near, rng.lognormal(0, 1.5, len(system.states)))
            solution = first.integrate(system, parameters, first.select_starts(guess), SCREENING)
            draws.append((first.noise.linearize(solution[:, :, 0]).loss, parameters, guess))
            if deadline.has_expired:
                break
        for loss, parameters, guess in heapq.nsmallest(DESCENT_COUNT, draws, key=itemgetter(0)):
            fits += descend(first, system.replace_parameters(parameters), guess) if loss < math.inf else ()
    return _rank_equal_fits(fits, start, scales) if fits else []


def _rank_equal_fits(fits: list[SystemFit], start: Mapping[str, float], scales: Floats) -> list[SystemFit]:
    """Put first the optimum that the user most likely meant, such as a frequency before its aliases."""

    def make_key(fit: SystemFit) -> tuple[float, ...]:
        values = fit.system.parameters
        given = np.array([start.get(name, math.nan) for name in fit.system.parameter_names])
        distance = np.nansum(np.abs(values - given) / (np.abs(values) + np.abs(given)))
        return round(distance, 1), int(np.sum(values < 0)), np.sum(np.abs(values) / scales)

    # Losses compare only on equal segments.
    lane_count = len(max(fits, key=attrgetter("log_evidence")).lanes)
    fits = [fit for fit in fits if len(fit.lanes) == lane_count]
    best_loss = min(map(attrgetter("loss"), fits))
    return sorted((fit for fit in fits if fit.loss < best_loss + EQUAL_LOSS), key=make_key)


def describe_other_optimum(fits: list[SystemFit]) -> str | None:
    """Name the first of `fits` that is outside the errors of `fits[0]`, if its constants are determined."""
    best, count = fits[0], len(fits[0].system.parameters)
    errors = np.linalg.norm(best.covariance_root[:count], axis=1)
    for other in fits[1:] if best.rank > len(best.variables) - 0.5 else ():
        is_changed = np.abs(other.system.parameters - best.system.parameters) > MIN_MODE_DISTANCE * errors
        if is_changed.any():
            values = zip(best.system.parameter_names, other.system.parameters, is_changed, strict=True)
            changes = join_words(
                [f"{name} = {value:.4g}" for name, value, differs in sorted(values) if differs]
            )
            return f"Another optimum fits equally well: {changes}. Choose one with start or bounds."
    return None


def _fill_hidden_states(shooting: Shooting, trajectory: Floats, factors: Floats) -> Floats:
    """Give each unobserved state its initial value on every row, or else `factors` times its typical size."""
    series, guesses = shooting.series, np.tile(factors * shooting.scales[0], (len(trajectory), 1))
    for name, values in series.initial.items():
        column = guesses[:, shooting.states.index(name)]
        column[:] = np.where(np.nan_to_num(values[series.codes]), values[series.codes], column)
    return np.where(np.isnan(trajectory), guesses, trajectory)


def _match_slopes(
    shooting: Shooting, system: System, reference: Reference, start: Mapping[str, float]
) -> System | None:
    """Fit the named parameters to the smoothed slopes, with all equations as one row-wise formula."""
    if not all(system.parameter_names) or not system.parameter_names:
        return None
    points = np.unique(
        reference.points[np.linspace(0, len(reference.points) - 1, MATCHED_POINT_COUNT).astype(int)]
    )
    count, slopes = len(system.states), reference.slopes[points].T
    selectors = [choose_unused_name(f"equation{index}", system.columns) for index in range(count)]
    weights = 1 / np.hypot(
        np.sqrt(np.mean(slopes**2, axis=1)), 0.1 * shooting.scales[0] / shooting.series.duration
    )
    x = np.vstack([np.tile(reference.x[:, points], count), np.repeat(np.diag(weights), len(points), axis=1)])
    try:
        formula = make_sum(
            make_product(make_term(1.0, [make_variable(name)]), make_power(one))
            for name, one in zip(selectors, system.formulas, strict=True)
            if one.terms
        )
    except UNDEFINED_ERRORS:
        return None
    names = list(get_named_parameters(formula))
    hints = ParameterHints(
        np.array([start.get(name, math.nan) for name in names]),
        np.transpose([shooting.bounds.get(name, (-math.inf, math.inf)) for name in names]),
    )
    data = Dataset((*system.columns, *selectors), x, (slopes * weights[:, None]).ravel())
    fits = fit_multistart(MarginalLikelihood(data, "constant"), formula, hints)
    values = get_named_parameters(fits[0].formula) if fits else {}
    return system.replace_parameters(np.array([values.get(name, 1.0) for name in system.parameter_names]))
