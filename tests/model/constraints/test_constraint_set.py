import math

import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.expression.parser import parse_formula
from probgram.kernels.tape import TapeCompiler
from probgram.model.constraints.constraint_set import ConstraintSet
from probgram.model.constraints.statements import Order, parse_constraints

X = {"S": [1.0, 2.0, 4.0, 10.0], "T (K)": [3.0, 1.0, 2.0, 2.5]}
DATA = Dataset.from_user_input(X, [1.0, 2.0, 3.0, 4.0])


def is_satisfied(formula_text, constraint):
    formula = parse_formula(formula_text, DATA.names)
    grid = ConstraintSet.from_texts(constraint, DATA).get_dense_grid(formula)
    values = TapeCompiler(DATA.names).evaluate_formula(formula, grid.x)
    return not grid.compute_violations(grid.compute_margins(values[None])).any()


@pytest.mark.parametrize(
    ("constraint", "satisfying", "violating"),
    [
        ("y >= 0", "(S - 3)**2", "(S - 3)**2 - 0.3"),  # positive on every row
        ("0 < y < 1", "S/(1 + S)", "S/9"),
        ("y <= S", "S - 1/S", "S + 0.01*`T (K)` - 0.029"),
        ("y >= 0", "S - 1", "sqrt((S - 5)*(S - 9))"),  # undefined between the rows
        ("increasing(S)", "S + sin(S)", "S + 1.1*sin(S)"),
        ("increasing(S)", "heaviside(S - 3)", "S + 0.001*sin(5000*S)"),
        ("increasing(S)", "S + 1e-4*heaviside(S - 3.3)", "S - 1e-4*heaviside(S - 3.3)"),
        ("increasing(S)", "-1/S", "1/(6.1 - S)"),  # rising on both sides of its pole
        ("decreasing(T (K))", "S/`T (K)`", "(9.9 - S)/`T (K)`"),
        ("concave(S)", "3*S + 1e3", "S**1.01"),
        ("convex(S)", "abs(S - 3)", "S**3 - 4*S**2"),
        ("convex(S) for S in [2, inf]", "S**3 - 4*S**2", "S**2 - S**3/1000"),
        ("y(S=0) == 0", "S*log(S)*`T (K)`", "S + `T (K)` - 1"),
        ("y(S=0, T (K)=1) = 0", "S + `T (K)` - 1", "S + 1e-6"),
        ("y(S=0) == `T (K)`", "`T (K)`*exp(-S)", "2*exp(-S)"),
        ("y(S=inf) < inf", "exp(S)/(1 + exp(S))", "log(log(S + 1))"),
        ("y(S=inf) < inf", "S**9/(1 + S**9)", "sin(S)"),
        ("y(S=inf) < inf", "S**-0.1", "-exp(S)"),
        ("y(S=inf) < inf", "sin(S)/S", "sqrt(sin(S/4))/S"),
        ("y(S=-inf) == 2", "2 + exp(S)", "2 + exp(-S)"),
    ],
)
def test_constraints_hold_over_the_whole_range(constraint, satisfying, violating):
    assert is_satisfied(satisfying, constraint)
    assert not is_satisfied(violating, constraint)


def test_chained_and_reversed_comparisons_parse_to_the_same_bounds():
    low, high = parse_constraints("0 <= rate <= 2*pi for x in [0, inf]", ["x"], "rate")
    assert (low.order, low.sign, high.sign, high.ranges) == (Order.VALUE, 1, -1, {"x": (0, math.inf)})
    assert high.bound.terms[0].coefficient == pytest.approx(2 * math.pi)
    assert parse_constraints("y(3) == 1", ["x"], "rate")[0].point == {"x": 3}


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["y >= 1", "concave(S)", "y <= 0"], "constraints 'y >= 1' and 'y <= 0' contradict"),
        (["increasing(S)", "decreasing(S)"], "contradict each other"),
        (["concave(S)", "convex(S)"], "contradict each other"),
        (["y(S=0) == 5", "y(S=20) == 1", "increasing(S)"], "contradict each other"),
        (["y(S=2) == 0", "y(S=4) == 1", "y(S=6) == 3", "concave(S)"], "contradict each other"),
        (["y > 1", "y(S=inf) == 0"], "contradict each other"),
        (["2 < y < 1"], "contradicts itself"),
        (["incresing(S)"], "Did you mean 'increasing'"),
        (["increasing(s)"], "Did you mean 'S'"),
        (["Km > 0"], "give bounds"),
        (["y <= top"], "no input 'top'"),
        (["y == 1"], "needs a point"),
        (["y(0) == 1"], "Name the input"),
        (["y >"], "Write it like"),
        (["y <= log(S - 3)"], "undefined"),
        (["y > 0 for S in [3, 1]"], "lower end first"),
        (["__import__('os')"], "no constraint"),
        ([3], "list of short texts"),
    ],
)
def test_invalid_constraints_raise_one_clear_error(constraints, message):
    with pytest.raises(pg.InputError, match=message):
        pg.search(X, DATA.y, constraints=constraints)


@pytest.mark.parametrize(
    "constraints",
    [
        ["y >= 0", "increasing(S)", "concave(S)", "y(S=0) == 0", "y(S=inf) < inf"],
        ["increasing(S) for S in [0, 3]", "decreasing(S) for S in [3, 10]", "y(S=0) == 0", "y(S=inf) == 0"],
        ["y(S=0, T (K)=1) == 2", "y(S=0, T (K)=2) == 3", "decreasing(S)", "increasing(T (K))"],
    ],
)
def test_compatible_constraints_are_accepted(constraints):
    constraint_set = ConstraintSet.from_texts(constraints, DATA)
    constraint_set.check_consistency()
    assert constraint_set.texts == constraints
