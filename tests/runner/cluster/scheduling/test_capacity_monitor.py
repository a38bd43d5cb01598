"""Requests that no node meets, on a simulated cluster with a virtual clock."""

import pytest

from dmrun import InputError
from dmrun.runner.cluster.scheduling.capacity_monitor import (
    LAUNCH_TIMEOUT_SECONDS,
    REPLACEMENT_TIMEOUT_SECONDS,
)
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest
from dmrun.utils.notices import NoticeCode
from tests.support.fake_executor import FakeExecutor
from tests.support.simulated_dispatch import build_request_plan, simulate_dispatch

GPU_REQUEST = ResourceRequest(gpu_count=1)


@pytest.fixture
def gpu_plan(tmp_path):
    return build_request_plan(tmp_path, "classifier.svm.num_gpus = 1")


@pytest.mark.parametrize(
    ("keys", "expected_pattern"),
    [
        ("num_gpus = 2", r"'svm' requests .*num_gpus = 2, .* gpu, has 2 CPUs, 1 GPU and 64 GB"),
        ("num_cpus = 16", r"'svm' requests num_cpus = 16, .* cpu, has 8 CPUs, 0 GPUs"),
        ("num_cpus = 4, num_gpus = 1", r"num_cpus = 4, num_gpus = 1, .* gpu, has 2 CPUs"),
        ("memory_gb = 64.5", r"memory_gb = 64.5, .* 64 GB"),
    ],
)
def test_unmet_request_fails_before_any_task_starts(keys, expected_pattern, tmp_path):
    executor = FakeExecutor({"cpu": 8}).add_node("gpu", 2, gpu_count=1)
    with pytest.raises(InputError, match=expected_pattern):
        simulate_dispatch(build_request_plan(tmp_path, f"classifier.svm = {{ {keys} }}"), executor)
    assert not executor.submitted_tasks
    assert executor.now < LAUNCH_TIMEOUT_SECONDS + 3


def test_local_machine_rejects_request_without_waiting(gpu_plan):
    executor = FakeExecutor({"a": 2})
    executor.is_local = True
    with pytest.raises(InputError, match=r"'svm' requests .* this machine has 2 CPUs, 0 GPUs"):
        simulate_dispatch(gpu_plan, executor)
    assert executor.now < 2


def test_local_machine_rejects_request_of_fallback(tmp_path):
    tables = 'classifier.svm.fallback = "mlp"\nclassifier.mlp.num_gpus = 1'
    executor = FakeExecutor({"a": 2})
    executor.is_local = True
    with pytest.raises(InputError, match="'mlp' requests"):
        simulate_dispatch(build_request_plan(tmp_path, tables), executor)
    assert not executor.submitted_tasks


def test_request_above_max_core_count_is_rejected(tmp_path):
    plan = build_request_plan(tmp_path, "classifier.svm.num_cpus = 4")
    with pytest.raises(InputError, match=r"'svm' requests num_cpus = 4, which exceeds .*jobs.3"):
        simulate_dispatch(plan, FakeExecutor({"a": 8}), max_core_count=3)


def test_sweep_waits_while_autoscaler_launches_node(gpu_plan):
    def update_cluster(executor):
        executor.is_launching = 6 < executor.now < 100
        if executor.now > 100:
            executor.add_node("gpu", 2, gpu_count=1)

    executor = FakeExecutor({"cpu": 2}, update_cluster=update_cluster)
    [notice] = simulate_dispatch(gpu_plan, executor).notices
    assert notice.code == NoticeCode.WAITING_FOR_RESOURCES
    assert notice.params["classifiers"] == ["svm"]
    assert executor.requested_task_counts[0] == {GPU_REQUEST: 1, DEFAULT_REQUEST: 1}
    assert 6 < executor.submitted_tasks[0].submit_time < 9


def test_sweep_waits_for_first_node_of_cluster(gpu_plan):
    def update_cluster(executor):
        if executor.now > 3 * LAUNCH_TIMEOUT_SECONDS:
            executor.add_node("gpu", 2, gpu_count=1)

    executor = FakeExecutor({}, update_cluster=update_cluster)
    assert simulate_dispatch(gpu_plan, executor).success_count == 120


def test_replacement_of_only_suitable_node_resumes_work(gpu_plan):
    def update_cluster(executor):
        if executor.now > 5:
            executor.nodes.pop("gpu", None)
        if executor.now > 100:
            executor.add_node("replacement", 2, gpu_count=1)

    executor = FakeExecutor({"cpu": 2}, update_cluster=update_cluster).add_node("gpu", 2, 1)
    assert simulate_dispatch(gpu_plan, executor).success_count == 120


def test_loss_of_only_suitable_node_fails_after_other_work_is_done(gpu_plan):
    def update_cluster(executor):
        if executor.now > 2:
            executor.nodes.pop("gpu", None)

    executor = FakeExecutor({"cpu": 2}, update_cluster=update_cluster).add_node("gpu", 2, 1)
    with pytest.raises(InputError, match=r"'svm' requests .* was lost"):
        simulate_dispatch(gpu_plan, executor)
    assert executor.completed_result_count == 80
    assert executor.now == pytest.approx(REPLACEMENT_TIMEOUT_SECONDS, abs=6)
