"""Detection of causes in datasets whose properties are known."""

import numpy as np
import pandas as pd
import pytest

from dmrun.diagnostics import PROPERTIES
from tests.support import synthetic_cases
from tests.support.explanations import explain_by_property, get_summary_text, list_detected_causes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("case", "class_count"),
    [
        ((synthetic_cases.make_rings,), 3),
        ((synthetic_cases.make_slope_by_category,), 2),
        ((synthetic_cases.make_scattered_clusters,), 2),
        ((synthetic_cases.make_suppressor_variable, synthetic_cases.apply_log_normal_skew), 3),
        (
            (
                synthetic_cases.make_product_interaction,
                synthetic_cases.add_normal_nuisance_features,
            ),
            2,
        ),
        ((synthetic_cases.make_rings, synthetic_cases.add_uniform_label_noise), 2),
    ],
    ids=lambda value: synthetic_cases.get_case_name(value) if isinstance(value, tuple) else None,
)
def test_explain_detects_planted_causes_and_their_features(case, class_count):
    table, y, bayes_error = synthetic_cases.generate_case(case, 1000, class_count, seed=0)
    results = explain_by_property(table.X, y)

    for cause_name, planted_names in table.property_columns.items():
        expected_names = set(planted_names)
        if cause_name == "nuisance":
            expected_names.add("c4")  # make_product_interaction does not use this feature.
        assert results.found[cause_name]
        assert set(results.at[cause_name, "columns"]) == expected_names
    assert results.value["label_noise"] == pytest.approx(table.label_noise_fraction, abs=0.03)
    assert results.value["error_floor"] == pytest.approx(bayes_error, abs=0.03)
    assert results.value.between(results.low, results.high).all()

    cause_names = list_detected_causes(results)
    assert results.value[cause_names].is_monotonic_decreasing
    assert list(results.index[: len(cause_names)]) == cause_names


@pytest.mark.parametrize(
    ("make_boundary", "is_linear"),
    [
        (synthetic_cases.make_logistic, True),
        (synthetic_cases.make_separable_linear, True),
        (synthetic_cases.make_linear_with_categories, True),
        (synthetic_cases.make_parabola, False),
    ],
)
def test_explain_recommends_linear_model_only_for_linear_boundary(make_boundary, is_linear):
    table, y, _ = synthetic_cases.generate_case((make_boundary,), 1000, 2, seed=0)
    results = explain_by_property(table.X, y)
    assert (list_detected_causes(results) == []) == is_linear
    assert ("A linear model is sufficient" in get_summary_text(results)) == is_linear


def test_label_noise_is_only_cause_on_noisy_linear_boundary():
    case = (synthetic_cases.make_separable_linear, synthetic_cases.add_uniform_label_noise)
    table, y, _ = synthetic_cases.generate_case(case, 1500, 2, seed=0)
    assert list_detected_causes(explain_by_property(table.X, y)) == ["label_noise"]


@pytest.mark.extended
def test_additive_step_functions_are_nonlinear_without_interactions():
    X = np.random.default_rng(0).uniform(-1, 1, (1500, 4))
    y = (np.abs(X[:, :3]) > 0.5).sum(axis=1) >= 2
    results = explain_by_property(X, y)
    assert list_detected_causes(results) == ["curved_boundary"]
    assert set(results.at["curved_boundary", "columns"]) == {"x1", "x2", "x3"}


@pytest.mark.parametrize(
    ("shape", "has_signal"), [((500, 8), False), ((80, 1500), False), ((200, 8), True)]
)
def test_explain_detects_no_property_for_random_labels(shape, has_signal):
    rng = np.random.default_rng(1)
    X = rng.normal(size=shape)
    y = X[:, 0] > 0 if has_signal else rng.integers(2, size=len(X))
    results = explain_by_property(X, y)
    summary = get_summary_text(results)
    assert results.found.any() == has_signal
    assert summary.startswith("No model is significantly better than the baseline") != has_signal
    assert (results.value["error_floor"] > 0.35) != has_signal


@pytest.mark.extended
def test_explain_identifies_two_informative_features_in_wide_dataset():
    X = np.random.default_rng(0).normal(size=(150, 1500))
    results = explain_by_property(X, X[:, 700] + X[:, 1200] > 0)
    assert set(results.at["useful_columns", "columns"]) == {"x701", "x1201"}
    assert len(results.at["nuisance", "columns"]) >= 1497


def test_grouped_splits_prevent_detection_of_group_leakage_as_property():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 10
    X = rng.normal(size=(60, 4))[groups] + rng.normal(0, 0.1, (600, 4))
    y = groups % 2
    assert explain_by_property(X, y, group="none").found["curved_boundary"]
    assert not explain_by_property(X, y, group=groups).found.any()


@pytest.mark.parametrize("row_count", [4, 12, 40])
def test_explain_handles_tiny_dataset_with_missing_values_and_categories(row_count):
    rng = np.random.default_rng(row_count)
    X = pd.DataFrame(rng.normal(size=(row_count, 2))).mask(np.eye(row_count, 2) > 0)
    X = X.assign(kind=np.resize(list("aabc"), row_count))
    results = explain_by_property(X, np.arange(row_count) % 2)
    assert set(results.index) == set(PROPERTIES)
    assert results[["value", "low", "high"]].notna().all(axis=None)
