"""Compare tuned cross-validation in dmrun and in scikit-learn, on one thread.

    python -m benchmarks.cross_validation CORPUS OUT.csv

A stratified fifth of each dataset is held out. Both libraries search the other rows, with the same
scaling and folds, and only the search is timed. The tuned model is then scored on the holdout rows.
Each dataset's results are appended to OUT.csv, and a second run skips those datasets.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.corpus import (
    HoldoutSplit,
    add_partition_option,
    load_corpus_dataset,
    read_partition_index,
    select_evenly_spaced,
)
from benchmarks.plain_sklearn import CLASSIFIER_NAMES, tune_classifier
from dmrun.datasets.dataset import Dataset
from dmrun.generators import GENERATORS, CommonGeneratorParams
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.numerics.sampling import assign_stratified_folds
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.learning.search_result import SearchResult

# The generator name, the common parameters and the options. The seed is the list index, plus
# REPORT_SEED_OFFSET in the partition "report".
SYNTHETIC_CONFIGS: list[tuple[str, CommonGeneratorParams, dict[str, float | str]]] = [
    (
        "gaussian",
        CommonGeneratorParams(n_features=10),
        {"sd": 5, "sd_type": "varying", "correlated": True},
    ),
    (
        "gaussian",
        CommonGeneratorParams(label_noise=0.15),
        {"sd_type": "varying", "correlated": True},
    ),
    ("uniform", CommonGeneratorParams(n_features=10), {"correlated": True}),
    ("cauchy", CommonGeneratorParams(n_features=10), {"sd": 0.5}),
    ("mixture", CommonGeneratorParams(), {"sd": 0.1}),
    (
        "mixture",
        CommonGeneratorParams(n_features=10, samples_per_class=500),
        {"groups_per_class": 50, "sd": 0.5},
    ),
    ("anisotropic", CommonGeneratorParams(n_classes=4), {}),
    ("layout", CommonGeneratorParams(n_classes=4), {"name": "4.1"}),
    ("layout", CommonGeneratorParams(n_classes=2, n_features=10), {"name": "4.6"}),
    ("layout", CommonGeneratorParams(n_classes=6, n_features=10), {"name": "4.4"}),
]
REPORT_SEED_OFFSET = 100
ROW_COUNT_BIN_EDGES = [0, 300, 1000, 3000, 5000]


class TuningResult(NamedTuple):
    """The result of one search.

    Attributes
    ----------
    classifier : str
        The name of the classifier.
    seconds : float
        The CPU time of the search.
    best_cv_error, holdout_error : float
        The errors of the best hyperparameters in cross-validation, and on the holdout rows.
    """

    classifier: str
    seconds: float
    best_cv_error: float
    holdout_error: float


def iterate_datasets(
    directory: Path, partition: str, real_dataset_count: int
) -> Iterator[tuple[str, Dataset]]:
    """Yield ``(kind, dataset)`` for the synthetic and then the real datasets of `partition`."""
    seed_offset = REPORT_SEED_OFFSET if partition == "report" else 0
    for config_index, (generator_name, params, options) in enumerate(SYNTHETIC_CONFIGS):
        generator = GENERATORS[generator_name]
        X, y = generator.generate_dataset(params, options, seed=config_index + seed_offset)
        yield "synthetic", Dataset.from_arrays(f"{generator_name}-{config_index}", X, y)
    index = read_partition_index(directory, partition)
    for name in select_evenly_spaced(index, real_dataset_count).name:
        yield "real", load_corpus_dataset(directory, name)


def split_dataset(dataset: Dataset) -> HoldoutSplit:
    """Encode `dataset`, and hold out a fifth of its rows, except those of one-row classes."""
    encoded, _ = dataset.encode_features()
    X = encoded.X
    y = encoded.y
    test_mask = assign_stratified_folds(y, None, 5, seed=1) == 0
    test_mask &= np.bincount(y)[y] > 1
    return HoldoutSplit(X[~test_mask], y[~test_mask], X[test_mask], y[test_mask])


def build_unscaled_problem(split: HoldoutSplit) -> CrossValidationProblem:
    """Build the problem of the training rows of `split`, which are already scaled."""
    dataset = Dataset.from_arrays("", split.X_train, split.y_train)
    return CrossValidationProblem(dataset, EvaluationOptions(scale="none"))


def run_dmrun(split: HoldoutSplit) -> Iterator[TuningResult]:
    """Tune each classifier on `split`. A cached step counts towards the first that requires it."""
    start_time = time.process_time()
    problem = build_unscaled_problem(split)
    for name in CLASSIFIER_NAMES:
        search_result = SearchResult(CLASSIFIERS[name], problem)
        seconds = time.process_time() - start_time
        test_table = FeatureTable(split.X_test, problem.labelled_data.features)
        class_indices = search_result.final_model.predict(test_table).labels
        predicted_labels = np.array(problem.labelled_data.class_names, int)[class_indices]
        holdout_error = (predicted_labels != split.y_test).mean()
        best_cv_error = search_result.evaluation.scores.best_cv_error
        yield TuningResult(name, seconds, best_cv_error, holdout_error)
        start_time = time.process_time()


def run_sklearn(split: HoldoutSplit) -> Iterator[TuningResult]:
    """Tune each classifier on `split` in scikit-learn, with dmrun's folds."""
    problem = build_unscaled_problem(split)
    cv_splits = [
        (np.flatnonzero(train_mask), test_indices) for train_mask, test_indices in problem.splits
    ]
    for name in CLASSIFIER_NAMES:
        start_time = time.process_time()
        best_cv_error, estimator = tune_classifier(
            name, problem.labelled_data.values, problem.y, cv_splits
        )
        seconds = time.process_time() - start_time
        estimator.fit(split.X_train, split.y_train)
        holdout_error = 1 - estimator.score(split.X_test, split.y_test)
        yield TuningResult(name, seconds, best_cv_error, holdout_error)


