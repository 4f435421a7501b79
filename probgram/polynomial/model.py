"""The fitted model: scaled columns, and one tree for a number or for each class."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure
lazy from sympy import Expr, Symbol

from probgram.data.columns import Floats, match_columns, to_input_matrix
from probgram.data.encoding import Encoding
from probgram.data.missing import DroppedRows
from probgram.polynomial.basis import TERM_COUNT
from probgram.polynomial.calibration import compute_log_probabilities
from probgram.polynomial.scaling import Scaling
from probgram.polynomial.steps import Program
from probgram.polynomial.tree import Tree
from probgram.runtime.errors import InputError
from probgram.runtime.files import FilePath, write_atomically, write_document
lazy from probgram.export.code import generate_steps_code
lazy from probgram.export.page import render_figure, render_listing, render_page, render_tag
lazy from probgram.polynomial.export import to_assignments, to_expressions
lazy from probgram.polynomial.plotting import draw_trees, plot_trees

KIND = "polynomial"


@dataclass(frozen=True, eq=False, repr=False)
class PolynomialModel:
    """A tree of two-input polynomials for a number, or one for each class. Print it to read its steps.

    It is the `model_` of a fitted polynomial estimator, and what `probgram.load` returns for one. Of two
    classes only the second has a tree, which gives its log odds.

    Attributes
    ----------
    names : tuple of str
        The input columns.
    target : str
        The target's name.
    classes : tuple or None
        The sorted class labels; None for a numeric target.
    held_out_score : float
        The cross-validated R², or the accuracy for classes.
    cut_short : bool
        Whether `max_time` ended the fit.

    Examples
    --------
    >>> import probgram as pg
    >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
    >>> model.used, model.nodes
    (('x',), 1)
    """

    names: tuple[str, ...]
    target: str
    classes: tuple[Any, ...] | None
    scaling: Scaling
    trees: tuple[Tree, ...]
    held_out_score: float
    cut_short: bool
    encoding: Encoding | None = None
    dropped: DroppedRows | None = None

    @property
    def dropped_rows(self) -> NDArray[np.intp]:
        """The zero-based indices of the rows that were left out, for an empty cell or a zero weight."""
        return self.dropped.indices if self.dropped else np.empty(0, np.intp)

    @property
    def nodes(self) -> int:
        """The number of polynomials in all trees."""
        return sum(map(len, self.trees))

    @property
    def coefficients(self) -> int:
        """The number of coefficients in all trees, excluding those that are 0 or exactly 1."""
        return sum(int((~np.isin(tree.coefficients, (0, 1))).sum()) for tree in self.trees)

    @property
    def used(self) -> tuple[str, ...]:
        """The columns that the model depends on. New rows need only these."""
        sources = {i for tree in self.trees for step in range(len(tree)) for i in tree.get_used_inputs(step)}
        return tuple(name for i, name in enumerate(self.names) if i in sources)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each row's value, or its most probable class.

        Parameters
        ----------
        X : table or array of shape (rows, columns)
            New rows. A table with column names needs only the columns in `used`.

        Returns
        -------
        ndarray of shape (rows,)

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> model.predict({"x": [3]}).round(3)
        array([6.])
        """
        if self.classes is None:
            return self._compute_outputs(X)[0]
        return np.array(self.classes)[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Predict each row's class probabilities.

        Parameters
        ----------
        X : table or array of shape (rows, columns)
            New rows. A table with column names needs only the columns in `used`.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes`.

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeClassifier().fit({"x": range(20)}, ["a"] * 10 + ["b"] * 10).model_
        >>> model.predict_proba({"x": [0, 19]}).argmax(axis=1)
        array([0, 1])
        """
        if self.classes is None:
            raise InputError(f"{self.target!r} is a number, so it has no class probabilities. Use predict.")
        return np.exp(compute_log_probabilities(self._compute_outputs(X))).T

    def _compute_outputs(self, X: Any) -> Floats:
        if self.encoding:
            X = self.encoding.add_indicators(match_columns(X, self.encoding.column_names), self.used)
        x = self.scaling(to_input_matrix(X, self.names, self.used))
        return np.array([tree(x) for tree in self.trees])

    def __repr__(self) -> str:
        return f"{self._to_program().to_text()}\n\n{self.summary()}"

    def summary(self) -> str:
        """Describe the model's size and held-out score.

        Returns
        -------
        str

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> model.summary().splitlines()[0]
        'Steps: 1. Coefficients: 2. Columns used: 1 of 1.'
        """
        if self.classes is None:
            score = f"R² is {self.held_out_score:.{4 if self.held_out_score > 0.99 else 3}f}"
        else:
            score = f"{self.held_out_score:.1%} of the classes are right"
        size = f"Steps: {self.nodes}. Coefficients: {self.coefficients}."
        used = f"Columns used: {len(self.used)} of {len(self.names)}."
        stopped = "\nThe time ran out, so more time may give a better model." if self.cut_short else ""
        dropped = self.dropped.describe() if self.dropped else ()
        return "\n".join([f"{size} {used}\nOn held-out rows, {score}.{stopped}", *dropped])

    def sympy_steps(self) -> list[tuple[Symbol, Expr]]:
        """Convert the model to SymPy assignments, as `sympy.cse` returns them.

        Returns
        -------
        list of (sympy.Symbol, sympy.Expr)
            In order of evaluation, with the outputs last.

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> [symbol.name for symbol, _ in model.sympy_steps()]
        ['x scaled', 'y']
        """
        return to_assignments(self._to_program())[0]

    def sympy(self) -> Any:
        """Convert the model to one SymPy expression of the columns.

        Returns
        -------
        sympy.Expr or dict
            For classes, a dict from each label to its probability.

        Raises
        ------
        InputError
            If the tree is too deep, as each square doubles the length. Use `sympy_steps` then.

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> model.sympy().free_symbols
        {x}
        """
        results = to_expressions(self._to_program())
        return results[0] if self.classes is None else dict(zip(self.classes, results, strict=True))

    def code(self, language: str = "python") -> str:
        """Generate code for the steps in full precision, limits included.

        Parameters
        ----------
        language : {"python", "c", "spreadsheet"}, default "python"

        Returns
        -------
        str
            A function of all the columns, or spreadsheet rows. For classes it computes the probabilities.

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> "def equation(x)" in model.code("python")
        True
        """
        steps, results = to_assignments(self._to_program())
        return generate_steps_code(language, steps, self.names, results)

    def plot(self) -> Figure:
        """Plot each tree, with its columns on the left and its output on the right.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> figure = model.plot()
        """
        return plot_trees(self._to_program())

    def report(self, path: FilePath, notes: Sequence[str] = ()) -> None:
        """Write a self-contained HTML page with the steps, the plot and the code.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        notes : sequence of str, default ()
            Paragraphs to show below the summary.

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> model.report("model.html")
        """
        parts = [
            *(render_tag("p", line) for line in (self.summary(), *notes)),
            render_tag("pre", self._to_program().to_text()),
            render_figure(draw_trees(self._to_program()), "The steps as a tree"),
            *(render_listing(language, self.code(language)) for language in ("Python", "C", "Spreadsheet")),
        ]
        write_atomically(path, render_page(f"Polynomial tree for {self.target}", *parts))

    def _to_program(self) -> Program:
        return Program.from_trees(self.names, self.target, self.classes, self.scaling, self.trees)

    def save(self, path: FilePath) -> None:
        """Save the model as JSON that `probgram.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> import probgram as pg
        >>> model = pg.PolynomialTreeRegressor().fit({"x": range(20)}, range(0, 40, 2)).model_
        >>> model.save("model.json")
        >>> pg.load("model.json").used
        ('x',)
        """
        write_document(path, KIND, asdict(self))

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> PolynomialModel:
        """Load what `save` wrote. Shapes are validated, because the kernels do not check their indices."""
        names, classes = tuple(map(str, data["names"])), data["classes"]
        if classes is not None and not _is_label_list(classes):
            raise ValueError("the classes are not a list of two or more labels")
        scaling = Scaling(
            _load_array(data["scaling"]["centres"], len(names)),
            _load_array(data["scaling"]["scales"], len(names)),
            _load_array(data["scaling"]["limits"], len(names), 2),
        )
        trees = tuple(_load_tree(tree, len(names)) for tree in data["trees"])
        if len(trees) != (1 if classes is None or len(classes) == 2 else len(classes)):
            raise ValueError("the trees do not match the classes")
        score, cut_short = float(data["held_out_score"]), bool(data["cut_short"])
        encoding = (
            Encoding.from_dict(data["encoding"]) if data.get("encoding") else None
        )  # absent before version 3
        dropped = DroppedRows.from_dict(data["dropped"]) if data.get("dropped") else None
        return cls(
            names,
            str(data["target"]),
            classes and tuple(classes),
            scaling,
            trees,
            score,
            cut_short,
            encoding,
            dropped,
        )


def _is_label_list(classes: Any) -> bool:
    is_list = isinstance(classes, list) and all(isinstance(label, str | int | float) for label in classes)
    return is_list and len(set(classes)) == len(classes) > 1


def _load_tree(data: dict[str, Any], column_count: int) -> Tree:
    steps = len(data["inputs"])
    sources = _load_array(data["inputs"], steps, 2).astype(np.intp)
    if (sources < 0).any() or (sources >= column_count + np.arange(steps)[:, None]).any():
        raise ValueError("a step uses a value that does not come before it")
    return Tree(
        sources, _load_array(data["coefficients"], steps, TERM_COUNT), _load_array(data["limits"], steps, 2)
    )


def _load_array(values: Any, *shape: int) -> Floats:
    array = np.array(values, dtype=float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError("numbers are missing")
    return array
