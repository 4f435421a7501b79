import os
import signal
import subprocess
import sys
import time

import joblib
import psutil
import pytest

from probgram.runtime.clock import Clock
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import WorkerKilledError
from probgram.runtime.pool import Pool, close_pools, get_shared_pool
from probgram.runtime.workers import Workers, get_core_count


@pytest.fixture
def processes():
    """The processes of the pool that `Workers(2, list)` uses."""
    close_pools()
    previous_children = set(psutil.Process().children())
    pool = get_shared_pool(2, list, may_start=True)
    while not pool.is_ready:
        time.sleep(0.01)
    yield set(psutil.Process().children()) - previous_children
    close_pools()


def test_tasks_start_and_return_in_order():
    started = []

    def square(number):
        started.append(number)
        return number**2

    workers = Workers(2, list)
    with joblib.parallel_config(backend="sequential"):
        assert list(workers.map(square, [1, 3, 2, 4], Deadline())) == [1, 9, 4, 16]
    assert started == [1, 3, 2, 4]


def test_excessive_n_jobs_is_bounded_by_the_core_count():
    assert get_core_count(100_000) <= 4 * os.cpu_count()


def test_killed_worker_raises_and_the_next_run_works(processes):
    parent_pid = os.getpid()
    with pytest.raises(WorkerKilledError, match="n_jobs=1"):
        list(Workers(2, list).map(lambda _: os.getpid() == parent_pid or os._exit(9), [1, 2], Deadline()))
    assert list(Workers(2, list).map(abs, [-1, -2], Deadline())) == [1, 2]


def test_ctrl_c_kills_the_workers_without_waiting_for_tasks(processes):
    with Clock(None).start_run(list, False) as deadline:
        results = Workers(2, list).map(time.sleep, [0, 600, 600], deadline)
        next(results)
        signal.raise_signal(signal.SIGINT)
        assert list(results) == []
    assert len(processes) == 2 and not any(process.is_running() for process in processes)


def test_run_continues_when_another_run_closes_the_pool(processes):
    parent_pid = os.getpid()
    results = Workers(2, list).map(
        lambda n: time.sleep(n * (os.getpid() != parent_pid)) or n, [0, 600], Deadline()
    )
    assert next(results) == 0
    close_pools()
    assert list(results) == [600]


def test_ctrl_c_ends_the_wait_for_another_backend():
    workers = Workers(2, list)
    with joblib.parallel_config(backend="sequential"), Clock(None).start_run(list, False) as deadline:
        assert list(workers.map(signal.raise_signal, [signal.SIGINT] * 2, deadline)) == []


def test_n_jobs_none_follows_the_joblib_configuration():
    assert get_core_count(None) == 1
    for job_count in (1, 3):
        with joblib.parallel_config(n_jobs=job_count):
            assert get_core_count(None) == job_count


@pytest.mark.parametrize(
    ("config", "uses_pool"), [({}, True), ({"backend": "loky"}, True), ({"backend": "threading"}, False)]
)
def test_pool_replaces_only_the_loky_backend(processes, config, uses_pool):
    with joblib.parallel_config(**config):
        pids = set(Workers(2, list).map(lambda _: os.getpid(), [1, 2], Deadline()))
    assert pids <= ({process.pid for process in processes} if uses_pool else {os.getpid()})


def test_exception_in_a_task_reaches_the_caller_and_output_does_not_corrupt_results(processes):
    results = Workers(2, list).map(lambda divisor: os.write(1, b"text") / divisor, [2, 0], Deadline())
    assert next(results) == 2
    with pytest.raises(ZeroDivisionError, match="In a worker process"):
        next(results)


def test_idle_pool_closes(monkeypatch):
    monkeypatch.setattr("probgram.runtime.pool.IDLE_TIMEOUT_SECONDS", 0.01)
    previous_children = set(psutil.Process().children())
    pool = Pool(1, list)
    while set(psutil.Process().children()) - previous_children:
        time.sleep(0.01)
    assert pool.is_closed


def test_workers_do_not_run_an_unguarded_script_again(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from probgram.runtime.pool import get_shared_pool\n"
        "class Answer: value = 42\n"
        "print(get_shared_pool(1, list, True).submit(Answer).result().value, file=sys.stderr)\n"
    )
    process = subprocess.run([sys.executable, "-W", "error", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "42\n")
