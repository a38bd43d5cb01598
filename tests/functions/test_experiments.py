"""``dmrun.sweep`` with a dict, computed in the test process."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import dmrun
from dmrun.commands import sweep as sweep_command
from dmrun.runner.plugins.code_bundle import is_bundle_path
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import make_blobs
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.notebook_cells import run_cells


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def skip_computation(monkeypatch):
    """Make `dmrun.sweep` store its plan and its run, but start no Ray and write no report."""
    monkeypatch.setattr(sweep_command, "execute_run", lambda *_: sweep_command.ResultCounts())
    monkeypatch.setattr(sweep_command, "postprocess_sweep", lambda *_: None)


def build_study(expression="X.std()", experiment_name="real", dataset_name="blobs", **keys):
    measure = run_cells(f"def spread(X, y):\n    return {expression}")["spread"]
    return {
        "measure": {"spread": measure},
        "measures": "spread",
        "classifiers": "nb",
        "keep_rows": False,
        "experiment": {experiment_name: {"datasets": {dataset_name: make_blobs(row_count=30)}}},
    } | keys


def list_sweep_names():
    return dmrun.open_store().sql("SELECT sweep FROM sweeps ORDER BY 1").sweep.tolist()


def test_dry_run_counts_pending_results_and_writes_nothing():
    estimate = dmrun.sweep(build_study(), "results", dry_run=True)
    assert estimate.iloc[0, :4].tolist() == ["real", 1, 2, 2]
    assert not Path("results").exists()
    run_in_process_sweep(build_study(), "results")
    assert dmrun.sweep(build_study(), "results", True).pending.tolist() == [0]
    assert dmrun.sweep(build_study("X.var()"), "results", True).pending.tolist() == [1]


def test_file_is_an_alias_of_spec():
    Path("a.toml").write_text("experiment.first.generator = 'gaussian'")
    assert dmrun.sweep(file=Path("a.toml"), dry_run=True).experiment.tolist() == ["first"]
    with pytest.raises(dmrun.InputError, match="alias"):
        dmrun.sweep("a.toml", file="a.toml")
    with pytest.raises(dmrun.InputError, match="must be a dict"):
        dmrun.sweep([build_study()])


def test_sweep_leaves_no_copy_of_a_module_importable():
    Path("sweep_measures.py").write_text("def f(X, y): return 1")
    dmrun.sweep(build_study(measure={"spread": "sweep_measures:f"}), dry_run=True)
    assert "sweep_measures" not in sys.modules
    assert not any(map(is_bundle_path, sys.path))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::dmrun.DataWarning")
def test_unnamed_study_never_replaces_another_silently(skip_computation):
    dmrun.sweep(build_study())
    dmrun.sweep(build_study(experiment_name="other"))
    dmrun.sweep(build_study(classifiers=["nb", "knn"]))
    assert list_sweep_names() == ["other", "real"]

    with pytest.raises(dmrun.InputError, match="with other datasets"):
        dmrun.sweep(build_study(dataset_name="rings"))
    with pytest.raises(dmrun.InputError, match="with other classifiers"):
        dmrun.sweep(build_study(classifiers="svm", measures=[]))
    with pytest.warns(dmrun.DataWarning, match="results of knn, spread") as caught:
        dmrun.sweep(build_study("X.var()"))
    assert caught[0].message.args[0].code is NoticeCode.SWEEP_FILE_CHANGED
    dmrun.sweep(build_study(dataset_name="rings", name="real"))
    assert list_sweep_names() == ["other", "real"]


def test_run_records_the_source_of_objects(skip_computation):
    run = dmrun.sweep(build_study(), only="real").sql("FROM runs").iloc[0]
    assert "return X.std()" in "".join(json.loads(run.plugins)["sources"].values())
    assert "'import': '<function spread>'" in run.sweep_text
    assert run.command == "dmrun.sweep(spec, only=['real'])"


def test_baseline_table_equals_its_file():
    scores = pd.DataFrame({"dataset": ["blobs"], "classifier": ["paper"], "error": [0.25]})
    scores.to_csv("scores.csv", index=False)
    entries = ["scores.csv", scores, {"data": scores.assign(error=25), "percent": True}]
    for index, entry in enumerate(entries):
        run_in_process_sweep(build_study(baseline={"published": entry}), f"store{index}")
        rows = dmrun.open_store(f"store{index}").sql("SELECT classifier, value FROM baselines")
        assert rows.to_numpy().tolist() == [["paper", 0.25]]
