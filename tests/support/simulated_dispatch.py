"""Runs of the real dispatcher on a `FakeExecutor`."""

from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np

from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.runner.cluster.scheduling import completion_queue, dispatcher, node_monitor
from dmrun.runner.store.schemas import deserialize_results
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import NoticeCollector
from tests.support.fake_executor import UNIT_SECONDS


class FakeResultWriter:
    """Counts the result keys from a `FakeExecutor`, and collects the dispatcher's failures."""

    def __init__(self):
        self.write_counts = Counter()
        self.failure_reasons = []

    def enqueue_results(self, serialized_results, core_count):
        if isinstance(serialized_results, bytes):
            table = deserialize_results([serialized_results])
            self.failure_reasons += table["failure"].to_pylist()
        else:
            self.write_counts.update(serialized_results)

    def raise_if_failed(self):
        pass


def build_request_plan(directory, tables, repeat_count=40):
    """Plan nb, knn and svm on `repeat_count` datasets, with the TOML text `tables`."""
    sweep_path = directory / "s.toml"
    sweep_path.write_text(
        f"""classifiers = ["nb", "knn", "svm"]
            measures = []
            experiment.a = {{ generator = "gaussian", repeats = {repeat_count} }}
            {tables}"""
    )
    return build_plan(sweep_path, NoticeCollector())


def simulate_dispatch(plan, executor, max_core_count=None):
    """Run `plan` on the virtual clock of `executor`, and check that each result is stored once."""
    work_queue = SweepFilter().build_work_queue([], plan, plan.to_table())
    # Calibrate the estimates, because the real units take much less than UNIT_SECONDS.
    for request in work_queue.requests:
        first_batch = work_queue.dequeue_batch(0.1, request)
        work_queue.record_durations(first_batch, np.full(first_batch.result_count, UNIT_SECONDS))
        work_queue.enqueue_chunks(first_batch.chunks)

    writer = FakeResultWriter()
    progress = NoticeCollector()
    virtual_time = SimpleNamespace(monotonic=lambda: executor.now, thread_time=lambda: 0)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(dispatcher, "POLL_INTERVAL_SECONDS", 0))
        for module in (completion_queue, dispatcher, node_monitor):
            stack.enter_context(mock.patch.object(module, "time", virtual_time))
        scheduler = dispatcher.Dispatcher(
            plan, work_queue, executor, writer, "run", progress, max_core_count
        )
        scheduler.run(executor.advance_clock)
    assert set(writer.write_counts.values()) == {1}
    assert len(writer.write_counts) + len(writer.failure_reasons) == work_queue.total_result_count
    return SimpleNamespace(
        success_count=len(writer.write_counts),
        failure_reasons=writer.failure_reasons,
        stored_keys=set(writer.write_counts),
        notices=progress.notices,
    )