def compare_libraries(kind: str, dataset: Dataset) -> pd.DataFrame:
    """Return one row per library and classifier for `dataset`, labelled with `kind`."""
    split = split_dataset(dataset)
    dataset_columns = {"dataset": dataset.name, "kind": kind, "rows": len(dataset.labels)}
    records = [
        {**dataset_columns, "library": library, **result._asdict()}
        for library, run_library in (("dmrun", run_dmrun), ("sklearn", run_sklearn))
        for result in run_library(split)
    ]
    return pd.DataFrame(records)


def print_summary(results: pd.DataFrame) -> None:
    """Print the speed-ups by dataset size, and the mean errors, of `results`."""
    row_count_bins = pd.cut(results.rows, ROW_COUNT_BIN_EDGES).astype(str)
    results = results.assign(size=row_count_bins.where(results.kind == "real", "synthetic"))
    seconds = results.pivot(
        index=["size", "dataset"], columns=["library", "classifier"], values="seconds"
    )
    speedups = seconds.sklearn / seconds.dmrun
    speedups["all"] = seconds.sklearn.sum(axis=1) / seconds.dmrun.sum(axis=1)
    table = speedups.groupby("size").agg(gmean)
    table.loc["all datasets"] = speedups.apply(gmean)
    table.loc["minimum"] = speedups.min()
    print(f"Speed-up, geometric mean\n{table.round(1).to_string()}\n")
    for column in ("best_cv_error", "holdout_error"):
        mean_errors = results.pivot_table(column, "library", "classifier", sort=False)
        mean_errors.loc["difference"] = mean_errors.loc["dmrun"] - mean_errors.loc["sklearn"]
        print(f"Mean {column}\n{mean_errors.round(4).to_string()}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_path", type=Path)
    add_partition_option(parser)
    parser.add_argument(
        "--sets", dest="dataset_count", type=int, default=30, help="the number of real datasets"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    output_path = arguments.output_path
    completed_names = set(pd.read_csv(output_path).dataset) if output_path.exists() else set()
    with threadpool_limits(1):
        X, y = GENERATORS["gaussian"].generate_dataset(CommonGeneratorParams(), {}, 0)
        compare_libraries("warm-up", Dataset.from_arrays("", X, y))
        datasets = iterate_datasets(arguments.corpus, arguments.partition, arguments.dataset_count)
        for kind, dataset in datasets:
            if dataset.name not in completed_names:
                results = compare_libraries(kind, dataset)
                results.to_csv(output_path, mode="a", header=not output_path.exists(), index=False)
    print_summary(pd.read_csv(output_path))


if __name__ == "__main__":
    main()
