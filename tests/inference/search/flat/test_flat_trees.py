import numpy as np
import pytest

from probgram.expression.operators import DEFAULT_FUNCTIONS
from probgram.expression.parameters import free_coefficients
from probgram.expression.parser import parse_formula
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.flat import mutation
from probgram.inference.search.flat import tree as flat_tree
from probgram.inference.search.flat.conversion import build_formula, flatten_formula
from probgram.inference.search.flat.engine import TreeSearch, make_node_choices, make_site
from probgram.inference.search.flat.enumeration import TreeTable
from probgram.inference.search.flat.site_fit import Workspace, fit_tree
from probgram.inference.search.flat.tree import MAX_NODE_COUNT, MAX_TAPE_LENGTH, summarize_tree
from probgram.inference.search.scan import ScanSite
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.tape import TapeCompiler
from probgram.runtime.deadline import NO_DEADLINE

NAMES = ["x", "y"]
X = np.random.default_rng(0).uniform(0.5, 2.5, (2, 48))
ONES = np.ones(48)
QUADRATIC = np.array([ONES, *X, *X**2, X[0] * X[1]])
CHOICES = make_node_choices(2, DEFAULT_FUNCTIONS, DEFAULT_CONFIG)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate_formula(formula):
    return TapeCompiler(NAMES).evaluate_formula(formula, X)


def evaluate_text(text):
    return evaluate_formula(parse_formula(text, NAMES))


def flatten_text(text):
    return flatten_formula(free_coefficients(parse_formula(text, NAMES)), NAMES)


def evaluate_tree(tree):
    return flat_tree.evaluate_tree(tree, X)


def summarize_text(text):
    tree = flatten_text(text)
    return summarize_tree(tree, build_node_table(tree), CHOICES, np.empty((3, MAX_NODE_COUNT)))


def make_quadratic_site(target, is_logarithmic=False):
    return make_site(ScanSite(ONES, target, QUADRATIC), np.arange(48), X, is_logarithmic)


def compute_remainder(target, values):
    design = np.vstack([QUADRATIC, values]).T
    return np.linalg.norm(target - design @ np.linalg.lstsq(design, target)[0])


@pytest.mark.parametrize(
    "text",
    ["3*x - 2*y + 5", "sqrt(7*x*y - 1)/y**2", "exp(-0.3*x)*log(4*y)", "sin(2*x + 1)**2", "abs(3 - 2*x)*y"],
)
def test_tree_and_its_formula_are_multiples_of_the_flattened_formula(text):
    tree = flatten_text(text)
    ratios = evaluate_tree(tree) / evaluate_text(text)
    assert ratios == pytest.approx(ratios[0])
    assert evaluate_formula(build_formula(tree, NAMES, evaluate_formula)) == pytest.approx(
        evaluate_tree(tree)
    )


def test_formula_with_another_column_or_a_binary_function_has_no_tree():
    assert flatten_formula(parse_formula("x*z", ["x", "z"]), NAMES) is None
    assert flatten_text("max(x, y)") is None


def test_hash_ignores_parameters_and_separates_structures():
    assert summarize_text("2*x + 3*exp(y)")[0] == summarize_text("5*exp(2*y) - x")[0]
    texts = ["x*y", "x/y", "x + y", "x*y + 1", "exp(x*y)", "sin(x*y)", "x*exp(y)", "y*exp(x)", "x*y**2"]
    assert len({summarize_text(text)[0] for text in texts}) == len(texts)


def test_repeated_subtree_has_a_lower_penalty_than_a_new_one():
    assert summarize_text("sin(x*y)*exp(x*y)")[1] < summarize_text("sin(x*y)*exp(x*y**-1)")[1] - 1


