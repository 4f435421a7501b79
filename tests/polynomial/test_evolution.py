import itertools
import math
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from probgram.polynomial.basis import BASIS
from probgram.polynomial.evolution import (
    CROSSOVER_RATE,
    MUTATION_RATE,
    Evolution,
    compute_selection_weights,
    make_child,
)
from probgram.polynomial.losses import SquaredLoss
from probgram.polynomial.variation import GeneticOperators

rng = np.random.default_rng(0)
x = rng.normal(size=(5, 120))
y = x[0] * x[1] + x[2] ** 2 + 0.1 * rng.normal(size=120)


@pytest.fixture
def operators():
    return GeneticOperators(x, y, 0.5, 7, random.Random(0))


def test_fitness_is_equations_6_and_7(operators):
    tree = operators.sample_tree(5)
    a = np.concatenate([node.coefficients for node in tree.iterate_subtrees()])
    asr = np.mean((y - tree.values) ** 2)
    rae = asr + 0.5 * a @ a / 120
    assert tree.compute_mdl() == pytest.approx(rae + np.count_nonzero(a) / 120 * asr * math.log(120))


def test_worst_node_has_largest_error(operators):
    for tree in map(operators.sample_tree, [6] * 20):
        path, worst = tree.find_worst_node()
        assert worst.error == max(node.error for node in tree.iterate_subtrees())
        for side in path:
            tree = tree.children[side]
        assert tree is worst


def test_mutation_refits_only_the_path_to_one_node(operators):
    tree = operators.sample_tree(6)
    mutants = [operators.mutate_tree(tree) for _ in range(60)]
    assert {mutant.size for mutant in mutants} == {5, 6, 7}
    refitted = max(len(set(mutant.iterate_subtrees()) - set(tree.iterate_subtrees())) for mutant in mutants)
    assert refitted == len(tree.find_worst_node()[0]) + 1
    assert operators.insert_parent(tree).children[0] is tree


def test_crossover_takes_best_donor_subtree_within_max_nodes(operators):
    small, donor = operators.sample_tree(1), operators.sample_tree(5)
    assert operators.cross_trees(small, donor).error == min(node.error for node in donor.iterate_subtrees())
    assert max(operators.cross_trees(operators.sample_tree(6), donor).size for _ in range(30)) == 7


@pytest.mark.parametrize("size", [1, 4])
def test_rates_depend_on_size(size):
    calls, tree = Counter(), SimpleNamespace(size=size)
    mock_operators = SimpleNamespace(
        rng=random.Random(0),
        cross_trees=lambda *_: calls.update("c") or tree,
        mutate_tree=lambda _: calls.update("m") or tree,
    )
    for _ in range(10_000):
        make_child(mock_operators, tree, tree)
    rates = [calls["c"] / 10_000, calls["m"] / 10_000]
    assert rates == pytest.approx([CROSSOVER_RATE / math.sqrt(size), MUTATION_RATE * size**2], abs=0.015)


def test_selection_weight_decreases_with_mdl():
    weights = compute_selection_weights(np.array([1.0, 2.0, 3.0]))
    assert weights[0] - weights[1] == pytest.approx(1) and weights[2] == 0
    assert compute_selection_weights(np.ones(3)).tolist() == [1, 1, 1]


def test_best_mdl_is_monotone_and_built_tree_matches_candidate():
    method, loss = Evolution(12, 0.01), SquaredLoss(y, np.ones(len(y)))
    best_trees = list(itertools.islice(method.generate_candidates(x, loss, np.random.default_rng(0)), 60))
    assert (np.diff([tree.compute_mdl() for tree in best_trees]) <= 0).all()
    assert best_trees[-1].error < 0.05 * y.var()
    assert {node.basis for node in best_trees[-1].iterate_subtrees()} <= set(BASIS)
    assert method.build_tree(best_trees[-1], x, loss)(x) == pytest.approx(best_trees[-1].values)
