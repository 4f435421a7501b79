"""Runs independent tasks in parallel, with the same results in the same order on any number of cores."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral

import joblib

from probgram.runtime.blas import limit_blas_threads
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.errors import InputError
from probgram.runtime.pool import Pool, get_shared_pool
from probgram.runtime.timeout import wait_for_result

POOL_START_DELAY_SECONDS = 0.5  # a job that ends sooner starts no processes
MAX_JOBS_PER_CORE = 4  # bounds an excessive n_jobs
DEFAULT_CONCURRENT_TASKS = 8  # the tasks in one round of a search

type Calls[Result] = Sequence[Callable[[], Result]]


def get_core_count(n_jobs: int | None) -> int:
    """Return the number of threads or processes to run on this machine."""
    return min(_resolve_job_count(n_jobs), MAX_JOBS_PER_CORE * int(joblib.cpu_count()))


def get_worker_count(n_jobs: int | None) -> int:
    """Return the number of tasks that can run at once, here or on the configured backend."""
    if _is_backend_active("threading"):
        return 1
    return get_core_count(n_jobs) if _is_backend_active("loky") else _resolve_job_count(n_jobs)


def _resolve_job_count(n_jobs: int | None) -> int:
    """As in joblib, None means the `n_jobs` of the enclosing `joblib.parallel_config`, or else 1."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            t"{'n_jobs':option} must be a number of cores, or -1 for all of them, not {n_jobs!r}."
        )
    return int(joblib.effective_n_jobs(n_jobs))


def _is_backend_active(name: str) -> bool:
    """Return whether `joblib.Parallel` would use the backend `name` in this context."""
    with joblib.parallel_config() as active_config, joblib.parallel_config(name) as named_config:
        if not isinstance(active_config["backend"], joblib.ParallelBackendBase):
            return name == "loky"  # joblib's default
        return isinstance(active_config["backend"], type(named_config["backend"]))


class Workers:
    """Schedules one job's tasks, and never makes a short job wait for processes to start.

    Local processes take about a second to load the kernels. `warm_up` does that for them in the
    background once a job proves long, and until they are ready tasks run in the calling process.
    Any other joblib backend that the caller has configured, such as Dask, is used as it is.
    """

    def __init__(self, n_jobs: int | None, warm_up: Callable[[], object], task_count: int = 0) -> None:
        """`task_count` is the number of concurrent tasks, if above the default. It bounds the pool's size."""
        self._job_count = _resolve_job_count(n_jobs)
        self._process_count = min(get_core_count(n_jobs), max(task_count, DEFAULT_CONCURRENT_TASKS))
        self._warm_up = warm_up
        self._start_time = time.monotonic()
        self._pool: Pool | None = None

    def map[Task, Result](
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        deadline: Deadline,
    ) -> Iterator[Result]:
        """Yield `function(task)` for each task in order, or for a prefix of them if `deadline` expires.

        Both must pickle. Tasks start in order too, so the longest first balance the load.
        """
        # Inside a parallel GridSearchCV joblib offers threads, which would only contend for the GIL.
        is_serial = self._job_count == 1 or _is_backend_active("threading")
        is_local = _is_backend_active("loky")
        completed_count = 0
        while completed_count < len(tasks):
            calls = [partial(run_single_threaded, function, task) for task in tasks[completed_count:]]
            results: Iterable[Result]
            if is_serial or len(calls) == 1 or (is_local and not self._request_pool(deadline)):
                results = [calls[0]()]
            elif is_local:
                results = self._run_in_pool(calls, deadline)
            else:
                results = self._run_in_backend(calls, deadline)
            for result in results:
                completed_count += 1
                yield result
            if deadline.has_expired:
                return

    def _request_pool(self, deadline: Deadline) -> bool:
        """Start the pool if the job has proved long, and return whether it is ready."""
        if self._pool is None or self._pool.is_closed:
            is_long = (
                time.monotonic() - self._start_time > POOL_START_DELAY_SECONDS and not deadline.has_expired
            )
            self._pool = get_shared_pool(self._process_count, self._warm_up, may_start=is_long)
        return self._pool is not None and self._pool.is_ready

    def _run_in_pool[Result](self, calls: Calls[Result], deadline: Deadline) -> Iterator[Result]:
        assert self._pool
        futures = []
        try:
            futures = list(map(self._pool.submit, calls))
            for future in futures:
                yield wait_for_result(future, deadline)
        except DeadlineExceeded:
            return
        except GeneratorExit:  # the caller needs no more, but a running task would delay the next job
            for future in [future for future in futures if not future.cancel()]:
                with contextlib.suppress(DeadlineExceeded, RuntimeError):
                    wait_for_result(future, deadline)
            raise
        except RuntimeError:
            if not self._pool.is_closed:  # Ctrl-C in another thread's run closes it, and this run continues
                raise
        finally:
            for future in futures:
                future.cancel()

    def _run_in_backend[Result](self, calls: Calls[Result], deadline: Deadline) -> list[Result]:
        # No memory mapping: a read-only array would make every kernel compile again.
        parallel = joblib.Parallel(self._job_count, batch_size=1, max_nbytes=None)
        try:
            deadline.shared_state.raises_on_interrupt = True
            return list(parallel(joblib.delayed(call)() for call in calls))
        except KeyboardInterrupt:
            if not deadline.was_interrupted:
                raise
            return []
        finally:
            deadline.shared_state.raises_on_interrupt = False


def run_single_threaded[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    """Run one task in this process, on one core, exactly as a worker would."""
    with limit_blas_threads():
        return function(task)
