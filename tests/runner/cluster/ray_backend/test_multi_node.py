"""Sweeps on a real Ray cluster with several nodes on loopback."""

import json
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

import dmrun
from dmrun.runner.cluster.ray_backend.local_cluster import apply_local_ray_settings
from dmrun.runner.execution.retry_policy import MAX_ATTEMPTS
from tests.support.helpers import (
    count_completed_results,
    read_store_values,
    run_dmrun,
    start_dmrun,
    wait_until,
)
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.extended

TIMEOUT_SECONDS = 200
NODE_OPTIONS = {
    "node_ip_address": "127.0.0.1",
    "num_gpus": 0,
    "resources": {"TPU": 0},
    "object_store_memory": 100 * 2**20,
}
FAST_HEALTH_CHECK_CONFIG = {
    "health_check_period_ms": 500,
    "health_check_initial_delay_ms": 0,
    "health_check_failure_threshold": 3,
}
PLUGIN_SOURCE = """
import time
from pathlib import Path
import dmrun

def is_uploaded(X, y):
    return "runtime_resources" in dmrun.__file__ and "dmrun-code-" in __file__

def wait_for_file(X, y, release_path):
    Path(release_path + ".waiting").touch()
    while not Path(release_path).exists():
        time.sleep(0.05)
    return X[0, 0]
"""
SWEEP_TOML = """
classifiers = []
measures = ["blocking", "uploaded", "fisher_ratio"]
measure.uploaded.import = "runner:is_uploaded"
measure.blocking = { import = "runner:wait_for_file", settings.release_path = "RELEASE_PATH" }
experiment.file.datasets = ["data.csv"]
experiment.generated = { generator = "gaussian", repeats = 3 }
"""
# The cluster may use either version of the autoscaler, so the script queries both.
CORE_REQUEST_SCRIPT = """
import time
import ray
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

def count_requested_cores():
    state = get_cluster_resource_state(internal_kv_get_gcs_client())
    v2_core_count = sum(
        request.count
        for constraint in state.cluster_resource_constraints
        for request in constraint.resource_requests
    )
    return v2_core_count or len(eval(_internal_kv_get("autoscaler_resource_request") or "[]"))

ray.init({address!r}, log_to_driver=False)
while bool(count_requested_cores()) != {is_active}:
    time.sleep(0.1)
print(count_requested_cores())
"""
# The indirect import keeps the module out of the plugin's bundle, so only the job can supply it.
JOB_PLUGIN_SOURCE = """
import os

def read_value(X, y):
    return eval("__imp" "ort__")(os.environ["MODULE_NAME"]).VALUE
"""
JOB_SWEEP_TOML = """
classifiers = []
measures = ["job_value"]
measure.job_value.import = "plugins:read_value"
experiment.a.generator = "gaussian"
"""


@pytest.fixture(scope="module")
def cluster():
    """A Ray cluster whose head node has no cores."""
    with apply_local_ray_settings():
        from ray.cluster_utils import Cluster

        head_options = NODE_OPTIONS | {
            "num_cpus": 0,
            "include_dashboard": False,
            "_system_config": FAST_HEALTH_CHECK_CONFIG,
        }
        ray_cluster = Cluster(initialize_head=True, head_node_args=head_options)
        yield ray_cluster
        ray_cluster.shutdown()


def wait_for_core_request(cluster, *, is_active):
    """Wait until `is_active` tells whether cores are requested, and return the core count."""
    script = CORE_REQUEST_SCRIPT.format(address=cluster.address, is_active=is_active)
    command = [sys.executable, "-P", "-c", script]
    return int(subprocess.check_output(command, text=True, timeout=TIMEOUT_SECONDS))


