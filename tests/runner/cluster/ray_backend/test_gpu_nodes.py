"""Resource requests on real Ray nodes that declare logical GPUs."""

import json
import os
import signal
from unittest import mock

import pandas as pd
import pytest

import dmrun
from dmrun.runner.cluster.ray_backend.local_cluster import apply_local_ray_settings
from tests.support.helpers import (
    COMMAND_TIMEOUT_SECONDS,
    read_store_values,
    start_dmrun,
    wait_until,
)
from tests.support.in_process_sweep import run_in_process_sweep

pytestmark = pytest.mark.extended

NODE_OPTIONS = {
    "node_ip_address": "127.0.0.1",
    "resources": {"TPU": 0},
    "object_store_memory": 100 * 2**20,
}
GPU_IDS = ("5", "7")
# In a worker, each fit records its process, and then blocks until the file "release" exists.
PLUGIN_SOURCE = """
import json, os, time
from pathlib import Path
from sklearn.naive_bayes import GaussianNB

class Recording(GaussianNB):
    def __init__(self, name="", directory=""):
        super().__init__()
        self.name = name
        self.directory = directory

    def fit(self, X, y):
        if "NODE_NAME" in os.environ:
            self.record_event("start")
            while not Path(self.directory, "release").exists():
                time.sleep(0.05)
            self.record_event("end")
        return super().fit(X, y)

    def record_event(self, event):
        record = {
            "event": event,
            "name": self.name,
            "node": os.environ["NODE_NAME"],
            "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
            "threads": int(os.environ["OPENBLAS_NUM_THREADS"]),
            "joblib_limit": int(os.environ["LOKY_MAX_CPU_COUNT"]),
            "pid": os.getpid(),
            "worker_pid": os.getppid(),
        }
        with open(Path(self.directory, "events"), "a") as file:
            file.write(json.dumps(record) + "\\n")
"""
SWEEP_TOML = """
classifiers = ["gpu", "cpu"]
measures = []
folds = 2
experiment.a = { generator = "gaussian", repeats = 2 }

[classifier.gpu]
import = "models:Recording"
settings = { name = "gpu", directory = "DIRECTORY" }
num_gpus = 1
num_cpus = 2

[classifier.cpu]
import = "models:Recording"
settings = { name = "cpu", directory = "DIRECTORY" }
"""


@pytest.fixture
def cluster():
    """A node with 1 core, and a node with 5 cores and 2 GPUs."""
    with apply_local_ray_settings():
        from ray.cluster_utils import Cluster

        with mock.patch.dict(os.environ, NODE_NAME="cpu_node", CUDA_VISIBLE_DEVICES="9"):
            head_options = NODE_OPTIONS | {"num_cpus": 1, "num_gpus": 0, "include_dashboard": False}
            ray_cluster = Cluster(initialize_head=True, head_node_args=head_options)
        try:
            gpu_list = ",".join(GPU_IDS)
            with mock.patch.dict(os.environ, NODE_NAME="gpu_node", CUDA_VISIBLE_DEVICES=gpu_list):
                ray_cluster.add_node(num_cpus=5, num_gpus=len(GPU_IDS), **NODE_OPTIONS)
            yield ray_cluster
        finally:
            ray_cluster.shutdown()


def read_events(directory):
    path = directory / "events"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return pd.DataFrame(map(json.loads, lines))


def test_gpu_tasks_use_only_their_gpus_and_survive_killed_worker(cluster, tmp_path):
    (tmp_path / "models.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "s.toml").write_text(SWEEP_TOML.replace("DIRECTORY", str(tmp_path)))
    driver = start_dmrun("sweep", "s.toml", "--address", cluster.address, cwd=tmp_path)
    try:
        wait_until(lambda: len(read_events(tmp_path)) >= 4 or driver.poll() is not None)
        blocked_fits = read_events(tmp_path).sort_values(["gpus", "node"])
        assert blocked_fits[["name", "node", "gpus"]].values.tolist() == [
            ["cpu", "cpu_node", ""],
            ["cpu", "gpu_node", ""],
            ["gpu", "gpu_node", "5"],
            ["gpu", "gpu_node", "7"],
        ]
        killed_fit = blocked_fits.iloc[-1]
        os.kill(killed_fit.worker_pid, signal.SIGKILL)
        wait_until(lambda: len(read_events(tmp_path)) > 4)
        (tmp_path / "release").touch()
        _, stderr_text = driver.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
    finally:
        if driver.poll() is None:
            driver.kill()
    assert driver.returncode == 0, stderr_text

    events = read_events(tmp_path).query("pid != @killed_fit.pid")
    cpu_events = events.query("name == 'cpu'")
    gpu_events = events.query("name == 'gpu'")
    assert set(cpu_events.gpus) == {""}
    assert set(gpu_events.gpus) == set(GPU_IDS)
    assert set(gpu_events.node) == {"gpu_node"}
    assert set(cpu_events.threads) == set(cpu_events.joblib_limit) == {1}
    assert set(gpu_events.threads) == set(gpu_events.joblib_limit) == {2}
    fit_counts = gpu_events.event.map({"start": 1, "end": -1}).groupby(gpu_events.gpus).cumsum()
    assert fit_counts.max() == 1

    run_in_process_sweep(tmp_path / "s.toml", tmp_path / "local")
    cluster_values = read_store_values(tmp_path / "results")
    assert len(cluster_values) == 4
    assert dmrun.open_store(tmp_path / "results").sql("FROM failures").empty
    local_values = read_store_values(tmp_path / "local")
    pd.testing.assert_frame_equal(cluster_values, local_values, check_exact=True)
