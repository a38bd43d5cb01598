"""An `Executor` that simulates a cluster on a virtual clock, for tests of the scheduler."""

from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmrun.runner.cluster.code_upload import compute_source_digest
from dmrun.runner.cluster.heartbeat_actor import Heartbeat
from dmrun.runner.cluster.memory import AvailableMemory
from dmrun.runner.cluster.scheduling.executor import Executor
from dmrun.runner.cluster.scheduling.node_state import NodeInfo
from dmrun.runner.cluster.worker_task import TaskOptions, TaskResult
from dmrun.runner.execution.retry_policy import FailureCause
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest
from dmrun.utils.versions import get_library_versions

GIB = 2**30
NODE_MEMORY_BYTES = 64 * GIB
DEFAULT_FREE_BYTES = 60 * GIB
UNIT_SECONDS = 0.5
FAILURE_DELAY_SECONDS = 0.2
TICK_SECONDS = 0.1
SIMULATION_TIMEOUT_SECONDS = 3000
# The result key at which a PROCESS_KILLED fault interrupts a task.
FAILING_UNIT = (1, 7, "knn")


def list_result_keys(batch):
    """Return ``(dataset_config_index, repeat_index, unit_name)`` for each result of `batch`."""
    return [
        (chunk.dataset_config_index, repeat_index, unit.name)
        for chunk in batch.chunks
        for repeat_index in chunk.repeat_indices
        for unit in chunk.unit_group.units
    ]


class SubmittedTask(NamedTuple):
    """A log entry; `concurrent_requests` are those of the other tasks, by node id."""

    node_id: str
    submit_time: float
    result_keys: list
    options: TaskOptions
    concurrent_requests: dict

    @property
    def concurrent_task_count(self):
        """The number of other tasks on the node."""
        return len(self.concurrent_requests.get(self.node_id, ()))


@dataclass
class PendingCall:
    """A task or a heartbeat request that completes with `outcome` at `completion_time`."""

    node_id: str
    completion_time: float
    outcome: TaskResult | Heartbeat | FailureCause
    request: ResourceRequest | None

    @property
    def is_task(self):
        return self.request is not None


