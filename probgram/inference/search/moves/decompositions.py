"""Decompositions of some terms of a formula into a prefactor times an unknown curve of one argument."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    make_monomial,
    make_product,
    make_sum,
    make_term,
    make_variable,
    replace_coefficient,
)
from probgram.expression.cursor import drop_factors, invert_term, make_free_product, walk_sums
from probgram.expression.tree import VARIABLE, Factor, Formula, Term
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.sensitivities import NodeSensitivities, SumNodes


class Decomposition(NamedTuple):
    """The terms of a sum at `term_indices` are to be replaced by `prefactor` * curve(`argument`)."""

    sum_nodes: SumNodes
    term_indices: Sequence[int]
    prefactor: Term
    argument: Sequence[Term]

    @property
    def nodes(self) -> list[int]:
        return [self.sum_nodes.term_nodes[i] for i in self.term_indices]

    @property
    def key(self) -> tuple[str, str]:
        """Identifies the prefactor and the argument, whatever their coefficients."""
        return self.prefactor.shape, "+".join(summand.shape for summand in self.argument)

    def compute_direction(self, parent: NodeSensitivities) -> Floats:
        """Return the derivative of the weighted predictions by the curve's value."""
        return parent.adjoints[self.sum_nodes.node] * parent.sample.evaluate_terms(self.prefactor)

    def substitute_curve(self, curve: Term) -> Formula:
        return self.sum_nodes.cursor.replace_terms(
            self.term_indices, make_free_product(1.0, self.prefactor, curve)
        )


def generate_column_decompositions(sum_nodes: SumNodes) -> Iterator[Decomposition]:
    """Yield each column as the argument of a term, all terms with it, the sum, and its own factors."""
    terms = sum_nodes.cursor.terms
    term_variables = [make_sum([summand]).variables for summand in terms]
    for name in sorted(frozenset().union(*term_variables)):
        argument = [make_term(1.0, [make_variable(name)])]
        dependent_indices = [i for i, names in enumerate(term_variables) if name in names]
        for i in dependent_indices:
            prefactor = _drop_dependent_factors(terms[i], name)
            for term_indices in ([i], dependent_indices, range(len(terms))):
                yield Decomposition(sum_nodes, term_indices, prefactor, argument)
            other_factors = [factor for factor in terms[i].factors if _collect_variables(factor) != {name}]
            yield Decomposition(sum_nodes, [i], make_term(1.0, other_factors), argument)


def compute_elasticities(parent: NodeSensitivities) -> tuple[list[str], Floats, Floats]:
    """Return the formula's columns, their mean elasticities, and the weighted deviations from those.

    A column with no deviation is separable: the formula is a power of it times a function of the others.
    """
    log_slopes = parent.compute_log_slopes()
    baseline = parent.compute_contribution(-1)
    slopes = np.array(list(log_slopes.values())).reshape(len(log_slopes), len(baseline))
    means = slopes @ baseline / (baseline @ baseline)
    return list(log_slopes), means, slopes - np.outer(means, baseline)


def generate_similarity_decompositions(parent: NodeSensitivities) -> Iterator[Decomposition]:
    """Yield the whole formula as a monomial times a curve of another monomial, whatever its form.

    If it is one, its elasticities d log f / d log x vary between rows along a single direction, which
    gives the argument's exponents.
    """
    names, mean_elasticities, deviations = compute_elasticities(parent)
    if len(names) < 2:
        return
    covariance = deviations @ deviations.T
    if not np.isfinite(covariance).all():
        return
    exponents = _round_direction(np.linalg.eigh(covariance)[1][:, -1], parent.sample.config)
    root = parent.sums[0]
    for i in np.flatnonzero(exponents):  # the prefactor does not depend on column i
        remainder = mean_elasticities - mean_elasticities[i] / exponents[i] * exponents
        prefactor = make_monomial(names, (np.round(2 * remainder) / 2).tolist())
        for sign in (1, -1):
            argument = [make_monomial(names, (sign * exponents).tolist())]
            yield Decomposition(root, range(len(root.term_nodes)), prefactor, argument)


