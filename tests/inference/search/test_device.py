"""The accelerator's code path, on JAX's CPU device."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import probgram as pg
from probgram.cli import main
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.device import ProductGrid
from probgram.inference.search.scan import ScanSite, TermMatrix
from probgram.inference.search.subsample import Subsample, Weighting
from probgram.inference.search.term_library import TermLibrary

ROW_COUNT = 32
NO_NUISANCE = np.empty((0, ROW_COUNT))


def make_library(device, column_count, config=DEFAULT_CONFIG):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (column_count, ROW_COUNT))
    problem = replace(Problem.from_user_input(x.T, rng.normal(size=ROW_COUNT)), device=device)
    with np.errstate(all="ignore"):
        sample = Subsample.from_problem(problem, ROW_COUNT, Weighting.UNIFORM, None, rng, config)
        return sample, TermLibrary(sample, rng, breadth=1.0)


@pytest.mark.parametrize("penalty_weight", [0.0, 1.0, 8.0])
def test_grid_scan_matches_cpu_scan_of_the_same_terms(penalty_weight):
    matrix = make_library("jax-cpu", 1, replace(DEFAULT_CONFIG, device_curve_count=10**6))[1].matrix
    curves, monomials = matrix.grid.curves, matrix.grid.monomials
    index_pairs = np.indices((len(curves.values), len(monomials.values))).reshape(2, -1)
    cpu_matrix = TermMatrix(index_pairs.shape[1], ROW_COUNT)
    cpu_matrix.append_products(curves, monomials, index_pairs)
    rng = np.random.default_rng(1)
    sites = [
        ScanSite(rng.uniform(1, 2, ROW_COUNT), rng.normal(size=ROW_COUNT), rng.normal(size=(k, ROW_COUNT)))
        for k in (0, 2, 5)
    ]
    target = cpu_matrix.values[-2] + rng.normal(0, 1e-3, ROW_COUNT)
    sites.append(ScanSite(np.ones(ROW_COUNT), target, NO_NUISANCE))
    site_results = [m.scan_sites(sites, 3, penalty_weight=penalty_weight) for m in (matrix, cpu_matrix)]
    for results, expected in zip(*site_results, strict=True):
        expected_losses = [result.penalized_loss for result in expected]
        assert [result.penalized_loss for result in results] == pytest.approx(expected_losses, abs=0.05)


def test_grid_is_a_hundred_times_larger_and_finds_a_term_outside_the_matrix():
    sample, library = make_library("jax-cpu", 4)
    cpu_matrix = make_library("cpu", 4)[1].matrix
    assert len(library.matrix.grid) >= 100 * cpu_matrix.term_count
    a, b, c, d = sample.evidence.data.x
    target = 2.5 * a**2 / c * np.sin(b * d)
    site = ScanSite(np.ones(ROW_COUNT), target, NO_NUISANCE)
    ((result,),) = library.matrix.scan_sites([site], 1)
    ((cpu_result,),) = cpu_matrix.scan_sites([site], 1)
    assert result.penalized_loss < cpu_result.penalized_loss - 50
    values = sample.evaluate_terms(library.build_term(result.term_index, result.coefficient))
    assert values == pytest.approx(target, rel=1e-4)


def test_estimator_and_command_search_on_the_device(tmp_path, capsys, monkeypatch):
    calls = []
    select_shortlist = ProductGrid.select_shortlist
    monkeypatch.setattr(
        ProductGrid, "select_shortlist", lambda *args: calls.append(1) or select_shortlist(*args)
    )
    x = np.linspace(0.5, 6, ROW_COUNT)
    y = x**2 * np.sin(x)
    best = pg.SymbolicRegressor(device="jax-cpu", random_state=0).fit(x[:, None], y).posterior_.best
    assert calls
    assert str(best) == str(pg.search(x[:, None], y, n_jobs=1).best) == "x0**2*sin(x0)"
    calls.clear()
    np.savetxt(tmp_path / "t.csv", np.c_[x, y], delimiter=",", header="x,y", comments="")
    main(["search", str(tmp_path / "t.csv"), "--device", "jax-cpu"])
    assert calls
    assert "x**2*sin(x)" in capsys.readouterr().out


def test_unavailable_device_raises_input_error():
    x = np.arange(1.0, 9.0)
    with pytest.raises(pg.InputError, match="device must be"):
        pg.search(x, x, device="cuda:0")
    if jax.default_backend() == "cpu":
        with pytest.raises(pg.InputError, match="finds no GPU"):
            pg.search(x, x, device="gpu")
