"""Recomputation after the plan of a stored sweep changes."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dmrun
from tests.support.helpers import read_store_values
from tests.support.shared_ray import run_shared_sweep

FORMAT_1_STORE = Path(__file__).parents[2] / "fixtures" / "store_format_1" / "store"


@pytest.mark.slow
def test_format_1_store_merges_and_recomputes_only_changed_results(cli, tmp_path):
    store_directory = shutil.copytree(FORMAT_1_STORE, tmp_path / "old")
    original_values = read_store_values(store_directory)
    [sweep_name] = dmrun.open_store(store_directory).sql("FROM sweeps").sweep
    cli("merge", "old")
    pd.testing.assert_frame_equal(read_store_values(tmp_path / "results"), original_values)
    assert json.loads((store_directory / "store.json").read_text())["format"] == 1

    # A second sweep does not modify the results of the first.
    (tmp_path / "new.toml").write_text("classifiers = 'nb'\nexperiment.new.datasets = 'iris'")
    run_shared_sweep("new.toml", "--store", "old", "--jobs", 1, cwd=tmp_path)
    old_values = read_store_values(store_directory).query("experiment != 'new'")
    pd.testing.assert_frame_equal(old_values.reset_index(drop=True), original_values)
    store = dmrun.open_store(store_directory)
    sweeps_with_auc = store.sql("SELECT DISTINCT sweep FROM errors WHERE auc IS NOT NULL")
    assert list(sweeps_with_auc.sweep) == ["new"]

    (tmp_path / f"{sweep_name}.toml").write_text(store.sql("FROM runs").sweep_text[0])
    (tmp_path / "parts.py").write_text("def exits(X, y):\n    return 1")
    process = run_shared_sweep(f"{sweep_name}.toml", "--store", "old", "--jobs", 1, cwd=tmp_path)
    assert "recomputing nb, knn: dmrun's preparation, splitting, scoring changed" in process.stderr
    assert "scale changed from standard to robust" in process.stderr
    # Two classifiers on 13 datasets, minus nb on iris, plus the one measure that had failed.
    runs = dmrun.open_store(store_directory).sql("FROM runs ORDER BY started")
    assert runs.computed.iloc[-1] == 26
