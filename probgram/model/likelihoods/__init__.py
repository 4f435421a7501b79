"""The likelihoods, and their selection by `noise=`. Importing a class registers it."""

from probgram.data.dataset import Dataset
from probgram.model.likelihoods.base import LABELS, LIKELIHOODS, Likelihood, Scales
from probgram.model.likelihoods.constant import ConstantLikelihood
from probgram.model.likelihoods.counts import BinomialLikelihood, PoissonLikelihood
from probgram.model.likelihoods.dispersed import BetaBinomialLikelihood, NegativeBinomialLikelihood
from probgram.model.likelihoods.labels import LabelLikelihood
from probgram.model.likelihoods.lognormal import LognormalLikelihood
from probgram.model.likelihoods.mixed import MixedLikelihood
from probgram.model.likelihoods.relative import RelativeLikelihood
from probgram.model.likelihoods.robust import RobustLikelihood
from probgram.model.likelihoods.row_options import find_option_conflict
from probgram.model.likelihoods.zeros import CensoredLikelihood, DropoutLikelihood
from probgram.runtime.errors import InputError, make_unknown_name_error

__all__ = [
    "AUTO",
    "BetaBinomialLikelihood",
    "BinomialLikelihood",
    "CensoredLikelihood",
    "ConstantLikelihood",
    "DropoutLikelihood",
    "LabelLikelihood",
    "LognormalLikelihood",
    "MixedLikelihood",
    "NegativeBinomialLikelihood",
    "PoissonLikelihood",
    "RelativeLikelihood",
    "RobustLikelihood",
    "get_likelihood_class",
    "select_likelihoods",
]

AUTO = "auto"


def get_likelihood_class(noise: str) -> type[Likelihood]:
    """Return the class that `noise` names; for "auto", the one that always applies."""
    if noise == AUTO:
        return ConstantLikelihood
    if noise not in LIKELIHOODS:
        raise make_unknown_name_error(
            "kind of noise", noise, [AUTO, *(name for name in LIKELIHOODS if name != LABELS)]
        )
    return LIKELIHOODS[noise]


def select_likelihoods(noise: str, data: Dataset, scales: Scales) -> dict[str, float]:
    """Return the prior probability of each likelihood that `noise` allows on these data, by name."""
    if data.sigma is not None and data.denominators is not None:
        raise InputError("The variance of a count follows from trials= or exposure=. Drop sigma=.")
    if noise != AUTO:
        if conflict := find_option_conflict(get_likelihood_class(noise), data):
            raise InputError(conflict)
        return {noise: 1.0}
    weights = {
        name: cls.prior_weight
        for name, cls in LIKELIHOODS.items()
        if cls.prior_weight and not find_option_conflict(cls, data) and cls.is_applicable(data, scales)
    }
    if not weights:  # with denominators only; the plainest kind of counts then raises its error
        cls = PoissonLikelihood if data.trials is None else BinomialLikelihood
        return select_likelihoods(cls.name, data, scales)
    if not weights:
        raise InputError("x_sigma= cannot be combined with trials= or exposure=. Drop one.")
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}
