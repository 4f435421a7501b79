"""Repeated parts, as a weight on the scientific grammar's prior.

An inner sum, which is the content of a bracket or the argument of a function, is either derived by the
grammar or copied from those derived before it. A sum with a fitted number is never copied, as the copy would
have a parameter of its own. Each choice depends only on what precedes it, so the prior stays normalized.
"""

import math

import numpy as np

from probgram.expression.tree import FREE_MARK, Formula
from probgram.grammar.arbitrary_units import score_fixed_numbers
from probgram.grammar.scientific import ScientificPrior, get_number_prior

P_COPY = 0.2  # given that some sum can be copied; all such sums are equally probable


def compute_repetition_log_weight(grammar: ScientificPrior, formula: Formula) -> float:
    """Compute the log ratio of the prior with copies to the grammar's."""
    inner_sum_count = formula.key.count("(") + formula.key.count(",")
    return _sum_log_weights(grammar, formula, set()) if inner_sum_count > 1 else 0.0


def _sum_log_weights(grammar: ScientificPrior, formula: Formula, copyable_sums: set[Formula]) -> float:
    """Sum over the inner sums of `formula`, and add those without parameters to `copyable_sums`."""
    total = 0.0
    for factor in (factor for term in formula.terms for factor in term.factors):
        for inner in factor.args:
            choice_count, is_repeated = len(copyable_sums), inner in copyable_sums
            log_weight = _sum_log_weights(grammar, inner, copyable_sums)
            log_weight += math.log1p(-P_COPY) if choice_count else 0.0
            if is_repeated:
                log_copy = math.log(P_COPY / choice_count) - grammar.score_inner_sum(factor, inner)
                # The weight of the units may cancel the probability of the fixed numbers once more.
                log_copy += score_fixed_numbers(inner, get_number_prior(factor))
                log_weight = float(np.logaddexp(log_weight, log_copy))
            total += log_weight
            if FREE_MARK not in inner.key:
                copyable_sums.add(inner)
    return total
