"""Proposes generalized linear models of several inputs, each as itself or as its logarithm."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    make_call,
    make_named_parameter,
    make_product,
    make_sum,
    make_term,
    make_variable,
)
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import choose_unused_name
from probgram.expression.standard_curves import Role
from probgram.expression.tree import NamedPrior, Term
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.grammar.curve_prior import score_linear_predictor
from probgram.inference.links import Link
from probgram.inference.standard_curves.proposals import Proposal

MAX_INPUT_COUNT = 8  # in one predictor


def propose_linear_predictors(
    evidence: MarginalLikelihood, link: Link, names: Sequence[str], reserved: Collection[str]
) -> Iterator[Proposal]:
    """Propose each stage of a forward selection on the link's scale, with and without its logarithms."""
    columns = dict(zip(evidence.data.names, evidence.data.x, strict=True))
    plain = {name: make_term(1.0, [make_variable(name)]) for name in names if np.ptp(columns[name])}
    inputs = {term: name for name, term in plain.items()}
    inputs |= {
        make_call("log", make_sum([term])): name for name, term in plain.items() if columns[name].min() > 0
    }
    features = {term: evidence.compute_predictions(make_sum([term])) for term in (ONE, *inputs)}
    weights = np.sqrt(
        link.slopes * (1.0 if evidence.data.denominators is None else evidence.data.denominators)
    )

    def regress_terms(terms: list[Term]) -> tuple[Floats, float]:
        design = np.array([features[term] * weights for term in terms])
        sizes = np.abs(design).max(axis=1)
        coefficients = np.linalg.lstsq(design.T / sizes, link.response * weights)[0] / sizes
        return coefficients, float(np.sum((link.response * weights - coefficients @ design) ** 2))

    prior, selected = NamedPrior(0.0, math.nan, False, link.title, Role.COEFFICIENT), dict[str, Term]()
    while len(selected) < min(len(plain), MAX_INPUT_COUNT):
        unused = (term for term, name in inputs.items() if name not in selected)
        best = min(unused, key=lambda term: regress_terms([ONE, *selected.values(), term])[1])
        selected[inputs[best]] = best
        for choice in (selected, plain) if len(selected) > 1 else ():
            terms = [ONE, *(choice[name] for name in names if name in selected)]
            parameters = (
                make_term(
                    1.0, [make_named_parameter(choose_unused_name(f"b{index}", reserved), value, prior)]
                )
                for index, value in enumerate(regress_terms(terms)[0].tolist())
            )
            formula = make_sum(
                [link.apply_inverse(make_sum(map(make_product, parameters, terms, strict=True)))]
            )
            log_prior = score_linear_predictor(
                len(names), len(selected), len(set(terms[1:]) - set(plain.values()))
            )
            yield Proposal(formula, log_prior, get_named_parameters(formula), is_linear_predictor=True)
