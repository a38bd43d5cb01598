"""The tasks of `benchmarks.explaining` that use synthetic datasets with known properties."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

import dmrun
from dmrun.diagnostics import PROPERTIES
from dmrun.runner.meta.property_rules import PROPERTY_RULES
from tests.support.synthetic_cases import (
    DEVELOPMENT_CASES,
    TEST_CASES,
    generate_case,
    get_case_name,
)
from tests.support.synthetic_tables import SyntheticTable

CAUSE_NAMES = [name for name, data_property in PROPERTIES.items() if data_property.is_cause]
CASES_BY_NAME = {get_case_name(case): case for case in DEVELOPMENT_CASES + TEST_CASES}
# Consecutive seeds cycle through both tuples.
ROW_COUNTS = (1000, 2000, 300, 1000, 2000, 1000, 2000, 5000)
CLASS_COUNTS = (2, 3, 2, 4, 2)
# Detection rates are reported separately for datasets with fewer rows.
MIN_LARGE_ROW_COUNT = 1000
# The baseline estimates of the Bayes error are computed only at this row count.
BAYES_COMPARISON_ROW_COUNT = 2000
BAYES_ESTIMATE_COLUMNS = ["error_floor", "tuned k-NN", "1-NN bounds", "spanning tree"]
# The reported features of a property are correct if their precision and recall both reach this.
MIN_FEATURE_OVERLAP = 0.8
LABEL_NOISE_TOLERANCE = 0.03
# minimum_spanning_tree treats a distance of 0 as an absent edge.
DISTANCE_OFFSET = 1e-9

ResultRecord = dict[str, float]


class SyntheticDataset(NamedTuple):
    """The result of `generate_case`."""

    table: SyntheticTable
    y: np.ndarray
    bayes_error: float


def list_case_names(partition: str) -> list[str]:
    """Return the names of the development cases if `partition` is "tune", or of the test cases."""
    cases = DEVELOPMENT_CASES if partition == "tune" else TEST_CASES
    return [get_case_name(case) for case in cases]


def _generate_dataset(case_name: str, seed: int) -> tuple[SyntheticDataset, ResultRecord]:
    """Return the dataset of `case_name` and `seed`, and the result columns of its ground truth."""
    row_count = ROW_COUNTS[seed % len(ROW_COUNTS)]
    class_count = CLASS_COUNTS[seed % len(CLASS_COUNTS)]
    case = CASES_BY_NAME[case_name]
    dataset = SyntheticDataset(*generate_case(case, row_count, class_count, seed))
    true_properties = dataset.table.property_columns
    record: ResultRecord = {
        "rows": row_count,
        "classes": class_count,
        "is_negative_control": not true_properties,
    }
    for name in CAUSE_NAMES:
        record[f"present {name}"] = name in true_properties
    return dataset, record


def score_explanation(case_name: str, seed: int) -> ResultRecord:
    """Compare ``explain`` with the ground truth of the dataset of `case_name` and `seed`."""
    (table, y, bayes_error), record = _generate_dataset(case_name, seed)
    explanation = dmrun.explain(table.X, y).set_index("property")
    for name in CAUSE_NAMES:
        reported_features = set(explanation.at[name, "columns"])
        true_features = set(table.property_columns.get(name, ()))
        min_common_count = MIN_FEATURE_OVERLAP * max(len(reported_features), len(true_features))
        record[f"detected {name}"] = explanation.found[name]
        record[f"correct {name}"] = len(reported_features & true_features) >= min_common_count
    error_floor = explanation.loc["error_floor"]
    record |= {
        "true_label_noise": table.label_noise_fraction,
        "label_noise": explanation.value["label_noise"],
        "bayes_error": bayes_error,
        "error_floor": error_floor.value,
        "covered": error_floor.low <= bayes_error <= error_floor.high,
    }
    if len(y) == BAYES_COMPARISON_ROW_COUNT:
        record |= _compute_baseline_bayes_estimates(table.X, y)
    return record


def _compute_baseline_bayes_estimates(X: pd.DataFrame, y: np.ndarray) -> ResultRecord:
    class_count = y.max() + 1
    knn_error = dmrun.evaluate(X, y, classifiers="knn").error[0]
    nearest_neighbour_error = dmrun.measure(X, y, only="loo_1nn_error").value[0]
    edge_fraction = _compute_interclass_edge_fraction(X, y)
    return {
        "tuned k-NN": knn_error,
        "1-NN bounds": _compute_cover_hart_midpoint(nearest_neighbour_error, class_count),
        "spanning tree": _compute_cover_hart_midpoint(edge_fraction, class_count),
    }


def _compute_cover_hart_midpoint(nearest_neighbour_error: float, class_count: int) -> float:
    """Return the midpoint of Cover and Hart's bounds on the Bayes error."""
    max_error = 1 - 1 / class_count
    lower_bound = max_error * (1 - np.sqrt(max(1 - nearest_neighbour_error / max_error, 0)))
    upper_bound = min(nearest_neighbour_error, max_error)
    return (lower_bound + upper_bound) / 2