def test_core_request_matches_work_and_is_cancelled_when_driver_is_killed(cluster, tmp_path):
    (tmp_path / "s.toml").write_text("repeats = 20000\nexperiment.a.generator = 'gaussian'")
    dry_run = run_dmrun("sweep", "s.toml", "--dry-run", "--format", "json", cwd=tmp_path)
    [experiment_row] = json.loads(dry_run.stdout)
    expected_core_count = experiment_row["rough_cpu_seconds"] / 60
    assert expected_core_count > 10

    driver = start_dmrun("sweep", "s.toml", "--address", cluster.address, cwd=tmp_path)
    try:
        core_count = wait_for_core_request(cluster, is_active=True)
        assert core_count == pytest.approx(expected_core_count, abs=1)
    finally:
        driver.kill()
        driver.communicate()
    assert wait_for_core_request(cluster, is_active=False) == 0


def test_sweep_tolerates_late_and_lost_nodes_without_shared_filesystem(cluster, tmp_path):
    release_path = tmp_path / "release"
    waiting_path = tmp_path / "release.waiting"

    def write_project():
        (tmp_path / "runner.py").write_text(PLUGIN_SOURCE)
        (tmp_path / "data.csv").write_text("x,y\n1,a\n2,a\n4,b\n6,b\n")
        (tmp_path / "s.toml").write_text(SWEEP_TOML.replace("RELEASE_PATH", str(release_path)))

    write_project()
    driver = start_dmrun("sweep", "s.toml", "--address", cluster.address, cwd=tmp_path)
    assert any("Waiting for a node" in line for line in iter(driver.stderr.readline, ""))
    for file_name in ("runner.py", "data.csv"):
        (tmp_path / file_name).unlink()

    # Each node is killed while the blocking unit is running.
    for _ in range(MAX_ATTEMPTS + 1):
        node = cluster.add_node(num_cpus=1, **NODE_OPTIONS)
        wait_until(waiting_path.exists)
        cluster.remove_node(node, allow_graceful=False)
        waiting_path.unlink()
    release_path.touch()
    cluster.add_node(num_cpus=1, **NODE_OPTIONS)
    _, stderr_text = driver.communicate(timeout=TIMEOUT_SECONDS)
    assert driver.returncode == 0, stderr_text
    assert count_completed_results(tmp_path / "results") == 13
    store = dmrun.open_store(tmp_path / "results")
    assert list(store.sql("FROM measures WHERE measure = 'uploaded'").value) == [1] * 4

    write_project()
    run_shared_sweep("s.toml", "--store", "local", cwd=tmp_path)
    cluster_values = read_store_values(tmp_path / "results").query("name != 'uploaded'")
    local_values = read_store_values(tmp_path / "local").query("name != 'uploaded'")
    pd.testing.assert_frame_equal(cluster_values, local_values, check_exact=True)


def test_runtime_environment_of_submitted_job_is_preserved(cluster, tmp_path):
    cluster.add_node(num_cpus=1, **NODE_OPTIONS)
    archive_path = tmp_path / "job_module.zip"
    with zipfile.ZipFile(archive_path, "w") as archive:
        archive.writestr("top/job_module/__init__.py", "VALUE = 5")
    (tmp_path / "plugins.py").write_text(JOB_PLUGIN_SOURCE)
    (tmp_path / "s.toml").write_text(JOB_SWEEP_TOML)
    runtime_env = {
        "py_modules": [archive_path.as_uri()],
        "env_vars": {"OMP_NUM_THREADS": "8", "MODULE_NAME": "job_module"},
    }
    job_config = json.dumps({"runtime_env": runtime_env, "metadata": {}})
    env = {"RAY_JOB_CONFIG_JSON_ENV_VAR": job_config}
    run_dmrun("sweep", "s.toml", "--address", cluster.address, cwd=tmp_path, env=env)
    assert list(dmrun.open_store(tmp_path / "results").sql("FROM measures").value) == [5]


def test_ray_version_mismatch_is_reported_with_hint(cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import ray\nray.__version__ = '2.0.0'")
    arguments = ("sweep", "quick", "--address", cluster.address)
    env = {"PYTHONPATH": str(tmp_path)}
    process = run_dmrun(*arguments, cwd=tmp_path, env=env, expected_returncode=2)
    assert "Install the cluster's versions" in process.stderr
