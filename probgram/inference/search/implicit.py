"""Implicit relations: a law that is long for y may be short for a function of y, or for one of the inputs.

A local search runs on the table with that as its target, and its formulas are solved for y.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.constructors import UNDEFINED_ERRORS, make_call, make_sum, make_term, make_variable
from probgram.expression.parameters import map_numbers
from probgram.expression.solving import generate_solutions
from probgram.expression.tree import Formula, Free
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.grammar.scientific import EXPONENTS
from probgram.inference.forward.base import ROW_WISE
from probgram.inference.problem import Problem
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.moves.stepwise import MAX_LOG_TARGET
from probgram.kernels.tape import TapeCompiler

MAX_MAGNITUDE = 1e100  # of a transformed target, and of its reciprocal


def _make_power_formula(name: str, power: float = 1.0) -> Formula:
    return make_sum([make_term(1.0, [make_variable(name, power)])])


def _apply_function(function: Formula, y: Floats) -> Floats:
    return TapeCompiler(["y"]).evaluate_formula(function, y[None])


RECIPROCAL, SQUARE = _make_power_formula("y", -1.0), _make_power_formula("y", 2.0)
EXPONENTIAL = make_sum([make_call("exp", _make_power_formula("y"))])


@dataclass(frozen=True)
class TargetFunction:
    """The relation function(y) = formula(inputs)."""

    function: Formula  # of the variable y

    def transform_data(self, data: Dataset, rng: np.random.Generator, config: SearchConfig) -> Dataset:
        return replace(data, y=_apply_function(self.function, data.y))

    def generate_solutions(self, formula: Formula) -> Iterator[Formula]:
        return generate_solutions(self.function, formula, "y")


@dataclass(frozen=True)
class ColumnExchange:
    """The relation column = formula(y, other inputs), in which y has the column's name."""

    name: str

    def transform_data(self, data: Dataset, rng: np.random.Generator, config: SearchConfig) -> Dataset:
        rows = np.arange(len(data))
        # The relation may have several branches. Half of the rows are likelier to be on one.
        if len(data) > config.restart_row_count and rng.random() < config.single_branch_probability:
            rows = np.argsort(np.abs(data.y))[len(data) // 2 :]
        x, index = np.ascontiguousarray(data.x[:, rows]), data.names.index(self.name)
        target, x[index] = x[index].copy(), data.y[rows]
        return replace(data, x=x, y=target)

    def generate_solutions(self, formula: Formula) -> Iterator[Formula]:
        return generate_solutions(formula, _make_power_formula(self.name), self.name)


type Relation = TargetFunction | ColumnExchange


def list_target_functions(problem: Problem) -> list[Relation]:
    """List 1/y, y**2 and exp(y), where the grammar can invert them and floats can hold them."""
    y = problem.evidence.response
    has_logarithm = "log" in problem.grammar.functions and np.abs(y).max() < MAX_LOG_TARGET
    functions = [RECIPROCAL, SQUARE, *([EXPONENTIAL] if has_logarithm else [])]
    magnitudes = {function: np.abs(_apply_function(function, y)) for function in functions}
    return [
        TargetFunction(function)
        for function, values in magnitudes.items()
        if 1 / MAX_MAGNITUDE < values.min() < values.max() < MAX_MAGNITUDE
    ]


def transform_problem(
    problem: Problem, relation: Relation, rng: np.random.Generator, config: SearchConfig
) -> Problem:
    """Make the problem that has the other side of `relation` as its formula."""
    data = Dataset(problem.data.names, problem.data.x, problem.evidence.response)
    evidence = MarginalLikelihood(relation.transform_data(data, rng, config), "constant")
    return replace(problem, evidence=evidence, forward_model=ROW_WISE, max_size=None)


def solve_relation(
    problem: Problem, relation: Relation, formulas: Iterable[Formula], config: SearchConfig
) -> list[Formula]:
    """Solve `formulas` of the transformed problem for y, and return the branches that predict it best."""
    errors: dict[Formula, float] = {}
    for solution in (solution for each in formulas for solution in relation.generate_solutions(each)):
        with contextlib.suppress(*UNDEFINED_ERRORS):
            formula = map_numbers(solution, Free, lambda power: power if power in EXPONENTS else Free(power))
            if formula not in errors and problem.log_prior(formula) > -config.max_neg_log_prior:
                residuals = np.abs(problem.evidence.compute_predictions(formula) - problem.evidence.response)
                # The median, as a pole that is slightly off would dominate the mean.
                errors[formula] = float(np.median(residuals)) if residuals.max() < np.inf else np.inf
    defined = [formula for formula, error in errors.items() if error < np.inf]
    return sorted(defined, key=errors.__getitem__)[: config.implicit_solution_count]
