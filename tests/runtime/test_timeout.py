import threading

import numpy as np
import pytest

from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.timeout import call_with_deadline


def test_call_returns_its_result_under_the_callers_errstate():
    with np.errstate(all="ignore"):
        assert call_with_deadline(Deadline(), np.divide, 1.0, 0.0) == np.inf


def test_call_that_exceeds_the_deadline_is_abandoned():
    release = threading.Event()
    with pytest.raises(DeadlineExceeded):
        call_with_deadline(Deadline().limit_duration(0.01), release.wait, 60)
    release.set()
