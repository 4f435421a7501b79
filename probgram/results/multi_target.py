"""The result for a `y` with several columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import pandas

from probgram.data.columns import Floats
from probgram.data.targets import select_target_options
from probgram.results.equation import Equation
from probgram.results.posterior import Posterior
from probgram.runtime.files import FilePath, write_document
lazy from probgram.export.page import Html, join_html, render_tag
lazy from probgram.export.report import render_notebook_view, write_joint_report
lazy from probgram.export.saving import serialize_result

KIND = "multi_target"


class MultiTargetResult(Mapping[str, Any]):
    """A `Posterior` for each target, or from `fit` an `Equation`, by the target's name or position.

    The targets are modelled independently. Print it for every summary.

    Parameters
    ----------
    results : dict of str to Posterior or Equation

    Examples
    --------
    >>> import probgram as pg
    >>> y = {"u": [2.1, 3.9, 6.1, 7.9], "v": [3.1, 5.9, 9.1, 11.9]}
    >>> fits = pg.fit("a*x", {"x": [1, 2, 3, 4]}, y)
    >>> fits["v"] is fits[1], fits.predict({"x": [5]}).round(1)
    (True, array([[10., 15.]]))
    """

    def __init__(self, results: Mapping[str, Posterior | Equation]) -> None:
        self._results = dict(results)

    def __getitem__(self, key: str | int) -> Any:
        return list(self._results.values())[key] if isinstance(key, int | np.integer) else self._results[key]

    def __contains__(self, key: object) -> bool:
        return key in self._results

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __getattr__(self, name: str) -> Any:
        example = f"result[{next(iter(vars(self).get('_results', ())), 0)!r}].{name}"
        raise AttributeError(f"A result with several targets has no {name!r}. Select one, as in {example}.")

    @property
    def best(self) -> MultiTargetResult:
        """The most probable equation of each target."""
        return MultiTargetResult({name: getattr(result, "best", result) for name, result in self.items()})

    def predict(self, X: Any) -> Floats:
        """Predict every target.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_targets)
        """
        return np.column_stack([result.predict(X) for result in self.values()])

    def interval(
        self, X: Any, level: float = 0.9, sigma: Any = None, *, trials: Any = None, exposure: Any = None
    ) -> tuple[Floats, Floats]:
        """Compute each target's central predictive interval for a new measurement at each row.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)
        level : float, default 0.9
        sigma : float, array or dict by target, optional
            The new rows' noise level, by default that of the data.
        trials, exposure : float, array or dict by target, optional
            For counts, those of the new rows; by default the nearest measured row's.

        Returns
        -------
        low, high : ndarray of shape (n_rows, n_targets)
        """
        options = {"sigma": sigma, "trials": trials, "exposure": exposure}
        intervals = [
            result.interval(X, level, **select_target_options(options, name, list(self)))
            for name, result in self.items()
        ]
        low, high = np.stack(intervals, axis=-1)
        return low, high

    def summary(self) -> str:
        """Join the summaries of all targets.

        Returns
        -------
        str
        """
        return join_summaries(
            {name: each.summary() if isinstance(each, Equation) else str(each) for name, each in self.items()}
        )

    def to_frame(self) -> pandas.DataFrame:
        """Tabulate the equations of all targets.

        Returns
        -------
        pandas.DataFrame
            The columns of `Posterior.to_frame`, after one for the target.
        """
        frames = {
            name: (Posterior([result]) if isinstance(result, Equation) else result).to_frame()
            for name, result in self.items()
        }
        return pandas.concat(frames, names=["target"]).reset_index(level=0).reset_index(drop=True)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page with a section for each target.

        Parameters
        ----------
        path : str or path-like
        """
        write_joint_report(self, path)

    def save(self, path: FilePath) -> None:
        """Write all results and their data as JSON that `probgram.load` reads.

        Parameters
        ----------
        path : str or path-like
        """
        write_document(path, KIND, {name: serialize_result(result) for name, result in self.items()})

    def _repr_html_(self) -> str:
        return join_html(
            *(
                render_tag("pre", result.summary())
                if isinstance(result, Equation)
                else Html(render_notebook_view(result))
                for result in self.values()
            )
        )

    def __repr__(self) -> str:
        return self.summary()


def join_summaries(summaries: Mapping[str, str]) -> str:
    """Put each summary under the name of its target."""
    return "\n\n".join(f"Target {name!r}\n{'-' * 40}\n{summary}" for name, summary in summaries.items())
