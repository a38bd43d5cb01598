"""Measure the accuracy of ``dmrun predict`` on the families of the bundled atlas.

    python -m benchmarks.prediction [METRIC ...]

Each dataset's errors are predicted from its training rows, by a model that was fitted without its
family, and are compared with the errors on its holdout rows. All design decisions used only the
design families. The test families are the remaining third, and those of the thesis's ten datasets.
"""

import argparse
from collections.abc import Iterable

import numpy as np
import pandas as pd

from benchmarks.corpus import hash_family
from dmrun.datasets.paths import BUNDLED_DATASET_PATHS
from dmrun.runner.meta.atlas.pretrained import (
    LANDMARK_CLASSIFIERS,
    get_predictor_input_names,
    load_training_meta_dataset,
)
from dmrun.runner.meta.atlas.tables import (
    BENCHMARK_EXPERIMENTS,
    MAX_MEASURED_ROW_COUNT,
    is_landmark,
    load_atlas,
    load_atlas_files,
)
from dmrun.runner.meta.meta_dataset import MetaDataset, sqrt_transform
from dmrun.runner.meta.metrics import (
    compute_bootstrap_interval,
    predict_mean_profile,
    score_predictions,
)
from dmrun.runner.meta.predictors.cross_validation import (
    FOLD_COUNT,
    cross_fit_kernel_ridge,
    cross_val_predict_knn,
)
from dmrun.runner.meta.predictors.extrapolation import SampleSizeExtrapolator, build_nested_samples
from dmrun.runner.meta.predictors.prediction_intervals import (
    Z_90,
    IntervalCovariates,
    IntervalModel,
)
from tests.support.prediction_accuracy import (
    BASE_CLASSIFIER_COUNT,
    compute_scores_by_file,
    get_scored_dataset_mask,
)

BLEND_INDEX = BASE_CLASSIFIER_COUNT
# The pairs of methods whose differences in score are reported.
METHOD_COMPARISONS = [
    ("default", "evaluate"),
    ("default", "landmarks only"),
    ("measures only", "landmarks only"),
    ("neighbours", "mean profile"),
    ("neighbours", "neighbours unweighted"),
    ("neighbours, measures only", "neighbours unweighted, measures only"),
]
MAX_SMALL_ROW_COUNT = 150
MIN_LARGE_ROW_COUNT = 1500
# A dataset counts as grouped if its independent_share is below this.
GROUPED_INDEPENDENT_FRACTION = 0.8


