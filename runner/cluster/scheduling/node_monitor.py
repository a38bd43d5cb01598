"""Monitoring of the cluster's nodes: membership, heartbeats, backoff and exclusion."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial

from dmrun.runner.cluster.code_upload import compute_source_digest
from dmrun.runner.cluster.heartbeat_actor import Heartbeat
from dmrun.runner.cluster.scheduling.attempts import RunningTask
from dmrun.runner.cluster.scheduling.completion_queue import CompletionQueue
from dmrun.runner.cluster.scheduling.executor import Executor
from dmrun.runner.cluster.scheduling.node_state import Node, NodeInfo, NodeState
from dmrun.runner.cluster.worker_task import TaskResult
from dmrun.runner.execution.retry_policy import MAX_ATTEMPTS, FailureCause
from dmrun.utils.errors import format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress
from dmrun.utils.versions import describe_version_differences, get_library_versions

logger = logging.getLogger(__name__)

# The heartbeat actor of an idle node is stopped, so that the autoscaler can remove the node.
IDLE_TIMEOUT_SECONDS = 30.0
# With backoff, this many consecutive heartbeat failures take about ten minutes.
MAX_CONSECUTIVE_FAILURES = 40


class NodeMonitor:
    """Owns the `Node` records, and updates them from heartbeats and task outcomes.

    Parameters
    ----------
    executor : Executor
        The back end that lists the nodes and requests heartbeats.
    completion_queue : CompletionQueue
        Delivers the heartbeats to the driver's thread.
    progress : Progress
        Receives the notices about nodes.

    Attributes
    ----------
    usable_core_count : int
        The cores of the nodes that were not excluded at the last `refresh_nodes`.
    """

    def __init__(
        self, executor: Executor, completion_queue: CompletionQueue, progress: Progress
    ) -> None:
        self._executor = executor
        self._completion_queue = completion_queue
        self._progress = progress
        self._nodes: dict[str, Node] = {}
        self._seen_library_versions = [get_library_versions()]
        self.usable_core_count = 0

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def list_usable_nodes(self) -> list[NodeInfo]:
        """Return the resources of the nodes that are not excluded."""
        return [node.info for node in self if node.state is not NodeState.EXCLUDED]

    def refresh_nodes(self) -> list[Node]:
        """Synchronize the node records with the back end.

        Returns
        -------
        list of Node
            The nodes that the back end has declared dead since the last call.

        Raises
        ------
        InputError
            If every node is excluded.
        """
        live_nodes = self._executor.list_nodes()
        dead_node_ids = self._nodes.keys() - live_nodes.keys()
        dead_nodes = [self._nodes.pop(node_id) for node_id in dead_node_ids]
        for node in dead_nodes:
            logger.info("node %s: declared dead", node.info.address)
            self._executor.stop_heartbeat_actor(node)
        for node_id, info in live_nodes.items():
            if node_id not in self._nodes:
                logger.info("node %s: joined with %d cores", info.address, info.core_count)
                self._nodes[node_id] = Node(node_id, info)
        self.usable_core_count = sum(info.core_count for info in self.list_usable_nodes())
        if self._nodes and not self.usable_core_count:
            first_node = next(iter(self))
            raise InputError(
                f"no node can run dmrun. Node {first_node.info.address} is excluded: "
                f"{first_node.exclusion_reason}. Install dmrun's dependencies on every node, with "
                "the same versions as on the driver."
            )
        return dead_nodes

    def poll_heartbeats(self, *, has_pending_work: bool) -> list[Node]:
        """Request the heartbeats that are due, and detect timeouts.

        Parameters
        ----------
        has_pending_work : bool
            Whether any work waits for a node. If not, nodes without tasks are idle.

        Returns
        -------
        list of Node
            The nodes that have become unresponsive since the last call.
        """
        now = time.monotonic()
        for node in self:
            if has_pending_work or node.load.task_futures:
                node.record_activity(now)
            if now - node.last_active_time > IDLE_TIMEOUT_SECONDS:
                self._stop_heartbeats(node)
            elif node.is_heartbeat_due(now):
                self._request_heartbeat(node, now)
        processed_until_time = self._completion_queue.processed_until_time
        unresponsive_nodes = [
            node for node in self if node.has_heartbeat_timed_out(now, processed_until_time)
        ]
        for node in unresponsive_nodes:
            self._handle_heartbeat_timeout(node)
        return unresponsive_nodes

    def record_task_result(self, task: RunningTask, task_result: TaskResult) -> None:
        """Update the node of `task`, which returned `task_result`."""
        task.node.record_response(time.monotonic())
        if task_result.was_killed:
            self.record_task_failure(task, FailureCause.PROCESS_KILLED)
        else:
            task.node.record_task_success(task_result.available_memory)

    def record_task_failure(
        self, task: RunningTask, cause: FailureCause, error: BaseException | None = None
    ) -> None:
        """Reduce the load on the node of a failed task.

        Parameters
        ----------
        task : RunningTask
            The failed task.
        cause : FailureCause
            Why it failed.
        error : BaseException, optional
            The back end's exception, which is reported if the node is excluded.
        """
        node = task.node
        # Concurrent tasks fail together. A task that was submitted before the last backoff ended,
        # or before the last throttling, therefore does not count as a new failure.
        if cause is FailureCause.SETUP_FAILED and task.submit_time >= node.backoff_end_time:
            self._record_setup_failure(node, _summarize_error(error) if error else cause.value)
        elif cause.is_out_of_memory and task.submit_time >= node.last_throttle_time:
            node.throttle_concurrency(time.monotonic())
            if task.is_external_pressure_possible(cause):
                node.start_backoff(time.monotonic())
        elif cause is FailureCause.NODE_LOST:
            # Block scheduling on this node until its next heartbeat, because new tasks would fail.
            node.invalidate_memory()

    def record_straggler(self, task: RunningTask) -> None:
        """Block speculative copies on the node of the overdue `task`."""
        task.node.record_straggler()

    def close(self) -> None:
        """Stop every heartbeat actor."""
        for node in self:
            self._stop_heartbeats(node)

    def _request_heartbeat(self, node: Node, now: float) -> None:
        future = self._executor.request_heartbeat(node)
        node.record_heartbeat_request(future, now)
        self._completion_queue.register_handler(future, partial(self._handle_heartbeat, node))

    def _stop_heartbeats(self, node: Node) -> None:
        self._executor.stop_heartbeat_actor(node)
        node.reset_heartbeats()

    def _handle_heartbeat(self, node: Node, future: Future[Heartbeat]) -> None:
        if node.pending_heartbeat is not future or node.id not in self._nodes:
            return
        error = future.exception()
        if error is not None:
            self._handle_heartbeat_error(node, error)
            return
        heartbeat = future.result()
        node.record_heartbeat(heartbeat, time.monotonic())
        if heartbeat.source_digest != compute_source_digest():
            self._exclude_node(node, "its dmrun source code differs from the driver's")
        elif heartbeat.library_versions not in self._seen_library_versions:
            self._report_library_versions(node, heartbeat.library_versions)

    def _handle_heartbeat_error(self, node: Node, error: BaseException) -> None:
        node.record_heartbeat_failure()
        cause = self._executor.classify_failure(error)
        # After a network error the actor may still be alive, and the timeout must keep running.
        if cause is not FailureCause.NODE_LOST:
            self._stop_heartbeats(node)
        if cause is FailureCause.SETUP_FAILED:
            self._record_setup_failure(node, _summarize_error(error))
            return
        node.start_backoff(time.monotonic())
        if node.consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES:
            self._exclude_node(node, _summarize_error(error))

    def _handle_heartbeat_timeout(self, node: Node) -> None:
        node.record_heartbeat_timeout()
        address = node.info.address
        logger.info("node %s: heartbeat timed out", address)
        if node.load.task_futures:
            message = f"node {address} is unresponsive, so its tasks are resubmitted to other nodes"
            self._progress.report_notice(
                Notice.warning(NoticeCode.NODE_UNRESPONSIVE, message, address=address)
            )

    def _record_setup_failure(self, node: Node, reason: str) -> None:
        # A download can fail transiently, so the node is excluded only after MAX_ATTEMPTS.
        node.record_setup_failure(time.monotonic())
        if node.setup_failure_count == MAX_ATTEMPTS:
            self._exclude_node(node, reason)

    def _exclude_node(self, node: Node, reason: str) -> None:
        node.mark_excluded(reason)
        self._stop_heartbeats(node)
        address = node.info.address
        message = f"node {address} is excluded: {reason}"
        self._progress.report_notice(
            Notice.warning(NoticeCode.NODE_EXCLUDED, message, address=address, reason=reason)
        )

    def _report_library_versions(self, node: Node, library_versions: dict[str, str]) -> None:
        self._seen_library_versions.append(library_versions)
        driver_versions = get_library_versions(tuple(library_versions))
        differences = describe_version_differences(driver_versions, library_versions)
        if not differences:
            return
        address = node.info.address
        message = (
            f"node {address} and the driver have different library versions "
            f"({format_list(differences)}), so values may differ slightly"
        )
        self._progress.report_notice(
            Notice.warning(
                NoticeCode.LIBRARY_VERSIONS_DIFFER,
                message,
                address=address,
                differences=differences,
            )
        )


def _summarize_error(error: BaseException) -> str:
    """Return the last line of the message of `error`, or its type name if the message is empty."""
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[-1].rstrip(".")
