"""Which likelihoods can honour the options with a value for each row."""

from probgram.data.dataset import Dataset
from probgram.model.likelihoods.base import Likelihood

# Their noise is symmetric about the prediction, so a propagated variance adds to theirs.
INPUT_ERROR_KINDS = ("constant", "relative", "mixed", "robust")


def find_option_conflict(cls: type[Likelihood], data: Dataset) -> str | None:
    """Return the error message if the likelihood `cls` cannot honour an option of `data`."""
    if data.sigma is not None and not cls.accepts_sigma:
        return f"sigma= gives each row's noise, so noise={cls.name!r} has nothing to set. Drop one."
    if data.sample_weight is not None and not cls.accepts_sigma:
        return f"noise={cls.name!r} cannot take sample_weight=. Use noise='constant' or 'robust', or drop it."
    if data.x_sigma and cls.name not in INPUT_ERROR_KINDS:
        kinds = ", ".join(map(repr, INPUT_ERROR_KINDS))
        return f"noise={cls.name!r} cannot take x_sigma=. Use one of {kinds}, or drop x_sigma=."
    return cls.find_data_conflict(data)
