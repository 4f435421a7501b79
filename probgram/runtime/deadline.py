"""The time at which a run must end: after `max_time`, or immediately after Ctrl-C."""

import math
import time
from dataclasses import dataclass, field, replace

# A second Ctrl-C within this time is the first one again, forwarded by a launcher.
INTERRUPT_DEBOUNCE_SECONDS = 1.0


class DeadlineExceeded(Exception):
    """A deadline expired during work that has no partial result."""


@dataclass(eq=False)
class DeadlineState:
    """The mutable state that all deadlines of one run share."""

    interrupt_time: float = math.inf  # of the first Ctrl-C
    raises_on_interrupt: bool = False  # set during a wait that polls no deadline
    has_truncated_work: bool = False  # whether any of the deadlines was found to have expired


@dataclass(frozen=True)
class Deadline:
    """A wall-clock time, so that workers on other machines share it. The default never expires."""

    end_time: float = math.inf
    shared_state: DeadlineState = field(default_factory=DeadlineState)

    @property
    def remaining_seconds(self) -> float:
        """Negative once the deadline has expired."""
        return min(self.end_time, self.shared_state.interrupt_time) - time.time()

    @property
    def has_expired(self) -> bool:
        has_expired = self.remaining_seconds <= 0
        if has_expired:
            self.shared_state.has_truncated_work = True
        return has_expired

    @property
    def was_interrupted(self) -> bool:
        return self.shared_state.interrupt_time < math.inf

    def record_interrupt(self) -> bool:
        """Expire every deadline of this run, and return whether to raise KeyboardInterrupt too."""
        state = self.shared_state
        now = time.time()
        state.interrupt_time = min(state.interrupt_time, now)
        return state.raises_on_interrupt or now > state.interrupt_time + INTERRUPT_DEBOUNCE_SECONDS

    def raise_if_expired(self) -> None:
        if self.has_expired:
            raise DeadlineExceeded

    def subtract_seconds(self, seconds: float) -> Deadline:
        """Return the deadline that expires `seconds` before this one."""
        return replace(self, end_time=self.end_time - seconds)

    def reserve_seconds(self, seconds: float) -> Deadline:
        """Like `subtract_seconds`, but subtract at most half of the remaining time."""
        return self.subtract_seconds(min(seconds, max(self.remaining_seconds, 0) / 2))

    def limit_duration(self, seconds: float) -> Deadline:
        """Return this deadline, or the one `seconds` from now if that is earlier."""
        return replace(self, end_time=min(self.end_time, time.time() + seconds))

    def take_fraction(self, fraction: float) -> Deadline:
        """Return the deadline that expires after `fraction` of the remaining time."""
        return self.limit_duration(fraction * self.remaining_seconds) if self.remaining_seconds > 0 else self


NO_DEADLINE = Deadline()
