"""Files that differ only in their class names share the results of built-in units, and no other."""

import numpy as np
import pandas as pd

import dmrun
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.in_process_sweep import run_in_process_sweep

SWEEP_TEXT = """
classifiers = ["nb", "dummy"]
measures = ["broken"]
folds = 2
classifier.dummy.import = "sklearn.dummy:DummyClassifier"
measure.broken.import = "math:pow"
experiment.a.datasets = "*.csv"
"""


def test_custom_results_are_stored_for_each_set_of_class_names(tmp_path):
    sweep_path = tmp_path / "sweep.toml"
    sweep_path.write_text(SWEEP_TEXT)
    store_directory = tmp_path / "store"
    x = np.random.default_rng(0).normal(size=30)

    def write_file(name, class_names):
        labels = np.where(x > 0.5, *class_names)
        pd.DataFrame({"x": x, "label": labels}).to_csv(tmp_path / name, index=False)

    def assert_each_result_is_listed_once():
        store = dmrun.open_store(store_directory)
        assert store.sql("FROM datasets").dataset_id.nunique() == 1
        assert store.status()[["done", "failed", "pending"]].values.tolist() == [[6, 2, 0]]
        for query in (
            "FROM errors",
            "FROM trials WHERE chosen",
            "FROM row_predictions WHERE row=1",
        ):
            counts = store.sql(query).value_counts(["dataset", "classifier"])
            assert counts.tolist() == [1, 1, 1, 1], query

    write_file("first.csv", ["no", "yes"])
    write_file("second.csv", ["yes", "no"])
    expected_names = ["broken", "broken", "dummy", "dummy", "hardness", "nb"]
    assert run_in_process_sweep(sweep_path, store_directory) == expected_names
    assert_each_result_is_listed_once()

    write_file("second.csv", ["up", "down"])
    assert run_in_process_sweep(sweep_path, store_directory) == ["broken", "broken", "dummy"]
    with open_store_writer(store_directory, Progress()) as writer:
        writer.finalize_store()
    assert_each_result_is_listed_once()
