"""Handlers for Ctrl-C (SIGINT) that do not rely on KeyboardInterrupt.

Python raises that exception wherever the program happens to be, and discards it in a finalizer, in a
callback from C, and in some imports.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

EXIT_INTERRUPTED = 130


def exit_immediately(signal_number: int, frame: FrameType | None) -> None:
    """The command's handler, wherever there is no result to keep and nothing to clean up."""
    os._exit(EXIT_INTERRUPTED)


@contextlib.contextmanager
def intercept_interrupt(callback: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Call `callback` when Ctrl-C would end the program. Raise KeyboardInterrupt if it returns True."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if not callable(previous_handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    inner_handler = signal.default_int_handler if previous_handler is exit_immediately else previous_handler

    def handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
        try:
            inner_handler(signal_number, frame)
        except KeyboardInterrupt:
            if callback():
                raise

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
