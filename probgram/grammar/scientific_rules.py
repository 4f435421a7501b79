"""The scientific grammar as rules: the full grammar, and the subset that is small enough to enumerate."""

import math
from collections.abc import Iterator

from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, CALL, FREE_MARK, VARIABLE, Formula, Free
from probgram.grammar.rules import Rule, RuleSet, make_number_rule, make_variable_rule
from probgram.grammar.scientific import (
    BRACKETED,
    EXPONENT_OVERRIDES,
    EXPONENTS_BY_KIND,
    FIXED_MAGNITUDES,
    P_FREE_COEFFICIENT,
    P_NEGATIVE_COEFFICIENT,
    P_NEGATIVE_NUMBER,
    P_NEXT_FACTOR,
    P_NEXT_TERM,
    P_UNIT_MAGNITUDE,
    UNBRACKETED,
    NumberPrior,
    ScientificPrior,
)

BASE_SYMBOLS = {VARIABLE: "Variable", CALL: "Call", BRACKET: "InnerSum"}


def build_full_rules(prior: ScientificPrior) -> RuleSet:
    rules = []
    for prefix, numbers, leading in (
        ("", UNBRACKETED, (1.0, 1.0)),
        ("Inner", BRACKETED, prior.leading_weights),
    ):
        sum_, term, number, product, first = (
            prefix + symbol for symbol in ("Sum", "Term", "Number", "Product", "Factor")
        )
        rules += [
            Rule(sum_, "same", (term,), 1 - P_NEXT_TERM),
            Rule(sum_, "add", (term, sum_), P_NEXT_TERM, size=1),
            Rule(term, "same", (number,), numbers.p_number),
            Rule(term, "multiply", ("Coefficient", product), 1 - numbers.p_number, size=1),
            Rule(product, "same", (first,), 1 - P_NEXT_FACTOR),
            Rule(product, "multiply", (first, "Product"), P_NEXT_FACTOR, size=1),
            *_make_number_rules(number, numbers.p_free, P_NEGATIVE_NUMBER, FIXED_MAGNITUDES),
        ]
        for kind, p_kind in _sum_by_kind(prior).items():
            exponent = f"{prefix}Exponent of {BASE_SYMBOLS[kind]}"
            weights = [(power, weight * leading[power < 0]) for power, weight in EXPONENTS_BY_KIND[kind]]
            mass = sum(weight for _, weight in weights)
            rules += [Rule(first, "pow", (BASE_SYMBOLS[kind], exponent), p_kind * mass, size=1)]
            rules += [make_number_rule(exponent, power, weight / mass) for power, weight in weights]
    coefficients = _make_number_rules(
        "Coefficient", P_FREE_COEFFICIENT, P_NEGATIVE_COEFFICIENT, FIXED_MAGNITUDES
    )
    return RuleSet((*rules, *_make_base_rules(prior), *coefficients))


def build_enumeration_rules(prior: ScientificPrior, max_size: int | None) -> RuleSet:
    """Build the rules for formulas whose coefficients are free, 1 or -1.

    The formulas have the same priors as in the full grammar, so the weights do not sum to 1. Symbols are
    split so that sizes add up as printed, and so that few non-canonical forms are derived.
    """
    fixed_powers = [power for power, _ in EXPONENTS_BY_KIND[VARIABLE] if type(power) is not Free]
    rules = [
        *_make_sum_rules("", UNBRACKETED, (1.0, 1.0)),
        *_make_sum_rules("Inner", BRACKETED, prior.leading_weights),
        Rule("Product", "same", ("Multiplier",), 1 - P_NEXT_FACTOR),
        Rule("Product", "multiply", ("Product", "Multiplier"), P_NEXT_FACTOR, size=1),
        Rule("Product", "multiply", ("Product", "Divisor"), P_NEXT_FACTOR, size=1),
        Rule("Reciprocal", "same", ("Divisor",), 1 - P_NEXT_FACTOR),
        Rule("Reciprocal", "multiply", ("Reciprocal", "Divisor"), P_NEXT_FACTOR, size=1),
        make_number_rule("Free", Free(1.0), 1.0),
        *(make_number_rule(f"^{power}", power, 1.0, size=0) for power in fixed_powers),
    ]
    # Only brackets, functions and variables add to a formula's depth.
    rules = [rule._replace(depth=0) for rule in rules]
    # The probability of a sum that consists of a single function call.
    p_lone_call = (1 - P_NEXT_TERM) * _compute_unit_probability(UNBRACKETED) * (1 - P_NEGATIVE_COEFFICIENT)
    p_lone_call *= (1 - P_NEXT_FACTOR) * EXPONENT_OVERRIDES[CALL][1.0] * _sum_by_kind(prior).get(CALL, 1.0)
    offsets = {"Sum": 0.0, "Mixed": 0.0, "Call": math.log(p_lone_call)}

    def is_canonical(symbol: str, formula: Formula, log_probability: float) -> bool:
        if symbol not in offsets:
            return True
        if abs(prior.log_prior(formula) - log_probability - offsets[symbol]) > 1e-8:
            return False
        # abs(c/x) becomes c*abs(1/x), which has the same prior but a larger size.
        may_have_grown = FREE_MARK in formula.key and "(" in formula.key
        return not (may_have_grown and max_size and formula.size > max_size)

    return RuleSet((*rules, *_make_factor_rules(prior), *_make_base_rules(prior)), is_canonical)


