"""Every engine gives a valid result or an InputError on degenerate and badly scaled tables."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import probgram as pg

RNG = np.random.default_rng(0)
ROW_COUNT = 30
x, w = RNG.uniform(1, 5, (2, ROW_COUNT))
z, k = RNG.normal(size=ROW_COUNT), RNG.integers(1, 20, ROW_COUNT)
f = 2.3 * x + 1.7
y = f + 0.05 * z
FORMULAS = ["a", "a*x + b", "a*exp(b*x)", "a*x**b"]
ENGINES = {
    "search": partial(pg.search, max_size=7, n_jobs=1),
    "rank": partial(pg.rank, count=60, n_jobs=1),
    "sample": partial(pg.sample, max_size=5, draws=30, chains=2, grammar="arithmetic", n_jobs=1),
    "compare": partial(pg.compare, FORMULAS),
    "fit": partial(pg.fit, "a*x + b"),
}


class Case(NamedTuple):
    X: dict
    y: np.ndarray
    expected: np.ndarray | float | None = None  # predictions of the best equation
    tolerance: float = 0.01  # as a fraction of the largest expected value
    may_decide: bool = True  # among a grammar's formulas
    is_flat: bool = False


def make_scaled_case(x_unit, y_unit):
    return Case({"x": x * x_unit}, y * y_unit, f * y_unit)


CASES = {
    "constant column": Case({"x": x, "k": np.full(ROW_COUNT, 3.7)}, y, f),
    "column of zeros": Case({"x": x, "k": np.zeros(ROW_COUNT)}, y, f),
    "no column varies": Case({"x": np.full(ROW_COUNT, 2.5)}, y, y.mean(), may_decide=False),
    "duplicate columns": Case({"x": x, "k": x}, y, f, may_decide=False),
    "collinear columns": Case({"x": x, "k": 1.8 * x + 32}, y, f, may_decide=False),
    "duplicate rows": Case({"x": np.tile(x[:6], 2)}, np.tile(y[:6], 2), np.tile(f[:6], 2), 0.02),
    "two rows five times": Case({"x": np.tile(x[:2], 5)}, np.tile(y[:2], 5), may_decide=False),
    "one row many times": Case({"x": np.full(9, 2.0)}, np.full(9, 3.3), 3.3, may_decide=False),
    "more columns than rows": Case({"x": x[:4], **{f"k{i}": RNG.uniform(1, 5, 4) for i in range(5)}}, y[:4]),
    "huge input": make_scaled_case(1e300, 1),
    "tiny input": make_scaled_case(1e-300, 1),
    "huge target": make_scaled_case(1, 1e300),
    "tiny target": make_scaled_case(1, 1e-300),
    "both huge": make_scaled_case(1e300, 1e300),
    "both tiny": make_scaled_case(1e-300, 1e-300),
    "seconds of Unix time": Case({"x": 1.7e9 + 10 * x}, y, f, may_decide=False),
    "nanoseconds": Case({"x": (1.7e18 + 1e11 * x).astype(np.int64)}, y, f, may_decide=False),
    "Unix times as target": Case({"x": x}, 1.7e9 + y, 1.7e9 + f, 3e-11),
    "integers": Case({"x": k}, 3 * k + 2, 3 * k + 2, 1e-9),
    "counts": Case({"x": k}, RNG.poisson(2.0 * k), 2 * k, 0.15),
    "rare counts": Case({"x": x}, RNG.poisson(0.4, ROW_COUNT), is_flat=True),
    "two rows": Case({"x": x[:2]}, y[:2], may_decide=False),
    "constant target": Case({"x": x}, np.full(ROW_COUNT, 4.237), 4.237, 1e-12, is_flat=True),
    "huge constant target": Case({"x": x}, np.full(ROW_COUNT, -4.237e300), -4.237e300, 1e-12, is_flat=True),
    "target of zeros": Case({"x": x}, np.zeros(ROW_COUNT), 0.0, is_flat=True),
    "noise": Case({"x": x, "w": w}, z, is_flat=True),
    "noise about five": Case({"x": x, "w": w}, 5 + z, 5.0, 0.15, is_flat=True),
}
INVALID_CASES = {
    "one row": ({"x": x[:1]}, y[:1], "one row"),
    "slope overflows": ({"x": x * 1e-300}, y * 1e300, "differ by a factor of 1e600"),
    "sums overflow": ({"x": x}, y * 1e307, "Change the unit of 'y'"),
    "subnormal input": ({"x": x * 1e-320}, y, "Change the unit of 'x'"),
}
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_degenerate_table_gives_finite_accurate_result(name, engine, tmp_path):
    X, target, expected, tolerance, may_decide, is_flat = CASES[name]
    result = ENGINES[engine](X, target)
    best = result if engine == "fit" else result.best
    assert not re.search(r"\b(nan|inf)\b", f"{result} {best.summary()} {best.latex()}")
    predictions, (low, high) = best.predict(X), result.interval(X)
    assert np.isfinite([predictions, result.predict(X), low, high]).all()
    assert np.mean((low <= target) & (target <= high)) > 0.7
    if expected is not None:
        assert np.abs(predictions - expected).max() <= tolerance * np.abs(expected).max(), result
    if (formula_free_noise := result.noise.formula_free) is not None:
        assert np.isfinite(formula_free_noise.value)
    if engine != "fit" and result.verdict.status == "decided":
        assert may_decide or engine == "compare", result
        assert best.size == 1 if is_flat else best.size <= 5, result
    if engine != "fit" and is_flat and not np.ptp(target):
        assert not best.formula.variables
    best.save(tmp_path / "best.json")
    assert pg.load(tmp_path / "best.json").summary() == best.summary()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", INVALID_CASES)
def test_single_row_or_out_of_range_magnitude_raises_input_error(name, engine):
    X, target, message = INVALID_CASES[name]
    with pytest.raises(pg.InputError, match=message):
        ENGINES[engine](X, target)


@pytest.mark.parametrize("sigma", [[5, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 5]])
def test_equal_replicates_all_contribute_to_standard_error(sigma):
    inputs, sigma = np.repeat(x[:5], 4), np.tile(sigma, 5)
    slope = pg.fit("a*x", {"x": inputs}, 2 * inputs, sigma=sigma).constants["a"]
    assert slope.error == pytest.approx(np.sum((inputs / sigma) ** 2) ** -0.5, rel=1e-3)


def test_every_duplicate_of_outlier_is_reported():
    target = y + 5 * (np.arange(ROW_COUNT) == 7)
    equation = pg.fit("a*x + b", {"x": np.repeat(x, 2)}, np.repeat(target, 2))
    assert equation.suspects.tolist() == [14, 15]


@pytest.mark.parametrize("text", ["V/(1 + K/x)", "V/(1 + (K/x)**n)"])
def test_infinite_subexpression_with_finite_value_is_fitted(text):
    S = np.linspace(0, 10, ROW_COUNT)
    equation = pg.fit(text, {"x": S}, 6 * S / (1.5 + S) + 0.02 * z, noise="constant")
    assert abs(equation.constants["K"].value - 1.5) < 3 * equation.constants["K"].error < 0.1
    assert np.isfinite([equation.log_evidence, *np.ravel(equation.interval({"x": S}))]).all()


@pytest.mark.parametrize(
    "run",
    [
        lambda X, y: pg.fit("k*a*b", X, y),
        lambda X, y: pg.search(X, y, max_size=5, n_jobs=1).best,
        lambda X, y: pg.search(X, y, max_size=5, groups=np.arange(len(y)) % 2, n_jobs=1).best,
        lambda X, y: pg.search(X, y, include=["k*a*b"], max_size=5, max_time=1e-6, n_jobs=1).best,
    ],
    ids=["fit", "search", "groups", "expired deadline"],
)
def test_two_outliers_in_long_table_do_not_bias_constants(run):
    """Neither outlier is in the subsample on which the likelihoods are first compared."""
    rng = np.random.default_rng(1)
    a, b = rng.uniform(1, 4, (2, 200_000))
    y = 1.37 * a * b + rng.normal(0, 0.1, len(a))
    outlier_indices = [77, 150_001]
    y[outlier_indices] = -99999
    equation = run({"a": a, "b": b}, y)
    assert [constant.value for constant in equation.constants.values()] == pytest.approx([1.37], abs=1e-3)
    assert (equation.noise.kind, equation.suspects.tolist()) == ("robust", outlier_indices)
