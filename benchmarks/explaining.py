"""Measure the accuracy and the runtime of ``dmrun explain``.

    python -m benchmarks.explaining causes OUT.csv [--half tune] [--draws 4]
    python -m benchmarks.explaining signs OUT.csv
    python -m benchmarks.explaining curves OUT.csv --directory HARD_DATASETS
    python -m benchmarks.explaining labels OUT.csv --directory CORPUS
    python -m benchmarks.explaining cost OUT.csv --directory CORPUS_OR_HARD_DATASETS

``causes`` uses synthetic datasets whose properties and Bayes error are known, and ``signs`` scores
the properties that ``predict`` reports on them. ``curves`` predicts the error at four times the
rows. ``labels`` flips a tenth of the labels, and requires cleanlab. ``cost`` compares the CPU time
with that of fitting a blend. A run resumes from OUT.csv.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold, cross_val_predict

import dmrun
from benchmarks.corpus import (
    TARGET_COLUMN,
    add_partition_option,
    read_partition_index,
    select_evenly_spaced,
)
from benchmarks.property_detection import (
    ResultRecord,
    list_case_names,
    print_detection_rates,
    print_explanation_summary,
    score_explanation,
    score_property_rules,
)

SYNTHETIC_TASK_NAMES = ("causes", "signs")

CURVE_ROW_COUNTS = (1000, 2000, 5000)
EXTRAPOLATION_FACTOR = 4
# A dataset needs this multiple of the row count, which leaves test rows after the larger sample.
MIN_DATASET_SIZE_FACTOR = 4.5
MAX_CURVE_TEST_ROW_COUNT = 20_000
# The power law is fitted to errors at the row count divided by each of these.
CURVE_SAMPLE_DIVISORS = np.array([16, 8, 4, 2, 1])

MAX_LABEL_RANKING_ROW_COUNT = 2000

# A case name and a seed; or a directory, a dataset name and, for "curves", a row count.
TaskArguments = tuple[Path | str | int, ...]


def load_shuffled_dataset(directory: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ``(X, y)`` of the dataset `name` in `directory`, in a fixed random order."""
    frame = pd.read_parquet(directory / f"{name}.parquet")
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    return frame.drop(columns=TARGET_COLUMN), frame[TARGET_COLUMN].to_numpy()


def score_extrapolation(directory: Path, name: str, row_count: int) -> ResultRecord:
    """Predict the blend's error at `EXTRAPOLATION_FACTOR` times `row_count` rows.

    The baselines are the cross-validated error at `row_count`, and a power law that is fitted to
    the cross-validated errors on nested samples of the same rows.
    """
    X, y = load_shuffled_dataset(directory, name)

    def fit_blend(train_row_count: int) -> dmrun.Classifier:
        return dmrun.Classifier(group="none").fit(X[:train_row_count], y[:train_row_count])

    def compute_power_law(
        sample_size: float, asymptote: float, scale: float, exponent: float
    ) -> float:
        return asymptote + scale * (sample_size / row_count) ** -exponent

    target_row_count = EXTRAPOLATION_FACTOR * row_count
    test_rows = slice(target_row_count, target_row_count + MAX_CURVE_TEST_ROW_COUNT)
    test_error = np.mean(fit_blend(target_row_count).predict(X[test_rows]) != y[test_rows])

    sample_sizes = row_count // CURVE_SAMPLE_DIVISORS
    cv_errors = [fit_blend(sample_size).error_ for sample_size in sample_sizes]
    last_error = cv_errors[-1]
    initial_params = (last_error / 2, last_error / 2, 0.3)
    power_law_params, _ = curve_fit(
        compute_power_law,
        sample_sizes,
        cv_errors,
        initial_params,
        bounds=(0, [1, 1, 2]),
        max_nfev=10**4,
    )

    explanation = dmrun.explain(X[:row_count], y[:row_count], group="none").set_index("property")
    return {
        "test_error": test_error,
        "explain": last_error - explanation.value["few_rows"],
        "power law": compute_power_law(target_row_count, *power_law_params),
        "last value": last_error,
    }


