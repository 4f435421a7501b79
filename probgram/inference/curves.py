"""Decides whether two fitted formulas describe one curve."""

from weakref import WeakKeyDictionary

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood

PROBE_ROW_COUNT = 24  # on which curves are compared, and as many points between rows
PROBE_MIXING = 0.31  # how far such a point lies towards another row
CURVE_TOLERANCE = 0.01  # in noise levels
LOSS_TOLERANCE = 0.05  # in nats

_probes: WeakKeyDictionary[Dataset, tuple[Floats, WeakKeyDictionary[Fit, Floats]]] = WeakKeyDictionary()


def is_same_family(evidence: MarginalLikelihood, first: Fit, second: Fit) -> bool:
    """Return whether the fits reparametrize each other, as c1*S/(1 + c2*S) and Vmax*S/(Km + S) do."""
    return (
        first.rank == second.rank and is_same_loss(first, second) and is_same_curve(evidence, first, second)
    )


def is_same_loss(first: Fit, second: Fit) -> bool:
    are_exact = first.is_within_resolution and second.is_within_resolution
    return are_exact or abs(first.loss - second.loss) < LOSS_TOLERANCE


def is_same_curve(evidence: MarginalLikelihood, first: Fit, second: Fit) -> bool:
    """Return whether the predictions agree within a small fraction of the noise, on and between rows."""
    first_values, second_values = _evaluate_probes(evidence, first), _evaluate_probes(evidence, second)
    weights = first.likelihood.compute_row_weights(first_values, np.tile(_select_rows(evidence.data), 2))
    tolerance = np.nan_to_num(CURVE_TOLERANCE * first.sigma / weights)
    return bool(np.allclose(first_values, second_values, rtol=1e-9, atol=tolerance, equal_nan=True))


def _evaluate_probes(evidence: MarginalLikelihood, fit: Fit) -> Floats:
    if evidence.data not in _probes:
        _probes[evidence.data] = _make_probes(evidence.data), WeakKeyDictionary()
    probes, values = _probes[evidence.data]
    if fit not in values:
        values[fit] = evidence.compiler.evaluate_formula(fit.formula, probes)
    return values[fit]


def _select_rows(data: Dataset) -> np.ndarray:
    return np.linspace(0, len(data) - 1, PROBE_ROW_COUNT).astype(int)


def _make_probes(data: Dataset) -> Floats:
    """Formulas that only pass through the same few rows differ between them."""
    rows, columns = _select_rows(data), np.arange(len(data.input_names))[:, None]
    between = data.x[:, rows]
    shuffled = data.x[columns, (rows + columns) % len(data)]
    between[: len(columns)] = (1 - PROBE_MIXING) * shuffled + PROBE_MIXING * data.x[columns, rows - 1]
    return np.ascontiguousarray(np.hstack([data.x[:, rows], between]))
