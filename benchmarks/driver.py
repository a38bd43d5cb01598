"""Simulate one driver on a large cluster.

    python -m benchmarks.driver THESIS_STORE [CORE_COUNT [RESULT_COUNT]]

The plan, the dispatcher, the store and the clock are real. The workers are simulated: each task
takes as long as its units took in THESIS_STORE, a completed run of thesis.toml, and returns as many
of that run's results. Ray's CPU overhead is first measured on real tasks, and is then consumed on
each simulated call. The sweep is thesis.toml with more repeats.
"""

import heapq
import itertools
import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.runner.cluster.code_upload import compute_source_digest
from dmrun.runner.cluster.heartbeat_actor import Heartbeat
from dmrun.runner.cluster.memory import AvailableMemory
from dmrun.runner.cluster.ray_backend.session import open_ray_session
from dmrun.runner.cluster.scheduling.dispatcher import Dispatcher
from dmrun.runner.cluster.scheduling.executor import Executor
from dmrun.runner.cluster.scheduling.node_state import Node, NodeInfo
from dmrun.runner.cluster.worker_task import TaskOptions, TaskResult
from dmrun.runner.store.async_writer import AsyncResultWriter
from dmrun.runner.store.schemas import serialize_results
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.limits import LIMITS
from dmrun.utils.progress import Progress
from dmrun.utils.versions import get_library_versions

CORES_PER_NODE = 32
NODE_MEMORY = AvailableMemory(free_bytes=100 * 2**30, usable_bytes=128 * 2**30)
# The network round trip of a task, excluding the driver's CPU time.
LATENCY_SECONDS = 0.01
DELIVERY_INTERVAL_SECONDS = 0.002
# The parameters of the measurement of Ray's overhead.
ASSUMED_OVERHEAD_SECONDS = 2e-3
SAMPLE_BATCH_COUNT = 500
MAX_TASKS_IN_FLIGHT = 8


class RecordedResults:
    """The results and durations of a real run of `plan` in `store_directory`, for replay."""

    def __init__(self, plan, store_directory):
        table = pq.read_table(Path(store_directory) / "parts")
        result_ids = zip(table["dataset_id"].to_pylist(), table["unit_id"].to_pylist())
        self._plan = plan
        self._seconds_by_result_id = dict(zip(result_ids, table["seconds"].to_pylist()))
        # Dataset ids are hashes, so any slice of the sorted table is a random sample of datasets.
        self._table = table.sort_by("dataset_id").combine_chunks()
        self._duration_cache = {}
        self._serialized_cache = {}
        self._rng = np.random.default_rng(0)

    def replay_batch(self, batch, time_budget_seconds):
        """Return the `TaskResult` of a worker that runs `batch` with `time_budget_seconds`."""
        completed_durations = []
        elapsed_seconds = 0.0
        for chunk in batch.chunks:
            recorded_durations = self._get_durations(chunk)
            row_indices = np.asarray(chunk.repeat_indices) % len(recorded_durations)
            durations = recorded_durations[row_indices]
            end_times = elapsed_seconds + durations.sum(axis=1).cumsum()
            repeat_count = np.searchsorted(end_times, time_budget_seconds) + 1
            completed_durations.append(durations[:repeat_count].ravel())
            elapsed_seconds = end_times[-1]
            if elapsed_seconds > time_budget_seconds:
                break
        result_seconds = np.concatenate(completed_durations)
        serialized_results = self._get_serialized_results(len(result_seconds))
        return TaskResult(serialized_results, result_seconds, 0, False, NODE_MEMORY)

    def _get_durations(self, chunk):
        """Return the seconds for `chunk`, of shape (recorded_repeat_count, unit_count)."""
        units = chunk.unit_group.units
        cache_key = (chunk.dataset_config_index, chunk.unit_group.timing_index_set, units[0].id)
        if cache_key not in self._duration_cache:
            repeat_ids = self._plan.dataset_configs[chunk.dataset_config_index].repeat_ids
            rows = []
            for dataset_id in map(repeat_ids.compute_dataset_id, itertools.count()):
                if (dataset_id, units[0].id) not in self._seconds_by_result_id:
                    break
                rows.append([self._seconds_by_result_id[dataset_id, unit.id] for unit in units])
            self._duration_cache[cache_key] = np.array(rows, np.float32)
        return self._duration_cache[cache_key]

    def _get_serialized_results(self, result_count):
        # Serialization would use the driver's cores, so the count is rounded to two significant
        # digits and the bytes are cached.
        row_count = int(float(f"{result_count:.2g}"))
        if row_count not in self._serialized_cache:
            offset = self._rng.integers(len(self._table) - row_count)
            rows = self._table.slice(offset, row_count)
            self._serialized_cache[row_count] = serialize_results(rows)
        return self._serialized_cache[row_count]


