import gc
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest

from dmrun.learning.numerics.threads import map_parallel, raise_if_cancelled, use_thread_budget
from tests.support.helpers import wait_until


def collect_task_threads():
    """Return the threads in which `map_parallel` runs 40 short tasks."""

    def get_thread_after_delay(_):
        time.sleep(0.002)
        return threading.current_thread()

    return set(map_parallel(get_thread_after_delay, range(40)))


def test_map_parallel_runs_in_calling_thread_without_budget():
    assert collect_task_threads() == {threading.current_thread()}


def test_map_parallel_thread_count_equals_budget():
    with use_thread_budget(3):
        assert len(collect_task_threads()) == 3


def test_nested_map_parallel_preserves_order_and_shares_budget():
    barrier = threading.Barrier(4, timeout=60)
    started_outer_indices = set()
    active_tasks = set()
    active_counts = []

    def run_inner_task(task_id):
        active_tasks.add(task_id)
        active_counts.append(len(active_tasks))
        barrier.wait()
        active_tasks.remove(task_id)
        return task_id

    def run_outer_task(outer_index):
        started_outer_indices.add(outer_index)
        wait_until(lambda: len(started_outer_indices) == 2)
        # Two items need only one more thread, so each outer task gets one of the two free slots.
        return map_parallel(run_inner_task, [(outer_index, 0), (outer_index, 1)])

    with use_thread_budget(4):
        assert map_parallel(run_outer_task, range(2)) == [[(0, 0), (0, 1)], [(1, 0), (1, 1)]]
        assert max(active_counts) == 4
        # The barrier opens again only if all four slots were released.
        assert len(set(map_parallel(lambda _: barrier.wait(), range(4)))) == 4


@pytest.mark.parametrize("thread_count", [1, 3])
def test_map_parallel_results_are_freed_without_garbage_collection(thread_count):
    gc.disable()
    try:
        with use_thread_budget(thread_count):
            arrays = map_parallel(np.zeros, range(6))
        references = [weakref.ref(array) for array in arrays]
        assert all(reference() is not None for reference in references)
        del arrays
        assert all(reference() is None for reference in references)
    finally:
        gc.enable()


@pytest.mark.parametrize("is_main_thread_joining", [False, True])
def test_keyboard_interrupt_cancels_tasks_in_all_threads(is_main_thread_joining):
    worker_threads = []

    def run_task(index):
        is_worker = index > 0
        if is_worker:
            worker_threads.append(threading.current_thread())
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
        if is_worker or not is_main_thread_joining:
            wait_until(raise_if_cancelled, 60)
        wait_until(lambda: worker_threads)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with use_thread_budget(2), pytest.raises(KeyboardInterrupt):
            map_parallel(run_task, range(2))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    wait_until(lambda: not worker_threads[0].is_alive(), 20)
