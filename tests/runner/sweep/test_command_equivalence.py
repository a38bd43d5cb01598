"""A sweep stores the same splits, scores and warnings as the single-dataset commands."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit

import dmrun
from dmrun.learning.metrics.registry import METRICS
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs
from tests.support.shared_ray import run_shared_sweep

pytestmark = pytest.mark.slow

PLUGIN_SOURCE = """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

pipeline = make_pipeline(make_column_transformer(("passthrough", ["f0"])), LogisticRegression())
"""
SWEEP_TEXT = """
classifiers = ["knn"]
measures = []
classifier.custom = { import = "plugins:pipeline", raw = true }
experiment.time = { datasets = "dated.csv", time = "day" }
experiment.test = { datasets = "train.csv", test = "test.csv" }
experiment.split = { datasets = "presplit.csv", split = "part" }
experiment.auc = { datasets = "train.csv", metric = "auc", positive = 0 }
experiment.duplicates = { datasets = "duplicates.csv" }
experiment.leakage = { datasets = "leakage.csv" }
experiment.raw = { datasets = "train.csv", classifiers = "custom" }
[experiment.splitter]
datasets = "train.csv"
folds = { import = "sklearn.model_selection:ShuffleSplit", settings.n_splits = 4 }
"""
# The file and options for `dmrun.evaluate` that are equivalent to each experiment.
EVALUATE_ARGUMENTS = {
    "time": ("dated.csv", {"time": "day"}),
    "test": ("train.csv", {"test": "test.csv"}),
    "split": ("presplit.csv", {"split": "part"}),
    "auc": ("train.csv", {"metric": "auc", "positive": 0}),
    "duplicates": ("duplicates.csv", {}),
    "raw": ("train.csv", {"classifiers": "plugins:pipeline", "raw": True}),
    "splitter": ("train.csv", {"folds": ShuffleSplit(4)}),
}


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("splits")
    X, y = make_blobs(300, class_count=2)
    frame = pd.DataFrame(X).add_prefix("f").assign(label=y)
    shuffled_labels = np.random.default_rng(0).permutation(y)
    frames = {
        "train": frame[:200],
        "test": frame[200:],
        "dated": frame.assign(day=np.arange(300) // 3),
        "presplit": frame.assign(part=np.resize(["train", "train", "test"], 300)),
        "duplicates": pd.concat([frame.assign(label=shuffled_labels)] * 3),
        "leakage": frame.assign(refund=100 * y + X[:, 0]),
    }
    for name, file_frame in frames.items():
        file_frame.to_csv(directory / f"{name}.csv", index=False)
    (directory / "plugins.py").write_text(PLUGIN_SOURCE)
    (directory / "sweep.toml").write_text(SWEEP_TEXT)
    run_shared_sweep("sweep.toml", "--jobs", 1, cwd=directory)
    return directory


def run_heart_sweep(directory, options_text):
    (directory / "sweep.toml").write_text(f'{options_text}\nexperiment.a.datasets = ["heart"]')
    run_shared_sweep("sweep.toml", cwd=directory)
    return dmrun.open_store(directory / "results")


@pytest.mark.parametrize("experiment_name", EVALUATE_ARGUMENTS)
def test_sweep_scores_match_evaluate(experiment_name, sweep_directory, monkeypatch):
    monkeypatch.chdir(sweep_directory)
    file_name, options = EVALUATE_ARGUMENTS[experiment_name]
    stored = dmrun.open_store().sql("FROM errors WHERE experiment = ?", [experiment_name])
    expected = dmrun.evaluate(file_name, **{"classifiers": "knn"} | options)
    columns = ["low", "high", "baseline", *(metric.column for metric in METRICS.values())]
    pd.testing.assert_frame_equal(stored[columns], expected[columns])


def test_duplicate_rows_do_not_bias_sweep_error(sweep_directory):
    store = dmrun.open_store(sweep_directory / "results")
    errors = store.sql("FROM errors WHERE experiment = 'duplicates'")
    assert errors.error[0] == pytest.approx(0.5, abs=0.08)


def test_store_and_report_include_leakage_warning(sweep_directory):
    configs = build_plan(sweep_directory / "sweep.toml", Progress()).dataset_configs
    [source] = [config.source for config in configs if config.experiment_name == "leakage"]
    [warning] = [notice for notice in source.warnings if notice.code is NoticeCode.TARGET_LEAKAGE]
    assert "'refund'" in warning.message
    store = dmrun.open_store(sweep_directory / "results")
    assert warning.message in store.sql("FROM datasets WHERE experiment = 'leakage'").cautions[0]
    report_text = html.unescape((sweep_directory / "results/report.html").read_text())
    assert warning.message in report_text


def test_sweep_blend_matches_evaluate(tmp_path):
    store = run_heart_sweep(tmp_path, 'classifiers = ["blend", "boosting"]\nmeasures = []')
    stored = store.sql("FROM errors WHERE classifier = 'blend'").iloc[0]
    expected = dmrun.evaluate("heart", classifiers="blend").iloc[0]
    assert stored.error == expected.error
    assert stored.log_loss == expected.log_loss
    assert json.loads(stored.settings)["members"] == json.loads(expected.settings)["members"]


def test_sweep_properties_match_explain(tmp_path):
    options_text = 'classifiers = ["nb"]\nmeasures = ["properties", "correlation"]\nmetric = "auc"'
    stored = run_heart_sweep(tmp_path, options_text).sql("FROM measures").set_index("measure")
    expected = dmrun.explain("heart", metric="auc").replace({"correlation": "correlation_gain"})
    assert list(stored.value[expected.property]) == pytest.approx(list(expected.value))
    assert list(stored.note[expected.property] == "found") == list(expected.found)
    assert stored.value["correlation"] == dmrun.measure("heart", only="correlation").value[0]
