"""Limits BLAS to one thread during a run, as its rounding depends on its thread count.

Some libraries keep a limit for each thread, and others one for the process. Concurrent runs end in any
order, so the first to start sets the process-wide limit and the last to end restores it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, which Numba's kernels call)
import threadpoolctl

_lock = threading.Lock()
_restore_callbacks: list[Callable[[], None]] = []  # one entry for each active run, all the first run's


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    libraries = threadpoolctl.get_cached_controller().select(user_api="blas")
    with _lock:
        if _restore_callbacks:
            restore_limits = _restore_callbacks[0]
        else:
            restore_limits = _call_process_wide(lambda: libraries.limit(limits=1)).restore_original_limits
        _restore_callbacks.append(restore_limits)
    try:
        with libraries.limit(limits=1):
            yield
    finally:
        with _lock:
            _restore_callbacks.pop()
            if not _restore_callbacks:
                _call_process_wide(restore_limits)


def _call_process_wide[Result](change_limits: Callable[[], Result]) -> Result:
    """Call `change_limits` in a temporary thread, so that it changes only the process-wide limits."""
    # threadpoolctl ignores every thread but the one that set OpenBLAS's limit first.
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(change_limits).result()
