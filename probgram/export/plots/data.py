"""What a plot of a result shows: the rows, the curves, the axes and the alternative equations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.diagnostics.distribution import FittedResult, FormulaDistribution
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.intervals import compute_interval
from probgram.diagnostics.outliers import find_outliers
from probgram.diagnostics.structure_classes import group_equations, sum_probabilities
from probgram.export.plots.marks import Mark
from probgram.export.plots.scales import AxisScale, is_crowded, is_logarithmic_design, make_scale
from probgram.export.plots.series import Series, choose_column, split_series
from probgram.fitting.residuals import standardize_residuals

BAND_LEVEL = 0.9
MAX_BAND_COUNT = 6  # more would hide each other
MAX_ALTERNATIVE_COUNT = 3
MIN_ALTERNATIVE_PROBABILITY = 0.01
MAX_POINT_COUNT = 3000  # more would overplot
CURVE_POINTS = 300


class Curve(NamedTuple):
    """The best equation on a grid of the horizontal axis."""

    grid: Floats
    inputs: dict[str, Any]
    values: Floats
    band: Floats | None  # of shape (2, len(grid))


@dataclass(frozen=True)
class PlotData:
    result: FittedResult
    marks: tuple[Mark, ...] = ()
    requested_x_scale: str | None = None
    requested_y_scale: str | None = None

    @property
    def best(self) -> FittedFormula:
        return self.result.best if isinstance(self.result, FormulaDistribution) else self.result

    @property
    def data(self) -> Dataset:
        return self.best.evidence.data.recorded

    @property
    def is_classifier(self) -> bool:
        """Whether the equation gives the log odds of a class."""
        return self.best.fit.likelihood.is_binary

    @property
    def equations(self) -> list[FittedFormula]:
        return (
            self.result.probable_equations if isinstance(self.result, FormulaDistribution) else [self.result]
        )

    @cached_property
    def alternatives(self) -> list[FittedFormula]:
        """The best equation of each other structure class that is probable enough."""
        classes = [members for members in group_equations(self.equations) if self.best not in members]
        probable = [one[0] for one in classes if sum_probabilities(one) >= MIN_ALTERNATIVE_PROBABILITY]
        return probable[:MAX_ALTERNATIVE_COUNT]

    @cached_property
    def column(self) -> str | None:
        """The input on the horizontal axis. With None, the predictions are there."""
        return choose_column(self.data, self.best.law.variables, [mark.input_name for mark in self.marks[:1]])

    @cached_property
    def series(self) -> list[Series]:
        return split_series(self.data, self.best.law.variables - {self.column} if self.column else ())

    @cached_property
    def predictions(self) -> Floats:
        return self.best.evidence.compute_predictions(self.best.formula)

    @cached_property
    def residuals(self) -> Floats:
        return standardize_residuals(self.best.evidence, self.best.fit)

    @property
    def abscissa(self) -> Floats:
        return self.predictions if self.column is None else self.data.x[self.data.names.index(self.column)]

    @cached_property
    def x_scale(self) -> AxisScale:
        x = self.abscissa
        if self.column is None:
            is_logarithmic = self.y_scale.name != "linear" and bool(x.min() > 0)
        else:  # a power law is straight where both axes are logarithmic
            spans_a_decade = bool(0 < x.min() < x.max() / 10)
            is_logarithmic = is_logarithmic_design(x) or (spans_a_decade and self._has_crowded_target)
        return make_scale(self.requested_x_scale or ("log" if is_logarithmic else "linear"), x, "xscale")

    @cached_property
    def y_scale(self) -> AxisScale:
        """Linear by default if a band reaches zero, since a logarithmic axis would clip it."""
        bands = [curve.band for curve in self.curves if curve.band is not None]
        is_logarithmic = self._has_crowded_target and not any((band <= 0).any() for band in bands)
        name = self.requested_y_scale or ("log" if is_logarithmic else "linear")
        return make_scale(name, self.data.y, "yscale")

    @property
    def _has_crowded_target(self) -> bool:
        return is_crowded(self.data.y) and bool((self.predictions > 0).all())

    @property
    def axis_names(self) -> tuple[str, str]:
        target = self._append_unit(self.data.target)
        if self.is_classifier:
            target = "probability of the class"
        elif self.is_ratio:
            target += " / trials" if self.data.trials is not None else " / exposure"
        if self.column is None:
            return "log odds" if self.is_classifier else f"predicted {target}", target
        return self._append_unit(self.column), target

    @property
    def is_ratio(self) -> bool:
        """Whether the equation gives the target divided by its trials or exposure."""
        return self.data.trials is not None or self.data.exposure is not None

    @cached_property
    def all_outliers(self) -> NDArray[np.intp]:
        return np.empty(0, np.intp) if self.is_classifier else find_outliers(self.best)

    @cached_property
    def outliers(self) -> NDArray[np.intp]:
        rows = self.all_outliers
        return rows[np.argsort(-np.abs(self.residuals[rows]))[: MAX_POINT_COUNT // 10]] if len(rows) else rows

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """All rows, or a random subsample together with the outliers."""
        if len(self.data) <= MAX_POINT_COUNT:
            return np.arange(len(self.data))
        subsample = np.random.default_rng(0).choice(len(self.data), MAX_POINT_COUNT, replace=False)
        return np.union1d(subsample, self.outliers)

    @cached_property
    def curves(self) -> list[Curve]:
        """One curve for each series, or one for all if they share it."""
        if self.column is None:
            return []
        is_shared = self.best.formula.variables <= {self.column}
        series = [self.series[0]._replace(rows=np.arange(len(self.data)))] if is_shared else self.series
        has_bands = len(series) <= MAX_BAND_COUNT and not self.is_classifier
        return [self._make_curve(one, has_bands) for one in series]

    def to_target_scale(self, predictions: Any) -> Any:
        return expit(predictions) if self.is_classifier else predictions

    def _make_curve(self, series: Series, has_band: bool) -> Curve:
        """Span the measured range and the marks, with each other input at its median in `series`."""
        marked = [mark.value for mark in self.marks if mark.group in (None, series.group)]
        span = np.r_[self.abscissa[series.rows], self.select_near_values(marked)]
        grid = self.x_scale.make_grid(span.min(), span.max(), CURVE_POINTS)
        X: dict[str, Any] = {self.data.groups.name: series.group} if self.data.groups else {}
        for name, values in zip(self.data.input_names, self.data.x, strict=False):
            X[name] = grid if name == self.column else np.full(len(grid), np.median(values[series.rows]))
        band = np.array(self._compute_band(X, self._fit_denominators(series, grid))) if has_band else None
        return Curve(grid, X, self.to_target_scale(self.best.predict(X)), band)

    def select_near_values(self, values: list[float]) -> Floats:
        """Select the inputs that the horizontal axis can show if it grows by its own length at most."""
        candidates, x = np.array(values), self.abscissa
        if self.x_scale.name == "linear":
            low, high = x.min() - np.ptp(x), x.max() + np.ptp(x)
        else:
            ratio = x.max() / x[x > 0].min()
            low, high = x.min() / ratio, x.max() * ratio
        return candidates[(low <= candidates) & (candidates <= high)]

    def _fit_denominators(self, series: Series, grid: Floats) -> dict[str, Floats]:
        """Return the trials or exposure along `grid`, from their log-linear trend in the rows of `series`.

        Those of the nearest row, the default of `interval`, would make the band jump at every row.
        """
        if self.data.denominators is None:
            return {}
        x, values = self.abscissa[series.rows], self.data.denominators[series.rows]
        slope = np.linalg.lstsq((x - x.mean())[:, None], np.log(values))[0]
        trend = np.exp(np.log(values).mean() + slope * (grid.clip(x.min(), x.max()) - x.mean()))
        trend = trend.clip(values.min(), values.max())
        return {"exposure": trend} if self.data.trials is None else {"trials": trend.round()}

    def _compute_band(self, X: dict[str, Any], options: dict[str, Any]) -> tuple[Floats, Floats]:
        if isinstance(self.result, FormulaDistribution):
            return self.result.interval(X, BAND_LEVEL, **options)
        return compute_interval([self.result], X, BAND_LEVEL, **options)

    def _append_unit(self, name: str) -> str:
        unit = (self.data.units or {}).get(name)
        return f"{name} ({unit})" if unit and not name.endswith((")", "]")) else name