class RayOverhead(NamedTuple):
    """The driver's CPU time for one call to Ray: in the main thread, and in Ray's threads."""

    submit_seconds: float
    receive_seconds: float


class SimulatedExecutor(Executor):
    """Replays `recorded_results` on `core_count` cores, and consumes `overhead` for each call.

    Attributes
    ----------
    task_count : int
        The number of submitted tasks.
    busy_seconds : float
        Their total simulated duration.
    replay_cpu_seconds : float
        The CPU time of the simulation itself in the driver's thread.
    last_task_end_time : float
        The time at which the last task ends, as a value of `time.monotonic`.
    """

    def __init__(self, recorded_results, core_count, overhead):
        self.task_count = 0
        self.busy_seconds = 0.0
        self.replay_cpu_seconds = 0.0
        self.last_task_end_time = 0.0
        self._recorded_results = recorded_results
        self._core_count = core_count
        self._overhead = overhead
        self._completion_heap = []
        self._heap_lock = threading.Lock()
        self._sequence_numbers = itertools.count()
        threading.Thread(target=self._deliver_results, daemon=True).start()

    def list_nodes(self):
        info = NodeInfo("", CORES_PER_NODE, NODE_MEMORY.usable_bytes)
        return {str(index): info for index in range(self._core_count // CORES_PER_NODE)}

    def submit_batch(self, node, batch, options):
        start_cpu_seconds = time.thread_time()
        task_result = self._recorded_results.replay_batch(batch, options.time_budget_seconds)
        self.replay_cpu_seconds += time.thread_time() - start_cpu_seconds
        duration_seconds = float(task_result.result_seconds.sum())
        self.busy_seconds += duration_seconds
        self.task_count += 1
        return self._schedule_result(task_result, duration_seconds)

    def request_heartbeat(self, node):
        heartbeat = Heartbeat(NODE_MEMORY, Path(), compute_source_digest(), get_library_versions())
        return self._schedule_result(heartbeat, duration_seconds=0)

    def _schedule_result(self, result, duration_seconds):
        consume_cpu(self._overhead.submit_seconds)
        future = Future()
        completion_time = time.monotonic() + duration_seconds + LATENCY_SECONDS
        if duration_seconds:
            self.last_task_end_time = max(self.last_task_end_time, completion_time)
        entry = (completion_time, next(self._sequence_numbers), future, result)
        with self._heap_lock:
            heapq.heappush(self._completion_heap, entry)
        return future

    def _deliver_results(self):
        while True:
            time.sleep(DELIVERY_INTERVAL_SECONDS)
            while self._completion_heap and self._completion_heap[0][0] <= time.monotonic():
                with self._heap_lock:
                    _, _, future, result = heapq.heappop(self._completion_heap)
                consume_cpu(self._overhead.receive_seconds)
                future.set_result(result)


def consume_cpu(cpu_seconds):
    """Busy-wait for `cpu_seconds` of this thread's CPU time."""
    deadline = time.thread_time() + cpu_seconds
    while time.thread_time() < deadline:
        pass


def build_work_queue(plan):
    """Return a queue of all the work in `plan`."""
    return SweepFilter().build_work_queue([], plan, plan.to_table())


def scale_plan(plan, max_result_count):
    """Multiply the repeats of `plan` by the largest integer that fits `max_result_count`."""
    result_count = sum(
        config.repeat_count * len(plan.units_by_experiment[config.experiment_name])
        for config in plan.dataset_configs
    )
    scale_factor = max_result_count // result_count
    scaled_configs = [
        replace(config, repeat_count=config.repeat_count * scale_factor)
        for config in plan.dataset_configs
    ]
    return replace(plan, dataset_configs=scaled_configs)


def sample_batches(plan, core_count):
    """Return about `SAMPLE_BATCH_COUNT` of the first batches of `plan` on `core_count` cores."""
    work_queue = build_work_queue(plan)
    batches = []
    for _ in range(core_count):
        target_seconds = work_queue.compute_target_seconds(core_count, ASSUMED_OVERHEAD_SECONDS)
        batches.append(work_queue.dequeue_batch(target_seconds))
    return batches[:: max(core_count // SAMPLE_BATCH_COUNT, 1)]


def measure_ray_overhead(plan, batches, recorded_results):
    """Submit `batches` to real Ray tasks that immediately return a result of the mean size."""
    task_results = [recorded_results.replay_batch(batch, np.inf) for batch in batches]
    mean_result_bytes = int(np.mean([len(result.serialized_results) for result in task_results]))
    with open_ray_session(None, 1) as scratch_directory:
        # Ray must be imported after the session has set its environment variables.
        import ray

        from dmrun.runner.cluster.ray_backend.executor import RayExecutor

        executor = RayExecutor(plan, scratch_directory)
        executor._remote_function = ray.remote(max_retries=0)(lambda *_: bytes(mean_result_bytes))
        [(node_id, node_info)] = executor.list_nodes().items()
        node = Node(node_id, node_info)
        options = TaskOptions("", 0, 2**20, scratch_directory)
        # The first task starts the worker, so it is not timed.
        executor.submit_batch(node, batches[0], options).result()

        start_clocks = read_clocks()
        futures = deque()
        for batch in batches:
            futures.append(executor.submit_batch(node, batch, options))
            if len(futures) > MAX_TASKS_IN_FLIGHT:
                futures[0].result()
                executor.release_result(futures.popleft())
        _, thread_seconds, process_seconds = (read_clocks() - start_clocks) / len(batches)
    return RayOverhead(float(thread_seconds), float(process_seconds - thread_seconds))


def read_clocks():
    """Return the wall time, this thread's CPU time and this process's CPU time, in seconds."""
    return np.array([time.monotonic(), time.thread_time(), time.process_time()])


def run_simulation(plan, executor, core_count):
    """Run `plan` on the simulated `executor`, and print the utilization of `core_count` cores."""
    work_queue = build_work_queue(plan)
    with (
        tempfile.TemporaryDirectory() as store_directory,
        open_store_writer(store_directory, Progress()) as writer,
    ):
        start_clocks = read_clocks()
        with AsyncResultWriter(writer) as async_writer:
            dispatcher = Dispatcher(plan, work_queue, executor, async_writer, "run", Progress())
            dispatcher.run(should_stop=lambda: False)
            writer_seconds = sum(
                time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
                for thread in async_writer.threads
            )
        wall_seconds, thread_seconds, process_seconds = read_clocks() - start_clocks
        part_paths = writer.store_paths.list_current_files()["parts"]
        stored_count = sum(pq.read_metadata(path).num_rows for path in part_paths)
    assert dispatcher.computed_result_count == work_queue.total_result_count
    assert abs(stored_count / work_queue.total_result_count - 1) < 0.01

    compute_seconds = executor.last_task_end_time - start_clocks[0]
    busy_seconds_per_core = executor.busy_seconds / core_count
    print(f"{stored_count:,} results in {executor.task_count:,} tasks and {wall_seconds:.1f} s")
    print(
        f"Utilization of {core_count:,} cores until the last task ended: "
        f"{busy_seconds_per_core / compute_seconds:.1%}"
    )
    print(
        f"Utilization until the last write, {wall_seconds - compute_seconds:.1f} s later: "
        f"{busy_seconds_per_core / wall_seconds:.1%}"
    )
    print(
        f"CPU seconds: {thread_seconds - executor.replay_cpu_seconds:.0f} in the driver's thread, "
        f"{writer_seconds:.0f} in the writer threads, {executor.replay_cpu_seconds:.0f} in the "
        f"simulation, {process_seconds:.0f} in total"
    )


def main(thesis_store, core_count=4000, result_count=LIMITS["results in a sweep"]):
    """Simulate up to `result_count` results on `core_count` cores, replaying `thesis_store`."""
    plan = scale_plan(build_plan("thesis", Progress()), result_count)
    recorded_results = RecordedResults(plan, thesis_store)
    overhead = measure_ray_overhead(plan, sample_batches(plan, core_count), recorded_results)
    print(
        f"A call to Ray takes {1e3 * overhead.submit_seconds:.2f} ms of CPU to submit, and "
        f"{1e3 * overhead.receive_seconds:.2f} ms to receive"
    )
    run_simulation(plan, SimulatedExecutor(recorded_results, core_count, overhead), core_count)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
