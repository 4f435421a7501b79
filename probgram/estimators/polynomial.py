"""Polynomial trees as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from probgram.data.columns import Floats
from probgram.estimators.base import TableClassifier, TableEstimator
from probgram.polynomial.fitting import (
    DEFAULT_RIDGE,
    PolynomialConfig,
    fit_classification_model,
    fit_regression_model,
)
from probgram.polynomial.model import PolynomialModel
from probgram.runtime.seeds import Seed


@dataclass(kw_only=True, eq=False, repr=False)
class _PolynomialTree(TableEstimator):
    method: str = PolynomialConfig.method
    max_nodes: int | None = None
    ridge: float | str = DEFAULT_RIDGE
    max_time: float | None = None
    random_state: Seed = None
    progress: bool = False
    missing: str = PolynomialConfig.missing

    def _list_used_columns(self, model: PolynomialModel) -> list[str]:
        return [model.encoding.get_column_name(name) if model.encoding else name for name in model.used]


class PolynomialTreeRegressor(RegressorMixin, _PolynomialTree):
    """Regression by a tree of two-input polynomials, for a target that follows no short formula.

    Parameters
    ----------
    method : {"grow", "paper"}, default="grow"
        "grow" enlarges one tree and refits all of it; "paper" is Nikolaev and Iba's evolution.
    max_nodes : int or None, default=None
        The maximum number of polynomials in a tree, up to 200. None means the number of columns
        plus 12, clipped to between 24 and 100.
    ridge : float or "bound", default=0.01
        The paper's k, for method="paper" only. 0 gives its ordinary system; "bound" chooses k at each node.
    max_time : float or None, default=None
        The time limit of `fit` in seconds, checked between rounds.
    random_state : int, Generator, RandomState or None, default=None
        The seed of the folds and the evolution. None means 0.
    progress : bool, default=False
        Whether to show a progress bar on standard error.
    missing : {"drop", "error"}, default="drop"
        Whether a row with an empty cell is left out or refused.

    Attributes
    ----------
    model_ : PolynomialModel
        The fitted model, which prints, plots, exports and saves.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` has any.

    Examples
    --------
    >>> import numpy as np
    >>> import probgram as pg
    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> y = X[:, 0] * X[:, 1]
    >>> pg.PolynomialTreeRegressor(max_nodes=3).fit(X, y).score(X, y) > 0.99
    True
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a tree to `y`.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, validated as in `probgram.search`. An array must be two-dimensional.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight in the loss. Only the ratios matter, and a zero drops the row.

        Returns
        -------
        self
        """
        self._validate_training_data(X, y, sample_weight)
        self.model_ = fit_regression_model(X, y, PolynomialConfig(**self._get_options()), sample_weight)
        return self

    def predict(self, X: Any) -> Floats:
        """Evaluate the tree.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, with the columns given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted target, which is NaN where the tree uses an empty cell.
        """
        check_is_fitted(self)
        return self._predict_rows(X, self.model_.predict, self._list_used_columns(self.model_))


class PolynomialTreeClassifier(TableClassifier, _PolynomialTree):
    """Classification by a tree of two-input polynomials for each class, with calibrated probabilities.

    Parameters
    ----------
    method : {"grow", "paper"}, default="grow"
        "grow" enlarges one tree and refits all of it; "paper" is Nikolaev and Iba's evolution.
    max_nodes : int or None, default=None
        The maximum number of polynomials in a tree, up to 200. None means the number of columns
        plus 12, clipped to between 24 and 100.
    ridge : float or "bound", default=0.01
        The paper's k, for method="paper" only. 0 gives its ordinary system; "bound" chooses k at each node.
    max_time : float or None, default=None
        The time limit of `fit` in seconds, checked between rounds.
    random_state : int, Generator, RandomState or None, default=None
        The seed of the folds and the evolution. None means 0.
    progress : bool, default=False
        Whether to show a progress bar on standard error.
    missing : {"drop", "error"}, default="drop"
        Whether a row with an empty cell is left out or refused.

    Attributes
    ----------
    model_ : PolynomialModel
        The fitted model, which prints, plots, exports and saves.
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
    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    >>> y = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    >>> pg.PolynomialTreeClassifier(max_nodes=3).fit(X, y).predict([[0.5, -0.5]]).tolist()
    ['opposite']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a tree for each class against the rest.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, validated as in `probgram.search`. An array must be two-dimensional.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight in the loss. Only the ratios matter, and a zero drops the row.

        Returns
        -------
        self
        """
        columns, labels = self._validate_labeled_data(X, y, sample_weight)
        self.model_ = fit_classification_model(
            columns, labels, PolynomialConfig(**self._get_options()), sample_weight
        )
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Predict the class probabilities.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, with the columns given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each of `classes_`. Where a used cell is empty, their training frequencies.
        """
        check_is_fitted(self)
        used_names = self._list_used_columns(self.model_)
        return self._predict_rows(X, self.model_.predict_proba, used_names, self._class_frequencies)
