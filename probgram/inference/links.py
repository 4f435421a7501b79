"""The links of generalized linear models, whose inverses keep a probability or a rate in range."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.expression.constructors import ONE, make_call, make_power, make_sum, scale_terms
from probgram.expression.tree import Formula, Term
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.model.likelihoods.counts import find_count_likelihood


class Link(NamedTuple):
    title: str
    apply_inverse: Callable[[Formula], Term]
    response: Floats  # y on the link's scale
    slopes: Floats  # of the inverse there


def find_link(evidence: MarginalLikelihood) -> Link | None:
    """Return the canonical link of counts. Whole numbers with no zero may be measurements, and have none."""
    likelihoods, y = evidence.likelihoods.values(), evidence.data.y
    if not (likelihood := find_count_likelihood(likelihoods)):
        return None
    means = likelihood.smooth_response(y)
    if likelihood.is_probability:
        return Link("logistic regression", _make_logistic, special.logit(means), means * (1 - means))
    if y.all() and not all(each.is_discrete for each in likelihoods):
        return None
    return Link("log-linear", partial(make_call, "exp"), np.log(means), means)


def _make_logistic(log_odds: Formula) -> Term:
    return make_power(make_sum([ONE, make_call("exp", make_sum(scale_terms(log_odds.terms, -1.0)))]), -1.0)
