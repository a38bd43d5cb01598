"""Comparison of a sweep's resource requests with the cluster: scaling, waiting and failing."""

import math
from collections.abc import Iterable, Mapping

from dmrun.runner.cluster.scheduling.allocation import count_task_slots
from dmrun.runner.cluster.scheduling.executor import Executor
from dmrun.runner.cluster.scheduling.node_state import NodeInfo
from dmrun.runner.cluster.scheduling.ready_units import iterate_computable_units
from dmrun.runner.cluster.scheduling.work_queue import WorkQueue, estimate_required_tasks
from dmrun.runner.jobs.execution_options import BYTES_PER_GB, DEFAULT_REQUEST, ResourceRequest
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress

# Ray's autoscalers read the requests every five seconds. If none is launching a node after this
# time, there is no autoscaler, or it has no suitable node type.
LAUNCH_TIMEOUT_SECONDS = 15.0
# The time for which a sweep waits for a replacement of the last node that could meet a request.
REPLACEMENT_TIMEOUT_SECONDS = 300.0


class CapacityMonitor:
    """Requests nodes from the autoscaler, and raises an error if a request cannot be met.

    Parameters
    ----------
    plan, work_queue, executor, progress
        As for `Dispatcher`.
    max_core_count : float
        The limit on the cores of all tasks.

    Attributes
    ----------
    slot_counts : dict of ResourceRequest to int
        For each request, the number of concurrent tasks that the idle cluster could run.
    is_awaiting_autoscaler : bool
        Whether it is still unknown if some request can ever be met, so no task should start.
    """

    def __init__(
        self,
        plan: SweepPlan,
        work_queue: WorkQueue,
        executor: Executor,
        progress: Progress,
        max_core_count: float,
    ) -> None:
        self._plan = plan
        self._work_queue = work_queue
        self._executor = executor
        self._progress = progress
        self._max_core_count = max_core_count
        self._required_requests = _list_required_requests(plan, work_queue, executor)
        self._previously_met_requests: set[ResourceRequest] = set()
        # For each unmet request, the start of the wait or the latest launch, whichever is later.
        self._wait_start_times: dict[ResourceRequest, float] = {}
        self._has_seen_launch = False
        self.slot_counts = dict.fromkeys(work_queue.requests, 0)
        self.is_awaiting_autoscaler = False

    @property
    def has_unmet_request(self) -> bool:
        """Whether some pending work fits on no node."""
        return bool(self._wait_start_times)

    def update_capacity(
        self, nodes: list[NodeInfo], pending_counts: Mapping[ResourceRequest, int], now: float
    ) -> None:
        """Update the slot counts and the autoscaler's request.

        Parameters
        ----------
        nodes : list of NodeInfo
            The usable nodes.
        pending_counts : mapping of ResourceRequest to int
            The number of results that are not yet stored.
        now : float
            The current value of `time.monotonic`.

        Raises
        ------
        InputError
            If no node can meet a request, and none is expected.
        """
        self.slot_counts = {
            request: sum(count_task_slots(info, request) for info in nodes)
            for request in self._required_requests
        }
        self._previously_met_requests.update(
            request for request, slot_count in self.slot_counts.items() if slot_count
        )
        self._check_fixed_limits(nodes)
        self._executor.request_resources(self._plan_task_counts(pending_counts), self.slot_counts)
        self._wait_for_nodes(nodes, pending_counts, now)

    def count_concurrent_tasks(self, request: ResourceRequest) -> int:
        """Return the number of tasks with `request` that can run at once; at least 1."""
        task_count = min(self.slot_counts[request], self._max_core_count / request.core_count)
        return max(int(task_count), 1)

    def _check_fixed_limits(self, nodes: list[NodeInfo]) -> None:
        """Raise `InputError` if a request exceeds a limit that no new node can raise."""
        for request, slot_count in self.slot_counts.items():
            if request.core_count > self._max_core_count:
                jobs_option = format_option("jobs", int(self._max_core_count))
                raise InputError(
                    f"{self._describe_request(request)}, which exceeds {jobs_option}. Decrease "
                    f"num_cpus, or increase {format_option('jobs')}."
                )
            if nodes and not slot_count and self._executor.is_local:
                raise InputError(
                    f"{self._describe_request(request)}, but this machine has "
                    f"{_describe_node(nodes[0])}. Decrease the request, or connect to a cluster "
                    f"with {format_option('address')}."
                )

    def _plan_task_counts(
        self, pending_counts: Mapping[ResourceRequest, int]
    ) -> dict[ResourceRequest, int]:
        """Return the number of concurrent tasks of each request that the remaining work merits."""
        task_counts = {}
        available_core_count = self._max_core_count
        for request in self._work_queue.requests:
            remaining_seconds = self._work_queue.estimate_remaining_seconds(request)
            task_count = estimate_required_tasks(remaining_seconds, pending_counts[request])
            max_task_count = max(available_core_count / request.core_count, 1)
            task_counts[request] = math.floor(min(task_count, max_task_count))
            available_core_count -= task_counts[request] * request.core_count
        return task_counts

    def _wait_for_nodes(
        self, nodes: list[NodeInfo], pending_counts: Mapping[ResourceRequest, int], now: float
    ) -> None:
        """Time the wait of each pending request that no node can meet."""
        pending_requests = [request for request, count in pending_counts.items() if count]
        unmet_requests = [
            request
            for request in pending_requests
            if not self.slot_counts[request] and request != DEFAULT_REQUEST
        ]
        has_runnable_work = any(self.slot_counts[request] for request in pending_requests)
        is_launching = bool(unmet_requests) and self._executor.is_launching_nodes()
        self._has_seen_launch |= is_launching
        previous_start_times = self._wait_start_times
        self._wait_start_times = {}
        self.is_awaiting_autoscaler = False
        for request in unmet_requests:
            if request not in previous_start_times:
                self._report_wait(request, nodes)
            is_lost = request in self._previously_met_requests
            # A cluster without any node is still starting.
            is_node_expected = is_launching or not (nodes or is_lost)
            start_time = now if is_node_expected else previous_start_times.get(request, now)
            self._wait_start_times[request] = start_time
            if is_lost:
                if now - start_time > REPLACEMENT_TIMEOUT_SECONDS and not has_runnable_work:
                    raise InputError(
                        f"{self._describe_request(request)}, but the last such node was lost, and "
                        f"none has joined in {REPLACEMENT_TIMEOUT_SECONDS:g} s. The completed "
                        "results are saved: add a node, and run the same command to resume."
                    )
            elif now - start_time > LAUNCH_TIMEOUT_SECONDS:
                raise InputError(
                    f"{self._describe_shortage(request, nodes)}, and no autoscaler is adding a "
                    "node. Decrease the request, or add a node that meets it."
                )
            elif not self._has_seen_launch:
                self.is_awaiting_autoscaler = True

    def _report_wait(self, request: ResourceRequest, nodes: list[NodeInfo]) -> None:
        message = f"{self._describe_shortage(request, nodes)}, so the sweep is waiting for a node"
        classifier_names = self._list_classifier_names(request)
        self._progress.report_notice(
            Notice.info(NoticeCode.WAITING_FOR_RESOURCES, message, classifiers=classifier_names)
        )

    def _list_classifier_names(self, request: ResourceRequest) -> list[str]:
        units = iterate_computable_units(self._plan)
        return sorted({unit.name for unit in units if unit.execution.request == request})

    def _describe_request(self, request: ResourceRequest) -> str:
        names = self._list_classifier_names(request)
        keys = [f"num_cpus = {request.core_count}"]
        if request.gpu_count:
            keys.append(f"num_gpus = {request.gpu_count:g}")
        if request.memory_bytes:
            keys.append(f"memory_gb = {request.memory_bytes / BYTES_PER_GB:g}")
        subject = format_list(map(repr, names))
        if len(names) == 1:
            return f"classifier {subject} requests {format_list(keys)}"
        return f"classifiers {subject} request {format_list(keys)}"

    def _describe_shortage(self, request: ResourceRequest, nodes: list[NodeInfo]) -> str:
        if not nodes:
            return f"{self._describe_request(request)}, but the cluster has no node with a core"
        largest_node = max(nodes, key=lambda info: _compute_met_fractions(info, request))
        return (
            f"{self._describe_request(request)}, but the largest node, {largest_node.address}, has "
            f"{_describe_node(largest_node)}"
        )


