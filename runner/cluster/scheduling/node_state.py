"""The state machine of a node, which determines whether the node can accept a task.

Only `Node` assigns a node's state, and only `NodeMonitor` calls the methods that change it.
"""

import logging
import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from dmrun.runner.cluster.heartbeat_actor import Heartbeat
from dmrun.runner.cluster.memory import WORKER_BASE_BYTES, AvailableMemory

logger = logging.getLogger(__name__)

# A heartbeat is requested when a node has sent no response for this long.
HEARTBEAT_INTERVAL_SECONDS = 1.5
# A node is unresponsive after this timeout. Ray takes about a minute to declare it dead.
HEARTBEAT_TIMEOUT_SECONDS = 5.0
# The backoff starts at one second and doubles with each consecutive failure, up to this limit.
MAX_BACKOFF_SECONDS = 16.0
# The concurrency limit increases only while more memory than this is free.
MIN_FREE_BYTES_FOR_INCREASE = 2 * WORKER_BASE_BYTES


class NodeState(Enum):
    """The state of a node. Only a ``READY`` node accepts tasks.

    Attributes
    ----------
    AWAITING_HEARTBEAT
        The available memory is unknown: the node is new or idle, ran out of memory, or lost a
        task. A heartbeat makes it ``READY``.
    READY
        The node responds, and its available memory is known.
    UNRESPONSIVE
        A heartbeat request timed out. Any response from the node ends this state.
    EXCLUDED
        The node cannot run dmrun. This state is final.
    """

    AWAITING_HEARTBEAT = auto()
    READY = auto()
    UNRESPONSIVE = auto()
    EXCLUDED = auto()


class NodeInfo(NamedTuple):
    """The IP `address` and the total resources that the back end reports for a node."""

    address: str
    core_count: int
    memory_bytes: float
    gpu_count: int = 0


@dataclass
class NodeLoad:
    """The tasks on a node. Only `TaskTracker` modifies it.

    Attributes
    ----------
    task_futures : set of Future
        The running tasks.
    core_count : int
        Their total number of cores.
    custom_task_count : int
        The number of them whose resource request is not the default.
    is_reserved : bool
        Whether the running task requires isolation.
    """

    task_futures: set[Future] = field(default_factory=set)
    core_count: int = 0
    custom_task_count: int = 0
    is_reserved: bool = False


