import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from numba.core import event

from probgram.runtime.clock import Clock


@pytest.fixture
def advance_time(monkeypatch):
    """The wall clock moves only when this is called."""
    now = [1000.0]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def advance(seconds):
        now[0] += seconds

    return advance


@pytest.fixture
def set_handler():
    previous_handler = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, previous_handler)


def test_validation_and_loading_count_towards_max_time(advance_time):
    clock = Clock(10)
    advance_time(2)
    with clock.start_run(lambda: advance_time(1), False) as deadline:
        assert deadline.remaining_seconds == 7
        assert deadline.take_fraction(0.5).remaining_seconds == 3.5
        advance_time(7)
        assert (deadline.has_expired, deadline.was_interrupted) == (True, False)


def test_compilation_is_not_counted_and_is_announced_once(advance_time, capsys):
    def compile_kernels():
        for _ in range(2):
            with event.trigger_event("numba:run_pass"):
                advance_time(20)

    with Clock(10).start_run(compile_kernels, True) as deadline:
        assert deadline.remaining_seconds == 10
    assert capsys.readouterr().err.count("Compiling") == 1


def test_slow_start_leaves_the_minimum_time(advance_time):
    with Clock(1).start_run(lambda: advance_time(5), False) as deadline:
        assert deadline.remaining_seconds == 0.25


def test_ctrl_c_expires_the_deadlines_of_its_own_run_only(advance_time):
    def run_in_other_thread():
        with Clock(None).start_run(list, False) as deadline:
            barrier.wait()
            barrier.wait()
            return deadline.has_expired

    barrier = threading.Barrier(2, timeout=60)
    previous_handler = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as executor, Clock(None).start_run(list, False) as deadline:
        other_run = executor.submit(run_in_other_thread)
        derived = deadline.take_fraction(0.5).subtract_seconds(1)
        barrier.wait()
        signal.raise_signal(signal.SIGINT)
        barrier.wait()
        assert (derived.has_expired, derived.was_interrupted, other_run.result()) == (True, True, False)
    assert signal.getsignal(signal.SIGINT) is previous_handler


def test_second_ctrl_c_raises_only_after_the_debounce_time(advance_time):
    with Clock(None).start_run(list, False):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        advance_time(2)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_custom_signal_handler_is_still_called(set_handler):
    received = []
    set_handler(lambda number, _: received.append(number))
    with Clock(None).start_run(list, False) as deadline:
        signal.raise_signal(signal.SIGINT)
    assert (received, deadline.has_expired) == ([signal.SIGINT], False)
