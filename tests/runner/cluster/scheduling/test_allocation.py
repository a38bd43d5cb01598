"""The allocation of cores, GPUs and memory, on a simulated cluster with a virtual clock."""

import random

import pytest

from dmrun.runner.execution.retry_policy import FailureCause
from tests.support.fake_executor import GIB, NODE_MEMORY_BYTES, FakeExecutor
from tests.support.simulated_dispatch import build_request_plan, simulate_dispatch


def list_tasks(executor, classifier_name):
    return [task for task in executor.submitted_tasks if task.result_keys[0][2] == classifier_name]


def list_node_requests(task):
    """Return the requests on the node of `task`, just after its submission."""
    return [task.options.request, *task.concurrent_requests.get(task.node_id, [])]


def count_cluster_cores(task):
    requests = [request for values in task.concurrent_requests.values() for request in values]
    return sum(request.core_count for request in [task.options.request, *requests])


def vary_duration(executor, node_id, result_keys):
    """Return task durations that rarely free several cores at once."""
    return 2 + len(executor.submitted_tasks) * 0.37 % 2


@pytest.mark.parametrize(
    ("num_gpus", "expected_task_count"), [(2, 1), (1, 2), (0.6, 2), (0.4, 4), (0.25, 8)]
)
def test_gpu_tasks_fill_gpus_and_cpu_tasks_fill_other_cores(
    num_gpus, expected_task_count, tmp_path
):
    plan = build_request_plan(tmp_path, f"classifier.svm.num_gpus = {num_gpus}")
    executor = FakeExecutor({"cpu": 2}).add_node("gpu", 10, gpu_count=2)
    simulate_dispatch(plan, executor)
    gpu_tasks = list_tasks(executor, "svm")
    assert {task.node_id for task in gpu_tasks} == {"gpu"}
    assert {key[2] for task in gpu_tasks for key in task.result_keys} == {"svm"}
    loads = [list_node_requests(task) for task in executor.submitted_tasks]
    gpu_task_counts = [sum(request.gpu_count > 0 for request in load) for load in loads]
    assert max(gpu_task_counts) == expected_task_count
    assert (expected_task_count, 10) in zip(gpu_task_counts, map(len, loads))


@pytest.mark.parametrize("keys", ["num_cpus = 4", "memory_gb = 64"])
def test_large_request_does_not_starve_behind_small_tasks(keys, tmp_path):
    # The GPU tasks delay the large ones, so small tasks are running when these get priority.
    tables = f"classifier.knn.num_gpus = 1\nclassifier.svm = {{ {keys} }}"
    executor = FakeExecutor({}, vary_duration).add_node("a", 4, gpu_count=1)
    simulate_dispatch(build_request_plan(tmp_path, tables, repeat_count=300), executor)
    first_large_time = list_tasks(executor, "svm")[0].submit_time
    assert 0 < first_large_time - list_tasks(executor, "knn")[-1].submit_time < 8
    small_tasks = list_tasks(executor, "nb")
    assert small_tasks[0].submit_time < first_large_time < small_tasks[-1].submit_time


def test_large_request_does_not_starve_under_max_core_count(tmp_path):
    def update_cluster(executor):
        if executor.now > 5:
            executor.add_node("gpu", 4, gpu_count=1)

    plan = build_request_plan(tmp_path, "classifier.svm = { num_cpus = 3, num_gpus = 1 }", 100)
    executor = FakeExecutor({"cpu": 8}, vary_duration, update_cluster)
    executor.is_launching = True
    simulate_dispatch(plan, executor, max_core_count=4)
    assert executor.submitted_tasks[0].node_id == "cpu"
    assert list_tasks(executor, "svm")[0].submit_time < 12
    assert max(map(count_cluster_cores, executor.submitted_tasks)) == 4


def test_memory_request_is_reserved_and_replaces_estimate(tmp_path):
    executor = FakeExecutor({"a": 8})
    simulate_dispatch(build_request_plan(tmp_path, "classifier.svm.memory_gb = 30"), executor)
    assert {task.options.memory_bytes for task in list_tasks(executor, "svm")} == {30 * GIB}
    loads = [list_node_requests(task) for task in executor.submitted_tasks]
    assert max(sum(request.memory_bytes for request in load) for load in loads) == 60 * GIB
    assert max(map(len, loads)) == 8


def test_throttled_node_still_runs_task_that_needs_all_its_cores(tmp_path):
    def inject_fault(executor, node_id, result_keys):
        return FailureCause.MEMORY_PRESSURE if len(executor.submitted_tasks) == 1 else None

    executor = FakeExecutor({"a": 4}, inject_fault)
    simulate_dispatch(build_request_plan(tmp_path, "classifier.svm.num_cpus = 4"), executor)
    first_task, second_task, *_ = executor.submitted_tasks
    assert first_task.options.request.core_count == 4
    assert second_task.result_keys == first_task.result_keys


@pytest.mark.parametrize("seed", range(4))
def test_no_node_is_overcommitted_under_random_faults(seed, tmp_path):
    rng = random.Random(seed)
    faults = [FailureCause.WORKER_DIED, FailureCause.MEMORY_PRESSURE, 60, *[None] * 12]
    tables = """classifier.svm = { num_cpus = 2, num_gpus = 0.5, memory_gb = 20 }
                classifier.knn = { num_cpus = 3, memory_gb = 40 }"""
    executor = FakeExecutor({"a": 3, "b": 1}, lambda *_: rng.choice(faults))
    executor.add_node("c", 8, gpu_count=1)
    outcome = simulate_dispatch(build_request_plan(tmp_path, tables), executor, max_core_count=9)
    assert outcome.success_count == 120
    for task in executor.submitted_tasks:
        info = executor.nodes[task.node_id]
        requests = list_node_requests(task)
        assert sum(request.core_count for request in requests) <= info.core_count
        assert sum(request.gpu_count for request in requests) <= info.gpu_count
        assert sum(request.memory_bytes for request in requests) <= NODE_MEMORY_BYTES
        assert count_cluster_cores(task) <= 9
