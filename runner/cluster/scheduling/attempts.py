"""Attempts at batches: the tasks that run them, and the queue of retries and speculative copies."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from dmrun.runner.cluster.scheduling.batches import Batch
from dmrun.runner.cluster.scheduling.node_state import Node
from dmrun.runner.execution.retry_policy import FailureCause, RetryState
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest

# A task is a straggler after this multiple of its expected duration, plus the grace period.
STRAGGLER_DURATION_FACTOR = 5
STRAGGLER_GRACE_SECONDS = 30.0
MAX_TASKS_PER_ATTEMPT = 3


@dataclass(eq=False)
class BatchAttempt:
    """One attempt at a batch, which several tasks may run concurrently.

    The first task to finish is stored and the others are cancelled, so no result is stored twice.

    Attributes
    ----------
    batch : Batch
        The work.
    retry_state : RetryState
        The history of the earlier attempts.
    earliest_start_time : float
        The end of the retry delay, as a value of `time.monotonic`.
    task_futures : set of Future
        The running tasks.
    submitted_task_count : int
        The number of tasks submitted so far.
    is_speculative : bool
        Whether the queued copy duplicates a straggler, and so runs only on an otherwise idle core.
    """

    batch: Batch
    retry_state: RetryState = field(default_factory=RetryState)
    earliest_start_time: float = 0
    task_futures: set[Future] = field(default_factory=set)
    submitted_task_count: int = 0
    is_speculative: bool = False

    @property
    def requires_isolation(self) -> bool:
        """Whether the attempt must be the only task on its node."""
        return self.retry_state.requires_isolation(self.batch.result_count)


class RunningTask(NamedTuple):
    """A submitted task.

    Attributes
    ----------
    attempt : BatchAttempt
        The attempt that it runs.
    node : Node
        The node on which it runs.
    submit_time : float
        The time of submission, as a value of `time.monotonic`.
    expected_seconds : float
        The estimated duration.
    had_ample_memory : bool
        Whether over half of the node's memory was free at `submit_time`.
    memory_bytes : float
        The requested or estimated memory.
    """

    attempt: BatchAttempt
    node: Node
    submit_time: float
    expected_seconds: float
    had_ample_memory: bool
    memory_bytes: float

    @property
    def request(self) -> ResourceRequest:
        """The resource request of the task's batch."""
        return self.attempt.batch.request

    def is_straggler(self, now: float) -> bool:
        """Return whether the task is overdue at time `now`."""
        max_seconds = STRAGGLER_DURATION_FACTOR * self.expected_seconds + STRAGGLER_GRACE_SECONDS
        return now - self.submit_time > max_seconds

    def is_external_pressure_possible(self, cause: FailureCause) -> bool:
        """Return whether another program's memory use could explain a failure with `cause`."""
        if cause is FailureCause.PROCESS_KILLED:
            return not self.had_ample_memory
        return cause is FailureCause.MEMORY_PRESSURE


class TaskTracker:
    """The running tasks by future. It keeps the task sets of nodes and attempts consistent.

    Attributes
    ----------
    core_count : int
        The total number of cores of the running tasks.
    """

    def __init__(self) -> None:
        self._tasks: dict[Future, RunningTask] = {}
        self._expected_end_time_sum = 0.0
        self.core_count = 0

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Future]:
        return iter(self._tasks)

    def __contains__(self, future: Future) -> bool:
        return future in self._tasks

    def __getitem__(self, future: Future) -> RunningTask:
        return self._tasks[future]

    def add_task(self, future: Future, task: RunningTask) -> None:
        """Record that `task` was submitted as `future`."""
        self._tasks[future] = task
        self._expected_end_time_sum += task.submit_time + task.expected_seconds
        task.attempt.task_futures.add(future)
        task.attempt.submitted_task_count += 1
        task.node.load.task_futures.add(future)
        task.node.load.is_reserved = task.attempt.requires_isolation
        self._update_usage(task, sign=1)

    def remove_task(self, future: Future) -> RunningTask:
        """Remove and return the task of `future`."""
        task = self._tasks.pop(future)
        self._expected_end_time_sum -= task.submit_time + task.expected_seconds
        task.attempt.task_futures.remove(future)
        task.node.load.task_futures.remove(future)
        task.node.load.is_reserved = False
        self._update_usage(task, sign=-1)
        return task

    def estimate_remaining_seconds(self, now: float) -> float:
        """Return the total expected duration of the running tasks after time `now`."""
        return max(self._expected_end_time_sum - now * len(self._tasks), 0)

    def _update_usage(self, task: RunningTask, sign: int) -> None:
        """Add `task` to the totals if `sign` is 1, or subtract it if `sign` is -1."""
        request = task.request
        self.core_count += sign * request.core_count
        task.node.load.core_count += sign * request.core_count
        if request != DEFAULT_REQUEST:
            task.node.load.custom_task_count += sign


class AttemptQueue:
    """The retries and copies that wait for a node, in order of insertion."""

    def __init__(self) -> None:
        # The keys are an ordered set.
        self._attempts: dict[BatchAttempt, None] = {}

    def __len__(self) -> int:
        return len(self._attempts)

    def enqueue_attempt(self, attempt: BatchAttempt) -> None:
        """Add `attempt`, unless it is already queued."""
        self._attempts[attempt] = None

    def enqueue_copy(self, attempt: BatchAttempt, *, is_speculative: bool) -> None:
        """Queue another task for the running `attempt`, up to `MAX_TASKS_PER_ATTEMPT`."""
        if attempt.submitted_task_count >= MAX_TASKS_PER_ATTEMPT:
            return
        # A queued copy for an unresponsive node keeps its priority if the task becomes a straggler.
        has_priority_copy = attempt in self._attempts and not attempt.is_speculative
        attempt.is_speculative = is_speculative and not has_priority_copy
        self.enqueue_attempt(attempt)

    def discard_attempt(self, attempt: BatchAttempt) -> None:
        """Remove `attempt`, if it is queued."""
        self._attempts.pop(attempt, None)

    def count_due_attempts(self, request: ResourceRequest, now: float) -> int:
        """Return the number of attempts with `request` that wait only for resources at `now`."""
        return sum(
            attempt.batch.request == request
            and now >= attempt.earliest_start_time
            and not (attempt.is_speculative or attempt.requires_isolation)
            for attempt in self._attempts
        )

    def dequeue_attempt(
        self, node: Node, request: ResourceRequest, now: float, *, has_new_work: bool
    ) -> BatchAttempt | None:
        """Remove the first attempt that can start on a node.

        Parameters
        ----------
        node : Node
            A node that can accept a task.
        request : ResourceRequest
            The request of that task.
        now : float
            The current value of `time.monotonic`.
        has_new_work : bool
            Whether the `WorkQueue` has work that some node can run. Speculative and isolated
            attempts wait until it has none, when nodes become idle anyway.

        Returns
        -------
        BatchAttempt or None
            None if no attempt is eligible.
        """
        node_futures = node.load.task_futures
        for attempt in self._attempts:
            if attempt.batch.request != request:
                continue
            if now < attempt.earliest_start_time or attempt.task_futures & node_futures:
                continue
            if attempt.is_speculative and (node.has_straggler or has_new_work):
                continue
            if attempt.requires_isolation and (node_futures or has_new_work):
                continue
            del self._attempts[attempt]
            return attempt
        return None
