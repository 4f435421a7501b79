from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  (loads both libraries)
import threadpoolctl

from probgram.runtime.blas import limit_blas_threads


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def call_in_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


@pytest.fixture
def two_threads():
    previous_count = max(get_thread_counts())
    call_in_new_thread(threadpoolctl.threadpool_limits, 2, "blas")
    yield
    call_in_new_thread(threadpoolctl.threadpool_limits, previous_count, "blas")


def test_overlapping_runs_keep_one_thread_until_the_last_ends(two_threads):
    early, late = limit_blas_threads(), limit_blas_threads()
    with ThreadPoolExecutor(1) as other:
        early.__enter__()
        other.submit(late.__enter__).result()
        early.__exit__(None, None, None)
        assert other.submit(get_thread_counts).result() == {1}
        other.submit(late.__exit__, None, None, None).result()
        assert get_thread_counts() == other.submit(get_thread_counts).result() == {2}


def test_users_limit_is_restored(two_threads):
    with threadpoolctl.threadpool_limits(3, "blas"):
        with limit_blas_threads():
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {3}
    assert get_thread_counts() == {2}


def test_limit_applies_in_another_thread_while_the_main_thread_controls_openblas(two_threads):
    def get_counts_during_run():
        with limit_blas_threads():
            return get_thread_counts()

    with threadpoolctl.threadpool_limits(3, "blas"):
        assert call_in_new_thread(get_counts_during_run) == {1}
        assert get_thread_counts() == {3}
    assert get_thread_counts() == {2}
