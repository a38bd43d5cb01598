"""Requests to a cluster's autoscaler, which are cancelled even if the driver is killed.

Ray keeps a request until it is replaced, so the request of a killed driver would keep nodes
running. When run as a script, this module is the watchdog process that cancels it.
"""

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Mapping

from dmrun.runner.cluster.ray_backend.local_cluster import NO_TELEMETRY_ENV
from dmrun.runner.jobs.execution_options import ResourceRequest

# The request is updated only when a required task count changes by more than this fraction.
REQUEST_CHANGE_THRESHOLD = 0.2
CANCEL_TIMEOUT_SECONDS = 60
# The key under which version 1 of the autoscaler publishes its status.
V1_STATUS_KEY = "__autoscaling_status"


class AutoscalerRequest:
    """This driver's request for resources."""

    def __init__(self) -> None:
        self._requested_counts: Mapping[ResourceRequest, int] = {}
        self._watchdog: subprocess.Popen[bytes] | None = None

    def update_task_counts(
        self, task_counts: Mapping[ResourceRequest, int], slot_counts: Mapping[ResourceRequest, int]
    ) -> None:
        """Request one bundle of resources for each concurrent task.

        Nothing is requested until the cluster is too small, so that an existing request by the
        cluster's owner is not replaced unnecessarily.

        Parameters
        ----------
        task_counts : mapping of ResourceRequest to int
            The number of concurrent tasks that the sweep can use.
        slot_counts : mapping of ResourceRequest to int
            The number that the cluster can run.
        """
        if self._watchdog is None:
            if all(count <= slot_counts[request] for request, count in task_counts.items()):
                return
            self._watchdog = _start_watchdog()
        for request, task_count in task_counts.items():
            requested_count = self._requested_counts.get(request, 0)
            if abs(task_count - requested_count) > REQUEST_CHANGE_THRESHOLD * requested_count:
                _request_bundles(task_counts)
                self._requested_counts = task_counts
                return

    def cancel_request(self) -> None:
        """Cancel the request, if there is one, and stop the watchdog."""
        if self._watchdog:
            _request_bundles({})
            self._watchdog.communicate(b"cancelled")
            self._watchdog = None
            self._requested_counts = {}


def is_autoscaler_launching_nodes() -> bool:
    """Return whether either version of Ray's autoscaler reports a pending launch or node."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.experimental.internal_kv import _internal_kv_get

    v2_status = get_cluster_status(ray.get_runtime_context().gcs_address)
    if v2_status.pending_launches or v2_status.pending_nodes:
        return True
    v1_report = json.loads(_internal_kv_get(V1_STATUS_KEY) or "{}").get("autoscaler_report", {})
    return any(v1_report.get("pending_launches", {}).values()) or bool(
        v1_report.get("pending_nodes")
    )


def _start_watchdog() -> "subprocess.Popen[bytes]":
    import ray

    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, ray.get_runtime_context().gcs_address],
        env=os.environ | NO_TELEMETRY_ENV,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _run_watchdog(address: str) -> None:
    """Cancel the request at `address` if stdin is closed without input, as when the driver dies."""
    if sys.stdin.read():
        return
    import ray

    # The cluster may have stopped together with the driver.
    signal.alarm(CANCEL_TIMEOUT_SECONDS)
    ray.init(address=address)
    _request_bundles({})


def _request_bundles(task_counts: Mapping[ResourceRequest, int]) -> None:
    from ray.autoscaler.sdk import request_resources

    bundles = []
    for request, task_count in task_counts.items():
        # Older releases of Ray accept only integers, so one bundle of a group has the shared GPU.
        group_size = int(1 / request.gpu_count) if 0 < request.gpu_count < 1 else 1
        amounts = {"CPU": request.core_count, "memory": request.memory_bytes}
        bundle = {name: amount for name, amount in amounts.items() if amount}
        gpu_bundle = bundle | ({"GPU": math.ceil(request.gpu_count)} if request.gpu_count else {})
        bundles += [bundle if index % group_size else gpu_bundle for index in range(task_count)]
    request_resources(bundles=bundles)


if __name__ == "__main__":
    _run_watchdog(sys.argv[1])
