"""The driver's event loop: submit tasks, retry failed or overdue ones, and store their results."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future

from dmrun.runner.cluster.memory import estimate_task_memory
from dmrun.runner.cluster.scheduling.allocation import ResourceAllocator
from dmrun.runner.cluster.scheduling.attempts import (
    AttemptQueue,
    BatchAttempt,
    RunningTask,
    TaskTracker,
)
from dmrun.runner.cluster.scheduling.batches import Batch
from dmrun.runner.cluster.scheduling.capacity_monitor import CapacityMonitor
from dmrun.runner.cluster.scheduling.completion_queue import CompletionQueue
from dmrun.runner.cluster.scheduling.executor import Executor
from dmrun.runner.cluster.scheduling.node_monitor import NodeMonitor
from dmrun.runner.cluster.scheduling.node_state import Node
from dmrun.runner.cluster.scheduling.result_recorder import ResultRecorder, ResultWriter
from dmrun.runner.cluster.scheduling.work_queue import WorkQueue
from dmrun.runner.cluster.worker_task import TaskOptions, TaskResult
from dmrun.runner.execution.retry_policy import (
    FailureCause,
    RetryAction,
    RetryState,
    decide_retry,
    format_attempts_exhausted,
)
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.utils.progress import Progress

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.2
NODE_REFRESH_INTERVAL_SECONDS = 1.0
# A task's time budget is this multiple of its target duration, and at least the minimum.
TASK_TIME_BUDGET_FACTOR = 1.15
MIN_TASK_TIME_BUDGET_SECONDS = 1.0
# The driver's CPU time for a task, including Ray's threads, as a multiple of the submission time.
DRIVER_OVERHEAD_FACTOR = 4
# The initial value and the window size of the moving average of the submission time.
INITIAL_SUBMIT_SECONDS = 1e-3
SUBMIT_TIME_WINDOW_SIZE = 200


class Dispatcher:
    """Runs the work of a queue on a cluster, and stores each result exactly once.

    Parameters
    ----------
    plan : SweepPlan
        The plan that the work belongs to.
    work_queue : WorkQueue
        The pending work.
    executor : Executor
        The back end that runs the tasks.
    result_writer : ResultWriter
        The destination of the results.
    run_id : str
        The id that is stored with each result.
    progress : Progress
        Receives the stage, the result counts and notices.
    max_core_count : int, optional
        The maximum total number of cores of the running tasks; by default, unlimited.
    has_started_workers : bool, default=False
        Whether an earlier stage of the run has started the workers.
    """

    def __init__(
        self,
        plan: SweepPlan,
        work_queue: WorkQueue,
        executor: Executor,
        result_writer: ResultWriter,
        run_id: str,
        progress: Progress,
        max_core_count: int | None = None,
        has_started_workers: bool = False,
    ) -> None:
        self._has_started_workers = has_started_workers
        self._plan = plan
        self._work_queue = work_queue
        self._executor = executor
        self._result_writer = result_writer
        self._run_id = run_id
        self._progress = progress
        self._max_core_count = max_core_count or math.inf
        self._completion_queue = CompletionQueue(executor)
        self._node_monitor = NodeMonitor(executor, self._completion_queue, progress)
        self._capacity_monitor = CapacityMonitor(
            plan, work_queue, executor, progress, self._max_core_count
        )
        self._recorder = ResultRecorder(plan, work_queue, result_writer, run_id, progress)
        self._running_tasks = TaskTracker()
        self._attempt_queue = AttemptQueue()
        self._mean_submit_seconds = INITIAL_SUBMIT_SECONDS
        self._last_poll_time = -math.inf
        self._last_refresh_time = -math.inf

    @property
    def computed_result_count(self) -> int:
        """The number of results stored so far, including failures."""
        return self._recorder.computed_result_count

    @property
    def failed_result_count(self) -> int:
        """The number of failures stored so far."""
        return self._recorder.failed_result_count

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Dispatch tasks until all work is stored or `should_stop` returns True."""
        try:
            while (self._running_tasks or self._has_pending_work) and not should_stop():
                if time.monotonic() - self._last_poll_time > POLL_INTERVAL_SECONDS:
                    self._poll_cluster()
                if self._has_pending_work and not self._capacity_monitor.is_awaiting_autoscaler:
                    self._dispatch_tasks()
                self._completion_queue.process_completions(POLL_INTERVAL_SECONDS)
            self._completion_queue.process_completions(timeout_seconds=0)
        finally:
            for future in self._running_tasks:
                self._executor.cancel_task(future)
            self._node_monitor.close()
            self._executor.close()

    @property
    def _has_pending_work(self) -> bool:
        return bool(self._work_queue.queued_result_count or self._attempt_queue)

    @property
    def _has_new_runnable_work(self) -> bool:
        return any(
            self._work_queue.count_queued_results(request)
            and self._capacity_monitor.slot_counts[request]
            for request in self._work_queue.requests
        )

    @property
    def _concurrent_task_count(self) -> int:
        """The number of running tasks, including the one that has just been removed."""
        return len(self._running_tasks) + 1

    def _poll_cluster(self) -> None:
        self._result_writer.raise_if_failed()
        now = time.monotonic()
        self._last_poll_time = now
        if now - self._last_refresh_time > NODE_REFRESH_INTERVAL_SECONDS:
            self._last_refresh_time = now
            self._retry_dead_node_tasks()
            self._copy_stragglers(now)
            self._update_capacity(now)
        self._copy_unresponsive_node_tasks()
        self._progress.set_stage(self._describe_stage())

    def _retry_dead_node_tasks(self) -> None:
        for node in self._node_monitor.refresh_nodes():
            for future in list(node.load.task_futures):
                task = self._cancel_task(future)
                self._node_monitor.record_task_failure(task, FailureCause.NODE_LOST)
                self._retry_task(task, FailureCause.NODE_LOST, "Ray declared the node dead.")

    def _copy_stragglers(self, now: float) -> None:
        for future in self._running_tasks:
            task = self._running_tasks[future]
            if task.is_straggler(now) and task.attempt.submitted_task_count == 1:
                logger.debug("node %s: a task is a straggler", task.node.info.address)
                self._node_monitor.record_straggler(task)
                self._attempt_queue.enqueue_copy(task.attempt, is_speculative=True)

    def _copy_unresponsive_node_tasks(self) -> None:
        for node in self._node_monitor.poll_heartbeats(has_pending_work=self._has_pending_work):
            # A node that has never sent a heartbeat has received no dataset.
            if node.scratch_directory:
                self._executor.clear_dataset_references()
            for future in node.load.task_futures:
                attempt = self._running_tasks[future].attempt
                self._attempt_queue.enqueue_copy(attempt, is_speculative=False)

    def _update_capacity(self, now: float) -> None:
        nodes = self._node_monitor.list_usable_nodes()
        self._capacity_monitor.update_capacity(nodes, self._recorder.pending_result_counts, now)
        core_count = min(self._node_monitor.usable_core_count, self._max_core_count)
        self._recorder.cluster_core_count = int(core_count)

    def _describe_stage(self) -> str:
        if not self._node_monitor.usable_core_count:
            return "Waiting for a node with a free core"
        if not self._running_tasks and self._capacity_monitor.has_unmet_request:
            return "Waiting for a node with the requested resources"
        if not self._running_tasks and any(
            node.scratch_directory and node.is_low_on_memory and node.is_healthy
            for node in self._node_monitor
        ):
            return "Waiting for free memory"
        if not (self.computed_result_count or self._has_started_workers):
            return "Starting workers, which compile on first use"
        return "Computing"

    def _dispatch_tasks(self) -> None:
        now = time.monotonic()
        allocator = ResourceAllocator(self._running_tasks, self._max_core_count)
        for request in self._work_queue.requests:
            if not self._recorder.pending_result_counts[request]:
                continue
            for node in self._node_monitor:
                while node.can_accept_task(now) and allocator.can_start_task(node, request):
                    attempt = self._select_attempt(node, request, now)
                    if attempt is None:
                        break
                    self._submit_attempt(attempt, node)
            if request != DEFAULT_REQUEST:
                nodes = (node for node in self._node_monitor if node.is_schedulable(now))
                waiting_count = self._work_queue.count_queued_results(request)
                waiting_count += self._attempt_queue.count_due_attempts(request, now)
                allocator.reserve_resources(nodes, request, waiting_count)

    def _select_attempt(
        self, node: Node, request: ResourceRequest, now: float
    ) -> BatchAttempt | None:
        """Return a retry or a copy with `request` that is eligible for `node`, or a new batch."""
        attempt = None
        if self._attempt_queue:
            attempt = self._attempt_queue.dequeue_attempt(
                node, request, now, has_new_work=self._has_new_runnable_work
            )
        if attempt or not self._work_queue.count_queued_results(request):
            return attempt
        batch = self._work_queue.dequeue_batch(self._compute_target_seconds(request, now), request)
        return BatchAttempt(batch) if batch else None

    def _compute_target_seconds(self, request: ResourceRequest, now: float) -> float:
        # Tasks with other requests may occupy far more slots than a custom request can use.
        is_default = request == DEFAULT_REQUEST
        running_seconds = self._running_tasks.estimate_remaining_seconds(now) if is_default else 0
        return self._work_queue.compute_target_seconds(
            self._capacity_monitor.count_concurrent_tasks(request),
            overhead_seconds=DRIVER_OVERHEAD_FACTOR * self._mean_submit_seconds,
            running_seconds=running_seconds,
            request=request,
        )

    def _submit_attempt(self, attempt: BatchAttempt, node: Node) -> None:
        assert node.available_memory
        batch = attempt.batch
        now = time.monotonic()
        options = self._build_task_options(batch, node, now)

        start_cpu_seconds = time.thread_time()
        future = self._executor.submit_batch(node, batch, options)
        submit_seconds = time.thread_time() - start_cpu_seconds
        deviation_seconds = submit_seconds - self._mean_submit_seconds
        self._mean_submit_seconds += deviation_seconds / SUBMIT_TIME_WINDOW_SIZE

        expected_seconds = self._work_queue.estimate_batch_seconds(batch)
        is_ample = node.available_memory.is_ample
        task = RunningTask(attempt, node, now, expected_seconds, is_ample, options.memory_bytes)
        self._running_tasks.add_task(future, task)
        self._completion_queue.register_handler(future, self._handle_task_completion)
        logger.debug(
            "node %s: dispatched %d results, expected to take %.2f s",
            node.info.address,
            batch.result_count,
            expected_seconds,
        )

    def _build_task_options(self, batch: Batch, node: Node, now: float) -> TaskOptions:
        assert node.scratch_directory
        dataset_configs = self._plan.dataset_configs
        required_bytes = batch.request.memory_bytes or max(
            estimate_task_memory(**dataset_configs[chunk.dataset_config_index].source.shape)
            for chunk in batch.chunks
        )
        target_seconds = self._compute_target_seconds(batch.request, now)
        time_budget_seconds = TASK_TIME_BUDGET_FACTOR * target_seconds
        return TaskOptions(
            run_id=self._run_id,
            time_budget_seconds=max(time_budget_seconds, MIN_TASK_TIME_BUDGET_SECONDS),
            memory_bytes=min(required_bytes, int(node.info.memory_bytes)),
            scratch_directory=node.scratch_directory,
            request=batch.request,
        )

    def _handle_task_completion(self, future: Future[TaskResult]) -> None:
        if future not in self._running_tasks:
            # The task was cancelled.
            return
        task = self._running_tasks.remove_task(future)
        error = future.exception()
        if error is not None:
            cause = self._executor.classify_failure(error)
            self._node_monitor.record_task_failure(task, cause, error)
            self._retry_task(task, cause, str(error))
            return
        task_result = future.result()
        self._node_monitor.record_task_result(task, task_result)
        if task_result.was_killed and task.attempt.batch.result_count == 1:
            self._retry_task(task, FailureCause.PROCESS_KILLED)
        else:
            self._complete_attempt(task.attempt, task_result)

    def _complete_attempt(self, attempt: BatchAttempt, task_result: TaskResult) -> None:
        """Store the results in `task_result`, and requeue the remainder of `attempt`."""
        self._cancel_attempt(attempt)
        batch = attempt.batch
        next_index = len(task_result.result_seconds)
        self._recorder.store_results(
            batch.slice_results(0, next_index),
            task_result.serialized_results,
            task_result.result_seconds,
            task_result.failed_result_count,
            self._concurrent_task_count,
        )
        if task_result.was_killed:
            killed_batch = batch.slice_results(next_index, next_index + 1)
            self._schedule_retry(BatchAttempt(killed_batch), FailureCause.PROCESS_KILLED)
            next_index += 1
        self._work_queue.enqueue_chunks(batch.slice_results(next_index, batch.result_count).chunks)

    def _retry_task(
        self, task: RunningTask, cause: FailureCause, details: str | None = None
    ) -> None:
        """Retry the batch of the failed `task`, unless a copy is running on a healthy node."""
        attempt = task.attempt
        if any(self._running_tasks[future].node.is_healthy for future in attempt.task_futures):
            return
        self._cancel_attempt(attempt)
        is_external_pressure_possible = task.is_external_pressure_possible(cause)
        self._schedule_retry(attempt, cause, details, is_external_pressure_possible)

    def _schedule_retry(
        self,
        attempt: BatchAttempt,
        cause: FailureCause,
        details: str | None = None,
        is_external_pressure_possible: bool = False,
    ) -> None:
        """Apply the retry policy to `attempt`, which failed with `cause`."""
        batch = attempt.batch
        if cause is FailureCause.SETUP_FAILED:
            # This counts against the node, which is soon excluded, and not against the batch.
            action = RetryAction.RETRY
            retry_state = attempt.retry_state
        else:
            action, retry_state = decide_retry(
                attempt.retry_state,
                batch.result_count,
                is_external_pressure_possible=is_external_pressure_possible,
            )
        logger.info(
            "%s %d results after %s: %s", action.name, batch.result_count, cause.name, retry_state
        )
        if action is RetryAction.FAIL:
            reason = format_attempts_exhausted(cause.value)
            self._recorder.store_failure(batch, reason, details, self._concurrent_task_count)
        elif action is RetryAction.SPLIT:
            for sub_batch in batch.split_evenly():
                self._enqueue_retry(sub_batch, retry_state)
        else:
            self._enqueue_retry(batch, retry_state)

    def _enqueue_retry(self, batch: Batch, retry_state: RetryState) -> None:
        earliest_start_time = time.monotonic() + retry_state.delay_seconds
        self._attempt_queue.enqueue_attempt(BatchAttempt(batch, retry_state, earliest_start_time))

    def _cancel_attempt(self, attempt: BatchAttempt) -> None:
        """Cancel the queued copy and the running tasks of `attempt`."""
        self._attempt_queue.discard_attempt(attempt)
        for future in list(attempt.task_futures):
            self._cancel_task(future)

    def _cancel_task(self, future: Future) -> RunningTask:
        self._executor.cancel_task(future)
        return self._running_tasks.remove_task(future)
