"""Builds the formulas of the standard curves' productions, each with its log prior."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from probgram.expression.constructors import (
    ONE,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
)
from probgram.expression.parameters import get_named_parameters
from probgram.expression.parser import expand_curve
from probgram.expression.printing import choose_unused_name
from probgram.expression.standard_curves import CURVES, Family, Role, StandardCurve
from probgram.expression.tree import Formula
from probgram.grammar.curve_prior import P_CURVE, P_REST, Rest, score_curve

NO_PREFACTOR = make_sum([ONE])
BASELINE_NAME = "baseline"
CURVES_BY_WEIGHT = sorted(CURVES.values(), key=lambda curve: -curve.weight)


class Binding(NamedTuple):
    """What a curve is applied to and multiplied by."""

    argument: Formula
    log_prior: float  # of both choices
    prefactor: Formula = NO_PREFACTOR
    is_shifted: bool = False  # whether the argument is a column less its origin


class Proposal(NamedTuple):
    formula: Formula
    log_prior: float
    fitted_names: Collection[str] = ()  # the parameters that hold good starting values
    is_linear_predictor: bool = False


class Addend(NamedTuple):
    """A fitted formula to which a signal may be added."""

    formula: Formula  # with named parameters only
    log_prior: float  # given `kind`
    kind: Rest


def propose_curves(binding: Binding, reserved: Collection[str], is_proportion: bool) -> Iterator[Proposal]:
    """Propose every curve alone, and each signal on a constant and on a line."""
    is_plain = binding.prefactor == NO_PREFACTOR and len(binding.argument.variables) == 1
    for curve in CURVES_BY_WEIGHT:
        is_shift_invariant = Role.LOCATION in curve.roles.values()
        if (curve.family is Family.TREND and not is_plain) or (binding.is_shifted and is_shift_invariant):
            continue
        if curve.family is Family.PROBABILITY and not is_proportion:
            continue
        formula = _bind_curve(curve, binding, reserved)
        log_prior = math.log(P_CURVE) + binding.log_prior
        yield Proposal(formula, log_prior + score_curve(curve, is_proportion))
        if curve.family is not Family.SIGNAL:
            continue
        taken = {*reserved, *get_named_parameters(formula)}
        baseline = make_term(1.0, [make_named_parameter(choose_unused_name(BASELINE_NAME, taken))])
        yield Proposal(
            make_sum([*formula.terms, baseline]), log_prior + score_curve(curve, is_proportion, Rest.NUMBER)
        )
        if is_plain:
            line = expand_curve(CURVES["line"], binding.argument, taken)
            log_prior += (
                score_curve(curve, is_proportion, Rest.CURVE)
                + score_curve(CURVES["line"], is_proportion)
                + binding.log_prior
            )
            yield Proposal(make_sum([*formula.terms, *line.terms]), log_prior)


def propose_signals(
    addend: Addend, binding: Binding, reserved: Collection[str], is_proportion: bool
) -> Iterator[Proposal]:
    """Propose each signal on top of `addend`, such as a season on a trend, or a second peak."""
    fitted_names = list(get_named_parameters(addend.formula))
    for curve in CURVES_BY_WEIGHT:
        if addend.kind in P_REST[curve.family] and not (
            binding.is_shifted and Role.LOCATION in curve.roles.values()
        ):
            signal = _bind_curve(curve, binding, {*reserved, *fitted_names})
            log_prior = (
                math.log(P_CURVE)
                + binding.log_prior
                + score_curve(curve, is_proportion, addend.kind)
                + addend.log_prior
            )
            yield Proposal(make_sum([*signal.terms, *addend.formula.terms]), log_prior, fitted_names)


def _bind_curve(curve: StandardCurve, binding: Binding, reserved: Collection[str]) -> Formula:
    formula = expand_curve(curve, binding.argument, reserved)
    if binding.prefactor == NO_PREFACTOR:
        return formula
    return make_sum([make_product(*binding.prefactor.terms, make_power(formula))])
