"""Chooses the inputs at which one new row best discriminates between structure classes.

The criterion is the mutual information between the class and the new measurement (Box and Hill, 1967).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.predictive import compute_predictive
from probgram.diagnostics.structure_classes import group_equations
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import make_rng

MAX_CLASS_COUNT = 6  # the most probable structure classes that are compared
MAX_CLASS_MEMBERS = 2  # equations of each
TRIAL_COUNT = 400  # points at which the criterion is evaluated
QUANTILES = (np.arange(12) + 0.5) / 12  # quadrature nodes over the new measurement
MAX_DEGREES_OF_FREEDOM = 1000.0


class Suggestion(NamedTuple):
    """Where to measure next.

    Attributes
    ----------
    inputs : dict
        A value for each column that the leading equations use.
    share : float
        The expected fraction of the entropy over structure classes that one row there removes.
    """

    inputs: dict[str, Any]
    share: float


def suggest_measurement(
    equations: Sequence[FittedFormula], candidates: Any = None, extrapolation: float = 0.0
) -> Suggestion | None:
    """Choose among `candidates`, or within the measured ranges widened by `extrapolation` times each."""
    classes = group_equations(equations)[:MAX_CLASS_COUNT]
    classes = [members[:MAX_CLASS_MEMBERS] for members in classes if members[0].probability]
    if len(classes) < 2:
        return None
    data = equations[0].evidence.data
    used = {name for members in classes for equation in members for name in equation.formula.variables}
    x = _draw_trials(data, extrapolation) if candidates is None else data.prepare_inputs(candidates, used)
    batches = np.array_split(x, range(TRIAL_COUNT, x.shape[1], TRIAL_COUNT), axis=1)
    fractions = np.concatenate([_compute_information_fractions(classes, batch) for batch in batches])
    if np.isnan(fractions).all():
        raise InputError("At none of the candidates are all the leading equations defined. Give others.")
    best = int(np.nanargmax(fractions))
    row: dict[str, Any] = dict(zip(data.input_names, x[:, best].tolist(), strict=False))
    inputs = {name: value for name, value in row.items() if name in used}
    if data.encoding:
        inputs = data.encoding.decode_row(row, used)
    if data.groups and used & set(data.groups.indicator_names):
        inputs[data.groups.name] = data.groups.labels[int(np.argmax(x[len(data.input_names) :, best]))]
    return Suggestion(inputs, float(np.clip(fractions[best], 0, 1)))


def _draw_trials(data: Dataset, extrapolation: float) -> Floats:
    """Draw measured rows, and move most of their inputs to an end or the interior of their range."""
    rng = make_rng(0)
    x = data.x[:, rng.choice(len(data), TRIAL_COUNT)]
    for name, column, row in zip(data.input_names, data.x, x, strict=False):
        if data.encoding and data.encoding.get_column_name(name) in data.encoding.labels:
            continue  # a column's indicators are consistent only as in a measured row
        low, high = column.min(), column.max()
        if np.isin(column, (low, high)).all():  # a binary column has no intermediate values
            row[TRIAL_COUNT // 4 :] = rng.choice(column, TRIAL_COUNT - TRIAL_COUNT // 4)
            continue
        # A column of one sign keeps that sign.
        margin = extrapolation * (high - low)
        low = max(low - margin, low / (1 + extrapolation)) if low >= 0 else low - margin
        high = min(high + margin, high / (1 + extrapolation)) if high <= 0 else high + margin
        # Between neighbouring measurements, so that a column that spans decades is tried in each.
        knots = np.unique([low, high, *row])
        interior = np.interp(rng.uniform(0, len(knots) - 1, TRIAL_COUNT), np.arange(len(knots)), knots)
        perturbed = np.choose(rng.choice(4, TRIAL_COUNT, p=[0.2, 0.2, 0.4, 0.2]), [low, high, interior, row])
        row[TRIAL_COUNT // 4 :] = perturbed[TRIAL_COUNT // 4 :]
        digits = 3 + max(int(np.log10(max(-low, high) / (high - low))), 0)
        is_integer = (column == np.rint(column)).all()
        row[:] = np.rint(row) if is_integer else [float(f"{value:.{digits}g}") for value in row]
    return np.ascontiguousarray(x)


def _compute_information_fractions(classes: Sequence[Sequence[FittedFormula]], x: Floats) -> Floats:
    """Compute mutual information over entropy at each column of `x`. NaN where a class is undefined."""
    class_indices = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    equations = [equation for members in classes for equation in members]
    weights = np.array([equation.probability for equation in equations])
    weights /= weights.sum()
    masses = np.bincount(class_indices, weights)
    predictives = [compute_predictive(equation, np.ascontiguousarray(x)) for equation in equations]
    location, scale, nu = np.stack(predictives, axis=1)[:, :, None]
    nu = np.median(np.fmin(nu, MAX_DEGREES_OF_FREEDOM), axis=2, keepdims=True)
    information = np.zeros(x.shape[1])
    with np.errstate(all="ignore"):
        log_peaks = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2) - np.log(nu) / 2 - np.log(scale)
        log_peaks += np.log(weights)[:, None, None]
        for k in range(len(equations)):
            outcomes = location[k] + scale[k] * special.stdtrit(nu[k], QUANTILES[:, None])
            log_densities = log_peaks - (nu + 1) / 2 * np.log1p(((outcomes - location) / scale) ** 2 / nu)
            joint = np.exp(log_densities - log_densities.max(axis=0))
            # Averaging the entropy left at each outcome has less variance than averaging one log probability.
            updated = np.array([joint[class_indices == index].sum(axis=0) for index in range(len(classes))])
            updated /= joint.sum(axis=0)
            information -= weights[k] * special.entr(updated).sum(axis=0).mean(axis=0)
    return 1 + information / special.entr(masses).sum()
