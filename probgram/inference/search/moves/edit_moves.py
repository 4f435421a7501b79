"""Local edits of a formula: removing a subexpression, changing an exponent, changing a factor's scope.

Each edit sets a coefficient so that the changed term keeps its value on a typical row.
"""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from probgram.expression.constructors import (
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
    scale_terms,
)
from probgram.expression.cursor import Move, SumCursor, drop_factors, invert_term, make_free_product
from probgram.expression.tree import BRACKET, CALL, Factor, Formula, Free, Term
from probgram.inference.search.sensitivities import NodeSensitivities, SumNodes


class _FactorEditor(NamedTuple):
    """The edits of one factor. Each returns the whole new formula."""

    parent: NodeSensitivities
    sum_nodes: SumNodes
    term_index: int
    factor_index: int
    summand: Term
    factor: Factor

    @property
    def node(self) -> int:
        return self.sum_nodes.factor_nodes[self.term_index][self.factor_index]

    def set_exponent(self, exponent: float) -> Formula:
        base_value = self._get_typical_value(self.parent.get_base_node(self.node))
        scale_factor = math.pow(base_value, float(self.factor.power) - float(exponent))
        return self._replace_factor(scale_factor, rebuild_factor(self.factor, self.factor.args, exponent))

    def remove_call(self) -> Formula:
        """Replace f(u) by c*u, or exp(u) by c*(1 + u)."""
        call_node = self.parent.get_base_node(self.node)
        terms = self.factor.args[-1].terms
        value = self._get_typical_value(call_node - 1)  # the last argument precedes the call on the tape
        if self.factor.function == "exp":
            terms = (make_term(1.0), *terms)
            value += 1
        slope = Free(self._get_typical_value(call_node) / value)
        return self._replace_factor(1.0, make_power(make_sum(scale_terms(terms, slope)), self.factor.power))

    def widen_scope(self) -> Formula:
        """Replace a*f + b by (a + c*b)*f."""
        cursor = self.sum_nodes.cursor
        other_terms = [summand for i, summand in enumerate(cursor.terms) if i != self.term_index]
        other_terms = scale_terms(other_terms, Free(1 / self._get_typical_value(self.node)))
        rest = make_free_product(1.0, drop_factors(self.summand, self.factor_index))
        bracket = make_power(make_sum([rest, *other_terms]))
        return cursor.replace_sum([make_free_product(1.0, bracket, make_term(1.0, [self.factor]))])

    def narrow_scope(self, bracket_index: int) -> Formula:
        """Replace f*(a + b)**p by c*(f**(1/p)*a + b)**p."""
        bracket = self.summand.factors[bracket_index]
        value = self._get_typical_value(self.node)
        inner = scale_terms(bracket.args[0].terms, Free(1.0))
        index = (self.term_index + self.factor_index) % len(inner)  # varies without a random draw
        multiplier = make_power(make_sum([make_term(Free(1 / value), [self.factor])]), 1 / bracket.power)
        inner[index] = make_product(inner[index], multiplier)
        return self._replace_pair(bracket_index, value, make_power(make_sum(inner), bracket.power))

    def merge_brackets(self, bracket_index: int) -> Formula:
        """Replace u**p * (a + b)**q by a**q * (u*(1 + q/p*b/a))**p, expanded: equal to first order."""
        other = self.summand.factors[bracket_index]
        other_terms = list(other.args[0].terms)
        anchor = other_terms.pop([type(t.coefficient) is Free for t in other_terms].index(False))
        ratio = other.power / self.factor.power
        multipliers = [
            make_term(1.0),
            *(make_free_product(ratio, t, invert_term(anchor)) for t in other_terms),
        ]
        inner = make_sum(make_free_product(1.0, t, m) for t in self.factor.args[0].terms for m in multipliers)
        anchor_power = make_power(make_sum([anchor]), other.power)
        return self._replace_pair(bracket_index, 1.0, anchor_power, make_power(inner, self.factor.power))

    def swap_sinusoid(self) -> Formula:
        """Replace sin(u + c) by cos(u), or cos(u + c) by sin(u)."""
        argument = make_sum(summand for summand in self.factor.args[0].terms if summand.factors)
        name = "cos" if self.factor.function == "sin" else "sin"
        return self._replace_factor(1.0, make_call(name, argument, power=self.factor.power))

    def _get_typical_value(self, node: int) -> float:
        return self.parent.get_typical_value(node, self.sum_nodes.term_nodes[self.term_index])

    def _replace_factor(self, scale_factor: float, new_term: Term) -> Formula:
        multiplier = make_term(Free(scale_factor))
        return self.sum_nodes.cursor.replace_factor(self.term_index, self.factor_index, multiplier, new_term)

    def _replace_pair(self, other_index: int, scale_factor: float, *replacements: Term) -> Formula:
        """Replace this factor and the one at `other_index`."""
        rest = drop_factors(self.summand, self.factor_index, other_index)
        new_term = make_free_product(scale_factor, rest, *replacements)
        return self.sum_nodes.cursor.replace_terms([self.term_index], new_term)


