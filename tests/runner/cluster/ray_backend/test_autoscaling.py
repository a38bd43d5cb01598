"""The bundles that are requested from Ray's autoscaler, and its reports of pending nodes."""

import json
from unittest import mock

import pytest

from dmrun.runner.cluster.ray_backend import autoscaling
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest

pytestmark = pytest.mark.slow


@mock.patch.object(autoscaling, "_start_watchdog")
@mock.patch("ray.autoscaler.sdk.request_resources")
def test_each_task_is_requested_as_bundle_once_cluster_is_too_small(request_resources, _):
    task_counts = {ResourceRequest(0.5, core_count=2, memory_bytes=100): 3, DEFAULT_REQUEST: 1}
    request = autoscaling.AutoscalerRequest()
    request.update_task_counts(task_counts, slot_counts=task_counts)
    request_resources.assert_not_called()

    request.update_task_counts(task_counts, slot_counts=dict.fromkeys(task_counts, 1))
    bundle = {"CPU": 2, "memory": 100}
    expected_bundles = [bundle | {"GPU": 1}, bundle, bundle | {"GPU": 1}, {"CPU": 1}]
    request_resources.assert_called_once_with(bundles=expected_bundles)
    request.cancel_request()
    request_resources.assert_called_with(bundles=[])


@pytest.mark.parametrize(
    ("v2_fields", "v1_report", "is_launching"),
    [
        ({}, {"pending_launches": {"gpu": 0}, "pending_nodes": []}, False),
        ({}, {"pending_launches": {"gpu": 1}}, True),
        ({}, {"pending_nodes": [["127.0.0.1", "gpu", "setting-up"]]}, True),
        ({"pending_launches": [mock.sentinel.launch]}, {}, True),
        ({"pending_nodes": [mock.sentinel.node]}, {}, True),
    ],
)
def test_launch_is_detected_in_either_autoscaler_version(v2_fields, v1_report, is_launching):
    from ray.autoscaler.v2.schema import ClusterStatus

    v1_status = json.dumps({"autoscaler_report": v1_report}).encode()
    with (
        mock.patch("ray.get_runtime_context"),
        mock.patch(
            "ray.autoscaler.v2.sdk.get_cluster_status", lambda _: ClusterStatus(**v2_fields)
        ),
        mock.patch("ray.experimental.internal_kv._internal_kv_get", lambda _: v1_status),
    ):
        assert autoscaling.is_autoscaler_launching_nodes() is is_launching
