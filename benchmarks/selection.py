"""Compare feature and instance selection with scikit-learn and imbalanced-learn, on one thread.

    python -m benchmarks.selection features|rows CORPUS

``features`` uses at most 1,000 rows of each dataset that has 6 to about 40 encoded columns. For
each of three folds, it selects features on the other two and scores 5-NN on that fold. ``rows``
reports the 10-fold 1-NN error on every dataset.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from imblearn.under_sampling import CondensedNearestNeighbour
from scipy.stats import gmean
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest, SelectorMixin, SequentialFeatureSelector
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import dmrun
from benchmarks.corpus import add_partition_option, load_corpus_dataset, read_partition_index
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.option_types import RowSelectionMethod
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.numerics.sampling import assign_stratified_folds
from dmrun.learning.options import EvaluationOptions
from dmrun.selection.instance_selection import evaluate_row_selection, select_problem_rows
from dmrun.utils.progress import Progress

# This counts a categorical feature as four encoded columns.
FEATURE_SELECTION_QUERY = "features >= 6 and features + 3 * categorical <= 40"
MAX_FEATURE_SELECTION_ROW_COUNT = 1000
FOLD_COUNT = 3
CONDENSING_ROW_COUNT = 5000


def measure_fit_seconds(
    fit: Callable[[np.ndarray, np.ndarray], object], X: np.ndarray, y: np.ndarray
) -> float:
    """Return the CPU seconds of ``fit(X, y)``."""
    start_time = time.process_time()
    fit(X, y)
    return time.process_time() - start_time


def compare_feature_selectors(dataset: Dataset, test_fold: int) -> pd.DataFrame:
    """Return each selector's error, feature count and CPU seconds, for `test_fold` of `dataset`."""
    encoded, _ = dataset.draw_stratified_sample(MAX_FEATURE_SELECTION_ROW_COUNT).encode_features()
    test_mask = assign_stratified_folds(encoded.y, None, FOLD_COUNT, seed=0) == test_fold
    X_test = encoded.X[test_mask]
    y_test = encoded.y[test_mask]
    X_train = encoded.X[~test_mask]
    y_train = encoded.y[~test_mask]

    def score_selector(selector: SelectorMixin) -> dict[str, float]:
        seconds = measure_fit_seconds(selector.fit, X_train, y_train)
        feature_mask = selector.get_support()
        model = KNeighborsClassifier().fit(X_train[:, feature_mask], y_train)
        error = 1 - model.score(X_test[:, feature_mask], y_test)
        return {"error": error, "feature_count": feature_mask.sum(), "seconds": seconds}

    dmrun_scores = score_selector(dmrun.FeatureSelector())
    scores_by_selector = {
        "dmrun": dmrun_scores,
        "sequential": score_selector(SequentialFeatureSelector(KNeighborsClassifier())),
        "k best": score_selector(SelectKBest(k=dmrun_scores["feature_count"])),
        "all": score_selector(SelectKBest(k="all")),
    }
    return pd.DataFrame(scores_by_selector).T


def benchmark_feature_selection(directory: Path, partition: str) -> None:
    """Print the mean scores of the feature selectors on `partition` of the corpus `directory`."""
    index = read_partition_index(directory, partition).query(FEATURE_SELECTION_QUERY)
    scores_by_dataset = {}
    for name in index.name:
        dataset = load_corpus_dataset(directory, name)
        fold_scores = [compare_feature_selectors(dataset, fold) for fold in range(FOLD_COUNT)]
        scores_by_dataset[name] = sum(fold_scores) / FOLD_COUNT
    scores = pd.concat(scores_by_dataset, names=["dataset", "selector"])
    print(f"{len(index)} datasets")
    print(scores.groupby("selector", sort=False).mean().round(4))

    seconds = scores["seconds"].unstack()
    speedups = seconds.sequential / seconds.dmrun
    print(f"Speed-up: geometric mean {gmean(speedups):.1f}, minimum {speedups.min():.1f}")
    errors = scores["error"].unstack()
    standard_errors = errors.sub(errors.dmrun, axis=0).sem()
    print("Standard errors of the differences:", standard_errors.round(4).to_dict())


def score_row_selection(
    problem: CrossValidationProblem, method: RowSelectionMethod
) -> dict[str, float]:
    """Return the 1-NN error on `problem`, its change by `method`, and the fraction selected."""
    baseline_scores, selection_scores = evaluate_row_selection(problem, method)
    selected_indices = select_problem_rows(problem, method, Progress())
    return {
        "baseline_error": baseline_scores.error,
        "error_change": selection_scores.error - baseline_scores.error,
        "selected_fraction": len(selected_indices) / problem.row_count,
    }


def benchmark_row_selection(directory: Path, partition: str) -> None:
    """Print the mean effect of each method on `partition`, and the time of condensing."""
    problems = [
        CrossValidationProblem(load_corpus_dataset(directory, name), EvaluationOptions())
        for name in read_partition_index(directory, partition).name
    ]
    for method in get_args(RowSelectionMethod):
        scores = pd.DataFrame([score_row_selection(problem, method) for problem in problems])
        print(f"{method}, {len(problems)} datasets:", scores.mean().round(4).to_dict())

    X, y = make_classification(CONDENSING_ROW_COUNT, 20, random_state=0)
    dmrun_seconds = measure_fit_seconds(dmrun.RowSelector("condense").fit_resample, X, y)
    baseline_selector = CondensedNearestNeighbour(random_state=0, sampling_strategy="all")
    baseline_seconds = measure_fit_seconds(baseline_selector.fit_resample, X, y)
    print(
        f"Condensing {CONDENSING_ROW_COUNT:,} rows: {dmrun_seconds:.3f} s against "
        f"{baseline_seconds:.1f} s, a speed-up of {baseline_seconds / dmrun_seconds:.0f}"
    )


BENCHMARKS = {"features": benchmark_feature_selection, "rows": benchmark_row_selection}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("corpus", type=Path)
    add_partition_option(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        # This loads the kernels before the timing starts.
        dmrun.FeatureSelector().fit(*make_classification())
        BENCHMARKS[arguments.benchmark](arguments.corpus, arguments.partition)


if __name__ == "__main__":
    main()
