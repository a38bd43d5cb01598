from dataclasses import replace

import numpy as np
import pytest

from dmrun.runner.meta.atlas.tables import load_original_datasets
from dmrun.runner.meta.metrics import score_predictions
from dmrun.runner.meta.predictors.cross_validation import (
    cross_val_predict_kernel_ridge,
    cross_val_predict_knn,
)
from dmrun.runner.meta.predictors.knn import DistanceWeightSearch
from tests.support.meta_datasets import make_meta_dataset


def compute_mean_correlations(meta_dataset):
    """Return each method's out-of-fold mean Pearson correlation on all the datasets."""
    arguments = (meta_dataset, list(meta_dataset.measures), np.ones(len(meta_dataset), bool))
    knn_outputs = cross_val_predict_knn(*arguments)
    errors_by_method = {method: errors for method, (errors, _) in knn_outputs.items()}
    errors_by_method["kernel_ridge"] = cross_val_predict_kernel_ridge(*arguments)
    return {
        method: score_predictions(meta_dataset.errors.to_numpy(), errors).pearson.mean()
        for method, errors in errors_by_method.items()
    }


def test_cross_validation_holds_out_whole_families():
    # Each dataset has a duplicate, and the errors are random, so only leakage can predict them.
    rng = np.random.default_rng(0)
    measures = np.tile(rng.random((60, 6)), (2, 1))
    errors = np.tile(rng.random((60, 8)), (2, 1))
    grouped_datasets = make_meta_dataset(measures, errors, family=np.tile(np.arange(60), 2))
    assert max(compute_mean_correlations(grouped_datasets).values()) < 0.2
    ungrouped_datasets = make_meta_dataset(measures, errors)
    assert min(compute_mean_correlations(ungrouped_datasets).values()) > 0.2


@pytest.mark.slow
def test_kernel_ridge_predictions_do_not_depend_on_measure_names():
    meta_dataset = load_original_datasets()
    measures = meta_dataset.measures.assign(custom=meta_dataset.measures.landmark_forest)
    meta_dataset = replace(meta_dataset, measures=measures)
    test_mask = np.ones(len(meta_dataset), bool)
    built_in_errors, custom_errors = (
        cross_val_predict_kernel_ridge(meta_dataset, ["n_samples", "linear_error", name], test_mask)
        for name in ("landmark_forest", "custom")
    )
    np.testing.assert_array_equal(built_in_errors, custom_errors)


@pytest.mark.slow
def test_weight_search_removes_uninformative_measures_and_outperforms_unit_weights():
    rng = np.random.default_rng(0)
    measures = rng.normal(size=(300, 12))
    errors = 0.3 + 0.1 * np.sin(2 * measures[:, [4]] + np.arange(6)) + rng.normal(0, 0.02, (300, 6))
    meta_dataset = make_meta_dataset(measures, errors)
    search = DistanceWeightSearch(meta_dataset, list(meta_dataset.measures), ())
    weights = search.tune_weights_and_power().weights
    assert weights.pop("m4") > 0
    assert list(weights.values()).count(0) > 7
    correlations = compute_mean_correlations(meta_dataset)
    assert correlations["neighbours"] > 0.9 > correlations["neighbours_unweighted"]