class FakeExecutor(Executor):
    """A simulated cluster. A task's ``serialized_results`` is the list of its result keys.

    Parameters
    ----------
    core_counts : dict of str to int
        The number of cores of each node, by node id.
    inject_fault : callable, optional
        ``inject_fault(executor, node_id, result_keys)`` is called for each task. It returns a
        `FailureCause`, the task's duration in seconds, or None for a normal task.
    update_cluster : callable, optional
        ``update_cluster(executor)`` is called at each tick, and may modify the nodes.

    Attributes
    ----------
    now : float
        The virtual time in seconds.
    unresponsive_node_ids : set of str
        The nodes on which no call completes.
    free_bytes, source_digests : dict
        Overrides of the values in a node's heartbeat, by node id.
    submitted_tasks : list of SubmittedTask
        Every task so far.
    requested_task_counts : list of dict
        Every request to the autoscaler so far.
    is_launching : bool
        Whether the autoscaler reports that it is starting a node.
    max_idle_seconds : Counter
        The longest period without a task, by node id.
    """

    def __init__(self, core_counts, inject_fault=lambda *_: None, update_cluster=lambda _: None):
        self.nodes = {
            node_id: NodeInfo(node_id, core_count, NODE_MEMORY_BYTES)
            for node_id, core_count in core_counts.items()
        }
        self.now = 1.0
        self.unresponsive_node_ids = set()
        self.free_bytes = {}
        self.source_digests = {}
        self.pending_calls = {}
        self.submitted_tasks = []
        self.requested_task_counts = []
        self.is_launching = False
        self.completed_result_count = 0
        self.max_idle_seconds = Counter()
        self._idle_seconds = Counter()
        self._inject_fault = inject_fault
        self._update_cluster = update_cluster

    @property
    def requested_core_counts(self):
        """The number of default tasks in each request to the autoscaler."""
        return [task_counts[DEFAULT_REQUEST] for task_counts in self.requested_task_counts]

    def advance_clock(self):
        """Advance by one tick and complete the due calls. Return False, as a ``should_stop``."""
        self.now += TICK_SECONDS
        assert self.now < SIMULATION_TIMEOUT_SECONDS, "the sweep does not terminate"
        self._update_cluster(self)
        self._complete_due_calls()
        for node_id in self.nodes:
            if self._count_running_tasks(node_id):
                self._idle_seconds[node_id] = 0
            else:
                self._idle_seconds[node_id] += TICK_SECONDS
        # The union of two Counters is their element-wise maximum.
        self.max_idle_seconds |= self._idle_seconds
        return False

    def replace_node(self, node_id):
        """Kill the node `node_id`, and add an identical node whose id has a prime appended."""
        self.nodes[f"{node_id}'"] = self.nodes.pop(node_id)

    def add_node(self, node_id, core_count, gpu_count=0):
        """Add the node `node_id`, and return the executor."""
        self.nodes[node_id] = NodeInfo(node_id, core_count, NODE_MEMORY_BYTES, gpu_count)
        return self

    def list_nodes(self):
        return dict(self.nodes)

    def submit_batch(self, node, batch, options):
        result_keys = list_result_keys(batch)
        concurrent_requests = {}
        for call in self.pending_calls.values():
            if call.is_task:
                concurrent_requests.setdefault(call.node_id, []).append(call.request)
        self.submitted_tasks.append(
            SubmittedTask(node.id, self.now, result_keys, options, concurrent_requests)
        )
        fault = self._inject_fault(self, node.id, result_keys)
        was_killed = fault is FailureCause.PROCESS_KILLED
        if isinstance(fault, FailureCause) and not was_killed:
            return self._add_call(node.id, FAILURE_DELAY_SECONDS, fault, options.request)
        if was_killed:
            result_keys = result_keys[: result_keys.index(FAILING_UNIT)]
        result_seconds = np.full(len(result_keys), UNIT_SECONDS)
        available_memory = self._get_available_memory(node.id)
        task_result = TaskResult(result_keys, result_seconds, 0, was_killed, available_memory)
        duration_seconds = fault if isinstance(fault, int | float) else result_seconds.sum()
        return self._add_call(node.id, duration_seconds, task_result, options.request)

    def cancel_task(self, future):
        self.pending_calls.pop(future, None)

    def request_heartbeat(self, node):
        heartbeat = Heartbeat(
            available_memory=self._get_available_memory(node.id),
            scratch_directory=Path(),
            source_digest=self.source_digests.get(node.id, compute_source_digest()),
            library_versions=get_library_versions(),
        )
        return self._add_call(node.id, 0, heartbeat)

    def request_resources(self, task_counts, slot_counts):
        self.requested_task_counts.append(task_counts)

    def is_launching_nodes(self):
        return self.is_launching

    def classify_failure(self, error):
        return error.args[0]

    def _add_call(self, node_id, duration_seconds, outcome, request=None):
        future = Future()
        completion_time = self.now + duration_seconds
        self.pending_calls[future] = PendingCall(node_id, completion_time, outcome, request)
        return future

    def _complete_due_calls(self):
        reachable_node_ids = self.nodes.keys() - self.unresponsive_node_ids
        for future, call in list(self.pending_calls.items()):
            if call.completion_time > self.now or call.node_id not in reachable_node_ids:
                continue
            del self.pending_calls[future]
            if isinstance(call.outcome, FailureCause):
                future.set_exception(OSError(call.outcome))
                continue
            if call.is_task:
                self.completed_result_count += len(call.outcome.result_seconds)
            future.set_result(call.outcome)

    def _count_running_tasks(self, node_id):
        return sum(call.is_task and call.node_id == node_id for call in self.pending_calls.values())

    def _get_available_memory(self, node_id):
        return AvailableMemory(self.free_bytes.get(node_id, DEFAULT_FREE_BYTES), NODE_MEMORY_BYTES)