def _make_sum_rules(prefix: str, numbers: NumberPrior, leading: tuple[float, float]) -> Iterator[Rule]:
    """A `Minus` sum needs a leading minus and a `Mixed` one does not. A `Reciprocal` needs a numerator 1."""
    sum_, several, mixed, minus, term, unit = (
        prefix + symbol for symbol in ("Sum", "Several", "Mixed", "Minus", "Term", "Unit")
    )
    p_unit = _compute_unit_probability(numbers)
    p_negative = p_unit * P_NEGATIVE_COEFFICIENT
    p_free = (1 - numbers.p_number) * P_FREE_COEFFICIENT
    yield Rule(sum_, "same", (mixed,), 1.0)
    yield Rule(sum_, "same", (minus,), 1.0, size=1)
    yield Rule(mixed, "same", (term,), 1 - P_NEXT_TERM)
    yield Rule(minus, "negate", (unit,), (1 - P_NEXT_TERM) * p_negative)
    yield Rule(minus, "subtract", (minus, unit), P_NEXT_TERM * p_negative, size=1)
    yield Rule(several, "subtract", (minus, unit), P_NEXT_TERM * p_negative, size=2)
    for symbol in (mixed, several):
        yield Rule(symbol, "add", (mixed, term), P_NEXT_TERM, size=1)
        yield Rule(symbol, "subtract", (mixed, unit), P_NEXT_TERM * p_negative, size=1)
    for rule in _make_number_rules(term, numbers.p_free, P_NEGATIVE_NUMBER, {1.0: P_UNIT_MAGNITUDE}):
        yield rule._replace(probability=numbers.p_number * rule.probability)
    yield Rule(term, "same", (unit,), p_unit - p_negative)
    yield Rule(term, "multiply", ("Free", "Product"), p_free * leading[0], size=1)
    yield Rule(term, "multiply", ("Free", "Reciprocal"), p_free * leading[1], size=1)
    yield Rule(unit, "same", ("Product",), leading[0])
    yield Rule(unit, "same", ("Reciprocal",), leading[1], size=2)


def _make_factor_rules(prior: ScientificPrior) -> Iterator[Rule]:
    for kind, p_kind in _sum_by_kind(prior).items():
        for power, p_exponent in EXPONENTS_BY_KIND[kind]:
            # A bracket around one term disappears under an integer exponent.
            needs_several_terms = kind == BRACKET and type(power) is not Free and power.is_integer()
            base = "InnerSeveral" if needs_several_terms else BASE_SYMBOLS[kind]
            symbol = "Divisor" if power < 0 else "Multiplier"
            rule = Rule(symbol, "same", (base,), p_kind * p_exponent, depth=int(kind == BRACKET))
            if type(power) is Free:
                rule = rule._replace(operation="pow", children=(base, "Free"), size=1)
            elif power != 1:
                size = {1.0: 0, 0.5: 1}.get(abs(power), 2)
                rule = rule._replace(operation="pow", children=(base, f"^{power}"), size=size)
            yield rule


def _make_base_rules(prior: ScientificPrior) -> Iterator[Rule]:
    p_kinds = _sum_by_kind(prior)
    for (kind, name), probability in prior.bases.items():
        if kind == VARIABLE:
            yield make_variable_rule("Variable", name, probability / p_kinds[kind])
        elif kind == CALL:
            yield Rule("Call", name, ("Sum",) * OPERATORS[name].arity, probability / p_kinds[kind], size=1)


def _make_number_rules(
    symbol: str, p_free: float, p_negative: float, magnitudes: dict[float, float]
) -> Iterator[Rule]:
    yield make_number_rule(symbol, Free(1.0), p_free)
    for sign, p_sign in ((1, 1 - p_negative), (-1, p_negative)):
        for magnitude, p_magnitude in magnitudes.items():
            yield make_number_rule(symbol, sign * magnitude, (1 - p_free) * p_sign * p_magnitude)


def _compute_unit_probability(numbers: NumberPrior) -> float:
    """Compute the probability that a term is a product with a coefficient of 1 or -1."""
    return (1 - numbers.p_number) * (1 - P_FREE_COEFFICIENT) * P_UNIT_MAGNITUDE


def _sum_by_kind(prior: ScientificPrior) -> dict[int, float]:
    """Compute the probability of each kind of base."""
    return {kind: sum(p for base, p in prior.bases.items() if base[0] == kind) for kind, _ in prior.bases}
