"""The value of each node of a fitted formula, and the predictions' derivative by it, on each row."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.cursor import ParentLink, SumCursor
from probgram.expression.tree import Formula
from probgram.fitting.fit import Fit
from probgram.inference.search.subsample import Subsample
from probgram.kernels import autodiff, likelihood

COLLINEAR = 1 - 1e-9  # squared cosine from which two directions count as one


class SumNodes(NamedTuple):
    """A sum with the tape indices of itself, its terms and each term's factors."""

    cursor: SumCursor
    node: int
    term_nodes: list[int]
    factor_nodes: list[list[int]]


class NodeSensitivities:
    """One forward and one reverse pass over a fit's tape. All arrays have one column for each row of data.

    `values[node]` is the node's value, and `adjoints[node]` the derivative of the weighted predictions
    by it. `sums` lists every sum of the formula in preorder.
    """

    def __init__(self, fit: Fit, sample: Subsample) -> None:
        self.fit = fit
        self.sample = sample
        self._compiler = sample.evidence.compiler
        data = sample.evidence.data
        linearization = sample.noise.linearize(data.y, sample.evidence.compute_predictions(fit.formula))
        self.residuals = linearization[likelihood.RESIDUAL]
        weights = linearization[likelihood.WEIGHT]
        self.values, self.adjoints, self.jacobian = self._compiler.differentiate_formula(
            fit.formula, data.x, weights
        )
        self._node_table = autodiff.build_node_table(self._compiler.compile_tape(fit.formula))
        opcodes = self._node_table[:, autodiff.OPERATION]
        self._parameter_nodes = np.flatnonzero(
            (opcodes == autodiff.COEFFICIENT) | (opcodes == autodiff.FREE_POWER)
        )
        self.sums: list[SumNodes] = []
        self._index_sums(fit.formula, None, 0)

    def compute_contribution(self, node: int) -> Floats:
        """Return the derivative of the weighted predictions by the logarithm of `node`."""
        return self.adjoints[node] * self.values[node]

    def sum_contributions(self, nodes: Iterable[int]) -> Floats:
        return functools.reduce(np.add, map(self.compute_contribution, nodes))

    def compute_log_slopes(self) -> dict[str, Floats]:
        """Return the derivative of the weighted predictions by the logarithm of each column that they use."""
        slopes: dict[str, Floats] = {}
        for node in np.flatnonzero(self._node_table[:, autodiff.OPERATION] == autodiff.COLUMN).tolist():
            name = self.sample.evidence.data.names[self._node_table[node, autodiff.SLOT]]
            slope = np.nan_to_num(self.compute_contribution(node), posinf=0, neginf=0)
            slopes[name] = slopes.get(name, 0.0) + slope
        return dict(sorted(slopes.items()))

    def get_base_node(self, factor_node: int) -> int:
        has_exponent = self._node_table[factor_node, autodiff.OPERATION] in (
            autodiff.POWER,
            autodiff.FREE_POWER,
        )
        return factor_node - 1 if has_exponent else factor_node

    def get_typical_value(self, node: int, term_node: int) -> float:
        """Return the value of `node` on a row where the contribution of `term_node` is large, not extreme."""
        rank = int(len(self.residuals) * self.sample.config.typical_row_quantile)
        row = np.abs(self.compute_contribution(term_node)).argpartition(rank)[rank]
        return float(self.values[node, row])

    def select_nuisance_directions(self, removed_nodes: Iterable[int], contribution: Floats) -> Floats:
        """Return the Jacobian's rows that are outside `removed_nodes` and not parallel to `contribution`."""
        squared_norms = np.vecdot(self.jacobian, self.jacobian)
        is_kept = (self.jacobian @ contribution) ** 2 < COLLINEAR * squared_norms * (
            contribution @ contribution
        )
        for node in removed_nodes:
            first_node = self._node_table[node, autodiff.FIRST]
            is_kept &= (self._parameter_nodes < first_node) | (self._parameter_nodes > node)
        return self.jacobian[is_kept]

    def _index_sums(self, formula: Formula, parent_link: ParentLink | None, offset: int) -> int:
        """Add `formula`, which starts at `offset` on the tape, and its inner sums to `sums`. Return its end.

        The tape is in postfix order: each term or factor but the first is followed by one operator node.
        """
        cursor = SumCursor(formula.terms, parent_link)
        preorder_index = len(self.sums)
        term_nodes, factor_nodes = [], []
        for i, summand in enumerate(formula.terms):
            nodes = []
            factor_offset = offset
            for j, factor in enumerate(summand.factors):
                argument_offset = factor_offset
                for k, argument in enumerate(factor.args):
                    argument_offset = self._index_sums(argument, (cursor, i, j, k), argument_offset)
                factor_offset += self._compiler.count_nodes(factor)
                nodes.append(factor_offset - 1)
                if j > 0:
                    factor_offset += 1
            offset += self._compiler.count_nodes(summand)
            term_nodes.append(offset - 1)
            factor_nodes.append(nodes)
            if i > 0:
                offset += 1
        self.sums.insert(preorder_index, SumNodes(cursor, offset - 1, term_nodes, factor_nodes))
        return offset
