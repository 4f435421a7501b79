"""Seeds a search with formulas in the inputs' dimensionless groups, by Buckingham's pi theorem.

If y = scale * f(groups), where the scale is a product of inputs with y's dimension, then f has fewer
inputs than the whole law, and is easier to find.
"""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.data.units import to_dimension_vectors
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_monomial,
    make_power,
    make_product,
    make_sum,
    make_term,
)
from probgram.expression.definitions import substitute_variables
from probgram.expression.tree import Formula, Free
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.inference.surrogates.input_errors import make_calibrated_evidence
from probgram.inference.surrogates.proposals import Proposer
from probgram.runtime.deadline import Deadline

MAX_BASES = 500  # sets of repeating variables that are tried
MAX_BASIS_COST = 10_000  # bases times inputs, since a basis costs more on a wide table
POWER_DENOMINATOR = 12  # of the powers of the inputs
SEED_COUNT = 12  # best formulas in the groups that seed the full search
TIME_FRACTION = 0.4  # of the remaining time, for the search in the groups


def search_with_units(
    search: Proposer, problem: Problem, starts: Sequence[Formula], deadline: Deadline
) -> InferenceResult:
    """Search in the dimensionless groups, and then in the inputs, starting from the best results."""
    data = problem.data
    reduction = find_dimensionless_groups(data, problem.grammar.names)
    if not reduction:
        return search(problem, starts, deadline)
    scale, groups = reduction
    seeds = [make_sum([make_product(make_term(Free(1.0)), *scale.terms)])]
    by_name = {f"group{i}": group for i, group in enumerate(groups)}
    if groups and (reduced := problem.replace_variables(list(by_name))):
        scales, *x = map(problem.evidence.compute_predictions, [scale, *groups])
        noise = make_calibrated_evidence(problem.evidence).data.rescale_noise(1 / scales)
        surrogate = reduced.make_surrogate(Dataset(tuple(by_name), np.array(x), data.y / scales, **noise))
        for candidate in search(surrogate, (), deadline.take_fraction(TIME_FRACTION)).candidates[:SEED_COUNT]:
            with contextlib.suppress(*UNDEFINED_ERRORS):
                factor = make_power(substitute_variables(candidate.formula, by_name))
                seeds.append(make_sum([make_product(*scale.terms, factor)]))
    return search(problem, [*seeds, *starts], deadline)


def find_dimensionless_groups(data: Dataset, names: Sequence[str]) -> tuple[Formula, list[Formula]] | None:
    """Find the scale and the groups with the simplest powers, or None if no product has the target's unit."""
    if not data.units or data.target not in data.units:
        return None
    vectors = {name: vector[:-1] for name, vector in to_dimension_vectors(data.units).items()}
    matrix = np.array([vectors[name] for name in names]).T
    if not matrix.any():
        return None
    columns = dict(zip(data.names, data.x, strict=True))
    dimensions = np.column_stack([matrix, vectors[data.target]])
    eligible = [i for i, name in enumerate(names) if columns[name].all() and matrix[:, i].any()]
    has_negatives = np.array([columns[name].min() < 0 for name in names])
    bases = itertools.combinations(eligible, np.linalg.matrix_rank(matrix))
    solutions = []  # each has the powers of the scale, then those of each group
    for basis in itertools.islice(bases, min(MAX_BASES, MAX_BASIS_COST // len(names) + 1)):
        coordinates = np.linalg.lstsq(matrix[:, basis], dimensions)[0]
        powers = np.zeros((len(names) + 1, len(names)))
        powers[:, basis] = np.rint(coordinates.T * POWER_DENOMINATOR) / POWER_DENOMINATOR
        is_undefined = powers[-1, has_negatives] % 1 != 0
        if np.allclose(matrix[:, basis] @ coordinates, dimensions, atol=1e-9) and not is_undefined.any():
            groups = [_clear_denominators(row) for row in np.eye(len(names)) - powers[:-1] if row.any()]
            solutions.append(np.array([powers[-1], *groups]))
    if not solutions:
        return None
    simplest = min(solutions, key=lambda powers: np.count_nonzero(powers) + np.abs(powers).sum() / 4)
    scale, *monomials = (make_sum([make_monomial(names, row)]) for row in simplest.tolist())
    return scale, monomials


def _clear_denominators(powers: Floats) -> Floats:
    """Return the smallest integer multiple of `powers`."""
    numerators = np.rint(powers * POWER_DENOMINATOR).astype(int)
    return numerators / np.gcd.reduce(numerators)
