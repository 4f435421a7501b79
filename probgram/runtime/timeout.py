"""Enforces a deadline on work that cannot poll one, such as a kernel's fit to a million rows."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

from probgram.runtime.deadline import Deadline, DeadlineExceeded

BACKGROUND_THREAD_PREFIX = "probgram-fit"  # names the threads whose result may be abandoned
POLL_INTERVAL_SECONDS = 0.02  # between checks of the deadline
GRACE_SECONDS = 0.1  # past the deadline, for a result that is nearly ready


def wait_for_result[Result](future: Future[Result], deadline: Deadline) -> Result:
    """Return the result of `future`, or raise `DeadlineExceeded` shortly after `deadline`."""
    while not future.done():
        if deadline.remaining_seconds < -GRACE_SECONDS:
            raise DeadlineExceeded
        wait([future], POLL_INTERVAL_SECONDS)
    return future.result()


def call_with_deadline[Result](
    deadline: Deadline, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Return the function's result, or raise `DeadlineExceeded` and leave the call running in a thread."""
    deadline.raise_if_expired()
    executor = ThreadPoolExecutor(1, BACKGROUND_THREAD_PREFIX)
    future = executor.submit(copy_context().run, function, *arguments)  # the context holds np.errstate
    executor.shutdown(wait=False)
    return wait_for_result(future, deadline)
