"""The `folds` view has every metric as observed on each fold."""

import shutil

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.learning.metrics.registry import METRICS
from dmrun.runner.store.merge import merge_store
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.learning.metrics.test_registry import compute_sklearn_metrics
from tests.runner.store.test_released_formats import FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY
from tests.support.in_process_sweep import run_in_process_sweep

OBSERVED_COLUMNS = ["observed_error"] + [
    metric.column for metric in METRICS.values() if metric.column != "error"
]


def build_store(directory, positive_count):
    rng = np.random.default_rng(0)
    y = rng.permutation(80) < positive_count
    frame = pd.DataFrame(rng.normal(size=(80, 2)) + y[:, None], columns=["a", "b"])
    frame.assign(label=np.where(y, "yes", "no")).to_csv(directory / "rows.csv", index=False)
    sweep_path = directory / "observed.toml"
    sweep_path.write_text(
        """classifiers = ["logistic"]
        measures = []
        metric = "auc"
        folds = 4
        keep_rows = true
        [experiment.first]
        datasets = "rows.csv"
        """
    )
    run_in_process_sweep(sweep_path, directory / "store")
    return dmrun.open_store(directory / "store")


def test_observed_metrics_match_sklearn_on_stored_predictions(tmp_path):
    store = build_store(tmp_path, positive_count=30)
    folds = store.sql("FROM folds ORDER BY fold")
    predictions = store.sql("FROM row_predictions")
    class_names = list(store.sql("FROM datasets").class_names[0])
    assert len(folds) == 4
    for fold_number, rows in predictions.groupby("fold"):
        y = rows.label.map(class_names.index).to_numpy()
        probabilities = pd.DataFrame(list(rows.probabilities))[class_names].to_numpy()
        expected = compute_sklearn_metrics(y, probabilities, class_names.index("yes"))
        expected["observed_error"] = expected.pop("error")
        observed = folds.set_index("fold").loc[fold_number, OBSERVED_COLUMNS]
        assert dict(observed) == pytest.approx(expected, abs=1e-6)

    [result] = store.sql("FROM errors").itertuples()
    assert set(folds.settings) == {result.settings}
    assert folds.observed_error.mean() == pytest.approx(result.best_cv_error)
    assert folds.auc.mean() == pytest.approx(store.sql("FROM trials WHERE chosen").value[0])


def test_ranking_metrics_are_null_on_fold_without_positive_rows(tmp_path):
    store = build_store(tmp_path, positive_count=3)
    counts = store.sql("SELECT count(auc), count(average_precision), count(log_loss) FROM folds")
    assert counts.to_numpy().tolist() == [[3, 3, 4]]


@pytest.mark.parametrize("fixture_directory", [FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY])
def test_older_formats_have_null_observed_metrics_after_merge(tmp_path, fixture_directory):
    old_directory = shutil.copytree(fixture_directory / "store", tmp_path / "old")
    query = "FROM folds ORDER BY ALL"
    old_folds = dmrun.open_store(old_directory).sql(query)
    assert old_folds[OBSERVED_COLUMNS].isna().all(axis=None)
    assert old_folds.settings.notna().all()

    with open_store_writer(tmp_path / "new", Progress()) as writer:
        merge_store(writer, old_directory, Progress())
    pd.testing.assert_frame_equal(dmrun.open_store(tmp_path / "new").sql(query), old_folds)
