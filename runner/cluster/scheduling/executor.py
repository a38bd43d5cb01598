"""The interface between the scheduler and a cluster back end."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Protocol

from dmrun.runner.cluster.heartbeat_actor import Heartbeat
from dmrun.runner.cluster.scheduling.batches import Batch
from dmrun.runner.cluster.scheduling.node_state import Node, NodeInfo
from dmrun.runner.cluster.worker_task import TaskOptions, TaskResult
from dmrun.runner.execution.retry_policy import FailureCause
from dmrun.runner.jobs.execution_options import ResourceRequest


class Executor(Protocol):
    """Runs tasks on the nodes that the scheduler selects, and never retries them.

    The scheduler calls every method from one thread. A future may complete in any thread.

    Attributes
    ----------
    is_local : bool
        Whether the driver's machine is the only node, and no other can join.
    """

    is_local: bool = False

    def list_nodes(self) -> dict[str, NodeInfo]:
        """Return the live nodes that have cores, by node id."""

    def submit_batch(self, node: Node, batch: Batch, options: TaskOptions) -> Future[TaskResult]:
        """Start a task that computes `batch` on `node` with `options`."""

    def cancel_task(self, future: Future[TaskResult]) -> None:
        """Kill the task of `future`, which the scheduler ignores from now on."""

    def request_heartbeat(self, node: Node) -> Future[Heartbeat]:
        """Request a status report from `node`, and start its heartbeat actor if necessary."""

    def stop_heartbeat_actor(self, node: Node) -> None:
        """Stop the heartbeat actor of `node`, if it has one."""

    def release_result(self, future: Future) -> None:
        """Release the back end's copy of the result of the completed `future`."""

    def clear_dataset_references(self) -> None:
        """Make later tasks fetch their datasets from the driver, and not from other nodes."""

    def request_resources(
        self, task_counts: Mapping[ResourceRequest, int], slot_counts: Mapping[ResourceRequest, int]
    ) -> None:
        """Request scaling from `slot_counts` to `task_counts` concurrent tasks of each request."""

    def is_launching_nodes(self) -> bool:
        """Return whether an autoscaler is starting any node."""

    def classify_failure(self, error: BaseException) -> FailureCause:
        """Return the cause of `error`, the exception of a task or of a heartbeat request."""

    def close(self) -> None:
        """Cancel any request for resources. The executor remains usable."""
