"""The paper's trees, and its mutations and crossover (sections 2.3 and 3)."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probgram.data.columns import Floats
from probgram.polynomial.basis import BASIS, TERM_COUNT
from probgram.polynomial.nodes import fit_node

Path = tuple[int, ...]  # 0 for left and 1 for right, from the root down


@dataclass(slots=True, eq=False)
class Node:
    """A fitted subtree. It is immutable, so offspring share it with their parents without refitting."""

    values: Floats
    column: int = -1  # of a leaf
    children: tuple[Node, ...] = ()
    basis: int = 0
    coefficients: Floats | None = None
    error: float = -math.inf  # ASR, equation 1
    size: int = 0  # the subtree's number of polynomials
    term_count: int = 0  # its number of coefficients
    penalty: float = 0.0  # k times the sum of their squares
    max_error: float = -math.inf

    def compute_mdl(self) -> float:
        """Equations 6 and 7: RAE + A/N * sigma**2 * log(N), with the tree's own ASR for sigma**2."""
        row_count = len(self.values)
        return self.error + (self.penalty + self.term_count * self.error * math.log(row_count)) / row_count

    def find_worst_node(self) -> tuple[Path, Node]:
        """Recombinative guidance: return the polynomial with the largest error, and the path to it."""
        path, node = [], self
        while node.error < node.max_error:
            path.append(int(node.children[1].max_error > node.children[0].max_error))
            node = node.children[path[-1]]
        return tuple(path), node

    def iterate_subtrees(self) -> Iterator[Node]:
        """Yield every internal node, in postorder."""
        for child in self.children:
            if child.size:
                yield from child.iterate_subtrees()
        yield self


class GeneticOperators:
    """Creates and varies trees on one table. Each new node is fitted to the target."""

    def __init__(self, x: Floats, y: Floats, ridge: float, max_nodes: int, rng: random.Random) -> None:
        self.leaves = [Node(values, column) for column, values in enumerate(x)]
        self.y, self.ridge, self.max_nodes, self.rng = y, ridge, max_nodes, rng

    def make_node(self, basis: int, left: Node, right: Node) -> Node:
        values, a = np.empty(len(self.y)), np.empty(TERM_COUNT)
        squared_error, penalty = fit_node(left.values, right.values, self.y, basis, self.ridge, a, values)
        error = squared_error / len(values)
        return Node(
            values,
            children=(left, right),
            basis=basis,
            coefficients=a,
            error=error,
            size=1 + left.size + right.size,
            term_count=basis.bit_count() + left.term_count + right.term_count,
            penalty=penalty + left.penalty + right.penalty,
            max_error=max(error, left.max_error, right.max_error),
        )

    def sample_tree(self, size: int) -> Node:
        if not size:
            return self.rng.choice(self.leaves)
        left_size = self.rng.randrange(size)
        return self.make_node(
            self.rng.choice(BASIS), self.sample_tree(left_size), self.sample_tree(size - 1 - left_size)
        )

    def mutate_tree(self, tree: Node) -> Node:
        path, node = tree.find_worst_node()
        edits = [self.substitute_node]
        if tree.size < self.max_nodes:
            edits.append(self.insert_parent)
        if tree.size > 1 and not all(child.size for child in node.children):
            edits.append(self.delete_node)
        return self._replace_subtree(tree, path, self.rng.choice(edits)(node))

    def substitute_node(self, node: Node) -> Node:
        """Replace the node's polynomial, or the column at one of its leaves."""
        side = self.rng.choice([None, *(side for side in (0, 1) if not node.children[side].size)])
        if side is None:
            return self.make_node(self.rng.choice(BASIS), *node.children)
        return self._replace_subtree(node, (side,), self.sample_tree(0))

    def insert_parent(self, node: Node) -> Node:
        """Add a parent that has `node` as its left child."""
        return self.make_node(self.rng.choice(BASIS), node, self.sample_tree(0))

    def delete_node(self, node: Node) -> Node:
        """Return the larger child. The other is a leaf, so no subtree is lost."""
        return max(node.children, key=lambda child: child.size)

    def cross_trees(self, tree: Node, donor: Node) -> Node:
        """Replace the worst subtree by the best subtree of `donor` that respects `max_nodes`."""
        path, node = tree.find_worst_node()
        max_size = self.max_nodes - tree.size + node.size
        eligible = (subtree for subtree in donor.iterate_subtrees() if subtree.size <= max_size)
        return self._replace_subtree(tree, path, min(eligible, key=lambda subtree: subtree.error))

    def _replace_subtree(self, tree: Node, path: Path, subtree: Node) -> Node:
        if not path:
            return subtree
        children = list(tree.children)
        children[path[0]] = self._replace_subtree(children[path[0]], path[1:], subtree)
        return self.make_node(tree.basis, *children)
