"""Runs the compiled search at one site, and returns the trees that trade error against penalty best."""

import math
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.operators import OPERATORS
from probgram.grammar.scientific import EXPONENTS
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.flat.best_first import (
    LENGTH,
    LOG_ERROR,
    PENALTY,
    Policy,
    Population,
    expand_population,
)
from probgram.inference.search.flat.conversion import OPCODES
from probgram.inference.search.flat.guidance import Guide, Operands
from probgram.inference.search.flat.site_fit import Site, Workspace
from probgram.inference.search.flat.tree import MAX_NODE_COUNT, OFFSET, NodeChoices, has_parameter
from probgram.inference.search.scan import ScanSite
from probgram.kernels.autodiff import ADD, COEFFICIENT, COLUMN, FREE_POWER, MULTIPLY, POWER
from probgram.runtime.deadline import Deadline

# The probability of each kind of node. The functions and the exponents share theirs as in the grammar.
NODE_PROBABILITIES = {COLUMN: 0.4, MULTIPLY: 0.2, ADD: 0.07, OFFSET: 0.08, FREE_POWER: 0.02, POWER: 0.12}
FUNCTION_PROBABILITY = 0.11
FIXED_EXPONENTS = (-1.0, 2.0, -2.0, 0.5, -0.5, 3.0, 4.0)
MAX_TABULATED_EXPONENT = 6
UNLISTED_PENALTY = 6.0  # nats, for a node that only a given tree can have
PRECISION = 1e-13  # of a regression in double precision, relative to the target
RANK_TOLERANCE = 1e-14
PROPOSALS_PER_CALL = 1024  # between checks of the deadline


class TreeSearch:
    """The search at `site` among trees of `function_names`. `starts` are trees to build on."""

    def __init__(
        self,
        site: Site,
        starts: Sequence[Floats],
        operands: Operands,
        function_names: tuple[str, ...],
        config: SearchConfig,
        rng: np.random.Generator,
    ) -> None:
        self.fit_count = 0
        self._site, self._config, self._rng = site, config, rng
        self._starts = [*starts, *(np.array([[COLUMN, index]], float) for index in range(len(site.x)))]
        self._choices = make_node_choices(len(site.x), function_names, config)
        self._population = Population.allocate(config.tree_bin_count, config.tree_slot_count)
        self._workspace = Workspace.allocate(len(site.target))
        self._guide = Guide(
            operands,
            Workspace.allocate(len(site.target)),
            config.tree_scanned_operand_count,
            config.tree_scan_exchange_rate,
            "exp" in function_names,
        )

    @property
    def is_solved(self) -> bool:
        """Whether a tree leaves no more than the site's `min_error`."""
        return float(self._population.records[:, 0, LOG_ERROR].min()) <= math.log(self._site.min_error) + 1e-9

    def run_proposals(self, proposal_count: int, deadline: Deadline) -> None:
        """Propose up to `proposal_count` trees. Once one solves the site, a few more may simplify it."""
        config = self._config
        policy = Policy(
            config.tree_bin_width,
            config.tree_penalty_scale,
            config.tree_visit_penalty,
            config.tree_child_count,
            config.tree_guided_count,
            config.tree_equivalent_log_error,
        )
        while proposal_count > 0 and not deadline.has_expired:
            starts = np.zeros((len(self._starts), MAX_NODE_COUNT, 2))
            for row, tree in zip(starts, self._starts, strict=True):
                row[: len(tree)] = tree
            lengths = np.array([len(tree) for tree in self._starts], np.intp)
            count = min(proposal_count, PROPOSALS_PER_CALL)
            self.fit_count += expand_population(
                self._population,
                starts,
                lengths,
                self._site,
                self._workspace,
                self._guide,
                self._choices,
                policy,
                self._rng,
                count,
            )
            self._starts = []
            proposal_count -= count
            if self.is_solved:
                proposal_count = min(proposal_count, config.tree_simplification_count)

    def select_best_trees(self, exchange_rates: Sequence[float]) -> list[Floats]:
        """Select, for each rate, the tree that minimizes its penalty plus the rate times its log error."""
        records = self._population.records.reshape(-1, self._population.records.shape[2])
        costs = [records[:, PENALTY] + rate * records[:, LOG_ERROR] for rate in exchange_rates]
        return self._get_trees(dict.fromkeys(int(cost.argmin()) for cost in costs if cost.min() < np.inf))

    def select_simplest_trees(self, max_error: float, count: int) -> list[Floats]:
        records = self._population.records.reshape(-1, self._population.records.shape[2])
        indices = np.flatnonzero(records[:, LOG_ERROR] < math.log(max_error))
        return self._get_trees(indices[records[indices, PENALTY].argsort()[:count]].tolist())

    def _get_trees(self, indices: Iterable[int]) -> list[Floats]:
        trees, records, _ = self._population
        slots = [divmod(index, records.shape[1]) for index in indices]
        return [trees[slot][: int(records[slot][LENGTH])] for slot in slots]


