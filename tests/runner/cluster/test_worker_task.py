"""The transfer of large datasets to a worker's child process."""

import os
import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from dmrun.datasets.dataset import Dataset
from dmrun.runner.cluster import worker_task
from dmrun.runner.cluster.ray_backend import executor
from dmrun.runner.execution.shared_memory import MemoryMappedPayload
from dmrun.runner.jobs.execution_options import ResourceRequest
from dmrun.runner.jobs.repeat_ids import RepeatIds

X = np.random.default_rng(0).normal(size=(20, 3))


def test_equal_datasets_in_different_memory_orders_arrive_intact(monkeypatch, tmp_path):
    datasets = [Dataset.from_arrays("", X.copy(order), np.arange(20) % 2) for order in "CF"]
    assert datasets[0].fingerprint == datasets[1].fingerprint
    configs = [
        SimpleNamespace(
            source=SimpleNamespace(data=dataset, transforms=None),
            repeat_ids=RepeatIds(dataset.fingerprint, 0, is_generated=False),
        )
        for dataset in datasets
    ]
    unit_group = SimpleNamespace(pickled_units=pickle.dumps(()))
    chunks = [
        SimpleNamespace(dataset_config_index=index, repeat_indices=[0], unit_group=unit_group)
        for index in range(2)
    ]
    monkeypatch.setattr(executor, "ray", mock.Mock(put=lambda dataset: dataset))
    monkeypatch.setattr(executor, "AutoscalerRequest", mock.Mock())
    ray_executor = executor.RayExecutor(SimpleNamespace(dataset_configs=configs), tmp_path)
    payloads, arguments = ray_executor._build_payloads(SimpleNamespace(chunks=chunks))

    received_values = []

    def run_job(job):
        received_values.append(pickle.loads(pickle.dumps(job.source)).values)
        return []

    monkeypatch.setattr(worker_task, "MEMORY_MAP_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(worker_task, "_get_worker_process", lambda: mock.Mock(run_job=run_job))
    options = worker_task.TaskOptions("run", 60, 0, tmp_path)
    list(worker_task._compute_records(options, payloads, arguments))
    assert any(tmp_path.iterdir())
    np.testing.assert_array_equal(received_values, [X, X])


@pytest.mark.parametrize("size", [0, 100])
def test_truncated_shared_file_is_written_again(size, tmp_path):
    payload = MemoryMappedPayload(X, tmp_path / "data")
    pickle.dumps(payload)
    os.truncate(tmp_path / "data", size)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(payload)), X)


@pytest.mark.parametrize(
    ("task_request", "expected_gpus", "expected_thread_count", "is_killed"),
    [
        (ResourceRequest(core_count=4), "", "1", False),
        (ResourceRequest(core_count=4, native_thread_count=4), "", "4", False),
        (ResourceRequest(gpu_count=0.5, core_count=4), "3", "1", True),
    ],
)
def test_child_process_gets_only_requested_resources(
    task_request, expected_gpus, expected_thread_count, is_killed, monkeypatch, tmp_path
):
    worker = mock.Mock(**{"run_job.return_value": [], "get_resident_bytes.return_value": 0})
    monkeypatch.setattr(worker_task, "_get_worker_process", lambda: worker)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    repeat_ids = RepeatIds("0", 0, is_generated=True)
    payload = worker_task.ChunkPayload(repeat_ids, None, None, [0], pickle.dumps(()))
    worker_task.run_batch(worker_task.TaskOptions("run", 60, 0, tmp_path, task_request), [payload])
    [variables] = worker.set_environment.call_args.args
    assert variables.pop("CUDA_VISIBLE_DEVICES") == expected_gpus
    assert set(variables.values()) == {expected_thread_count}
    assert worker.run_job.call_args.args[0].thread_count == 4
    assert worker.kill.called == is_killed
