"""Memory use of sweeps on real Ray."""

import numpy as np
import pandas as pd
import psutil
import pytest

import dmrun
from tests.support.memory_pressure import run_sweep_under_pressure
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.slow

GIB = 2**30
INODE_PLUGIN_SOURCE = """
from pathlib import Path

def get_mapped_inode(X, y):
    mappings = Path("/proc/self/maps").read_text().splitlines()
    [inode] = {mapping.split()[4] for mapping in mappings if "/dmrun-" in mapping}
    return int(inode)
"""
INODE_SWEEP_TOML = """
classifiers = []
measures = ["fisher_ratio", "inode"]
keep_rows = false
repeats = 4
measure.inode.import = "plugins:get_mapped_inode"
experiment.a.datasets = ["large.parquet"]
"""


@pytest.mark.extended
def test_oversized_unit_fails_without_affecting_other_units(tmp_path, monkeypatch):
    memory = psutil.virtual_memory()
    # Lower Ray's threshold, so that the test allocates little. Over half of the usable memory must
    # stay free while dmrun and the other tests are running.
    usable_bytes = 2 * (memory.total - memory.available) + 5 * GIB
    if usable_bytes > 0.8 * memory.total:
        pytest.skip("too little memory is free")
    monkeypatch.setenv("RAY_memory_usage_threshold", str(usable_bytes / memory.total))
    outcome = run_sweep_under_pressure(tmp_path, repeat_count=4, include_oversized_unit=True)
    assert list(outcome.failure_reasons) == ["unbounded"]
    assert "memory" in outcome.failure_reasons["unbounded"]
    assert outcome.completed_result_count == 8


@pytest.mark.skipif(not psutil.LINUX, reason="the plugin reads /proc")
def test_worker_processes_map_one_copy_of_large_dataset(tmp_path):
    dataset_path = tmp_path / "large.parquet"
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 30))).add_prefix("x")
    frame.assign(label=frame.x0 > 0).to_parquet(dataset_path)
    (tmp_path / "plugins.py").write_text(INODE_PLUGIN_SOURCE)
    (tmp_path / "s.toml").write_text(INODE_SWEEP_TOML)
    run_shared_sweep("s.toml", "--jobs", 2, cwd=tmp_path)
    measures = dmrun.open_store(tmp_path / "results").sql("FROM measures_wide")
    assert len(measures) == 4
    assert measures.inode.nunique() == 1
    expected_value = dmrun.measure(dataset_path, only="fisher_ratio").value[0]
    assert set(measures.fisher_ratio) == {expected_value}
