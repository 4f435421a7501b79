"""A probability distribution over fitted formulas, which caches its diagnostics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.diagnostics.catch_all import CatchAll, fit_catch_all
from probgram.diagnostics.contradictions import check_flexible_curves
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.intervals import compute_interval
from probgram.diagnostics.noise import Noise, estimate_noise
from probgram.diagnostics.outliers import find_outliers, to_table_indices
from probgram.diagnostics.predictive import CurveComponent
from probgram.diagnostics.verdict import Verdict, determine_verdict
from probgram.inference.candidates import find_pareto_front
from probgram.inference.chains import Chains

NEGLIGIBLE_PROBABILITY = 1e-4  # the tail that averages over equations omit
MAX_AVERAGED_COUNT = 500  # equations


@dataclass(frozen=True, eq=False, repr=False)
class FormulaDistribution[T: FittedFormula]:
    """Fitted formulas in order of decreasing probability."""

    equations: Sequence[T]
    disagreement: str | None = None  # why the engine did not converge, if it did not
    notes: tuple[str, ...] = ()
    chains: Chains | None = None
    is_approximate: bool = False  # whether even the closest fit, which need not be first, lacks fit
    has_catch_all: bool = field(default=True, kw_only=True)  # the thesis's score has no such hypothesis

    def __len__(self) -> int:
        return len(self.equations)

    def __iter__(self) -> Iterator[T]:
        return iter(self.equations)

    def __getitem__(self, index: int) -> T:
        return self.equations[index]

    @property
    def data(self) -> Dataset:
        """The validated table that was fitted."""
        return self.best.evidence.data

    @property
    def best(self) -> T:
        """The most probable equation."""
        return self.equations[0]

    def top(self, count: int = 5) -> list[T]:
        """List the most probable equations.

        Parameters
        ----------
        count : int, default 5

        Returns
        -------
        list of Equation
            At most `count`, the most probable first.

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x**2", "a*x"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> [eq.form for eq in post.top(1)]
        ['a*x']
        """
        return [self.equations[index] for index in range(min(count, len(self)))]

    @cached_property
    def probable_equations(self) -> list[T]:
        """The equations that hold all but a negligible part of the probability."""
        equations, remaining_probability = [], 1.0
        for equation in self:
            equations.append(equation)
            remaining_probability -= equation.probability
            if remaining_probability < NEGLIGIBLE_PROBABILITY or len(equations) == MAX_AVERAGED_COUNT:
                break
        return equations

    @cached_property
    def front(self) -> list[T]:
        """The Pareto front: the best fit at each size that beats every smaller one, smallest first."""
        points = {index: (equation.size, equation.fit.loss) for index, equation in enumerate(self)}
        return [self[index] for index in find_pareto_front(points)]

    @cached_property
    def _catch_all(self) -> CatchAll:
        return fit_catch_all(self.probable_equations, self.front) if self.has_catch_all else CatchAll()

    @property
    def catch_all_probability(self) -> float:
        """The probability that none of the equations is the law. Theirs are conditional on one being it."""
        return self._catch_all.probability

    def list_catch_all_curves(self) -> Sequence[tuple[float, CurveComponent]]:
        """List the components of the catch-all hypothesis: each one's probability, and its band."""
        return self._catch_all.list_components(0)

    def interval(
        self, X: Any, level: float = 0.9, sigma: Any = None, *, trials: Any = None, exposure: Any = None
    ) -> tuple[Floats, Floats]:
        """Compute the central predictive interval for a new measurement at each row.

        It covers the noise and the uncertainty of the constants and of the formula, which may be unlisted.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)
            A table's columns are matched by name, an array's by position.
        level : float, default 0.9
            The probability inside the interval.
        sigma : float or array of shape (n_rows,), optional
            The new rows' noise level, by default that of the data. 0 gives the band of the curve.
        trials, exposure : float or array of shape (n_rows,), optional
            For counts, those of the new rows; by default the nearest measured row's. The interval is for the
            count divided by them.

        Returns
        -------
        low, high : ndarray of shape (n_rows,)
            NaN where undefined equations hold half of the probability.

        Examples
        --------
        >>> import probgram as pg
        >>> post = pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9])
        >>> low, high = post.interval({"x": [5]})
        >>> bool(low[0] < 10 < high[0])
        True
        """
        components = self._catch_all.list_components(sigma)
        return compute_interval(self.probable_equations, X, level, sigma, components, trials, exposure)

    @cached_property
    def verdict(self) -> Verdict:
        """Whether to believe the best equation: a `status` and a `reason`."""
        is_only_formula = len(self) == 1 and self.best.log_prior == 0  # the prior admits no other
        constraints = self.best.evidence.constraints
        return determine_verdict(
            self.probable_equations,
            self.catch_all_probability,
            self.disagreement,
            self.is_approximate,
            is_only_formula,
            check_flexible_curves(constraints, self.list_catch_all_curves()) if constraints else None,
        )

    @cached_property
    def noise(self) -> Noise:
        """The `kind`, `kinds`, `sigma` and `formula_free` level of the noise, averaged over the equations."""
        return estimate_noise(self.probable_equations)

    @cached_property
    def inclusion(self) -> dict[str, float]:
        """For each input column, the probability that the law uses it."""
        names = self.data.input_names
        is_used = [
            [name in equation.formula.variables for name in names] for equation in self.probable_equations
        ]
        probabilities = np.average(is_used, 0, [equation.probability for equation in self.probable_equations])
        return dict(zip(names, np.minimum(probabilities, 1.0).tolist(), strict=True))

    @property
    def dropped_rows(self) -> NDArray[np.intp]:
        """The zero-based indices of the rows that were left out, for an empty cell or a zero weight."""
        return self.data.dropped_rows

    @property
    def suspects(self) -> NDArray[np.intp]:
        """The zero-based indices of the rows that are outliers under the best equation."""
        return to_table_indices(self.data, find_outliers(self.best))


type FittedResult = FormulaDistribution[Any] | FittedFormula
