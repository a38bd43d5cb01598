"""The dispatcher's decisions, on a simulated cluster with a virtual clock."""

import logging
import random

import pytest

from dmrun import InputError
from dmrun.runner.cluster.scheduling.node_state import NodeInfo
from dmrun.runner.execution.retry_policy import FailureCause
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.fake_executor import (
    DEFAULT_FREE_BYTES,
    FAILING_UNIT,
    GIB,
    NODE_MEMORY_BYTES,
    UNIT_SECONDS,
    FakeExecutor,
)
from tests.support.simulated_dispatch import simulate_dispatch

SWEEP_TOML = """
classifiers = ["nb", "knn"]
measures = ["n_samples"]
experiment.a = { generator = "gaussian", grid.sd = [1, 2], repeats = 40 }
"""
TOTAL_RESULT_COUNT = 240


@pytest.fixture
def simulate_sweep(tmp_path):
    """Return a function that runs `SWEEP_TOML`, and checks that each result is stored once."""
    sweep_path = tmp_path / "s.toml"
    sweep_path.write_text(SWEEP_TOML)
    plan = build_plan(sweep_path, NoticeCollector())

    def run_dispatcher(executor, max_core_count=None):
        outcome = simulate_dispatch(plan, executor, max_core_count)
        assert outcome.success_count + len(outcome.failure_reasons) == TOTAL_RESULT_COUNT
        outcome.node_notices = [
            (notice.code, notice.params["address"]) for notice in outcome.notices
        ]
        return outcome

    return run_dispatcher


def build_unit_fault(fault):
    """Return an ``inject_fault`` function that applies `fault` to each task with `FAILING_UNIT`."""
    return lambda executor, node_id, result_keys: fault if FAILING_UNIT in result_keys else None


def inject_setup_failure(executor, node_id, result_keys):
    """Fail every task on the node ``broken``, and the first tasks on any other node."""
    return FailureCause.SETUP_FAILED if node_id == "broken" or executor.now < 1.5 else None


@pytest.mark.parametrize("failure_time", [0, 1.3, 10, 25, 29, 30.5])
def test_unresponsive_node_does_not_block_healthy_node(failure_time, simulate_sweep):
    def update_cluster(executor):
        if executor.now > failure_time:
            executor.unresponsive_node_ids.add("b")

    executor = FakeExecutor({"a": 2, "b": 2}, update_cluster=update_cluster)
    assert simulate_sweep(executor).success_count == TOTAL_RESULT_COUNT
    assert 0 < executor.max_idle_seconds["a"] < 8


def test_recovered_node_receives_tasks_again(simulate_sweep):
    def update_cluster(executor):
        executor.unresponsive_node_ids = {"b"} if 5 < executor.now < 20 else set()

    executor = FakeExecutor({"a": 1, "b": 1}, update_cluster=update_cluster)
    outcome = simulate_sweep(executor)
    tasks = executor.submitted_tasks
    assert {task.node_id for task in tasks if 5.2 < task.submit_time < 20} == {"a"}
    assert {task.node_id for task in tasks if task.submit_time > 21} == {"a", "b"}
    assert outcome.node_notices == [(NoticeCode.NODE_UNRESPONSIVE, "b")]


def test_straggler_on_responsive_node_is_copied_to_another_node(simulate_sweep):
    def inject_fault(executor, node_id, result_keys):
        return 10**6 if node_id == "b" else None

    executor = FakeExecutor({"a": 2, "b": 2}, inject_fault)
    assert simulate_sweep(executor).success_count == TOTAL_RESULT_COUNT
    assert executor.now < 120


def test_straggler_is_not_copied_to_its_current_node(simulate_sweep):
    executor = FakeExecutor({"a": 2}, build_unit_fault(500))
    simulate_sweep(executor)
    assert sum(FAILING_UNIT in task.result_keys for task in executor.submitted_tasks) == 1


@pytest.mark.parametrize(
    "cause",
    [
        FailureCause.PROCESS_KILLED,
        FailureCause.MEMORY_PRESSURE,
        FailureCause.WORKER_DIED,
        FailureCause.NODE_LOST,
    ],
)
def test_faulty_unit_fails_after_three_isolated_attempts(cause, simulate_sweep):
    executor = FakeExecutor({"a": 4}, build_unit_fault(cause))
    outcome = simulate_sweep(executor)
    assert outcome.failure_reasons == [f"{cause.value} in each of 3 attempts"]
    submitted_keys = {key for task in executor.submitted_tasks for key in task.result_keys}
    assert submitted_keys - outcome.stored_keys == {FAILING_UNIT}

    faulty_tasks = [task for task in executor.submitted_tasks if FAILING_UNIT in task.result_keys]
    assert len(faulty_tasks) < 14
    assert executor.submitted_tasks[-3:] == faulty_tasks[-3:]
    for task in faulty_tasks[-3:]:
        assert task.result_keys == [FAILING_UNIT]
        assert task.concurrent_task_count == 0


def test_dead_node_that_is_still_listed_consumes_no_attempts(simulate_sweep):
    def update_cluster(executor):
        # Fail near the end, so that the few remaining retries precede the next heartbeat request.
        if executor.completed_result_count > TOTAL_RESULT_COUNT - 3:
            for call in executor.pending_calls.values():
                if call.node_id == "a":
                    call.completion_time = min(call.completion_time, executor.now)
                    call.outcome = FailureCause.NODE_LOST
        if executor.now > 200:
            executor.nodes = {"b": NodeInfo("b", 2, NODE_MEMORY_BYTES)}

    executor = FakeExecutor({"a": 2}, update_cluster=update_cluster)
    assert simulate_sweep(executor).success_count == TOTAL_RESULT_COUNT
    assert executor.submitted_tasks[-1].node_id == "b"


