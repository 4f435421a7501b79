"""The local moves. Each only proposes: it returns a node and log q(reverse) - log q(forward).

A move descends to one sum of the tree and edits that. The reverse of every edit is the same move at the
same position, sampling the previous node. `q` is the proposal distribution of new nodes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from probgram.expression.tree import Factor, Formula, Term, is_fixed_integer
from probgram.inference.mcmc.exact_constructors import (
    InvalidProposal,
    Node,
    count_copies,
    get_base,
    make_factor,
    make_unmerged_sum,
    make_unmerged_term,
)
from probgram.inference.mcmc.subtree_proposal import NumberCategorical, SubtreeProposal, get_arity

type Move[N] = Callable[[SubtreeProposal, Random, N], tuple[N, float]]

# Most additions cost a fit and are rejected. Frequent removals soon take a redundant node out of a formula.
P_ADD = 0.25
LOG_REMOVAL_ODDS = math.log((1 - P_ADD) / P_ADD)
P_REGROW_SUM = 0.3  # the remainder is divided equally between a term and a factor
P_RESAMPLE_NUMBER = 0.9  # the remainder changes an integer by 1


def edit_subtree(move: Move[Formula], q: SubtreeProposal, rng: Random, old: Formula) -> tuple[Formula, float]:
    """Apply `move` to the sum `old`, or descend into one of its inner sums, each with equal probability."""
    positions = _find_inner_sums(old)
    choice = int(rng.random() * (len(positions) + 1))
    if choice == len(positions):
        new, log_ratio = move(q, rng, old)
        return new, log_ratio + math.log((len(positions) + 1) / (len(_find_inner_sums(new)) + 1))
    i, j, k = positions[choice]
    term = old.terms[i]
    factor = term.factors[j]
    args, log_ratio = _replace_node(factor.args, k, *edit_subtree(move, q, rng, factor.args[k]))
    new_factor = make_factor(get_base(factor), args, factor.power)
    factors, log_ratio = _replace_node(term.factors, j, new_factor, log_ratio)
    terms, log_ratio = _replace_node(old.terms, i, make_unmerged_term(term.coefficient, factors), log_ratio)
    return make_unmerged_sum(terms), log_ratio


def edit_term(move: Move[Term], q: SubtreeProposal, rng: Random, old: Formula) -> tuple[Formula, float]:
    index = _sample_index(rng, old.terms)
    terms, log_ratio = _replace_node(old.terms, index, *move(q, rng, old.terms[index]))
    return make_unmerged_sum(terms), log_ratio


def edit_factor(move: Move[Factor], q: SubtreeProposal, rng: Random, old: Term) -> tuple[Term, float]:
    index = _sample_index(rng, old.factors)
    factors, log_ratio = _replace_node(old.factors, index, *move(q, rng, old.factors[index]))
    return make_unmerged_term(old.coefficient, factors), log_ratio


def regrow_node(q: SubtreeProposal, rng: Random, old: Formula) -> tuple[Formula, float]:
    """Replace the sum, one of its terms, or one of their factors."""
    uniform = rng.random()
    if uniform < P_REGROW_SUM:
        new = q.sample_sum(rng)
        return new, q.score_sum(old) - q.score_sum(new)
    move = _regrow_term if uniform < (1 + P_REGROW_SUM) / 2 else partial(edit_factor, _regrow_factor)
    return edit_term(move, q, rng, old)


def _regrow_term(q: SubtreeProposal, rng: Random, old: Term) -> tuple[Term, float]:
    new = q.sample_term(rng)
    return new, q.score_term(old) - q.score_term(new)


def _regrow_factor(q: SubtreeProposal, rng: Random, old: Factor) -> tuple[Factor, float]:
    new = q.sample_factor(rng)
    return new, q.score_factor(old) - q.score_factor(new)


def add_or_remove_term(q: SubtreeProposal, rng: Random, old: Formula) -> tuple[Formula, float]:
    terms, log_ratio = _add_or_remove_node(rng, old.terms, q.sample_term, q.score_term)
    return make_unmerged_sum(terms), log_ratio


def add_or_remove_factor(q: SubtreeProposal, rng: Random, old: Term) -> tuple[Term, float]:
    factors, log_ratio = _add_or_remove_node(rng, old.factors, q.sample_factor, q.score_factor)
    return make_unmerged_term(old.coefficient, factors), log_ratio


def change_number(q: SubtreeProposal, rng: Random, old: Term) -> tuple[Term, float]:
    """Free, fix or change the coefficient or an exponent."""
    if rng.random() < 0.5:
        return edit_factor(_change_exponent, q, rng, old)
    coefficient, log_ratio = _propose_number(q.coefficients, rng, old.coefficient)
    return make_unmerged_term(coefficient, old.factors), log_ratio


def _change_exponent(q: SubtreeProposal, rng: Random, old: Factor) -> tuple[Factor, float]:
    power, log_ratio = _propose_number(q.exponents, rng, old.power)
    return make_factor(get_base(old), old.args, power), log_ratio


def _propose_number(numbers: NumberCategorical, rng: Random, old: float) -> tuple[float, float]:
    """Sample from `numbers`, or add ±1, which reaches the integers outside their support."""
    if rng.random() < P_RESAMPLE_NUMBER:
        new = numbers.sample_value(rng)
        return new, numbers.log_prob(old) - numbers.log_prob(new)
    if not is_fixed_integer(old) or (new := old + rng.choice((-1, 1))) == 0:
        raise InvalidProposal
    return new, 0.0


def change_base(q: SubtreeProposal, rng: Random, old: Factor) -> tuple[Factor, float]:
    """Propose another variable, or another function of the same arguments."""
    bases = q.wrappers if old.args else q.variables
    base = bases.sample_value(rng)
    if get_arity(base) != len(old.args):
        raise InvalidProposal
    return make_factor(base, old.args, old.power), bases.log_prob(get_base(old)) - bases.log_prob(base)


def wrap_or_unwrap_factor(q: SubtreeProposal, rng: Random, old: Factor) -> tuple[Factor, float]:
    """Replace u by f(c*u)**p or f(c*u + term)**p, where f may be a bracket; or the reverse."""
    if rng.random() < P_ADD:
        base = q.wrappers.sample_value(rng)
        if get_arity(base) != 1:
            raise InvalidProposal
        inner = make_unmerged_term(q.coefficients.sample_value(rng), [old])
        argument = make_unmerged_sum([inner, q.sample_term(rng)] if rng.random() < 0.5 else [inner])
        wrapped = make_factor(base, [argument], q.exponents.sample_value(rng))
        return wrapped, _compute_log_wrapping_ratio(q, wrapped, inner)
    if len(old.args) != 1 or len(old.args[0].terms) > 2:
        raise InvalidProposal
    inner = old.args[0].terms[_sample_index(rng, old.args[0].terms)]
    if len(inner.factors) != 1:
        raise InvalidProposal
    return inner.factors[0], -_compute_log_wrapping_ratio(q, old, inner)


def _compute_log_wrapping_ratio(q: SubtreeProposal, wrapped: Factor, inner: Term) -> float:
    terms = wrapped.args[0].terms
    added_terms = list(terms)
    added_terms.remove(inner)
    log_forward = q.wrappers.log_prob(get_base(wrapped)) + q.exponents.log_prob(wrapped.power) + math.log(0.5)
    log_forward += q.coefficients.log_prob(inner.coefficient) + sum(map(q.score_term, added_terms))
    return _compute_log_addition_ratio(terms, inner, log_forward)


def _add_or_remove_node[N: Node](
    rng: Random, nodes: Sequence[N], sample_node: Callable[[Random], N], score_node: Callable[[N], float]
) -> tuple[list[N], float]:
    if rng.random() < P_ADD:
        node = sample_node(rng)
        return [*nodes, node], _compute_log_addition_ratio([*nodes, node], node, score_node(node))
    index = _sample_index(rng, nodes)
    log_ratio = -_compute_log_addition_ratio(nodes, nodes[index], score_node(nodes[index]))
    return [*nodes[:index], *nodes[index + 1 :]], log_ratio


def _compute_log_addition_ratio(nodes: Sequence[Node], node: Node, log_forward: float) -> float:
    """Compute the log ratio of an addition whose reverse selects `node` uniformly from `nodes`."""
    return math.log(count_copies(nodes, node) / len(nodes)) + LOG_REMOVAL_ODDS - log_forward


def _replace_node[N: Node](nodes: Sequence[N], index: int, new: N, log_ratio: float) -> tuple[list[N], float]:
    new_nodes = [*nodes[:index], new, *nodes[index + 1 :]]
    return new_nodes, log_ratio + math.log(count_copies(new_nodes, new) / count_copies(nodes, nodes[index]))


def _sample_index(rng: Random, nodes: Sequence[Node]) -> int:
    if not nodes:
        raise InvalidProposal
    return int(rng.random() * len(nodes))


def _find_inner_sums(formula: Formula) -> list[tuple[int, int, int]]:
    """Return the (term, factor, argument) indices of the sums directly inside `formula`."""
    return [
        (i, j, k)
        for i, term in enumerate(formula.terms)
        for j, factor in enumerate(term.factors)
        for k in range(len(factor.args))
    ]


# Each move, with its probability among the local proposals.
MOVES: dict[str, tuple[Move[Formula], float]] = {
    "regrow": (partial(edit_subtree, regrow_node), 0.15),
    "term": (partial(edit_subtree, add_or_remove_term), 0.25),
    "factor": (partial(edit_subtree, partial(edit_term, add_or_remove_factor)), 0.2),
    "number": (partial(edit_subtree, partial(edit_term, change_number)), 0.25),
    "rename": (partial(edit_subtree, partial(edit_term, partial(edit_factor, change_base))), 0.05),
    "wrap": (partial(edit_subtree, partial(edit_term, partial(edit_factor, wrap_or_unwrap_factor))), 0.1),
}
