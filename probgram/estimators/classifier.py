"""The search as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from probgram.api import search_log_odds
from probgram.config import GrammarConfig, ModelConfig, RunConfig
from probgram.data.columns import Floats, is_empty_cell
from probgram.data.targets import NamedColumn
from probgram.diagnostics.noise import NoiseLevel
from probgram.estimators.base import TableClassifier
from probgram.expression import operators as function_table
from probgram.results.posterior import Posterior
from probgram.runtime.clock import Clock
from probgram.runtime.seeds import Seed
from probgram.signatures import accept_options

# Applied to the whole formula, these change only the link function and not the decision boundary.
DEFAULT_FUNCTIONS = tuple(
    name for name in function_table.DEFAULT_FUNCTIONS if name not in ("tanh", "atan", "cbrt")
)
# These do not apply to labels.
REGRESSION_OPTIONS = {
    "sigma",
    "x_sigma",
    "sample_weight",
    "trials",
    "exposure",
    "groups",
    "varying",
    "units",
    "noise",
}
MAX_LOG_ODDS = 1e300  # replaces infinity, which softmax cannot normalize


@accept_options(ModelConfig, GrammarConfig, RunConfig, exclude={"seed", *REGRESSION_OPTIONS}, per_row=False)
class SymbolicClassifier(TableClassifier):
    """Classification by a formula for the log odds of each class, allowing for label noise.

    The default `functions` exclude tanh, atan and cbrt.

    Parameters
    ----------
    random_state : int, Generator, RandomState or None, default=None
        The seed. None means 0.

    Attributes
    ----------
    posteriors_ : dict of Posterior
        By label, the equations for that class against the rest. With two classes, only the second's.
    posterior_ : Posterior
        The only posterior, if there are two classes.
    outlier_rate_ : Level
        The fraction of incorrect labels, with `value`, `error` and `interval(level)`.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` has any.

    Examples
    --------
    >>> import numpy as np
    >>> import probgram as pg
    >>> x = np.linspace(-1, 1, 40)
    >>> model = pg.SymbolicClassifier(max_size=3, n_jobs=1).fit({"x": x}, np.where(x > 0, "high", "low"))
    >>> model.predict({"x": [-0.5, 0.5]}).tolist()
    ['low', 'high']
    """

    def __init__(self, *, random_state: Seed = None, **options: Any) -> None:
        self.__dict__.update(options, random_state=random_state)

    @accept_options(ModelConfig, exclude=REGRESSION_OPTIONS, per_row=True)
    def fit(self, X: Any, y: Any, **row_options: Any) -> Self:
        """Search for the log odds of each class against the rest.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, validated as in `probgram.search`. An array must be two-dimensional.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self
        """
        options = self._get_options() | row_options
        clock = Clock(options["max_time"])
        if options["functions"] is None and options["grammar"] == "scientific":
            options["functions"] = DEFAULT_FUNCTIONS
        columns, labels = self._validate_labeled_data(X, y)
        classes = self.classes_.tolist()
        modeled = classes[1:] if len(classes) == 2 else classes  # one's log odds determine the other's
        is_empty = list(map(is_empty_cell, labels))
        indicators = [
            NamedColumn(f"log odds of {label}", np.where(is_empty, np.nan, labels.isin([label])))
            for label in modeled
        ]
        posteriors = search_log_odds(columns, indicators, len(classes), clock, **options)
        self.posteriors_ = dict(zip(modeled, posteriors, strict=True))
        self._prior_log_odds = special.logit(self._class_frequencies[-len(modeled) :])
        return self

    @property
    def posterior_(self) -> Posterior:
        """The one posterior, if there are two classes."""
        if len(self.posteriors_) > 1:
            raise AttributeError("With more than two classes each has its own posterior: see posteriors_.")
        return next(iter(self.posteriors_.values()))

    @property
    def outlier_rate_(self) -> NoiseLevel:
        """The fraction of incorrect labels, with `value`, `error` and `interval(level)`."""
        rates = [posterior.noise.sigma for posterior in self.posteriors_.values()]
        return NoiseLevel.from_mixture(rates, np.ones(len(rates)))

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each recorded label, from each class's best equation.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, with the columns given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each of `classes_`, including that of an incorrect label.
        """
        probabilities = special.softmax(self._compute_log_probabilities(X), axis=1)
        rate = self.outlier_rate_.value
        return (1 - rate) * probabilities + rate * (1 - probabilities) / (len(self.classes_) - 1)

    def _compute_log_probabilities(self, X: Any) -> Floats:
        """Where an equation is undefined or uses an empty cell, its class has its training frequency."""
        check_is_fitted(self)
        equations = [posterior.best for posterior in self.posteriors_.values()]
        log_odds = np.column_stack([self._evaluate_equation(equation, X) for equation in equations])
        log_odds = np.where(np.isnan(log_odds), self._prior_log_odds, log_odds).clip(
            -MAX_LOG_ODDS, MAX_LOG_ODDS
        )
        return special.log_expit(np.hstack([-log_odds, log_odds]) if len(self.posteriors_) == 1 else log_odds)
