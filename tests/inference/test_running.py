"""What holds for every engine: one seed gives one result, Ctrl-C keeps a result, and no setting changes."""

import gc
import json
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
lazy import jax
lazy import matplotlib

import probgram as pg
from probgram.inference.search.row_wise import load_search_kernels
from probgram.runtime.pool import close_pools, get_shared_pool
from probgram.runtime.progress import Progress

RNG = np.random.default_rng(0)
A, B = RNG.uniform(1, 4, (2, 200))
X = {"a": A, "b": B}
Y = 1.7 * A / (0.6 + B) + RNG.normal(0, 0.02, 200)
GROUPS = np.arange(200) % 2
LABELS = A - B + RNG.logistic(0, 0.3, 200) > 0
NEW_ROWS = X | {"group": GROUPS}
SMALL_SPACE = {"functions": [], "max_size": 7}
ENGINES = {
    "search": lambda jobs: pg.search(X, Y, n_jobs=jobs),
    "groups": lambda jobs: pg.search(
        {"a": A}, Y * (0.6 + B) * (1 + GROUPS), groups=GROUPS, n_jobs=jobs, **SMALL_SPACE
    ),
    "template": lambda jobs: pg.search(X, Y, template="k*a/?(b)", n_jobs=jobs, **SMALL_SPACE),
    "rank": lambda jobs: pg.rank(X, Y, count=600, n_jobs=jobs),
    "rank with top": lambda jobs: pg.rank(X, Y, count=600, top=3, n_jobs=jobs),
    "sample": lambda jobs: pg.sample(X, Y, draws=50, chains=3, n_jobs=jobs, **SMALL_SPACE),
    "classifier": lambda jobs: (
        pg.SymbolicClassifier(n_jobs=jobs, functions=[], max_size=5).fit(X, LABELS).posterior_
    ),
    "tree": lambda _: pg.PolynomialTreeRegressor(max_nodes=3).fit(X, Y).model_,
    "paper's tree": lambda _: pg.PolynomialTreeRegressor(method="paper", max_nodes=2).fit(X, Y).model_,
}


def run_engine(name, jobs=1):
    result = ENGINES[name](jobs)
    is_posterior = isinstance(result, pg.Posterior)
    equations = result.top(20) if is_posterior else []
    return {
        "text": str(result),
        "structure": [equation.form for equation in equations] if is_posterior else str(result),
        "verdict": result.verdict.status if is_posterior else None,
        "probabilities": [equation.probability for equation in equations],
        "predictions": result.predict(NEW_ROWS).tolist(),
    }


def assert_equivalent(result, expected, name):
    """Rounding depends on which kernels a process compiled, so fits agree only to their tolerance."""
    assert result["structure"] == expected["structure"], name
    assert result["verdict"] == expected["verdict"], name
    assert result["probabilities"] == pytest.approx(expected["probabilities"], rel=1e-3), name
    assert result["predictions"] == pytest.approx(expected["predictions"], rel=1e-4), name


def snapshot_settings():
    return {
        "jax": dict(jax.config.values),
        "numpy": [np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()],  # noqa: NPY002
        "blas": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "matplotlib": [dict(dict.items(matplotlib.rcParams)), matplotlib.is_interactive()],
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
        "python": [gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit(), random.getstate()],
        "signals": [signal.getsignal(signal.SIGINT), signal.pthread_sigmask(signal.SIG_BLOCK, [])],
    }


@pytest.fixture(scope="module")
def expected_results():
    return {name: run_engine(name) for name in ENGINES}


def test_result_is_independent_of_the_core_count(expected_results):
    jobs = 2
    pool = get_shared_pool(jobs, load_search_kernels, may_start=True)
    while not pool.is_ready:
        time.sleep(0.05)
    for name in (name for name in ENGINES if "tree" not in name):
        assert_equivalent(run_engine(name, jobs), expected_results[name], name)
    close_pools()


def test_result_is_independent_of_process_and_hash_seed(expected_results):
    """It also runs the engines in the opposite order, so that no cache can matter."""
    hash_seed = "1" if os.environ.get("PYTHONHASHSEED") != "1" else "2"
    environment = os.environ | {"PYTHONHASHSEED": hash_seed, "OPENBLAS_NUM_THREADS": "2"}
    process = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, check=True)
    results = json.loads(process.stdout)
    for name in ENGINES:
        assert_equivalent(results[name], expected_results[name], name)


def test_concurrent_runs_change_neither_results_nor_settings(expected_results):
    names = ["search", "template", "tree", *["sample", "rank"] * 2]
    with ThreadPoolExecutor(2) as executor:
        snapshot_settings()  # resolves its lazy imports
        before = snapshot_settings()
        assert list(executor.map(run_engine, sorted(names))) == [
            expected_results[name] for name in sorted(names)
        ]
        assert snapshot_settings() == before


def test_using_a_result_changes_no_setting(tmp_path):
    def use_result():
        posterior = pg.search(X, A * B + RNG.normal(0, 0.1, 200), n_jobs=1)
        posterior.report(tmp_path / "report.html")
        posterior.best.jax()(X)
        posterior.to_arviz(draws=10)

    for library in ("arviz", "numpyro", "sympy", "ziamath", "matplotlib.figure"):
        __import__(library)  # each may add a warning filter of its own as it loads
    snapshot_settings()
    before = snapshot_settings()
    use_result()
    assert snapshot_settings() == before


@pytest.mark.parametrize("name", ENGINES)
def test_ctrl_c_returns_a_result_marked_as_unfinished(name, expected_results, monkeypatch):
    monkeypatch.setattr(Progress, "update", lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr("probgram.runtime.deadline.INTERRUPT_DEBOUNCE_SECONDS", np.inf)
    result = ENGINES[name](1)
    assert np.isfinite(result.predict(NEW_ROWS)).all()
    if isinstance(result, pg.Posterior):
        assert result.verdict.status != "decided"
        assert any(word in f"{result.notes} {result.disagreement}" for word in ("interrupted", "Ctrl-C"))
    else:
        assert result.cut_short


@pytest.mark.parametrize(
    "options",
    [{}, {"template": "a*?(b)"}, {"groups": np.arange(40_000) % 2}],
    ids=["plain", "template", "groups"],
)
def test_expired_deadline_still_fits_all_rows_of_a_long_table(options):
    rng = np.random.default_rng(1)
    a, b = rng.uniform(1, 4, (2, 40_000))
    y = 1.37 * a * b + rng.normal(0, 0.1, 40_000)
    posterior = pg.search({"a": a, "b": b}, y, max_time=1e-6, noise="constant", n_jobs=1, **options)
    assert len(posterior.data) == 40_000 and np.isfinite(posterior.best.log_evidence)
    assert posterior.verdict.status != "decided" and "max_time" in posterior.notes[-1]
    refitted = posterior.best.evidence.fit_formula(posterior.best.formula)
    assert posterior.best.fit.loss == pytest.approx(refitted.loss, abs=0.1)


@pytest.mark.parametrize("top", [None, 3])
def test_expired_deadline_still_ranks_the_simplest_formulas(top):
    posterior = pg.rank(X, A * B + RNG.normal(0, 0.1, 200), max_size=8, top=top, max_time=1e-6, n_jobs=1)
    assert (posterior.best.form, posterior.verdict.status) == ("a*b", "unconverged")
    assert len(posterior) <= posterior.listed <= 1000


if __name__ == "__main__":
    print(json.dumps({name: run_engine(name) for name in reversed(ENGINES)}))
