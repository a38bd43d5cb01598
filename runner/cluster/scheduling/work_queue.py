"""Batching of pending work: expensive units get separate tasks, and cheap units share a task."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dmrun.runner.cluster.scheduling.batches import Batch, UnitGroup, WorkChunk
from dmrun.runner.cluster.scheduling.duration_model import DurationModel
from dmrun.runner.cluster.scheduling.ready_units import select_ready_units
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest
from dmrun.runner.jobs.work_units import WorkUnit
from dmrun.runner.store.pending import PendingWork
from dmrun.runner.sweep.plan import SweepPlan

# The target duration of a task on a small cluster.
TARGET_TASK_SECONDS = 3.0
# A GPU task starts a new process, which imports its libraries again.
TARGET_GPU_TASK_SECONDS = 30.0
MIN_TASK_SECONDS = 0.1
# On a large cluster, tasks are lengthened until dispatch takes this fraction of the driver's time.
# The load exceeds it near the end of the sweep, when tasks get shorter.
TARGET_DRIVER_LOAD = 0.3
# The maximum duration of a task, as a fraction of the remaining wall time of the sweep.
MAX_REMAINING_TIME_FRACTION = 0.5
MAX_RESULTS_PER_BATCH = 20_000
# A dataset configuration that takes this long per dataset is completed halfway through the sweep.
EXPENSIVE_DATASET_SECONDS = 1.0
# A chunk has this fraction of the repeats of its dataset configuration, or more if its batch would
# otherwise need over MAX_CHUNKS_PER_BATCH chunks.
CHUNK_REPEAT_FRACTION = 0.05
MAX_CHUNKS_PER_BATCH = 8
# A further dataset joins a batch if it takes at most this multiple of the batch's remaining time.
MAX_DATASET_OVERRUN_FACTOR = 2
# The units taken from a partial dataset take at most this multiple of the target duration.
MAX_UNIT_OVERRUN_FACTOR = 1.5
# The lower bound on the duration of a dataset, which prevents a division by zero.
MIN_DATASET_SECONDS = 1e-9
# The number of initial tasks among which the order of the units alternates.
WARMUP_TASK_COUNT = 16
# The first task takes this fraction of the target duration.
MIN_INITIAL_DURATION_FACTOR = 0.3
# A new node takes about this long to start, so a task slot is requested only for as much work.
MIN_WORK_SECONDS_PER_SLOT = 60


def estimate_required_tasks(remaining_seconds: float, pending_result_count: int) -> int:
    """Return the concurrent tasks for `remaining_seconds` of work; at most one for each result."""
    task_count = max(round(remaining_seconds / MIN_WORK_SECONDS_PER_SLOT), 1)
    return min(task_count, pending_result_count)


class _QueueEntry(NamedTuple):
    """A heap entry; the lowest `priority` is first. An untimed chunk has no `timed_seconds`."""

    priority: float
    sequence_number: int
    chunk: WorkChunk
    timed_seconds: float | None


@dataclass
class _RequestQueue:
    """The queued chunks of one resource request, with their totals."""

    # The uncorrected duration of the untimed chunks, by timing index.
    untimed_seconds: np.ndarray
    timed_seconds: float = 0
    result_count: int = 0
    heap: list[_QueueEntry] = field(default_factory=list)

    def push_entry(self, entry: _QueueEntry) -> None:
        heapq.heappush(self.heap, entry)
        self._update_totals(entry, sign=1)

    def discard_first_entry(self) -> None:
        self._update_totals(heapq.heappop(self.heap), sign=-1)

    def _update_totals(self, entry: _QueueEntry, sign: int) -> None:
        """Add `entry` to the totals if `sign` is 1, or subtract it if `sign` is -1."""
        chunk = entry.chunk
        self.result_count += sign * chunk.result_count
        if entry.timed_seconds is None:
            unit_seconds = sign * len(chunk.repeat_indices) * chunk.unit_group.estimated_seconds
            np.add.at(self.untimed_seconds, chunk.unit_group.timing_indices, unit_seconds)
        else:
            self.timed_seconds += sign * entry.timed_seconds


class WorkQueue:
    """The work that has not been dispatched, in one priority queue for each resource request.

    Parameters
    ----------
    plan : SweepPlan
        The plan that the work belongs to.
    pending_work : iterable of PendingWork
        The results that are missing from the store.

    Attributes
    ----------
    requests : list of ResourceRequest
        The distinct requests in `pending_work`, in descending order.
    unit_names : set of str
        The names of the units in `pending_work`.
    total_result_count : int
        The number of results in `pending_work`.
    total_estimated_seconds : float
        The uncorrected estimate of the CPU time of `pending_work`.
    """

    def __init__(self, plan: SweepPlan, pending_work: Iterable[PendingWork]) -> None:
        self._plan = plan
        self._duration_model = DurationModel(plan)
        self._unit_group_cache: dict[tuple, list[UnitGroup]] = {}
        self._queues: dict[ResourceRequest, _RequestQueue] = {}
        self._sequence_numbers = itertools.count()
        self._dequeued_batch_count = 0
        self.unit_names: set[str] = set()
        self.enqueue_chunks(
            WorkChunk(work.dataset_config_index, work.repeats, unit_group)
            for work in pending_work
            for unit_group in self._get_unit_groups(work)
        )
        self.requests = sorted(self._queues, reverse=True)
        self.total_result_count = self.queued_result_count
        self.total_estimated_seconds = float(
            sum(queue.untimed_seconds.sum() for queue in self._queues.values())
        )

    @property
    def queued_result_count(self) -> int:
        """The number of results that are currently in the queue."""
        return sum(queue.result_count for queue in self._queues.values())

    def iterate_chunks(self) -> Iterator[WorkChunk]:
        """Yield the chunks that are currently in the queue, in any order."""
        return (entry.chunk for queue in self._queues.values() for entry in queue.heap)

    def count_queued_results(self, request: ResourceRequest) -> int:
        """Return the number of results with `request` that are currently in the queue."""
        return self._queues[request].result_count

    def estimate_remaining_seconds(self, request: ResourceRequest) -> float:
        """Return the corrected estimate of the duration of the queued work with `request`."""
        queue = self._queues[request]
        untimed_seconds = self._duration_model.correct_total_seconds(queue.untimed_seconds)
        return max(untimed_seconds + queue.timed_seconds, 0)

    def compute_target_seconds(
        self,
        task_count: int,
        overhead_seconds: float,
        running_seconds: float = 0,
        request: ResourceRequest = DEFAULT_REQUEST,
    ) -> float:
        """Compute the target duration of the next task.

        Parameters
        ----------
        task_count : int
            The number of concurrent tasks with `request`.
        overhead_seconds : float
            The driver's CPU time for one task.
        running_seconds : float, default=0
            The total remaining duration of the running tasks.
        request : ResourceRequest, optional
            The request of the task.

        Returns
        -------
        float
            Seconds; at least `MIN_TASK_SECONDS`.
        """
        remaining_seconds = self.estimate_remaining_seconds(request)
        remaining_wall_seconds = (remaining_seconds + running_seconds) / task_count
        # With shorter tasks than this, the driver cannot keep every core busy.
        saturation_seconds = task_count * overhead_seconds
        default_seconds = TARGET_GPU_TASK_SECONDS if request.gpu_count else TARGET_TASK_SECONDS
        target_seconds = min(
            MAX_REMAINING_TIME_FRACTION * remaining_wall_seconds,
            max(default_seconds, saturation_seconds / TARGET_DRIVER_LOAD),
        )
        if target_seconds < saturation_seconds:
            # Give each core one final task that lasts until the end of the sweep.
            balanced_seconds = math.sqrt(remaining_seconds * overhead_seconds)
            target_seconds = max(remaining_wall_seconds, balanced_seconds)
        if self._dequeued_batch_count < task_count:
            # Stagger the first tasks, so that they do not all finish at the same time.
            target_seconds *= MIN_INITIAL_DURATION_FACTOR + self._dequeued_batch_count / task_count
        return max(target_seconds, MIN_TASK_SECONDS)

    def estimate_batch_seconds(self, batch: Batch) -> float:
        """Return the corrected estimate of the duration of `batch`."""
        return sum(
            len(chunk.repeat_indices) * self._estimate_dataset_seconds(chunk)
            for chunk in batch.chunks
        )

    def record_durations(self, batch: Batch, result_seconds: np.ndarray) -> float:
        """Record the measured `result_seconds` of `batch`, and return its uncorrected estimate."""
        return self._duration_model.record_durations(batch, result_seconds)

    def enqueue_chunks(self, chunks: Iterable[WorkChunk]) -> None:
        """Add `chunks` to the queue.

        The repeats of all dataset configurations are interleaved, so that results reach the store
        at a constant rate. Expensive configurations advance faster, so the last tasks can be short.
        """
        for chunk in chunks:
            if not chunk.result_count:
                continue
            dataset_seconds = self._estimate_dataset_seconds(chunk)
            repeat_fraction = (chunk.repeat_indices[0] + 1) / self._get_repeat_count(chunk)
            priority = repeat_fraction / (1 + dataset_seconds / EXPENSIVE_DATASET_SECONDS)
            timed_seconds = None
            if self._duration_model.is_timed(chunk):
                timed_seconds = dataset_seconds * len(chunk.repeat_indices)
            entry = _QueueEntry(priority, next(self._sequence_numbers), chunk, timed_seconds)
            request = chunk.unit_group.request
            if request not in self._queues:
                untimed_seconds = np.zeros(self._duration_model.unit_name_count)
                self._queues[request] = _RequestQueue(untimed_seconds)
            self._queues[request].push_entry(entry)

    def dequeue_batch(
        self, target_seconds: float, request: ResourceRequest | None = None
    ) -> Batch | None:
        """Remove and return a batch of about `target_seconds`, or None if there is no such work.

        The batch has this `request`; by default, the first of `requests` that has queued work.
        """
        request = request or next(filter(self.count_queued_results, self.requests), None)
        if request is None:
            return None
        chunks = self._dequeue_chunks(self._queues[request], target_seconds)
        self._dequeued_batch_count += 1
        if self._dequeued_batch_count <= WARMUP_TASK_COUNT and self._dequeued_batch_count % 2 == 0:
            # With a cold cache, the workers of a node then compile different kernels concurrently.
            chunks = [chunk._replace(unit_group=chunk.unit_group[::-1]) for chunk in chunks]
        return Batch(tuple(chunks)) if chunks else None

    def _dequeue_chunks(self, queue: _RequestQueue, target_seconds: float) -> list[WorkChunk]:
        chunks: list[WorkChunk] = []
        batch_seconds = 0.0
        batch_size = 0
        while queue.heap and batch_seconds < target_seconds and batch_size < MAX_RESULTS_PER_BATCH:
            chunk = queue.heap[0].chunk
            cumulative_seconds = self._duration_model.estimate_unit_seconds(chunk).cumsum()
            dataset_seconds = cumulative_seconds[-1]
            available_seconds = target_seconds - batch_seconds
            if chunks and dataset_seconds > MAX_DATASET_OVERRUN_FACTOR * available_seconds:
                break

            stride_seconds = CHUNK_REPEAT_FRACTION * self._get_repeat_count(chunk) * dataset_seconds
            chunk_seconds = max(stride_seconds, target_seconds / MAX_CHUNKS_PER_BATCH)
            chunk_seconds = min(chunk_seconds, available_seconds)
            chunk_seconds = max(chunk_seconds, min(dataset_seconds, target_seconds))
            result_count = _compute_prefix_length(
                chunk, cumulative_seconds, chunk_seconds, MAX_RESULTS_PER_BATCH - batch_size
            )

            queue.discard_first_entry()
            self.enqueue_chunks(chunk.slice_results(result_count, chunk.result_count))
            chunks += chunk.slice_results(0, result_count)
            if result_count < len(chunk.unit_group):
                break
            batch_seconds += result_count / len(chunk.unit_group) * dataset_seconds
            batch_size += result_count
        return chunks

    def _get_unit_groups(self, work: PendingWork) -> list[UnitGroup]:
        """Return the ready units of `work`, with a group for each request and search's trials."""
        shape = self._plan.dataset_configs[work.dataset_config_index].source.shape
        cache_key = (
            *shape.values(),
            work.experiments,
            work.completed_unit_ids,
            work.failed_unit_ids,
            work.uses_class_names,
        )
        if cache_key not in self._unit_group_cache:
            units_by_key: dict[tuple[ResourceRequest, str], list[WorkUnit]] = {}
            for unit in select_ready_units(self._plan, work):
                search_name = unit.name if unit.kind == "trial" else ""
                units_by_key.setdefault((unit.execution.request, search_name), []).append(unit)
                self.unit_names.add(unit.name)
            self._unit_group_cache[cache_key] = [
                UnitGroup(
                    tuple(units),
                    np.array([unit.estimate_seconds(**shape) for unit in units]),
                    self._duration_model.get_timing_indices(unit.name for unit in units),
                )
                for units in units_by_key.values()
            ]
        return self._unit_group_cache[cache_key]

    def _get_repeat_count(self, chunk: WorkChunk) -> int:
        return self._plan.dataset_configs[chunk.dataset_config_index].repeat_count

    def _estimate_dataset_seconds(self, chunk: WorkChunk) -> float:
        return float(self._duration_model.estimate_unit_seconds(chunk).sum())


def _compute_prefix_length(
    chunk: WorkChunk, cumulative_seconds: np.ndarray, target_seconds: float, max_result_count: int
) -> int:
    """Return the number of leading results of `chunk` that take about `target_seconds`.

    `cumulative_seconds` is the cumulative duration of the units on one dataset. The number of
    complete datasets is limited by `max_result_count`, except for the first.
    """
    unit_count = len(chunk.unit_group)
    repeat_count = round(target_seconds / max(cumulative_seconds[-1], MIN_DATASET_SECONDS))
    if repeat_count:
        max_repeat_count = max(max_result_count // unit_count, 1)
        return min(repeat_count, max_repeat_count, len(chunk.repeat_indices)) * unit_count
    max_seconds = MAX_UNIT_OVERRUN_FACTOR * target_seconds
    result_count = max(int(np.searchsorted(cumulative_seconds, max_seconds)), 1)
    # The measures of one dataset share a distance matrix, so they stay in one task.
    for unit in chunk.unit_group.units[result_count:]:
        if unit.kind in ("classifier", "trial") or unit.plugin:
            break
        result_count += 1
    return result_count
