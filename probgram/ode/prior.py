"""The prior over systems. A right-hand side is a set of terms, and each term is drawn in one of three ways:

- again from the earlier equations, as a flow from one state to another is;
- as a standard rate law: a monomial, times any number of saturations, waves, logarithms and the like;
- from the grammar, which also says what functions are allowed at all.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from probgram.expression.constructors import make_sum, replace_coefficient
from probgram.expression.tree import (
    BRACKET,
    FREE_MARK,
    VARIABLE,
    Factor,
    Formula,
    Free,
    Term,
    is_fixed_integer,
)
from probgram.grammar.grammar import Grammar
from probgram.ode.system import System

TERM_COUNTS = (0.01, 0.2, 0.32, 0.24, 0.12, 0.06, 0.025)  # the probability of 0, 1, ...; it then halves
P_RECURRENCE = 0.3
P_TIE = 0.6  # that a recurring term also has the same constants, but for its sign
P_STANDARD = 0.8  # that a new term is a standard rate law

# The probabilities of a monomial's degree 0, 1, ..., alone and before a function. Mass action has 1 or 2.
MONOMIAL_DEGREES = (0.12, 0.45, 0.28, 0.11, 0.03, 0.01)
PREFACTOR_DEGREES = (0.35, 0.4, 0.2, 0.05)
P_OWN_STATE = 0.5  # that a variable of a monomial is the equation's own, if there are others
P_NEXT_FUNCTION = 0.25
# A function of one variable x, or of the difference of two. In a rate law, c is a fitted number.
SATURATIONS = {"x": 0.3, "x**2": 0.14, "x**c": 0.04, "exp(c*x)": 0.04}  # u in 1/(1 + c*u)
CALLS = {("sin", "x"): 0.11, ("cos", "x"): 0.07, ("sin", "x - y"): 0.03, ("cos", "x - y"): 0.01}
CALLS |= {("log", "x"): 0.07, ("exp", "c*x"): 0.07, ("exp", "x"): 0.005, ("abs", "x"): 0.03}
CALLS |= {("tanh", "c*x"): 0.02}
ANGLE_WEIGHT = 0.1  # of a term in which a variable is both the argument of a wave and a factor
POWERS = {-1.0: 0.02, 0.5: 0.01, None: 0.02}  # None is a fitted exponent
# A coefficient depends on the units, so only a system without them has many that are exactly 1 or -1.
UNIT_SYSTEMS = ((0.85, 0.02), (0.15, 0.5))  # the probability of each kind, and of such a coefficient in it
P_OTHER_MAGNITUDE = 0.05  # of a fixed coefficient such as 2, relative to 1


@dataclass(frozen=True, eq=False)
class SystemPrior:
    grammar: Grammar
    searched_indices: tuple[int, ...]  # of the equations that are not known
    max_size: int | None = None
    known_terms: tuple[Term, ...] = ()  # of the other equations, with free numbers for their constants
    _probabilities: dict[tuple[str, str], float] = field(default_factory=dict, init=False, repr=False)

    def log_prior(self, system: System) -> float:
        total, earlier_shapes, coefficients = 0.0, Counter(term.shape for term in self.known_terms), []
        for index in self.searched_indices:
            formula = system.formulas[index]
            if formula.size > (self.max_size or math.inf):
                return -math.inf
            count = len(formula.terms)
            total += math.lgamma(count + 1) + math.log(TERM_COUNTS[min(count, len(TERM_COUNTS) - 1)])
            total -= math.log(2) * max(count + 1 - len(TERM_COUNTS), 0)
            for term in formula.terms:
                probability = self.compute_term_probability(term, system.states[index])
                frequency = earlier_shapes[term.shape] / max(earlier_shapes.total(), 1)
                if not probability:
                    return -math.inf
                if frequency and term.shape in system.tied_shapes:
                    total += math.log(P_RECURRENCE * frequency * P_TIE / 2)
                    continue
                if earlier_shapes:
                    p_untied = 1 - P_TIE * (FREE_MARK in term.key)
                    probability = (1 - P_RECURRENCE) * probability + P_RECURRENCE * frequency * p_untied
                total += math.log(probability)
                coefficients.append(term.coefficient)
            earlier_shapes.update(term.shape for term in formula.terms)
        return total + _compute_coefficient_log_prior(coefficients)

    def compute_term_probability(self, term: Term, state: str) -> float:
        """Return the probability of a new term in the equation of `state`, whatever its coefficient."""
        if (probability := self._probabilities.get((term.shape, state))) is None:
            log_prior = self.grammar.log_prior(make_sum([replace_coefficient(term, Free(1.0))]))
            standard = _compute_standard_probability(term, state, self.grammar.names)
            probability = P_STANDARD * standard + (1 - P_STANDARD) * math.exp(log_prior)
            self._probabilities[term.shape, state] = probability = probability * (log_prior > -math.inf)
        return probability


def _compute_coefficient_log_prior(coefficients: list[float]) -> float:
    fixed = [abs(value) for value in coefficients if type(value) is not Free]
    free_count = len(coefficients) - len(fixed)
    log_joints = [
        math.log(weight) + free_count * math.log(1 - p_unit) + len(fixed) * math.log(p_unit / 2)
        for weight, p_unit in UNIT_SYSTEMS
    ]
    return float(np.logaddexp.reduce(log_joints)) + (len(fixed) - fixed.count(1)) * math.log(
        P_OTHER_MAGNITUDE
    )


def _compute_standard_probability(term: Term, state: str, names: tuple[str, ...]) -> float:
    p_own = max(P_OWN_STATE, 1 / len(names)) if state in names else 0.0
    probability, degree, function_count = 1 - P_NEXT_FUNCTION, 0, 0
    for factor in term.factors:
        power = -factor.power if factor.kind == BRACKET else factor.power
        repeats = int(power) if is_fixed_integer(power) and power > 0 else 0
        if factor.kind == VARIABLE and repeats:
            p_factor = p_own if factor.name == state else (1 - p_own) / (len(names) - (state in names))
            degree += repeats
        else:
            repeats += factor.kind == VARIABLE
            p_factor = P_NEXT_FUNCTION * _compute_function_probability(factor, len(names))
            function_count += repeats
        if not 0 < repeats < len(MONOMIAL_DEGREES):
            return 0.0
        probability *= p_factor**repeats / math.factorial(repeats)
    waves = [factor.args[0].variables for factor in term.factors if factor.function in ("sin", "cos")]
    if any(factor.kind == VARIABLE and factor.name in angles for factor in term.factors for angles in waves):
        probability *= ANGLE_WEIGHT
    degrees = PREFACTOR_DEGREES if function_count else MONOMIAL_DEGREES
    order_count = math.factorial(degree) * math.factorial(function_count)
    return probability * order_count * degrees[degree] if degree < len(degrees) else 0.0


def _compute_function_probability(factor: Factor, variable_count: int) -> float:
    if factor.kind == VARIABLE:
        return POWERS.get(None if type(factor.power) is Free else factor.power, 0.0) / variable_count
    if len(factor.args) != 1:
        return 0.0
    terms = factor.args[0].terms
    if factor.kind != BRACKET:
        pattern = _describe_argument(factor.args[0])
        return CALLS.get((factor.name, pattern), 0.0) / max(math.comb(variable_count, len(terms)), 1)
    varying = [term for term in terms if term.factors]
    if len(terms) != 2 or len(varying) != 1 or len(varying[0].factors) != 1:
        return 0.0
    # The ratio of the two coefficients is one number: fitted, or seldom exactly 1.
    p_ratio = (0.1, 0.85, 0.05)[sum(type(term.coefficient) is Free for term in terms)]
    return p_ratio * SATURATIONS.get(_describe_factor(varying[0].factors[0]), 0.0) / variable_count


def _describe_factor(factor: Factor) -> str:
    if factor.kind == VARIABLE:
        return "x**c" if type(factor.power) is Free else {1.0: "x", 2.0: "x**2"}.get(factor.power, "")
    return f"exp({_describe_argument(factor.args[0])})" if factor.function == "exp" else ""


def _describe_argument(argument: Formula) -> str:
    if any([*map(_describe_factor, term.factors)] != ["x"] for term in argument.terms):
        return ""
    coefficients = [term.coefficient for term in argument.terms]
    if Free in map(type, coefficients):
        return "c*x" if len(coefficients) == 1 else ""
    return "x" if coefficients in ([1], [-1]) else "x - y" if sorted(coefficients) == [-1, 1] else ""