def make_site(scan_site: ScanSite, rows: NDArray[np.intp], x: Floats, is_logarithmic: bool) -> Site | None:
    """Restrict `scan_site` to `rows`. Return None if it is undefined there, or leaves nothing to explain."""
    direction, target, nuisance = (array[..., rows] for array in scan_site)
    norms = np.linalg.norm(nuisance, axis=1)
    nuisance = nuisance[norms > 0] / norms[norms > 0, None]
    if not np.isfinite(nuisance.sum() + direction.sum() + target.sum()):
        return None
    _, singular_values, basis = np.linalg.svd(nuisance, full_matrices=False)
    basis = np.ascontiguousarray(basis[singular_values > RANK_TOLERANCE])
    residuals = target - basis @ target @ basis
    residuals -= basis @ residuals @ basis
    norm, min_norm = np.linalg.norm(residuals), PRECISION * np.linalg.norm(target)
    if not norm > min_norm or 3 * len(basis) > 2 * len(rows):
        return None
    return Site(
        x, direction, residuals / norm, basis, is_logarithmic, float(norm), float(min_norm / norm) ** 2
    )


@cache
def make_node_choices(
    column_count: int, function_names: tuple[str, ...], config: SearchConfig
) -> NodeChoices:
    weights = {OPCODES[name]: OPERATORS[name].weight for name in function_names if name in OPCODES}
    probabilities = {kind: FUNCTION_PROBABILITY * w / sum(weights.values()) for kind, w in weights.items()}
    unary = {(kind, 0.0): p for kind, p in probabilities.items()}
    unary |= {(kind, 0.0): NODE_PROBABILITIES[kind] for kind in (OFFSET, FREE_POWER)}
    exponent_sum = sum(EXPONENTS[power] for power in FIXED_EXPONENTS)
    unary |= {(POWER, p): NODE_PROBABILITIES[POWER] * EXPONENTS[p] / exponent_sum for p in FIXED_EXPONENTS}

    penalties = np.full(max(OPCODES.values()) + 1, UNLISTED_PENALTY)
    for kind, probability in (probabilities | NODE_PROBABILITIES).items():
        penalties[kind] = -math.log(probability)
    penalties += [
        config.tree_parameter_penalty * has_parameter(float(kind)) for kind in range(len(penalties))
    ]
    penalties[COEFFICIENT] = config.tree_parameter_penalty
    penalties[COLUMN] += math.log(column_count)
    penalties[POWER] = 0.0  # as the next table holds it: a divisor costs little more than a multiplier
    exponents = np.arange(2 * MAX_TABULATED_EXPONENT + 1) / 2
    odds = [EXPONENTS.get(-1.0 if p == 1 else p, 0.0) / EXPONENTS[1.0] for p in exponents.tolist()]
    exponent_penalties = -np.log(np.maximum(odds, math.exp(-UNLISTED_PENALTY)))
    cumulative = np.cumsum(list(unary.values()))
    return NodeChoices(
        np.array(list(unary), float),
        cumulative / cumulative[-1],
        penalties,
        exponent_penalties,
        config.tree_repeat_penalty,
    )
