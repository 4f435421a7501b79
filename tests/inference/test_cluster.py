"""A Dask cluster, through joblib alone, gives the result that one core gives."""

from functools import partial

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

import probgram as pg


@pytest.fixture(scope="module")
def client():
    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback_options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "engine", [pg.search, partial(pg.sample, draws=50, max_size=7)], ids=["search", "sample"]
)
def test_cluster_gives_the_same_result_as_one_core(client, engine):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (50, 2))
    y = 1.7 * x[:, 0] / x[:, 1] + rng.normal(0, 0.02, 50)
    expected = engine(x, y, n_jobs=1)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as task_stream:
        result = engine(x, y)
    assert len({task["worker"] for task in task_stream.data}) == 2
    assert [str(eq) for eq in result] == [str(eq) for eq in expected]
    assert [eq.probability for eq in result] == pytest.approx([eq.probability for eq in expected])