def _list_required_requests(
    plan: SweepPlan, work_queue: WorkQueue, executor: Executor
) -> Iterable[ResourceRequest]:
    """Return the requests of `work_queue`, and on a local machine those of their fallbacks.

    A cluster is not asked for nodes for a fallback until it is needed.
    """
    requests = dict.fromkeys(work_queue.requests)
    if executor.is_local:
        for unit in iterate_computable_units(plan):
            if unit.name in work_queue.unit_names:
                requests |= {
                    fallback.execution.request: None for fallback in unit.execution.fallbacks
                }
    return requests


def _compute_met_fractions(info: NodeInfo, request: ResourceRequest) -> list[float]:
    """Return the ratio of `info` to `request` for each requested resource, the lowest first."""
    amounts = [
        (info.core_count, request.core_count),
        (info.gpu_count, request.gpu_count),
        (info.memory_bytes, request.memory_bytes),
    ]
    return sorted(available / requested for available, requested in amounts if requested)


def _describe_node(info: NodeInfo) -> str:
    # Rounding down keeps the memory below a request that it does not meet.
    memory_gb = math.floor(10 * info.memory_bytes / BYTES_PER_GB) / 10
    return (
        f"{format_count(info.core_count, 'CPU')}, {format_count(info.gpu_count, 'GPU')} and "
        f"{memory_gb:g} GB of memory"
    )
