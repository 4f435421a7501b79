import numpy as np
import pytest

from probgram.polynomial.basis import UU, UV, VV, V
from probgram.polynomial.candidate import CandidateTree
from probgram.polynomial.growth import Growth, prune_terms
from probgram.polynomial.joint_fit import JointFit
from probgram.polynomial.losses import LogisticLoss, SquaredLoss
from probgram.polynomial.proposals import propose_extensions
from probgram.polynomial.tree import Tree

rng = np.random.default_rng(1)
x = np.vstack([rng.normal(size=(4, 200)), np.zeros(200)])
noise = rng.normal(size=200)
WEIGHTS = np.linspace(0.2, 1.8, len(noise))
LOSSES = [SquaredLoss(noise, WEIGHTS, 0.5), LogisticLoss(1.0 * (noise > 0), WEIGHTS)]


def sample_tree(seed, edits=6):
    rng, tree = np.random.default_rng(seed), CandidateTree.from_constant(5, 0.3)
    for _ in range(edits):
        if rng.random() < 0.2:
            tree = tree.add_product(*rng.integers(4, size=2))
        elif rng.random() < 0.2:
            tree = tree.insert_cube(rng.integers(len(tree.inputs)), 0)
        else:
            step = rng.integers(len(tree.inputs))
            terms = rng.choice([V, UV, UU, VV], rng.integers(1, 3), replace=False).tolist()
            tree = tree.insert_node(step, rng.integers(2) * (step < tree.node_count), rng.integers(4), terms)
    return tree.replace_parameters(0.3 * rng.normal(size=tree.term_count))


def evaluate_tree(tree):
    return JointFit(tree, x, LOSSES[0]).values[-1]


def fit_linear_model(y, columns):
    tree = CandidateTree.from_constant(5, 0.0)
    for column in columns:
        tree = tree.insert_node(tree.node_count, 0, column, [V])
    return JointFit(tree, x, SquaredLoss(y, np.ones(len(y)), 0.01)).optimize(10)


@pytest.mark.parametrize("seed", range(40))
def test_edits_preserve_the_function(seed):
    tree = sample_tree(seed)
    assert evaluate_tree(tree.insert_node(1, 1, 2, [UV]).add_product(0, 1)) == pytest.approx(
        evaluate_tree(tree)
    )
    assert Tree.from_steps(x[:4], *tree.to_steps())(x[:4]) == pytest.approx(evaluate_tree(tree))
    dropped = np.append(np.random.default_rng(seed).random(tree.term_count - 1) < 0.5, False)
    zeroed = tree.replace_parameters(np.where(dropped, 0, tree.coefficients[tree.free]))
    assert evaluate_tree(tree.drop_terms(dropped)) == pytest.approx(evaluate_tree(zeroed))
    assert Tree.from_steps(x[:4], *tree.drop_terms(dropped).to_steps())(x[:4]) == pytest.approx(
        evaluate_tree(zeroed)
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_the_gradient_matches_finite_differences(loss):
    tree = sample_tree(3).insert_cube(3, 0)  # which uses a step twice
    fit = JointFit(tree.replace_parameters(np.linspace(-0.2, 0.3, tree.term_count)), x, loss)
    values, ridge = fit.tree.coefficients[fit.tree.free], fit.linear.ridge

    def compute_objective(shift):
        return JointFit(fit.tree.replace_parameters(values + shift), x, loss).compute_objective(ridge)

    slopes = [
        (compute_objective(-step) - compute_objective(step)) / 4e-6 for step in 1e-6 * np.eye(len(values))
    ]
    assert fit.linear.gradient == pytest.approx(slopes, rel=1e-4, abs=1e-4)


def test_loo_deviance_matches_explicit_refits():
    y = x[0] - 2 * x[1] + 0.1 * noise
    H = np.column_stack([x[0], x[1], np.ones(200)])
    residuals = [y[i] - H[i] @ np.linalg.lstsq(np.delete(H, i, 0), np.delete(y, i))[0] for i in range(200)]
    assert fit_linear_model(y, [0, 1]).estimate_loo_deviance() == pytest.approx(
        np.sum(np.square(residuals)) / 0.01, rel=1e-3
    )


def test_the_first_proposal_is_the_missing_term():
    fit = fit_linear_model(x[0] + x[1] + 0.5 * x[1] * x[3] + 0.1 * noise, [0, 1])
    best = JointFit(next(propose_extensions(fit, 24, 1)), x, fit.loss).optimize(10)
    assert fit.deviance > 3000 and best.deviance < 220


def test_pruning_drops_irrelevant_column_and_its_node():
    y = x[0] + x[1] + 0.1 * (noise - x[:4].T @ np.linalg.lstsq(x[:4].T, noise)[0])
    tree = prune_terms(fit_linear_model(y, [0, 2, 1])).tree
    assert tree.node_count == 2 and 2 not in tree.inputs


@pytest.mark.parametrize("max_nodes", [1, 2, 5])
def test_growth_respects_max_nodes(max_nodes):
    method, loss = (
        Growth(max_nodes),
        SquaredLoss(np.sin(x[0] * x[1]) + x[2] + np.abs(x[3]), np.ones(x.shape[1])),
    )
    assert max(tree.node_count for tree in method.generate_candidates(x[:4], loss, rng)) == max_nodes
