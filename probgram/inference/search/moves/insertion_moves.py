"""Moves that insert a library term, at the sites and with the terms that the scan ranks best."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from probgram.expression.constructors import (
    ONE,
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    rebuild_factor,
    replace_coefficient,
    scale_terms,
)
from probgram.expression.cursor import Move, SumCursor, make_free_product
from probgram.expression.tree import BRACKET, VARIABLE, Formula, Free, Term
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.scan import ScanSite
from probgram.inference.search.sensitivities import NodeSensitivities, SumNodes
from probgram.inference.search.term_library import TermLibrary

CORRECTION_POWERS = (1.0, -1.0, 0.5, -0.5)


class Insertion(NamedTuple):
    make_site: Callable[[], ScanSite]  # called only if this insertion is drawn
    make_moves: Callable[[Term, float], Sequence[Move]]  # from the new term and its largest magnitude
    weight: float = 1.0  # in the draw
    saving: float = 0.0  # the penalty of what the new term replaces, in nats


def draw_insertions(parent: NodeSensitivities, count: int, rng: np.random.Generator) -> list[Insertion]:
    """Draw a weighted sample without replacement."""
    insertions = [insertion for nodes in parent.sums for insertion in _generate_insertions(parent, nodes)]
    order = np.argsort(rng.exponential(size=len(insertions)) / [insertion.weight for insertion in insertions])
    return [insertions[i] for i in order[:count]]


def list_insertion_moves(
    parent: NodeSensitivities, library: TermLibrary, rng: np.random.Generator
) -> list[Move]:
    config, matrix = parent.sample.config, library.matrix
    insertions = draw_insertions(parent, config.insertion_site_count, rng)
    sites = [insertion.make_site() for insertion in insertions]
    result_count = config.insertion_terms_per_site
    site_results = matrix.scan_sites(sites[: config.full_scan_site_count], result_count)
    site_results += matrix.scan_sites(sites[len(site_results) :], result_count, library.common_count)
    by_rank = sorted(
        (rank, result.penalized_loss - insertions[i].saving, i, result)
        for i, results in enumerate(site_results)
        for rank, result in enumerate(results)
    )
    half_count = config.insertion_term_count // 2
    by_loss = sorted(by_rank[half_count:], key=itemgetter(1))
    moves: list[Move] = []
    for _, _, i, (_, term_index, coefficient) in by_rank[:half_count] + by_loss[:half_count]:
        peak = abs(coefficient) * matrix.norms[term_index] * float(np.abs(matrix.values[term_index]).max())
        moves += insertions[i].make_moves(library.build_term(term_index, coefficient), float(peak))
    return moves


def _generate_insertions(parent: NodeSensitivities, sum_nodes: SumNodes) -> Iterator[Insertion]:
    """Yield each way to insert a term t into a sum: by adding it, multiplying by it or substituting it."""
    config, cursor = parent.sample.config, sum_nodes.cursor
    term_count = len(cursor.terms)
    all_indices = range(term_count)
    saving = config.replacement_saving
    list_corrections = partial(_list_correction_moves, config, cursor)
    addition_site = partial(_make_addition_site, parent, sum_nodes.node)
    yield Insertion(addition_site, _make_move_factory(cursor.replace_terms, ()), config.add_term_weight)
    if term_count > 1 and (cursor.parent_factor is None or cursor.parent_factor.kind != BRACKET):
        site = partial(_make_correction_site, parent, sum_nodes.node)
        yield Insertion(site, partial(list_corrections, all_indices), config.correction_weight)
        site = partial(_make_multiplication_site, parent, sum_nodes.node)
        yield Insertion(site, _make_move_factory(_multiply_terms, cursor, all_indices))
    for i, (summand, node) in enumerate(zip(cursor.terms, sum_nodes.term_nodes, strict=True)):
        site = partial(_make_replacement_site, parent, node, [node])
        yield Insertion(
            site, _make_move_factory(cursor.replace_terms, [i]), config.replace_term_weight, saving
        )
        if summand.factors:
            site = partial(_make_correction_site, parent, node)
            yield Insertion(site, partial(list_corrections, [i]), config.correction_weight / term_count)
        if len(summand.factors) > 2 or any(factor.args for factor in summand.factors):
            site = partial(_make_multiplication_site, parent, node)
            yield Insertion(
                site, _make_move_factory(_multiply_terms, cursor, [i]), config.multiply_term_weight
            )
        for j, factor in enumerate(summand.factors):
            factor_node = sum_nodes.factor_nodes[i][j]
            if type(factor.power) is Free:
                site = partial(_make_exponent_site, parent, factor_node)
                yield Insertion(site, _make_move_factory(_add_to_exponent, cursor, i, j))
            if factor.kind != VARIABLE:
                site = partial(_make_replacement_site, parent, factor_node, [factor_node])
                yield Insertion(site, _make_move_factory(_replace_factor, cursor, i, j), saving=saving)
            elif factor.power != 1:
                site = partial(_make_addition_site, parent, factor_node - 1)
                make_moves = _make_move_factory(
                    _add_term_to_variable, cursor, i, j, config.initial_shift_fraction
                )
                yield Insertion(site, make_moves, config.shift_variable_weight)
    pair_weight = config.replace_pair_weight / term_count
    for pair in itertools.combinations(all_indices, 2):
        site = partial(
            _make_replacement_site, parent, sum_nodes.node, [sum_nodes.term_nodes[i] for i in pair]
        )
        yield Insertion(site, _make_move_factory(cursor.replace_terms, pair), pair_weight, 2 * saving)


def _make_addition_site(parent: NodeSensitivities, node: int) -> ScanSite:
    """u becomes u + t."""
    return ScanSite(parent.adjoints[node], parent.residuals, parent.jacobian)


def _make_correction_site(parent: NodeSensitivities, node: int) -> ScanSite:
    """u becomes u*(1 + t)."""
    return ScanSite(parent.compute_contribution(node), parent.residuals, parent.jacobian)


def _make_exponent_site(parent: NodeSensitivities, node: int) -> ScanSite:
    """u**c becomes u**(c + t)."""
    log_base = np.log(np.maximum(parent.values[parent.get_base_node(node)], 1e-300))
    direction = parent.compute_contribution(node) * log_base
    return ScanSite(direction, parent.residuals, parent.jacobian)


def _make_multiplication_site(parent: NodeSensitivities, node: int) -> ScanSite:
    """u becomes u*t."""
    contribution = parent.compute_contribution(node)
    nuisance = parent.select_nuisance_directions((), contribution)
    return ScanSite(contribution, parent.residuals + contribution, nuisance)


def _make_replacement_site(parent: NodeSensitivities, node: int, removed_nodes: Sequence[int]) -> ScanSite:
    """`removed_nodes`, which are `node` or some of its terms, become t."""
    contribution = parent.sum_contributions(removed_nodes)
    nuisance = parent.select_nuisance_directions(removed_nodes, contribution)
    return ScanSite(parent.adjoints[node], parent.residuals + contribution, nuisance)


def _make_move_factory(
    build: Callable[..., Formula], *arguments: object
) -> Callable[[Term, float], list[Move]]:
    """Return a `make_moves` whose only move is `build(*arguments, new_term)`."""
    return lambda new_term, _: [partial(build, *arguments, new_term)]


def _multiply_terms(cursor: SumCursor, term_indices: Sequence[int], multiplier: Term) -> Formula:
    bracket = make_power(make_sum(scale_terms([cursor.terms[i] for i in term_indices], Free(1.0))))
    return cursor.replace_terms(term_indices, make_free_product(1.0, bracket, multiplier))


def _replace_factor(cursor: SumCursor, term_index: int, factor_index: int, new_term: Term) -> Formula:
    return cursor.replace_factor(term_index, factor_index, make_term(Free(1.0)), new_term)


def _add_to_exponent(cursor: SumCursor, term_index: int, factor_index: int, new_term: Term) -> Formula:
    factor = cursor.terms[term_index].factors[factor_index]
    log_base = make_call("log", make_sum([rebuild_factor(factor, factor.args, 1.0)]))
    return _multiply_terms(
        cursor, [term_index], make_call("exp", make_sum([make_product(new_term, log_base)]))
    )


def _add_term_to_variable(
    cursor: SumCursor, term_index: int, factor_index: int, fraction: float, new_term: Term
) -> Formula:
    factor = cursor.terms[term_index].factors[factor_index]
    base = make_sum([make_term(1.0, [make_variable(factor.name)]), *scale_terms([new_term], fraction)])
    return _replace_factor(cursor, term_index, factor_index, make_power(base, factor.power))


def _list_correction_moves(
    config: SearchConfig, cursor: SumCursor, term_indices: Sequence[int], new_term: Term, peak: float
) -> list[Move]:
    """List multiplications by exp(t) and by each (1 + t/p)**p, which the scan cannot distinguish."""

    def multiply_by_bracket(power: float) -> Formula:
        max_peak = config.max_bracket_correction * abs(power)
        coefficient = new_term.coefficient / power
        if power != 1 and peak > max_peak:
            coefficient *= max_peak / peak
        bracket = make_power(make_sum([ONE, replace_coefficient(new_term, coefficient)]), power)
        return _multiply_terms(cursor, term_indices, bracket)

    def multiply_by_exponential() -> Formula:
        exponent = make_sum(scale_terms([new_term], min(1.0, config.max_exponential_correction / peak)))
        return _multiply_terms(cursor, term_indices, make_call("exp", exponent))

    return [multiply_by_exponential, *(partial(multiply_by_bracket, power) for power in CORRECTION_POWERS)]