def _round_direction(direction: Floats, config: SearchConfig) -> Floats:
    """Return small integers that are nearly proportional to `direction`."""
    direction = direction / direction[np.abs(direction).argmax()]
    multiples = (direction * k for k in range(1, config.max_similarity_exponent + 1))
    penalty = config.similarity_exponent_penalty
    return min(multiples, key=lambda p: np.abs(p - p.round()).max() + penalty * p.max()).round()


def draw_decompositions(
    sum_nodes: SumNodes, rng: np.random.Generator, config: SearchConfig
) -> Iterator[Decomposition]:
    """Yield a random selection with arguments of every kind."""
    terms = sum_nodes.cursor.terms
    all_indices = range(len(terms))
    if len(terms) > 1:
        yield Decomposition(sum_nodes, all_indices, ONE, terms)
        index_pairs = itertools.permutations(rng.permutation(all_indices).tolist(), 2)
        for i, j in itertools.islice(index_pairs, config.term_ratio_count):
            term_indices = all_indices if rng.random() < config.whole_sum_probability else (i, j)
            ratio = _divide_terms(terms[j], terms[i])
            yield Decomposition(sum_nodes, term_indices, _drop_coefficient(terms[i]), [ratio])
    for i, summand in enumerate(terms):
        curves = {j: factor for j, factor in enumerate(summand.factors) if factor.kind != VARIABLE}
        if names := sorted(frozenset().union(*map(_collect_variables, curves.values()))):
            name = names[rng.integers(len(names))]
            prefactor = _drop_dependent_factors(summand, name)
            yield Decomposition(sum_nodes, [i], prefactor, [make_term(1.0, [make_variable(name)])])
        if summand.factors:  # the argument is the whole term, or some of its factors
            yield Decomposition(sum_nodes, [i], ONE, [_drop_coefficient(summand)])
            is_argument = rng.random(len(summand.factors)) < config.argument_factor_probability
            is_argument[rng.integers(len(is_argument))] = True
            prefactor = make_term(1.0, list(itertools.compress(summand.factors, ~is_argument)))
            selection = make_term(1.0, list(itertools.compress(summand.factors, is_argument)))
            yield Decomposition(sum_nodes, [i], prefactor, [selection])
        for j, curve in curves.items():
            other_factors = _drop_coefficient(drop_factors(summand, j))
            variables = _drop_coefficient(drop_factors(summand, *curves))
            for argument in _draw_arguments(curve.args[0], rng):
                yield Decomposition(sum_nodes, [i], other_factors, argument)
                if len(curves) > 1:
                    yield Decomposition(sum_nodes, [i], variables, argument)
                if len(terms) > 1:
                    yield Decomposition(sum_nodes, all_indices, variables, argument)


def _draw_arguments(formula: Formula, rng: np.random.Generator) -> Iterator[Sequence[Term]]:
    """Yield the non-constant terms of `formula` and of a random sum in it, then one term or a ratio."""
    cursors = list(walk_sums(formula))
    for index in dict.fromkeys([0, int(rng.integers(len(cursors)))]):
        terms = cursors[index].terms
        varying = [summand for summand in terms if summand.factors]
        if len(varying) <= 1:
            yield [_drop_coefficient(summand) for summand in varying]
            continue
        yield varying
        first, second = (varying[i] for i in rng.permutation(len(varying))[:2])
        yield [_drop_coefficient(first) if len(varying) < len(terms) else _divide_terms(second, first)]


def _collect_variables(factor: Factor) -> frozenset[str]:
    if factor.kind == VARIABLE:
        return frozenset([factor.name])
    return frozenset().union(*(argument.variables for argument in factor.args))


def _drop_dependent_factors(summand: Term, name: str) -> Term:
    return make_term(1.0, [factor for factor in summand.factors if name not in _collect_variables(factor)])


def _drop_coefficient(summand: Term) -> Term:
    return replace_coefficient(summand, 1.0)


def _divide_terms(numerator: Term, denominator: Term) -> Term:
    """Return their ratio, without their coefficients."""
    return make_product(_drop_coefficient(numerator), invert_term(_drop_coefficient(denominator)))