def test_mutations_are_valid_trees_whose_formulas_have_their_values():
    rng, child = np.random.default_rng(0), np.empty((mutation.BUFFER_LENGTH, 2))
    parent, probe = flatten_text("x*exp(-0.4*y) + 2/(1 + 3*x)"), np.empty((MAX_TAPE_LENGTH, 4))
    nodes, workspace, checked_count = build_node_table(parent), Workspace.allocate(48), 0
    for _ in range(300):
        length, root, child_root = mutation.mutate_tree(parent, nodes, parent, nodes, 2, CHOICES, rng, child)
        if length > MAX_NODE_COUNT:
            continue
        tree, replaced = child[:length], parent[nodes[root, 3] : root + 1]
        mutation.initialize_parameters(
            child, build_node_table(tree), child_root, replaced, X, workspace, probe, rng
        )
        values = evaluate_tree(tree)
        if np.ptp(values) > 1e-6 and np.abs(values).max() < 1e6:
            checked_count += 1
            assert evaluate_formula(build_formula(tree, NAMES, evaluate_formula)) == pytest.approx(values)
    assert checked_count > 200


def test_error_of_a_tree_matches_least_squares():
    target = evaluate_text("sin(3*x) + y")
    site, tree = make_quadratic_site(target), flatten_text("x**4/y")
    error = fit_tree(tree, len(tree), site, Workspace.allocate(48), np.inf)
    assert site.target_norm * np.sqrt(error) == pytest.approx(compute_remainder(target, evaluate_tree(tree)))


def test_fit_finds_a_rate_that_a_quadratic_nearly_hides():
    site, tree = make_quadratic_site(evaluate_text("x*y + 5*exp(-0.07*x)")), flatten_text("exp(-0.5*x)")
    assert fit_tree(tree, len(tree), site, Workspace.allocate(48), np.inf) == site.min_error
    assert tree[-1, 1] == pytest.approx(-0.07, rel=1e-5)


@pytest.fixture(scope="module")
def table():
    with np.errstate(all="ignore"):
        return TreeTable(X, DEFAULT_FUNCTIONS, 20_000, np.random.default_rng(0))


def test_operands_have_the_values_of_their_trees(table):
    operands = table.make_operands(300)
    trees = np.split(operands.nodes, operands.offsets[1:-1])
    assert np.array(list(map(evaluate_tree, trees))) == pytest.approx(operands.values[0])
    assert len(np.unique(np.abs(operands.values[0].sum(axis=1)).round(9))) == 300


@pytest.mark.parametrize("text", ["x**2 + 3*cos(log(1 + y))", "0.7*log(1 + x)*y + 1.9*exp(-x)/y - x"])
def test_table_finds_a_nested_term_or_a_pair_beside_a_polynomial(table, text):
    target = evaluate_text(text)
    trees = table.find_trees(make_quadratic_site(target), 1, 4)
    assert min(compute_remainder(target, evaluate_tree(tree)) for tree in trees) < 1e-7


def test_table_reuses_a_part_that_was_found():
    part, target = "sin(1.7*x/y)", evaluate_text("x*sin(1.7*x/y)/(1 + sin(1.7*x/y)**2)")
    table = TreeTable(X, DEFAULT_FUNCTIONS, 40_000, np.random.default_rng(0), [flatten_text(part)])
    trees = table.find_trees(make_quadratic_site(target), 1, 4)
    assert min(compute_remainder(target, evaluate_tree(tree)) for tree in trees) < 1e-7


@pytest.mark.parametrize(
    ("text", "is_logarithmic"), [("x**0.37*exp(-1.3/y) + x*y", False), ("log(1 + 0.3*x**2/y**3)", True)]
)
def test_search_solves_a_site_and_repeats_with_its_seed(table, text, is_logarithmic):
    site, fit_counts = make_quadratic_site(evaluate_text(text), is_logarithmic), set()
    for _ in range(2):
        rng = np.random.default_rng(0)
        search = TreeSearch(site, [], table.make_operands(300), DEFAULT_FUNCTIONS, DEFAULT_CONFIG, rng)
        search.run_proposals(100_000, NO_DEADLINE)
        assert search.is_solved
        fit_counts.add(search.fit_count)
    assert len(fit_counts) == 1
