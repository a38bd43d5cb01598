"""Recording of completed work: storage, counts, durations and progress."""

from collections import Counter
from typing import Protocol

import numpy as np

from dmrun.runner.cluster.scheduling.batches import Batch
from dmrun.runner.cluster.scheduling.work_queue import WorkQueue
from dmrun.runner.cluster.worker_task import ResultRecord, build_result_table
from dmrun.runner.result import build_failure_result
from dmrun.runner.store.schemas import serialize_results
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.utils.progress import Progress


class ResultWriter(Protocol):
    """The destination of the results, such as an `AsyncResultWriter`."""

    def enqueue_results(self, serialized_results: bytes, core_count: int, /) -> None:
        """Queue `serialized_results` for writing; the buffer size depends on `core_count`."""

    def raise_if_failed(self) -> None:
        """Raise the exception that stopped the writing, if there is one."""


class ResultRecorder:
    """Passes results to a writer, and counts them.

    Parameters
    ----------
    plan, work_queue, result_writer, run_id, progress
        As for `Dispatcher`.

    Attributes
    ----------
    computed_result_count : int
        The number of results stored so far, including failures.
    failed_result_count : int
        The number of failures among them.
    pending_result_counts : Counter of ResourceRequest
        The number of queued or running results with each request.
    cluster_core_count : int
        The number of cores in use, which the caller updates.
    """

    def __init__(
        self,
        plan: SweepPlan,
        work_queue: WorkQueue,
        result_writer: ResultWriter,
        run_id: str,
        progress: Progress,
    ) -> None:
        self._plan = plan
        self._work_queue = work_queue
        self._result_writer = result_writer
        self._run_id = run_id
        self._progress = progress
        self.computed_result_count = 0
        self.failed_result_count = 0
        self.pending_result_counts = Counter(
            {request: work_queue.count_queued_results(request) for request in work_queue.requests}
        )
        self.cluster_core_count = 1

    def store_results(
        self,
        batch: Batch,
        serialized_results: bytes,
        result_seconds: np.ndarray,
        failed_count: int,
        concurrent_task_count: int,
    ) -> None:
        """Store the results of `batch`, whose task was one of `concurrent_task_count`."""
        if not batch.result_count:
            return
        self._result_writer.enqueue_results(serialized_results, self.cluster_core_count)
        self.computed_result_count += batch.result_count
        self.failed_result_count += failed_count
        self.pending_result_counts[batch.request] -= batch.result_count
        estimated_seconds = self._work_queue.record_durations(batch, result_seconds)
        self._progress.add_compute_time(float(result_seconds.sum()) / concurrent_task_count)
        self._progress.advance(batch.result_count, estimated_seconds)

    def store_failure(
        self, batch: Batch, reason: str, details: str | None, concurrent_task_count: int
    ) -> None:
        """Store a failure as the result of `batch`, which has exactly one result."""
        [chunk] = batch.chunks
        [repeat_index] = chunk.repeat_indices
        [unit] = chunk.unit_group.units
        config = self._plan.dataset_configs[chunk.dataset_config_index]
        dataset_id = config.repeat_ids.compute_dataset_id(repeat_index)
        failure = build_failure_result(reason, details)
        record = ResultRecord(dataset_id, unit, failure, config.source.class_names)
        self.store_results(
            batch,
            serialize_results(build_result_table(self._run_id, [record])),
            result_seconds=chunk.unit_group.estimated_seconds,
            failed_count=1,
            concurrent_task_count=concurrent_task_count,
        )
