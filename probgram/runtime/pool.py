"""Worker processes that start in the background and are reused by later runs.

No library's pool fits. Those of multiprocessing and concurrent.futures run the user's script again in
each worker. joblib's is shared with the user's own parallel work, which Ctrl-C would then kill. Importing
the standalone loky package replaces joblib's start method, which breaks joblib's memory mapping.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import cloudpickle

from probgram.runtime import worker_process
from probgram.runtime.errors import WorkerKilledError

IDLE_TIMEOUT_SECONDS = 300.0  # after which an unused pool closes
_THREAD_LIMITS = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Pool:
    """`process_count` processes, each of which calls `warm_up` before any task."""

    def __init__(self, process_count: int, warm_up: Callable[[], object]) -> None:
        self._closed = threading.Event()
        self._has_lost_worker = False  # its pipe closes before `poll` reports its exit
        self._last_use_time = time.monotonic()
        self._processes = [_start_process() for _ in range(process_count)]
        self._idle_processes = SimpleQueue[subprocess.Popen[bytes]]()
        self._executor = ThreadPoolExecutor(process_count)  # a thread waits for each busy process
        self._warm_ups = [self._executor.submit(self._call, process, warm_up) for process in self._processes]
        threading.Thread(target=self._close_when_idle, daemon=True).start()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    @property
    def is_ready(self) -> bool:
        return not self.is_closed and any(future.done() for future in self._warm_ups)

    @property
    def is_reusable(self) -> bool:
        is_intact = not self._has_lost_worker and all(process.poll() is None for process in self._processes)
        return is_intact and not self.is_closed

    def submit[Result](self, function: Callable[[], Result]) -> Future[Result]:
        return self._executor.submit(lambda: self._call(self._idle_processes.get(), function))

    def close(self) -> None:
        """Kill the processes, busy or not."""
        self._closed.set()
        for process in self._processes:
            process.kill()
        self._executor.shutdown()
        for process in self._processes:
            with contextlib.suppress(OSError), process:  # closes its pipes
                process.wait()

    def _call(self, process: subprocess.Popen[bytes], function: Callable[[], object]) -> Any:
        assert process.stdin and process.stdout
        try:
            worker_process.send_message(process.stdin, cloudpickle.dumps(function))
            response = pickle.load(process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            self._has_lost_worker = True
            raise WorkerKilledError(
                t"A worker process was killed, most often for lack of memory."
                t" Try again with {'n_jobs=1':option}."
            ) from None
        finally:
            self._last_use_time = time.monotonic()
            self._idle_processes.put(process)
        result, error = pickle.loads(response)
        if error is not None:
            raise error
        return result

    def _close_when_idle(self) -> None:
        while not self._closed.wait(IDLE_TIMEOUT_SECONDS / 10):
            is_idle = self._idle_processes.qsize() == len(self._processes)
            if is_idle and time.monotonic() - self._last_use_time > IDLE_TIMEOUT_SECONDS:
                self.close()


def _start_process() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", worker_process.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _THREAD_LIMITS | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # so that a terminal's Ctrl-C reaches only the parent
    )


_pools: dict[tuple[int, Callable[[], object]], Pool] = {}
_lock = threading.Lock()


def get_shared_pool(process_count: int, warm_up: Callable[[], object], may_start: bool) -> Pool | None:
    """Return the pool that all runs with these settings share, starting it if `may_start`."""
    key = (process_count, warm_up)
    with _lock:
        if key in _pools and not _pools[key].is_reusable:
            _pools.pop(key).close()
        if key not in _pools and may_start:
            _pools[key] = Pool(process_count, warm_up)
        return _pools.get(key)


@atexit.register
def close_pools() -> None:
    with _lock:
        while _pools:
            _, pool = _pools.popitem()
            pool.close()


if os.name == "posix":
    os.register_at_fork(after_in_child=_pools.clear)  # a forked child has none of their threads
