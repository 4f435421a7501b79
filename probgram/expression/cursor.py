"""A cursor on one sum within a formula, through which that sum can be replaced."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from probgram.expression.constructors import make_power, make_product, make_sum, make_term, rebuild_factor
from probgram.expression.tree import Factor, Formula, Free, Term

# Builds a neighbouring formula on demand, as most are never needed. It may raise one of `build.UNDEFINED`.
type Move = Callable[[], Formula]
# The enclosing sum, and the indices of the term, factor and argument there that contain a sum.
type ParentLink = tuple[SumCursor, int, int, int]


class SumCursor(NamedTuple):
    """A sum with its path to the root (a zipper). Each `replace_*` method returns the whole new formula."""

    terms: tuple[Term, ...]
    parent_link: ParentLink | None = None

    @property
    def parent_factor(self) -> Factor | None:
        """The bracket or call that has this sum as an argument."""
        return (
            self.parent_link and self.parent_link[0].terms[self.parent_link[1]].factors[self.parent_link[2]]
        )

    def replace_sum(self, terms: Iterable[Term]) -> Formula:
        new_sum = make_sum(terms)
        if self.parent_link is None:
            return new_sum
        cursor, term_index, factor_index, argument_index = self.parent_link
        factor = cursor.terms[term_index].factors[factor_index]
        arguments = (*factor.args[:argument_index], new_sum, *factor.args[argument_index + 1 :])
        return cursor.replace_factor(
            term_index, factor_index, rebuild_factor(factor, arguments, factor.power)
        )

    def replace_terms(self, term_indices: Sequence[int], *new_terms: Term) -> Formula:
        """Replace the terms at `term_indices` by `new_terms`. Either may be empty."""
        remaining = [summand for i, summand in enumerate(self.terms) if i not in term_indices]
        return self.replace_sum([*remaining, *new_terms])

    def replace_factor(self, term_index: int, factor_index: int, *multipliers: Term) -> Formula:
        """Replace one factor by the product of `multipliers`."""
        return self.replace_terms(
            [term_index], make_product(drop_factors(self.terms[term_index], factor_index), *multipliers)
        )


def walk_sums(formula: Formula, parent_link: ParentLink | None = None) -> Iterator[SumCursor]:
    """Yield a cursor on every sum in `formula`, in preorder."""
    cursor = SumCursor(formula.terms, parent_link)
    yield cursor
    for i, summand in enumerate(formula.terms):
        for j, factor in enumerate(summand.factors):
            for k, argument in enumerate(factor.args):
                yield from walk_sums(argument, (cursor, i, j, k))


def drop_factors(summand: Term, *factor_indices: int) -> Term:
    """Return `summand` without the factors at `factor_indices`."""
    return make_term(
        summand.coefficient, [f for j, f in enumerate(summand.factors) if j not in factor_indices]
    )


def make_free_product(scale_factor: float, *multipliers: Term) -> Term:
    """Return `scale_factor` times the product of `multipliers`, with a free coefficient."""
    return make_product(make_term(Free(scale_factor)), *multipliers)


def invert_term(summand: Term) -> Term:
    return make_power(make_sum([summand]), -1.0)