def generate_pruning_moves(parent: NodeSensitivities) -> Iterator[Move]:
    """Yield moves to a smaller formula."""
    for sum_nodes in parent.sums:
        cursor = sum_nodes.cursor
        for i, summand in enumerate(cursor.terms):
            if len(cursor.terms) > 1:
                yield partial(cursor.replace_terms, [i])
            for j, factor in enumerate(summand.factors):
                if factor.args or type(factor.power) is Free:
                    editor = _FactorEditor(parent, sum_nodes, i, j, summand, factor)
                    yield partial(editor.set_exponent, 0.0)
                    if factor.kind == CALL:
                        yield editor.remove_call
        if len(cursor.terms) <= parent.sample.config.max_square_term_count:
            yield from _generate_square_completions(cursor)


def generate_edit_moves(parent: NodeSensitivities) -> Iterator[Move]:
    """Yield moves to a formula of about the same size."""
    for sum_nodes in parent.sums:
        cursor = sum_nodes.cursor
        if sum(type(summand.coefficient) is not Free for summand in cursor.terms) > 1:
            yield partial(cursor.replace_sum, scale_terms(cursor.terms, Free(1.0)))
        for i, summand in enumerate(cursor.terms):
            for j, factor in enumerate(summand.factors):
                yield from _generate_factor_edits(_FactorEditor(parent, sum_nodes, i, j, summand, factor))


def _generate_factor_edits(editor: _FactorEditor) -> Iterator[Move]:
    factor, power = editor.factor, editor.factor.power
    if type(power) is not Free and factor.function != "exp":
        exponents = [power + 1, power - 1, Free(power)]
        if factor.args:
            exponents += [2 * power, power / 2, -power]
        yield from (partial(editor.set_exponent, exponent) for exponent in exponents)
    if factor.args and len(editor.sum_nodes.term_nodes) > 1:
        yield editor.widen_scope
    if factor.function in ("sin", "cos"):
        yield editor.swap_sinusoid
    for index, other in enumerate(editor.summand.factors):
        if other.kind == BRACKET and factor.kind != BRACKET:
            yield partial(editor.narrow_scope, index)
        elif other.kind == BRACKET and index < editor.factor_index:
            yield partial(editor.merge_brackets, index)


def _generate_square_completions(cursor: SumCursor) -> Iterator[Move]:
    """Yield a move for each three terms a*u**2, b*u*v and c*v**2."""
    exponents = [{f.base: float(f.power) for f in summand.factors} for summand in cursor.terms]
    for (i, first), (j, last) in itertools.combinations(enumerate(exponents), 2):
        means = {base: (first.get(base, 0) + last.get(base, 0)) / 2 for base in first | last}
        means = {base: mean for base, mean in means.items() if mean}
        if means in exponents and exponents.index(means) not in (i, j):
            yield partial(_complete_square, cursor, (i, exponents.index(means), j))


def _complete_square(cursor: SumCursor, term_indices: tuple[int, int, int]) -> Formula:
    """Replace a*u**2 + b*u*v + c*v**2 by a*(u + b/(2*a)*v)**2."""
    first, middle, _ = (cursor.terms[i] for i in term_indices)
    ratio = make_free_product(0.5, middle, invert_term(first))
    denominator = invert_term(make_term(1.0, [factor for factor in ratio.factors if factor.power < 0]))
    square = make_power(make_sum([denominator, make_product(denominator, ratio)]), 2.0)
    divisor = make_power(make_sum([denominator]), -2.0)
    return cursor.replace_terms(term_indices, make_free_product(1.0, first, divisor, square))
