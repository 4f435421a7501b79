"""Turns a call's `max_time`, and Ctrl-C, into the deadline that its engine polls."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from numbers import Real

lazy import numpy as np

from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.signals import intercept_interrupt
lazy from probgram.runtime.blas import limit_blas_threads
lazy from probgram.runtime.compilation import Loaders, watch_compilation
lazy from probgram.runtime.pool import close_pools
lazy from probgram.runtime.workers import get_core_count

# However slow the start-up, the engine gets the smaller of these two.
MIN_ENGINE_FRACTION = 0.25  # of max_time
MIN_ENGINE_SECONDS = 0.5


class Clock:
    """Starts on construction, so that reading and validating the data count towards `max_time`."""

    def __init__(self, max_time: float | None) -> None:
        if max_time is not None and not (isinstance(max_time, Real) and max_time > 0):
            raise InputError(t"{'max_time':option} must be a positive number of seconds, not {max_time!r}.")
        self._max_time = float(max_time or math.inf)
        self._start_time = time.time()

    def get_remaining_seconds(self, reserved_seconds: float = 0.0) -> float:
        """Return what remains of `max_time`, less `reserved_seconds` for the work that follows."""
        remaining_seconds = self._max_time - (time.time() - self._start_time) - reserved_seconds
        return max(remaining_seconds, min(MIN_ENGINE_FRACTION * self._max_time, MIN_ENGINE_SECONDS))

    @contextlib.contextmanager
    def start_run(
        self,
        load_kernels: Callable[[], object],
        progress: bool,
        n_jobs: int | None = 1,
        background_loaders: Loaders = (),
    ) -> Iterator[Deadline]:
        """Enter the context in which every engine runs. Compilation does not count towards `max_time`."""
        load_start_time = time.time()
        with watch_compilation(progress, get_core_count(n_jobs) > 1, background_loaders) as listener:
            load_kernels()
        if listener.has_compiled:
            self._start_time += time.time() - load_start_time
        deadline = Deadline(time.time() + self.get_remaining_seconds())
        with limit_blas_threads(), np.errstate(all="ignore"), intercept_interrupt(deadline.record_interrupt):
            try:
                yield deadline
            finally:
                if deadline.was_interrupted:
                    close_pools()
