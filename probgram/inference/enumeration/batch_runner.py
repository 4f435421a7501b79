"""Runs a kernel on batches of formulas in a thread pool, while the calling thread enumerates more."""

import contextlib
import gc
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.tree import Formula
from probgram.fitting.batches import TapeBatch
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.runtime.deadline import NO_DEADLINE, Deadline, DeadlineExceeded
from probgram.runtime.timeout import BACKGROUND_THREAD_PREFIX, wait_for_result

MAX_BATCH_SIZE = 4000  # formulas
ROWS_PER_BATCH = 400_000  # formulas times rows, so that a batch takes about 0.1 s
MAX_INLINE_ROWS = 10_000  # with more, a batch in the calling thread would overrun the deadline
QUEUE_DEPTH = 3  # pending batches per additional core

Kernel = Callable[[TapeBatch], Floats]  # returns shape (2, formulas)


@dataclass(frozen=True)
class BatchRunner:
    evidence: MarginalLikelihood
    core_count: int
    deadline: Deadline
    report_progress: Callable[[int], None]  # receives the number of formulas completed

    def run_kernel(
        self, kernel: Kernel, formulas: Iterable[Formula], row_count: int = 0, needs_result: bool = False
    ) -> Floats:
        """Return the kernel's output for `formulas`, or for a prefix of them if the deadline expires.

        `row_count` defaults to all rows. With `needs_result`, the first batch ignores the deadline.
        """
        outputs = [np.empty((2, 0))]
        if self.deadline.has_expired and not needs_result:
            return outputs[0]
        row_count = row_count or len(self.evidence.data)
        batch_size = min(ROWS_PER_BATCH // (row_count * len(self.evidence.likelihoods)) + 1, MAX_BATCH_SIZE)
        can_inline = row_count <= MAX_INLINE_ROWS
        thread_count = max(self.core_count - 1, 1) if can_inline else self.core_count
        pool = ThreadPoolExecutor(thread_count, BACKGROUND_THREAD_PREFIX)
        pending = deque[Future[Floats]]()
        completed_count = 0

        def collect_output() -> None:
            nonlocal completed_count
            deadline = NO_DEADLINE if needs_result and not completed_count else self.deadline
            outputs.append(wait_for_result(pending.popleft(), deadline))
            completed_count += outputs[-1].shape[1]
            self.report_progress(completed_count)

        with contextlib.suppress(DeadlineExceeded), contextlib.ExitStack() as cleanup:
            cleanup.callback(pool.shutdown, wait=False, cancel_futures=True)
            if gc.isenabled():  # formulas have no cycles, so collection would only waste time
                cleanup.callback(gc.enable)
                gc.disable()
            for chunk in itertools.batched(formulas, batch_size, strict=False):
                batch = TapeBatch.from_formulas(self.evidence.compiler, chunk)
                if can_inline and sum(not f.done() for f in pending) >= QUEUE_DEPTH * (self.core_count - 1):
                    pending.append(Future())
                    pending[-1].set_result(kernel(batch))
                else:
                    pending.append(pool.submit(kernel, batch))
                while pending and (pending[0].done() or (not can_inline and len(pending) >= thread_count)):
                    collect_output()
                if self.deadline.has_expired:
                    break
            while pending:
                collect_output()
        return np.concatenate(outputs, axis=1)