def get_test_family_mask(families: Iterable[str]) -> np.ndarray:
    """Return a mask of the `families` that no design decision used."""
    files = load_atlas_files()
    thesis_families = set(files.family[files.file.isin([*BUNDLED_DATASET_PATHS, "pima"])])
    return np.array(
        [hash_family(family) // 2 % 3 == 0 or family in thesis_families for family in families]
    )


def get_input_sets(metric: str) -> dict[str, list[str]]:
    """Return the names of the inputs of each variant of the predictor for `metric`."""
    default_names = get_predictor_input_names(metric, use_landmarks=True)
    return {
        "default": default_names,
        "landmarks only": [
            name for name in default_names if is_landmark(name) or name in LANDMARK_CLASSIFIERS
        ],
        "measures only": get_predictor_input_names(metric, use_landmarks=False),
    }


def predict_with_baselines(
    meta_dataset: MetaDataset, input_sets: dict[str, list[str]], scored_mask: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the errors that each baseline method predicts for the datasets in `scored_mask`."""
    errors_by_method = {}
    for input_set, suffix in {"default": "", "measures only": ", measures only"}.items():
        knn_results = cross_val_predict_knn(meta_dataset, input_sets[input_set], scored_mask)
        for method, (errors, _) in knn_results.items():
            errors_by_method[method.replace("_", " ") + suffix] = errors
    test_datasets = meta_dataset.select_by_mask(scored_mask)
    families = test_datasets.metadata.family.to_numpy(str)
    errors_by_method["evaluate"] = np.asarray(test_datasets.cv_estimates)
    errors_by_method["mean profile"] = predict_mean_profile(
        test_datasets.errors.to_numpy(), families
    )
    return errors_by_method


def format_score_intervals(scores: pd.DataFrame) -> dict[str, str]:
    """Format the mean of each column of `scores`, with a bootstrap interval over families."""
    families = scores.index.get_level_values("family").to_numpy(str)
    intervals = {}
    for name, values in scores.items():
        low, high = compute_bootstrap_interval(values.to_numpy(), families)
        intervals[name] = f"{values.mean():.4f} ({low:.4f} to {high:.4f})"
    return intervals


def print_scores(test_datasets: MetaDataset, errors_by_method: dict[str, np.ndarray]) -> None:
    """Print the scores of `errors_by_method` on the test, the design and all families."""
    scores_by_method = {
        method: compute_scores_by_file(test_datasets, errors)
        for method, errors in errors_by_method.items()
    }
    for method, baseline in METHOD_COMPARISONS:
        differences = scores_by_method[method] - scores_by_method[baseline]
        scores_by_method[f"{method} - {baseline}"] = differences
    test_mask = get_test_family_mask(scores_by_method["default"].index.get_level_values("family"))
    partition_masks = {"test": test_mask, "design": ~test_mask, "all": np.ones_like(test_mask)}
    for partition, mask in partition_masks.items():
        intervals_by_method = {
            method: format_score_intervals(scores[mask])
            for method, scores in scores_by_method.items()
        }
        table = pd.DataFrame(intervals_by_method).T
        print(f"\n{mask.sum()} files, {partition} families\n{table.to_string()}")


def print_blend_gain(
    meta_dataset: MetaDataset,
    predicted_errors: np.ndarray,
    covariates: IntervalCovariates,
    scored_mask: np.ndarray,
) -> None:
    """Print the recommended classifier's error minus the blend's, as predicted and as observed."""
    interval_model = IntervalModel.fit(meta_dataset, predicted_errors, covariates)
    intervals = interval_model.predict_interval(predicted_errors, covariates)
    expected_gains = interval_model.estimate_blend_gain(intervals, BLEND_INDEX)[scored_mask]
    true_errors = meta_dataset.errors.to_numpy()[scored_mask]
    recommended_indices = predicted_errors[scored_mask, :BASE_CLASSIFIER_COUNT].argmin(axis=1)
    recommended_errors = true_errors[np.arange(len(true_errors)), recommended_indices]
    observed_gains = recommended_errors - true_errors[:, BLEND_INDEX]
    print(
        f"The blend's gain over the recommended classifier: {expected_gains.mean():.4f} expected, "
        f"{observed_gains.mean():.4f} observed"
    )


def compute_coverage(
    meta_dataset: MetaDataset, predicted_errors: np.ndarray, covariates: IntervalCovariates
) -> pd.Series:
    """Cross-validate the coverage of the 90% intervals, widened by the test sets' sampling noise.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The datasets, with their holdout errors.
    predicted_errors : ndarray of shape (dataset_count, classifier_count)
        Out-of-fold predictions. Each fold's intervals are fitted to the other folds' residuals.
    covariates : IntervalCovariates
        The covariates of the datasets.

    Returns
    -------
    Series of shape (dataset_count,)
        The fraction of the base classifiers whose error is in its interval, indexed by family.
    """

    def select_covariates(mask: np.ndarray) -> IntervalCovariates:
        return IntervalCovariates(*(values[mask] for values in covariates))

    folds = meta_dataset.assign_family_folds(FOLD_COUNT)
    is_covered = np.empty(predicted_errors.shape, bool)
    for fold in range(FOLD_COUNT):
        test_mask = folds == fold
        interval_model = IntervalModel.fit(
            meta_dataset.select_by_mask(~test_mask),
            predicted_errors[~test_mask],
            select_covariates(~test_mask),
        )
        fold_predictions = predicted_errors[test_mask]
        intervals = interval_model.predict_interval(fold_predictions, select_covariates(test_mask))
        sqrt_predictions = sqrt_transform(fold_predictions)
        residuals = sqrt_transform(meta_dataset.errors[test_mask]) - sqrt_predictions
        bounds = np.where(residuals < 0, intervals.low, intervals.high)
        interval_margins = sqrt_transform(bounds) - sqrt_predictions
        noise_margins = Z_90 * meta_dataset.metadata.noise.to_numpy()[test_mask, None]
        is_covered[test_mask] = np.abs(residuals) <= np.hypot(interval_margins, noise_margins)
    coverages = is_covered[:, :BASE_CLASSIFIER_COUNT].mean(axis=1)
    return pd.Series(coverages, meta_dataset.metadata.family.to_numpy(str))


def print_coverage(method: str, coverages: pd.Series, subset_masks: dict[str, np.ndarray]) -> None:
    """Print the mean of `coverages` for `method`, in each non-empty mask of `subset_masks`."""
    for subset, mask in subset_masks.items():
        if not mask.any():
            continue
        subset_coverages = coverages[mask]
        families = subset_coverages.index
        low, high = compute_bootstrap_interval(subset_coverages.to_numpy(), families.to_numpy(str))
        print(
            f"Coverage, {method}, {subset}: {subset_coverages.mean():.3f} "
            f"({low:.3f} to {high:.3f}) on {mask.sum()} datasets of {families.nunique()} families"
        )


def print_extrapolation_scores(meta_dataset: MetaDataset, predicted_errors: np.ndarray) -> None:
    """Print the accuracy and coverage of extrapolating `predicted_errors` to larger samples."""
    samples = build_nested_samples(load_atlas(), meta_dataset, predicted_errors)
    extrapolator, _, extrapolated_errors = SampleSizeExtrapolator.fit(samples)
    covariates = samples.covariates
    large_mask = covariates.row_counts >= MAX_MEASURED_ROW_COUNT
    large_mask &= covariates.extrapolation_steps > 0
    true_errors = samples.full_datasets.errors.to_numpy()[large_mask, :BASE_CLASSIFIER_COUNT]
    print(
        f"\nExtrapolation from {MAX_MEASURED_ROW_COUNT:,} rows, {large_mask.sum()} datasets. "
        f"The decay factor is {extrapolator.decay_factor}."
    )
    errors_by_method = {
        "extrapolated": extrapolated_errors,
        "not extrapolated": samples.curve_features.errors,
    }
    for method, errors in errors_by_method.items():
        scores = score_predictions(true_errors, errors[large_mask, :BASE_CLASSIFIER_COUNT])
        print(method, scores.mean().round(4).to_dict())
    coverages = compute_coverage(samples.full_datasets, extrapolated_errors, covariates)
    subset_masks = {"large": large_mask, "any larger sample": np.ones_like(large_mask)}
    print_coverage("default", coverages, subset_masks)


def print_report(metric: str) -> None:
    """Print the accuracy and the interval coverage of the predictions for `metric`."""
    meta_dataset = load_training_meta_dataset(metric)
    metadata = meta_dataset.metadata
    scored_mask = get_scored_dataset_mask(meta_dataset, metric)
    input_sets = get_input_sets(metric)
    out_of_fold_errors = {}
    for input_set, input_names in input_sets.items():
        _, out_of_fold_errors[input_set] = cross_fit_kernel_ridge(meta_dataset, input_names)
    errors_by_method = {
        input_set: errors[scored_mask] for input_set, errors in out_of_fold_errors.items()
    }
    errors_by_method |= predict_with_baselines(meta_dataset, input_sets, scored_mask)
    print(f"\n== {metric}")
    print_scores(meta_dataset.select_by_mask(scored_mask), errors_by_method)

    covariates = IntervalCovariates.from_metadata(metadata, meta_dataset.measures)
    print_blend_gain(meta_dataset, out_of_fold_errors["default"], covariates, scored_mask)
    subset_masks = {
        "scored": scored_mask,
        "small": covariates.row_counts <= MAX_SMALL_ROW_COUNT,
        f"{MIN_LARGE_ROW_COUNT:,} rows or more": covariates.row_counts >= MIN_LARGE_ROW_COUNT,
        "wide": covariates.feature_counts > covariates.row_counts,
        "grouped": covariates.independent_fractions < GROUPED_INDEPENDENT_FRACTION,
    }
    for input_set in ("default", "measures only"):
        coverages = compute_coverage(meta_dataset, out_of_fold_errors[input_set], covariates)
        print_coverage(input_set, coverages, subset_masks)
    if metric == "error":
        print_extrapolation_scores(meta_dataset, out_of_fold_errors["default"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "metrics",
        nargs="*",
        default=list(BENCHMARK_EXPERIMENTS),
        metavar="METRIC",
        help=f"any of {', '.join(BENCHMARK_EXPERIMENTS)} (default: all)",
    )
    for metric in parser.parse_args().metrics:
        print_report(metric)


if __name__ == "__main__":
    main()
