"""The paper's method, regularized STROGANOFF: a population of trees, each node fitted to the target."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probgram.data.columns import Floats
from probgram.polynomial.losses import LogisticLoss, Loss
from probgram.polynomial.tree import Tree
from probgram.polynomial.variation import GeneticOperators, Node

# The paper gives no values for these.
POPULATION_SIZE = 100
GENERATION_COUNT = 100
MUTATION_RATE = 0.05  # the paper's m
CROSSOVER_RATE = 0.5  # the paper's c; 1.5 causes premature convergence
MAX_INITIAL_SIZE = 4  # polynomials in a tree of the first generation


@dataclass(frozen=True)
class Evolution:
    max_nodes: int
    ridge: float
    max_stalled_rounds = None  # MDL selects the size, so the last generation's best tree is the result
    max_rounds = GENERATION_COUNT

    def generate_candidates(self, x: Floats, loss: Loss, rng: np.random.Generator) -> Iterator[Node]:
        """Yield the fittest tree of each generation. It always survives (elitism)."""
        scalar_rng = random.Random(int(rng.integers(2**63)))  # faster than NumPy for single draws
        operators = GeneticOperators(x, loss.y, self.ridge, self.max_nodes, scalar_rng)
        max_size = min(MAX_INITIAL_SIZE, self.max_nodes)
        trees = [operators.sample_tree(scalar_rng.randint(1, max_size)) for _ in range(POPULATION_SIZE)]
        while True:
            lengths = np.array([tree.compute_mdl() for tree in trees])
            best = trees[lengths.argmin()]
            yield best
            parents = scalar_rng.choices(trees, compute_selection_weights(lengths).tolist(), k=len(trees))
            trees = [best, *(make_child(operators, parents[i], parents[i ^ 1]) for i in range(1, len(trees)))]

    def refit_candidate(self, candidate: Node, x: Floats, loss: Loss) -> Node:
        operators = GeneticOperators(x, loss.y, self.ridge, self.max_nodes, random.Random(0))

        def refit_node(node: Node) -> Node:
            if not node.size:
                return operators.leaves[node.column]
            return operators.make_node(node.basis, *map(refit_node, node.children))

        return refit_node(candidate)

    def build_tree(self, candidate: Node, x: Floats, loss: Loss) -> Tree:
        nodes = list(dict.fromkeys(candidate.iterate_subtrees()))  # a repeated subtree is computed once
        inputs = [[len(x) + nodes.index(c) if c.size else c.column for c in node.children] for node in nodes]
        tree = Tree.from_steps(x, np.array(inputs, np.intp), np.array([node.coefficients for node in nodes]))
        # The paper fits a class as 0 and 1, with a threshold of 1/2. This is the logit's tangent there.
        return tree.rescale_output(4, -2) if isinstance(loss, LogisticLoss) else tree


def compute_selection_weights(lengths: Floats) -> Floats:
    """Apply sigma scaling: the weight is how far a tree's MDL is below the mean plus a standard deviation."""
    weights = np.maximum(lengths.mean() + lengths.std() - lengths, 0)
    return weights if weights.any() else np.ones(len(lengths))


def make_child(operators: GeneticOperators, tree: Node, mate: Node) -> Node:
    """Apply crossover with probability c/sqrt(size), then mutation with probability m*size**2."""
    if operators.rng.random() < CROSSOVER_RATE / math.sqrt(tree.size):
        tree = operators.cross_trees(tree, mate)
    if operators.rng.random() < MUTATION_RATE * tree.size**2:
        tree = operators.mutate_tree(tree)
    return tree