def test_unit_that_kills_its_node_fails_after_bounded_node_losses(simulate_sweep):
    def inject_fault(executor, node_id, result_keys):
        if FAILING_UNIT in result_keys:
            executor.replace_node(node_id)

    executor = FakeExecutor({"a": 2, "b": 2}, inject_fault)
    outcome = simulate_sweep(executor)
    assert outcome.failure_reasons == [f"{FailureCause.NODE_LOST.value} in each of 3 attempts"]
    lost_node_count = sum(node_id.count("'") for node_id in executor.nodes)
    assert lost_node_count <= 8


@pytest.mark.parametrize(
    "free_bytes", [-GIB, GIB, DEFAULT_FREE_BYTES], ids=["exhausted", "low", "unreported"]
)
def test_external_memory_pressure_throttles_node_and_fails_no_unit(free_bytes, simulate_sweep):
    def is_under_pressure(executor):
        return 5 < executor.now < 125

    def update_cluster(executor):
        executor.free_bytes["a"] = free_bytes if is_under_pressure(executor) else DEFAULT_FREE_BYTES

    def inject_fault(executor, node_id, result_keys):
        return FailureCause.MEMORY_PRESSURE if is_under_pressure(executor) else None

    executor = FakeExecutor({"a": 8}, inject_fault, update_cluster)
    assert simulate_sweep(executor).success_count == TOTAL_RESULT_COUNT
    throttled_tasks = [task for task in executor.submitted_tasks if 30 < task.submit_time < 125]
    assert len(throttled_tasks) < 10
    assert bool(throttled_tasks) == (free_bytes > 0)
    assert all(task.concurrent_task_count == 0 for task in throttled_tasks)
    later_tasks = [task for task in executor.submitted_tasks if task.submit_time > 125]
    assert max(task.concurrent_task_count for task in later_tasks) == 7


def test_setup_failure_is_retried_and_excludes_only_persistently_failing_node(simulate_sweep):
    outcome = simulate_sweep(FakeExecutor({"a": 2, "broken": 2}, inject_setup_failure))
    assert outcome.success_count == TOTAL_RESULT_COUNT
    assert outcome.node_notices == [(NoticeCode.NODE_EXCLUDED, "broken")]


def test_node_with_different_source_digest_is_excluded(simulate_sweep):
    executor = FakeExecutor({"a": 1, "outdated": 1})
    executor.source_digests["outdated"] = "different"
    assert simulate_sweep(executor).node_notices == [(NoticeCode.NODE_EXCLUDED, "outdated")]
    assert {task.node_id for task in executor.submitted_tasks} == {"a"}


def test_dispatcher_raises_when_every_node_is_excluded(simulate_sweep):
    executor = FakeExecutor({"outdated": 1})
    executor.source_digests["outdated"] = "different"
    with pytest.raises(InputError, match=r"no node can run dmrun.*outdated.*source code"):
        simulate_sweep(executor)


def test_max_core_count_limits_concurrency_and_core_request(simulate_sweep):
    executor = FakeExecutor({"a": 8})
    simulate_sweep(executor, max_core_count=1)
    assert {task.concurrent_task_count for task in executor.submitted_tasks} == {0}
    assert max(executor.requested_core_counts) == 1


def test_core_request_decreases_with_remaining_work(simulate_sweep):
    executor = FakeExecutor({"a": 1})
    simulate_sweep(executor)
    initial_core_count = round(TOTAL_RESULT_COUNT * UNIT_SECONDS / 60)
    assert executor.requested_core_counts[0] == initial_core_count
    assert executor.requested_core_counts[-1] < initial_core_count


def test_scheduler_logs_decisions_below_warning_level(simulate_sweep, caplog):
    with caplog.at_level(logging.DEBUG, logger="dmrun.runner.cluster"):
        simulate_sweep(FakeExecutor({"a": 2, "broken": 2}, inject_setup_failure))
    assert {record.levelno for record in caplog.records} == {logging.DEBUG, logging.INFO}
    for decision in ("dispatched", "RETRY", "backoff", "excluded"):
        assert decision in caplog.text


@pytest.mark.parametrize("seed", range(12))
def test_every_result_is_stored_once_under_random_faults(seed, simulate_sweep):
    rng = random.Random(seed)
    faults = [FailureCause.WORKER_DIED, FailureCause.MEMORY_PRESSURE, 60, *[None] * 25]

    def update_cluster(executor):
        node_id = rng.choice(sorted(executor.nodes))
        uniform_draw = rng.random()
        if uniform_draw < 0.02:
            executor.unresponsive_node_ids ^= {node_id}
        elif uniform_draw < 0.025:
            executor.replace_node(node_id)
        elif uniform_draw < 0.04:
            free_bytes = rng.choice([-GIB, DEFAULT_FREE_BYTES, DEFAULT_FREE_BYTES])
            executor.free_bytes[node_id] = free_bytes

    executor = FakeExecutor({"a": 2, "b": 3, "c": 1}, lambda *_: rng.choice(faults), update_cluster)
    assert simulate_sweep(executor).success_count == TOTAL_RESULT_COUNT