class Node:
    """The driver's record of one node. Every time is a value of `time.monotonic`.

    Parameters
    ----------
    node_id : str
        The back end's id of the node.
    info : NodeInfo
        The node's address and resources.

    Attributes
    ----------
    state : NodeState
        The current state.
    load : NodeLoad
        The running tasks.
    available_memory : AvailableMemory or None
        The latest valid measurement.
    scratch_directory : Path or None
        The directory that the workers share; None before the first heartbeat.
    pending_heartbeat : Future or None
        The heartbeat request that is in flight.
    last_active_time : float
        The latest time at which the node had a task or work was pending.
    last_throttle_time : float
        The latest time at which the concurrency limit was halved.
    backoff_end_time : float
        The time until which the node receives no task and no heartbeat request.
    consecutive_failure_count : int
        The number of backoffs since the last successful task.
    setup_failure_count : int
        The number of times that dmrun failed to start on the node.
    has_straggler : bool
        Whether a task has been overdue since the last successful task.
    exclusion_reason : str or None
        Why the node is ``EXCLUDED``.
    """

    def __init__(self, node_id: str, info: NodeInfo) -> None:
        self.id = node_id
        self.info = info
        self.state = NodeState.AWAITING_HEARTBEAT
        self.load = NodeLoad()
        self.available_memory: AvailableMemory | None = None
        self.scratch_directory: Path | None = None
        self.pending_heartbeat: Future[Heartbeat] | None = None
        self.last_active_time = 0.0
        self.last_throttle_time = -math.inf
        self.backoff_end_time = 0.0
        self.consecutive_failure_count = 0
        self.setup_failure_count = 0
        self.has_straggler = False
        self.exclusion_reason: str | None = None
        self._concurrency_limit = info.core_count
        self._timeout_start_time: float | None = None
        self._last_response_time = -math.inf

    @property
    def is_healthy(self) -> bool:
        """Whether the node is neither unresponsive nor excluded."""
        return self.state in (NodeState.READY, NodeState.AWAITING_HEARTBEAT)

    @property
    def concurrency_limit(self) -> int:
        """The number of cores that tasks may use, which decreases when memory runs out."""
        return self._concurrency_limit

    @property
    def is_low_on_memory(self) -> bool:
        """Whether the available memory is unknown, or insufficient for another task."""
        required_bytes = WORKER_BASE_BYTES if self.load.task_futures else 0
        return self.available_memory is None or self.available_memory.free_bytes < required_bytes

    def can_accept_task(self, now: float) -> bool:
        """Return whether a task with one core can start on the node at time `now`."""
        return self.load.core_count < self._concurrency_limit and self.is_schedulable(now)

    def is_schedulable(self, now: float) -> bool:
        """Return whether a task could start at time `now`, if the node had free resources."""
        return (
            self.state is NodeState.READY
            and not self.load.is_reserved
            and now >= self.backoff_end_time
            and not self.is_low_on_memory
        )

    def is_heartbeat_due(self, now: float) -> bool:
        """Return whether to request a heartbeat at time `now`."""
        if self.pending_heartbeat or self.state is NodeState.EXCLUDED:
            return False
        if now < self.backoff_end_time:
            return False
        is_stale = now - self._last_response_time > HEARTBEAT_INTERVAL_SECONDS
        return is_stale or self.available_memory is None

    def has_heartbeat_timed_out(self, now: float, processed_until_time: float) -> bool:
        """Return whether the node has just become unresponsive at time `now`.

        A busy driver may not have processed the response yet. A timeout therefore also requires
        that `processed_until_time`, from the `CompletionQueue`, is later than the request.
        """
        if self._timeout_start_time is None or not self.is_healthy:
            return False
        return (
            now - self._timeout_start_time > HEARTBEAT_TIMEOUT_SECONDS
            and processed_until_time - self._timeout_start_time > HEARTBEAT_INTERVAL_SECONDS
        )

    def record_activity(self, now: float) -> None:
        """Restart the idle timeout at time `now`."""
        self.last_active_time = now

    def record_heartbeat_request(self, future: Future[Heartbeat], now: float) -> None:
        """Record the request `future`, and start the timeout at `now` unless it is running."""
        self.pending_heartbeat = future
        if self._timeout_start_time is None:
            self._timeout_start_time = now

    def record_heartbeat(self, heartbeat: Heartbeat, now: float) -> None:
        """Complete the pending request with `heartbeat`, received at time `now`."""
        self.pending_heartbeat = None
        self.available_memory = heartbeat.available_memory
        self.scratch_directory = heartbeat.scratch_directory
        self.record_response(now)

    def record_heartbeat_failure(self) -> None:
        """Discard the pending request. The timeout continues to run."""
        self.pending_heartbeat = None

    def record_heartbeat_timeout(self) -> None:
        """Mark the node as unresponsive."""
        self._set_state(NodeState.UNRESPONSIVE)

    def record_response(self, now: float) -> None:
        """Record that a heartbeat or a task result arrived at time `now`."""
        self._last_response_time = now
        self._timeout_start_time = now if self.pending_heartbeat else None
        self._set_state(NodeState.READY if self.available_memory else NodeState.AWAITING_HEARTBEAT)

    def reset_heartbeats(self) -> None:
        """Discard the pending request, its timeout and the memory measurement."""
        self.pending_heartbeat = None
        self._timeout_start_time = None
        self.invalidate_memory()

    def invalidate_memory(self) -> None:
        """Block scheduling on the node until its next heartbeat."""
        self.available_memory = None
        if self.state is NodeState.READY:
            self._set_state(NodeState.AWAITING_HEARTBEAT)

    def record_task_success(self, available_memory: AvailableMemory) -> None:
        """Reset the backoff, and raise the concurrency limit if `available_memory` permits."""
        # Only a heartbeat can replace an invalidated measurement.
        if self.available_memory is not None:
            self.available_memory = available_memory
        self.consecutive_failure_count = 0
        self.has_straggler = False
        if available_memory.free_bytes > MIN_FREE_BYTES_FOR_INCREASE:
            self._concurrency_limit = min(self._concurrency_limit + 1, self.info.core_count)

    def record_straggler(self) -> None:
        """Block speculative copies on the node until its next successful task."""
        self.has_straggler = True

    def record_setup_failure(self, now: float) -> None:
        """Count a failure to start dmrun, and start a backoff at time `now`."""
        self.setup_failure_count += 1
        self.start_backoff(now)

    def throttle_concurrency(self, now: float) -> None:
        """Halve the concurrency limit at time `now`, and wait for a new memory measurement."""
        self._concurrency_limit = max(self._concurrency_limit // 2, 1)
        self.last_throttle_time = now
        logger.info("node %s: concurrency limit %d", self.info.address, self._concurrency_limit)
        self.invalidate_memory()

    def start_backoff(self, now: float) -> None:
        """Start an exponential backoff at time `now`."""
        backoff_seconds = min(2.0**self.consecutive_failure_count, MAX_BACKOFF_SECONDS)
        self.backoff_end_time = now + backoff_seconds
        self.consecutive_failure_count += 1
        logger.info("node %s: backoff for %g s", self.info.address, backoff_seconds)

    def mark_excluded(self, reason: str) -> None:
        """Exclude the node permanently, for `reason`."""
        self.exclusion_reason = reason
        logger.info("node %s: excluded: %s", self.info.address, reason)
        self._set_state(NodeState.EXCLUDED)

    def _set_state(self, state: NodeState) -> None:
        if self.state in (state, NodeState.EXCLUDED):
            return
        logger.debug("node %s: %s -> %s", self.info.address, self.state.name, state.name)
        self.state = state
