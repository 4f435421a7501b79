"""`derive`: the posterior of an expression in a system's constants and in its states at given times."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.derived_quantities import evaluate_quantity, is_generated_name
from probgram.diagnostics.mixture import Component, DerivedEstimate, is_defined, make_derived_estimate
from probgram.diagnostics.parameter_sample import DIFFERENCE_STEP
from probgram.expression.operators import is_user_defined
from probgram.expression.printing import quote_name
from probgram.expression.quantity_parser import CurveCall, Quantity, parse_quantity
from probgram.ode.results.fitted_system import FittedSystem, SystemDistribution, SystemResult, get_best_system
from probgram.ode.results.simulation import list_group_codes, read_new_times
from probgram.ode.results.trajectories import Experiment, integrate_experiment
from probgram.runtime.errors import InputError, make_unknown_name_error


def derive_system_quantity(result: SystemResult, text: str, group: Any) -> Any:
    """In a posterior, the estimate is conditional on the systems that have the expression's names."""
    best = get_best_system(result)
    systems = result.probable_systems if isinstance(result, SystemDistribution) else [best]
    functions = {
        f.function for one in systems for formula in one.fit.system.formulas for f in formula.iter_factors()
    }
    quantity = parse_quantity(text, list(filter(is_user_defined, functions)))
    candidates = systems[:1] if any(map(is_generated_name, quantity.constant_names)) else systems
    selected = [system for system in candidates if not _find_name_error(system, quantity)]
    if not selected:
        raise _find_name_error(best, quantity) or AssertionError
    fraction = 1.0
    if len(selected) < len(systems):
        fraction = sum(one.probability for one in selected) / sum(one.probability for one in systems)
    codes, results = list_group_codes(best.series, group), {}
    is_shared = not best.series.labels or (not quantity.calls and group is None)
    for code in codes[:1] if is_shared else codes:
        label, estimate = None if is_shared else best.series.labels[code], _estimate(selected, quantity, code)
        undefined_probability = 1 - fraction * (1 - estimate.undefined_probability)
        results[label] = replace(estimate, group=label, undefined_probability=undefined_probability)
    return results.popitem()[1] if is_shared or group is not None else results


def _find_name_error(system: FittedSystem, quantity: Quantity) -> InputError | None:
    time_name = system.series.time_name
    example = f"{quote_name(system.states[0])}({quote_name(time_name)}=2)"
    for name in quantity.constant_names:
        if name in system.fit.system.columns or not system.constants:
            return InputError(
                f"{name!r} is not a constant of the system. For a state at a time, write {example}."
            )
        if name not in system.constants:
            return make_unknown_name_error("constant", name, system.constants)
    for call in quantity.calls.values():
        if call.target not in system.states:
            return make_unknown_name_error("state", call.target, system.states)
        if call.inputs.keys() != {time_name} or call.limit_names:
            return InputError(f"A state takes one finite time, as in {example}.")
    return None


def _estimate(systems: list[FittedSystem], quantity: Quantity, code: int) -> DerivedEstimate:
    total = sum(system.probability for system in systems)
    weights = [system.probability / total for system in systems] if len(systems) > 1 else [1.0]
    components = [_make_component(*pair, quantity, code) for pair in zip(systems, weights, strict=True)]
    if not is_defined(components, len(systems) > 1):
        raise InputError(f"{quantity.formula} is not a finite number at the fitted constants.")
    return make_derived_estimate(components, len(systems) > 1)


@np.errstate(all="ignore")
def _make_component(system: FittedSystem, weight: float, quantity: Quantity, code: int) -> Component:
    """Evaluate at the fit, a step either way in each variable, and the draws."""
    uncertainty, center = system.uncertainty, system.fit.variables
    steps = DIFFERENCE_STEP * np.minimum(
        uncertainty.conditional_errors, np.where(center, abs(center), np.inf)
    )
    steps = np.maximum(steps, 1e-8 * abs(center))
    points = np.vstack([center, center + np.diag(steps), center - np.diag(steps), uncertainty.draws])
    names = system.fit.system.parameter_names
    columns = {name: points[:, names.index(name)] for name in quantity.constant_names}
    columns |= {key: _evaluate_state(system, call, code, points) for key, call in quantity.calls.items()}
    values = evaluate_quantity(quantity, columns, len(points))
    differences = np.reshape(values[1 : 1 + 2 * len(center)] - values[0], (2, -1))
    is_finite = np.isfinite(differences)  # at the edge of its domain, the difference is one-sided
    forward, backward = np.where(is_finite, differences, 0.0)
    slopes = (forward - backward) / steps / np.maximum(is_finite.sum(axis=0), 1)
    error = float(uncertainty.propagate_errors(slopes)) if math.isfinite(values[0]) else math.nan
    return Component(weight, float(values[0]), error, values[1 + 2 * len(center) :])


def _evaluate_state(system: FittedSystem, call: CurveCall, code: int, points: Floats) -> Floats:
    """Linearize the state in the variables, as its band does."""
    times = read_new_times(system.series, list(call.inputs.values()), system.series.time_name)
    values, gradients = integrate_experiment(system, Experiment(times, code), True)
    index = system.states.index(call.target)
    return values[0, index] + (points - points[0]) @ gradients[0, index]
