"""The search as a scikit-learn regressor."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from probgram.api import search
from probgram.config import GrammarConfig, ModelConfig, RunConfig
from probgram.data.columns import Floats
from probgram.data.targets import select_target_options
from probgram.diagnostics.new_rows import validate_denominators
from probgram.estimators.base import TableEstimator
from probgram.results.equation import Equation
from probgram.results.multi_target import MultiTargetResult
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import Seed
from probgram.signatures import accept_options


@accept_options(ModelConfig, GrammarConfig, RunConfig, exclude={"seed", "varying"}, per_row=False)
class SymbolicRegressor(MultiOutputMixin, RegressorMixin, TableEstimator):
    """Symbolic regression by `probgram.search`, as a scikit-learn estimator.

    Parameters
    ----------
    random_state : int, Generator, RandomState or None, default=None
        The seed. None means 0.
    device : str, default="cpu"
        The device on which the search scans its library, as in `probgram.search`.

    Attributes
    ----------
    posterior_ : Posterior or MultiTargetResult
        Every equation with its probability, and the verdict. `predict` uses only `posterior_.best`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` has any.

    Examples
    --------
    >>> import numpy as np
    >>> import probgram as pg
    >>> x = np.linspace(1, 3, 20)
    >>> model = pg.SymbolicRegressor(max_size=3, n_jobs=1).fit({"x": x}, 2.5 * x)
    >>> model.predict({"x": [4.0]}).round(6)
    array([10.])
    """

    def __init__(self, *, random_state: Seed = None, device: str = "cpu", **options: Any) -> None:
        self.__dict__.update(options, random_state=random_state, device=device)

    # `sigma` may be positional. `groups` is excluded because `predict` takes no group labels.
    @accept_options(ModelConfig, exclude={"sigma", "groups"}, per_row=True)
    def fit(self, X: Any, y: Any, sigma: Any = None, **row_options: Any) -> Self:
        """Search for the equations that explain `y`.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, validated as in `probgram.search`. An array must be two-dimensional.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target. Each of several has its own search, and they share `max_time`.
        sigma : float or array-like of shape (n_samples,), optional
            The known standard deviation of the noise. By default it is inferred.

        Returns
        -------
        self
        """
        self._validate_training_data(X, y, row_options["sample_weight"])
        self.posterior_ = search(X, y, sigma=sigma, **self._get_options(), **row_options)
        return self

    def predict(self, X: Any) -> Floats:
        """Evaluate the best equation.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, with the columns given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Its values, which are NaN where it is undefined or uses an empty cell.
        """
        check_is_fitted(self)
        best = self.posterior_.best
        if isinstance(best, MultiTargetResult):
            return np.column_stack([self._evaluate_equation(equation, X) for equation in best.values()])
        return self._evaluate_equation(best, X)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, trials: Any = None, exposure: Any = None
    ) -> float:
        """Compute R² of `predict`. Counts are first divided by their `trials` or `exposure`.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, with the columns given to `fit`.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target, as `fit` takes it.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row in the score.
        trials, exposure : float or array-like of shape (n_samples,), optional
            Those of these rows. The one that `fit` was given is required.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        best = self.posterior_.best
        equations = best if isinstance(best, MultiTargetResult) else {"y": best}
        options, counts, names = {"trials": trials, "exposure": exposure}, np.asarray(y), list(equations)
        denominators = np.column_stack(
            [
                _read_denominators(equation, select_target_options(options, name, names), len(counts))
                for name, equation in equations.items()
            ]
        )
        return float(super().score(X, counts.reshape(denominators.shape) / denominators, sample_weight))


def _read_denominators(equation: Equation, options: Mapping[str, Any], row_count: int) -> Floats:
    """Return the trials or exposures in `options`, or ones if the equation predicts the target itself."""
    likelihood = equation.fit.likelihood
    denominators = validate_denominators(likelihood, options, row_count)
    if denominators is None and equation.evidence.data.denominators is not None:
        option = likelihood.denominator_option
        raise InputError(f"predict gives counts divided by their {option}, so score needs {option}= too.")
    return np.ones(row_count) if denominators is None else denominators