def _compute_interclass_edge_fraction(X: pd.DataFrame, y: np.ndarray) -> float:
    """Return the fraction of spanning tree edges that join two classes (Friedman and Rafsky)."""
    X_encoded = pd.get_dummies(X, dtype=float)
    X_scaled = X_encoded / X_encoded.std()
    tree = minimum_spanning_tree(cdist(X_scaled, X_scaled) + DISTANCE_OFFSET)
    source_indices, target_indices = tree.nonzero()
    return np.mean(y[source_indices] != y[target_indices])


def score_property_rules(case_name: str, seed: int) -> ResultRecord:
    """Record the properties that ``predict`` reports for the dataset of `case_name` and `seed`."""
    dataset, record = _generate_dataset(case_name, seed)
    explanation = " ".join(dmrun.predict(dataset.table.X, dataset.y).attrs["explanation"])
    for rule in PROPERTY_RULES:
        # The sentence of a matching rule contains "(MEASURE VALUE)".
        record[f"detected {rule.property_name}"] = f"({rule.measure_name} " in explanation
    return record


def print_detection_rates(results: pd.DataFrame) -> None:
    """Print the true and false positive rates of each cause in `results`."""
    is_large = results.rows >= MIN_LARGE_ROW_COUNT
    negative_controls = results[results.is_negative_control]
    rates_by_cause = {}
    for name in CAUSE_NAMES:
        is_present = results[f"present {name}"]
        is_detected = results[f"detected {name}"]
        large_mask = is_present & is_large
        rates = {"datasets": large_mask.sum(), "detected": is_detected[large_mask].mean()}
        if f"correct {name}" in results:
            is_correct = is_detected & results[f"correct {name}"]
            rates["correct features"] = is_correct[large_mask].mean()
        rates[f"at {min(ROW_COUNTS)} rows"] = is_detected[is_present & ~is_large].mean()
        false_positive_rate = negative_controls[f"detected {name}"].mean()
        rates[f"false positives, of {len(negative_controls)}"] = false_positive_rate
        rates_by_cause[name] = rates
    print(pd.DataFrame(rates_by_cause).T.round(3).to_string())


def print_explanation_summary(results: pd.DataFrame) -> None:
    """Print the detection rates, and the accuracy of the Bayes error and the label noise."""
    print_detection_rates(results)

    exact_results = results.dropna(subset="bayes_error")
    comparisons = exact_results[exact_results.rows == BAYES_COMPARISON_ROW_COUNT]
    estimates = comparisons.reindex(columns=BAYES_ESTIMATE_COLUMNS)
    mean_deviations = estimates.sub(comparisons.bayes_error, axis=0).abs().mean()
    print(
        f"Mean absolute deviation from the Bayes error, {len(comparisons)} datasets:",
        mean_deviations.round(4).to_dict(),
    )
    print(f"The intervals of error_floor cover {exact_results.covered.mean():.0%}.")

    noisy_results = results[(results.rows >= MIN_LARGE_ROW_COUNT) & (results.true_label_noise > 0)]
    noise_deviations = (noisy_results.label_noise - noisy_results.true_label_noise).abs()
    accurate_fraction = (noise_deviations <= LABEL_NOISE_TOLERANCE).mean()
    print(
        f"Label noise: mean absolute deviation {noise_deviations.mean():.3f}; "
        f"{accurate_fraction:.0%} within {LABEL_NOISE_TOLERANCE}."
    )
