"""Allocation of a node's cores, GPUs and memory to tasks.

Ray enforces each request and assigns the GPUs. The driver submits only tasks that fit, because Ray
would queue any other on its node, where smaller tasks could overtake it indefinitely.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from dmrun.runner.cluster.memory import WORKER_BASE_BYTES
from dmrun.runner.cluster.scheduling.attempts import RunningTask, TaskTracker
from dmrun.runner.cluster.scheduling.node_state import Node, NodeInfo
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest

# Ray counts a resource in these integer units, so that fractions have no rounding error.
UNITS_PER_GPU = 10_000


def count_task_slots(info: NodeInfo, request: ResourceRequest) -> int:
    """Return the number of concurrent tasks with `request` that fit on an idle node `info`."""
    slot_counts = [info.core_count // request.core_count]
    if request.gpu_count >= 1:
        slot_counts.append(int(info.gpu_count // request.gpu_count))
    elif request.gpu_count:
        slot_counts.append(info.gpu_count * (UNITS_PER_GPU // _count_units(request.gpu_count)))
    if request.memory_bytes:
        slot_counts.append(int(info.memory_bytes // request.memory_bytes))
    return min(slot_counts)


class ResourceAllocator:
    """Decides which tasks can start in one round of dispatch, in descending order of request.

    A request that waits only for tasks of lower priority gets a reservation. Those tasks are then
    not replaced until it fits, so it cannot starve. A request that waits for tasks of at least its
    own priority, such as those on the GPUs, gets none, and other tasks fill the remaining cores.

    Parameters
    ----------
    running_tasks : TaskTracker
        The running tasks, which the caller updates during the round.
    max_core_count : float
        The limit on the cores of all tasks.
    """

    def __init__(self, running_tasks: TaskTracker, max_core_count: float) -> None:
        self._running_tasks = running_tasks
        self._max_core_count = max_core_count
        self._reservations: defaultdict[str, list[ResourceRequest]] = defaultdict(list)
        self._reserved_core_count = 0

    def can_start_task(self, node: Node, request: ResourceRequest) -> bool:
        """Return whether a task with `request` fits on `node`, which can accept a task."""
        used_core_count = self._running_tasks.core_count + self._reserved_core_count
        if used_core_count + request.core_count > self._max_core_count:
            return False
        if request == DEFAULT_REQUEST and not (
            node.load.custom_task_count or self._reservations.get(node.id)
        ):
            return True
        return self._fits_beside_tasks(node, request, self._list_node_tasks(node))

    def reserve_resources(
        self, nodes: Iterable[Node], request: ResourceRequest, max_task_count: int
    ) -> None:
        """Reserve `request` on at most `max_task_count` of `nodes`, for the rest of the round."""
        remaining_count: float = max_task_count
        if remaining_count and math.isfinite(self._max_core_count):
            tasks = (self._running_tasks[future] for future in self._running_tasks)
            used_core_count = self._reserved_core_count + sum(
                task.request.core_count for task in tasks if task.request >= request
            )
            slot_count = (self._max_core_count - used_core_count) // request.core_count
            remaining_count = min(remaining_count, slot_count)
        for node in nodes:
            if remaining_count <= 0:
                return
            priority_tasks = [
                task for task in self._list_node_tasks(node) if task.request >= request
            ]
            if self._fits_beside_tasks(node, request, priority_tasks):
                self._reservations[node.id].append(request)
                self._reserved_core_count += request.core_count
                remaining_count -= 1

    def _list_node_tasks(self, node: Node) -> list[RunningTask]:
        return [self._running_tasks[future] for future in node.load.task_futures]

    def _fits_beside_tasks(
        self, node: Node, request: ResourceRequest, tasks: list[RunningTask]
    ) -> bool:
        """Return whether `node` can hold `request`, its reservations and `tasks` at once."""
        if not count_task_slots(node.info, request):
            return False
        new_requests = [request, *self._reservations[node.id]]
        requests = new_requests + [task.request for task in tasks]
        # A throttled node can still run one task of any size.
        core_limit = max(node.concurrency_limit, request.core_count)
        if sum(task_request.core_count for task_request in requests) > core_limit:
            return False
        if request.gpu_count and not _can_pack_gpus(requests, node.info.gpu_count):
            return False
        if not any(task_request.memory_bytes for task_request in requests):
            return True
        # The estimate for a task without a memory request is unknown until its batch is selected.
        memory_bytes = sum(
            task_request.memory_bytes or WORKER_BASE_BYTES for task_request in new_requests
        )
        return memory_bytes + sum(task.memory_bytes for task in tasks) <= node.info.memory_bytes


def _can_pack_gpus(requests: list[ResourceRequest], gpu_count: int) -> bool:
    """Return whether first-fit decreasing assigns `requests`; a fraction cannot span two GPUs."""
    free_units = [UNITS_PER_GPU] * gpu_count
    for request in sorted(requests, reverse=True):
        unit_count = _count_units(min(request.gpu_count, 1))
        for _ in range(math.ceil(request.gpu_count)):
            index = next((i for i, free in enumerate(free_units) if free >= unit_count), None)
            if index is None:
                return False
            free_units[index] -= unit_count
    return True


def _count_units(gpu_fraction: float) -> int:
    return int(gpu_fraction * UNITS_PER_GPU)
