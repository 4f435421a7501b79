import tracemalloc

import numpy as np
import pytest

import probgram as pg
from probgram.fitting.difference_noise import estimate_difference_noise


def test_replicates_give_the_pooled_standard_deviation():
    x = np.repeat([1.0, 2.0, 7.0], 4)
    y = np.exp(x) + np.random.default_rng(0).normal(size=12)
    result = estimate_difference_noise(x[None], y, np.ones(12))
    assert (result.source, result.degrees_of_freedom) == ("replicates", 9)
    assert result.value == pytest.approx(np.sqrt(y.reshape(3, 4).var(axis=1, ddof=1).mean()))


@pytest.mark.parametrize(("inputs", "rows"), [(1, 15), (1, 200), (2, 300), (5, 1000)])
def test_neighbours_give_the_level_within_its_error(inputs, rows):
    rng, result = np.random.default_rng(0), []
    for _ in range(60 if inputs < 5 else 25):
        x, weights = rng.uniform(0, 1, (inputs, rows)), rng.uniform(0.5, 2, rows)
        result.append(
            estimate_difference_noise(
                x, 5 * x.sum(axis=0) + np.sin(x[0]) + rng.normal(0, 0.1 / weights), weights
            )
        )
    values = np.array([one.value for one in result])
    assert result[0].source == "neighbours"
    assert np.sqrt(np.mean(values**2)) == pytest.approx(0.1, rel=0.07)
    assert values.std() == pytest.approx(np.mean([one.error for one in result]), rel=0.35)


def test_duplicate_rows_are_not_replicates_and_three_rows_are_too_few():
    x = np.tile(np.arange(10.0), 2)
    assert estimate_difference_noise(x[None], np.sin(x), np.ones(20)).source == "neighbours"
    assert estimate_difference_noise(x[None, :3], x[:3], np.ones(3)) is None


def test_verdict_compares_residuals_with_difference_noise(posterior_of):
    x = np.linspace(0, 3, 40)
    y = np.exp(x) + np.random.default_rng(0).normal(0, 0.1, 40)
    wrong, right = (posterior_of([text], {"x": x}, y) for text in ("a*x + b", "a*exp(x)"))
    assert wrong.verdict.status == "approximate"
    assert "times the scatter of neighbours" in wrong.verdict.reason
    assert wrong.noise.formula_free == right.noise.formula_free
    assert right.verdict.status != "approximate"


def test_the_summary_of_a_fit_with_100_groups_takes_little_memory():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 3)
    x = rng.uniform(1, 2, len(groups))
    y = (1 + groups / 100) * x + rng.normal(0, 0.01, len(groups))
    equation = pg.fit("a*x", {"x": x}, y, groups=groups, noise="constant")
    assert equation.noise.kind == "constant"  # loads the kernels before memory is traced
    tracemalloc.start()
    try:
        summary = equation.summary()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "The 100 groups" in summary
    assert peak_bytes < 30 * 2**20