def flip_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Change a tenth of `labels` to another class, and return the class codes and the flip mask."""
    rng = np.random.default_rng(0)
    class_names, class_codes = np.unique(labels, return_inverse=True)
    flip_mask = rng.permutation(len(labels)) < len(labels) // 10
    class_offsets = rng.integers(1, len(class_names), len(labels))
    noisy_codes = (class_codes + flip_mask * class_offsets) % len(class_names)
    # Flipping can empty a class, and cleanlab requires consecutive codes.
    _, consecutive_codes = np.unique(noisy_codes, return_inverse=True)
    return consecutive_codes, flip_mask


def score_label_ranking(directory: Path, name: str) -> ResultRecord:
    """Return the fraction of flipped labels among the lowest-ranked rows, for each library."""
    from cleanlab.rank import get_label_quality_scores

    X, true_labels = load_shuffled_dataset(directory, name)
    X = X[:MAX_LABEL_RANKING_ROW_COUNT]
    y, flip_mask = flip_labels(true_labels[:MAX_LABEL_RANKING_ROW_COUNT])
    dmrun_scores = dmrun.hardness(X, y).label_probability.reindex(X.index).to_numpy()

    categorical_columns = X.select_dtypes(exclude=["number", "bool"]).columns
    probabilities = cross_val_predict(
        HistGradientBoostingClassifier(),
        X.astype(dict.fromkeys(categorical_columns, "category")),
        y,
        cv=KFold(5, shuffle=True, random_state=0),
        method="predict_proba",
    )
    cleanlab_scores = get_label_quality_scores(y, probabilities)

    def compute_precision(quality_scores: np.ndarray) -> float:
        return flip_mask[np.argsort(quality_scores)[: flip_mask.sum()]].mean()

    return {
        "dmrun": compute_precision(dmrun_scores),
        "cleanlab": compute_precision(cleanlab_scores),
    }


def measure_runtimes(directory: Path, name: str) -> ResultRecord:
    """Return the CPU seconds of fitting a blend and of ``explain``, on the dataset `name`."""
    X, y = load_shuffled_dataset(directory, name)
    # This loads the kernels before the timing starts.
    dmrun.explain(*dmrun.generate("mixture"))
    record: ResultRecord = {"rows": len(X), "features": X.shape[1]}
    for column, function in (("blend", dmrun.Classifier().fit), ("explain", dmrun.explain)):
        start_time = time.process_time()
        function(X, y)
        record[column] = time.process_time() - start_time
    return record


def print_extrapolation_summary(results: pd.DataFrame) -> None:
    """Print `results`, and the mean absolute error of each extrapolation method."""
    print(results.round(3).to_string())
    predictions = results[["explain", "power law", "last value"]]
    print(predictions.sub(results.test_error, axis=0).abs().mean())


def print_label_ranking_summary(results: pd.DataFrame) -> None:
    """Print `results`, the mean precisions, and the counts of the signs of their differences."""
    print(results.round(3).to_string())
    print(results[["dmrun", "cleanlab"]].mean())
    print(np.sign(results.dmrun - results.cleanlab).value_counts())


def print_runtime_summary(results: pd.DataFrame) -> None:
    """Print `results`, and the geometric mean and the maximum of the runtime ratios."""
    print(results.round(3).to_string())
    ratios = results.explain / results.blend
    print(f"{gmean(ratios):.2f} times the blend's runtime, and at most {ratios.max():.2f}")


class Task(NamedTuple):
    """A function that scores one dataset, and one that summarizes a frame of its results."""

    compute_record: Callable[..., ResultRecord]
    print_summary: Callable[[pd.DataFrame], None]


TASKS = {
    "causes": Task(score_explanation, print_explanation_summary),
    "signs": Task(score_property_rules, print_detection_rates),
    "curves": Task(score_extrapolation, print_extrapolation_summary),
    "labels": Task(score_label_ranking, print_label_ranking_summary),
    "cost": Task(measure_runtimes, print_runtime_summary),
}


def list_task_arguments(options: argparse.Namespace) -> list[TaskArguments]:
    """Return the arguments of each call of `Task.compute_record`, for the command's `options`."""
    if options.task in SYNTHETIC_TASK_NAMES:
        seeds = range(options.first_seed, options.first_seed + options.seed_count)
        case_names = list_case_names(options.partition)
        return [(case_name, seed) for seed in seeds for case_name in case_names]
    index = read_partition_index(options.directory, options.partition)
    if options.query:
        index = index.query(options.query)
    if options.task == "curves":
        return [
            (options.directory, entry.name, row_count)
            for entry in index[index.kind == "large"].itertuples()
            for row_count in CURVE_ROW_COUNTS
            if MIN_DATASET_SIZE_FACTOR * row_count < entry.rows
        ]
    index = select_evenly_spaced(index, min(options.dataset_count, len(index)))
    return [(options.directory, name) for name in index.name]


def run_task(task_name: str, arguments: TaskArguments) -> dict[str, float | str]:
    """Return the record of `task_name` for `arguments`, with a ``key`` that identifies them."""
    warnings.simplefilter("ignore")
    key = " ".join(str(argument) for argument in arguments if not isinstance(argument, Path))
    return {"key": key, **TASKS[task_name].compute_record(*arguments)}


def parse_options() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--directory", type=Path, help="the corpus, for curves, labels and cost")
    add_partition_option(parser)
    parser.add_argument("--only", dest="query", help="a pandas query of the corpus's index")
    parser.add_argument("--sets", dest="dataset_count", type=int, default=40)
    parser.add_argument("--draws", dest="seed_count", type=int, default=8)
    parser.add_argument("--first-draw", dest="first_seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if options.task not in SYNTHETIC_TASK_NAMES and options.directory is None:
        parser.error(f"the task {options.task} requires --directory")
    return options


def main() -> None:
    options = parse_options()
    output_path = options.output_path
    records = pd.read_csv(output_path).to_dict("records") if output_path.exists() else []
    pending_arguments = list_task_arguments(options)[len(records) :]
    with ProcessPoolExecutor(options.jobs) as pool:
        futures = [
            pool.submit(run_task, options.task, arguments) for arguments in pending_arguments
        ]
        for future in futures:
            records.append(future.result())
            pd.DataFrame(records).to_csv(output_path, index=False)
    TASKS[options.task].print_summary(pd.DataFrame(records))


if __name__ == "__main__":
    main()
