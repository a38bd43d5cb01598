"""Measure the false positive rate of a sweep's findings, and the cost of storing row predictions.

    python -m benchmarks.studies equal|rows DIRECTORY

``equal`` runs 200 studies of two classifiers with equal true errors, each on six files with five
repeats. ``rows`` creates one store with 50 million row predictions, and one with the same results
but no row predictions.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import dmrun
from tests.support.process_timing import measure_min_seconds, measure_resource_usage

STUDY_COUNT = 200
FILES_PER_STUDY = 6
STUDY_ROW_COUNT = 100
# The features are identically distributed, so the true error does not depend on `column`.
CLASSIFIER_SOURCE = """
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

class OneColumn(ClassifierMixin, BaseEstimator):
    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == label, self.column].mean() for label in self.classes_])
        return self

    def predict(self, X):
        return self.classes_[np.abs(X[:, [self.column]] - self.means_).argmin(axis=1)]
"""
STUDIES_SWEEP_HEADER = """
repeats = 5
folds = 5
classifiers = ["first", "second"]
measures = []
keep_rows = false
classifier.first = { import = "one_column:OneColumn", settings.column = 0 }
classifier.second = { import = "one_column:OneColumn", settings.column = 1 }
"""
STUDY_TEMPLATE = """
[experiment.{name}]
datasets = ["{name}/*.parquet"]
[finding.{name}]
claim = "The first classifier has the lower error"
sql = "SELECT second - first AS effect FROM wide WHERE experiment = '{name}'"
[test.{name}]
against = "first"
experiments = "{name}"
"""

LARGE_FILE_ROW_COUNT = 400_000
ROW_PREDICTIONS_SWEEP_TEMPLATE = """
repeats = 42
folds = 2
classifiers = ["nb", "gauss", "logistic"]
measures = []
keep_rows = {keep_rows}
experiment.large.datasets = "large.parquet"
"""
KEEP_ROWS_BY_STORE = {"with_rows": "true", "without_rows": "false"}
ERRORS_QUERY = "SELECT * FROM errors"
ERRORS_QUERY_REPEAT_COUNT = 15
ROW_PREDICTION_QUERIES = (
    "SELECT count(*) FROM row_predictions",
    "SELECT label, predicted, count(*) FROM row_predictions GROUP BY ALL",
    "SELECT count(*) FROM row_predictions WHERE dataset = 'large' AND label != predicted",
)


def make_frame(rng: np.random.Generator, row_count: int, feature_count: int) -> pd.DataFrame:
    """Return two normal classes whose means differ by 1 in each of `feature_count` features."""
    y = np.arange(row_count) % 2
    X = rng.normal(size=(row_count, feature_count)) + y[:, None]
    return pd.DataFrame(X).add_prefix("x").assign(label=y)


def write_studies(directory: Path) -> Path:
    """Write the datasets, the classifier and the sweep file to `directory`; return the last."""
    rng = np.random.default_rng(0)
    sweep_text = STUDIES_SWEEP_HEADER
    for study_index in range(STUDY_COUNT):
        name = f"study{study_index}"
        (directory / name).mkdir(exist_ok=True)
        for file_index in range(FILES_PER_STUDY):
            frame = make_frame(rng, STUDY_ROW_COUNT, feature_count=2)
            frame.to_parquet(directory / name / f"{name}-{file_index}.parquet")
        sweep_text += STUDY_TEMPLATE.format(name=name)
    (directory / "one_column.py").write_text(CLASSIFIER_SOURCE)
    sweep_path = directory / "equal.toml"
    sweep_path.write_text(sweep_text)
    return sweep_path


def is_significantly_positive(differences: pd.Series) -> bool:
    """Return whether the 95% t interval of `differences`, taken as independent, is above 0."""
    return stats.ttest_1samp(differences, 0).confidence_interval().low > 0


def benchmark_false_positives(directory: Path) -> None:
    """Run the studies in `directory`, and print the counts of their verdicts."""
    store = dmrun.sweep(write_studies(directory), directory / "equal")
    for view in ("findings", "tests"):
        query = f"SELECT verdict, count(*) AS {view}, max(n) AS n FROM {view} GROUP BY ALL"
        print(store.sql(query))
    differences = store.sql("SELECT experiment, second - first AS difference FROM wide")
    is_significant = differences.groupby("experiment")["difference"].agg(is_significantly_positive)
    print(f"With repeats as independent samples, {is_significant.sum()} findings would hold.")


def time_query(store_directory: Path, query: str, repeat_count: int) -> float:
    """Return the minimum seconds to open `store_directory` and run `query`, of `repeat_count`."""
    return measure_min_seconds(
        lambda: dmrun.open_store(store_directory).sql(query), repeat_count=repeat_count
    )


def benchmark_row_predictions(directory: Path) -> None:
    """Create both stores in `directory`, and print their resource usage and query times."""
    frame = make_frame(np.random.default_rng(0), LARGE_FILE_ROW_COUNT, feature_count=4)
    frame.to_parquet(directory / "large.parquet")
    sweep_path = directory / "rows.toml"
    for store_name, keep_rows in KEEP_ROWS_BY_STORE.items():
        sweep_path.write_text(ROW_PREDICTIONS_SWEEP_TEMPLATE.format(keep_rows=keep_rows))
        usage = measure_resource_usage("sweep", sweep_path, "--store", store_name, cwd=directory)
        byte_count = sum(path.stat().st_size for path in (directory / store_name).rglob("*"))
        print(f"{store_name}: {usage}; {byte_count / 1e6:,.0f} MB on disk")
    for state in ("finished", "without results.duckdb, as during a run"):
        for store_name in KEEP_ROWS_BY_STORE:
            seconds = time_query(directory / store_name, ERRORS_QUERY, ERRORS_QUERY_REPEAT_COUNT)
            print(f"{store_name}, {state}: {seconds:.3f} s")
            (directory / store_name / "results.duckdb").unlink(missing_ok=True)
    for query in ROW_PREDICTION_QUERIES:
        seconds = time_query(directory / "with_rows", query, repeat_count=1)
        print(f"{seconds:.1f} s: {query}")


BENCHMARKS = {"equal": benchmark_false_positives, "rows": benchmark_row_predictions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    BENCHMARKS[arguments.benchmark](arguments.directory.resolve())


if __name__ == "__main__":
    main()
