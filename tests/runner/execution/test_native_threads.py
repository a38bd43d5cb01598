from concurrent.futures import ThreadPoolExecutor

import scipy.linalg  # noqa: F401
import sklearn.neighbors  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from dmrun.runner.execution.native_threads import limit_native_threads


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info()}


def test_overlapping_limits_hold_until_last_exit_and_are_then_restored():
    first_limit = limit_native_threads()
    second_limit = limit_native_threads()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other_thread:
        assert get_thread_counts() == {2}
        first_limit.__enter__()
        other_thread.submit(second_limit.__enter__).result()
        first_limit.__exit__(None, None, None)
        counts_in_second_limit = other_thread.submit(get_thread_counts).result()
        other_thread.submit(second_limit.__exit__, None, None, None).result()
        assert counts_in_second_limit == {1}
        assert get_thread_counts() == {2}
