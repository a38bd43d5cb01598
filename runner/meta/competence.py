"""Each classifier's domain of competence (review 3.1), as rules and regressions on the measures.

Every reported score comes from repeating the whole search with each fold of families held out. A
file has total weight 1, however many samples and transforms of it there are.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmrun.datasets.option_types import PredictedMetric, check_choice
from dmrun.learning.classifiers import list_base_classifiers
from dmrun.learning.options import resolve_metric_alias
from dmrun.measures import MEASURES
from dmrun.runner.meta.atlas.tables import is_landmark, load_atlas, load_original_datasets
from dmrun.runner.meta.meta_dataset import MetaDataset, check_store_option, load_meta_dataset
from dmrun.runner.meta.predictors.cross_validation import check_family_count
from dmrun.runner.meta.predictors.prediction_intervals import Z_90
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress

FOLD_COUNT = 10
MAX_TERM_COUNT = 3
THRESHOLD_QUANTILES = np.linspace(0.1, 0.9, 9)
MIN_NON_MISSING_FRACTION = 0.8
MIN_SIGNIFICANT_DIFFERENCE = 0.01
# The row count for the binomial standard error, if the sweep did not measure n_samples.
DEFAULT_ROW_COUNT = 500
# A regression excludes a measure with a value this many interdecile ranges from its median.
MAX_DEVIATION_RATIO = 20
RULE_COLUMNS = ["classifier", "region", "rule", "support", "precision", "base_rate"]
REGRESSION_COLUMNS = ["classifier", "error", "held_out_r2"]

# Each measure's values by dataset. A DataFrame is too slow to index thousands of times.
MeasureColumns = dict[str, np.ndarray]


class RuleCondition(NamedTuple):
    """A comparison of one measure with a threshold."""

    measure_name: str
    is_greater_than: bool
    threshold: float

    def compute_mask(self, measures: MeasureColumns) -> np.ndarray:
        """Return whether each dataset satisfies the condition."""
        values = measures[self.measure_name]
        return values > self.threshold if self.is_greater_than else values <= self.threshold

    def __str__(self) -> str:
        return f"{self.measure_name} {'>' if self.is_greater_than else '<='} {self.threshold:g}"


def select_descriptive_measures(meta_dataset: MetaDataset) -> pd.DataFrame:
    """Return the measures that are not landmarks, constant or mostly missing, median-imputed."""
    check_family_count(meta_dataset)
    names = [name for name in meta_dataset.measures if not is_landmark(name)]
    measures = meta_dataset.measures[names]
    is_mostly_defined = measures.count() > MIN_NON_MISSING_FRACTION * len(meta_dataset)
    measures = measures.loc[:, is_mostly_defined & (measures.nunique() > 1)]
    if not measures.shape[1]:
        raise InputError("no measure varies among these datasets. Add measures to the sweep.")
    return measures.fillna(measures.median())


def iter_competence_regions(meta_dataset: MetaDataset) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield ``(classifier, region, dataset mask)`` for the regions "better", "worse" and "tie".

    A classifier is compared with the median of the others. A difference is significant if it
    exceeds both `Z_90` binomial standard errors and `MIN_SIGNIFICANT_DIFFERENCE`.
    """
    errors = meta_dataset.errors
    row_counts = meta_dataset.measures.get("n_samples", DEFAULT_ROW_COUNT)
    median_errors = errors.median(axis=1)
    standard_errors = np.sqrt(median_errors * (1 - median_errors) / row_counts)
    margins = np.maximum(Z_90 * standard_errors, MIN_SIGNIFICANT_DIFFERENCE)
    for name in errors:
        advantages = errors.drop(columns=name).median(axis=1) - errors[name]
        yield name, "better", (advantages > margins).to_numpy()
        yield name, "worse", (advantages < -margins).to_numpy()
    error_ranges = errors.max(axis=1) - errors.min(axis=1)
    yield "all", "tie", (error_ranges <= 2 * margins).to_numpy()


class _RuleSearch:
    """A greedy search for a conjunction of at most `MAX_TERM_COUNT` conditions."""

    def __init__(self, measures: MeasureColumns, sample_weights: np.ndarray) -> None:
        self._sample_weights = sample_weights.astype(np.float32)
        quantiles = np.quantile(list(measures.values()), THRESHOLD_QUANTILES, axis=1).T
        self._conditions = [
            RuleCondition(name, is_greater_than, threshold)
            for name, measure_quantiles in zip(measures, quantiles.tolist())
            for threshold in sorted({float(f"{quantile:.2g}") for quantile in measure_quantiles})
            for is_greater_than in (True, False)
        ]
        self._condition_masks = np.array(
            [condition.compute_mask(measures) for condition in self._conditions], np.float32
        )

    def find_rule(self, target_mask: np.ndarray) -> list[RuleCondition]:
        """Return the conditions whose conjunction best predicts `target_mask`."""
        rule: list[RuleCondition] = []
        covered_weights = self._sample_weights
        best_gain = -np.inf
        for _ in range(MAX_TERM_COUNT):
            supports = self._condition_masks @ covered_weights
            true_positives = self._condition_masks @ (covered_weights * target_mask)
            # The first condition may be broad, since later ones can remove its false positives.
            false_positive_cost = 1.0 if rule else 0.5
            objectives = true_positives - (supports - true_positives) * false_positive_cost
            best_index = int(objectives.argmax())
            # True positives minus false positives: the gain over predicting false everywhere.
            gain = 2 * true_positives[best_index] - supports[best_index]
            min_improvement = max(2, 0.1 * abs(best_gain) if rule else 0)
            if gain < best_gain + min_improvement:
                break
            rule.append(self._conditions[best_index])
            covered_weights = covered_weights * self._condition_masks[best_index]
            best_gain = gain
        return rule


def _compute_file_weights(meta_dataset: MetaDataset) -> np.ndarray:
    """Give each file a total weight of 1, and each generated dataset a weight of 1."""
    files = meta_dataset.metadata.get("file", pd.Series(None, meta_dataset.metadata.index))
    return 1 / files.map(files.value_counts()).fillna(1).to_numpy(float)


def _apply_rule(rule: list[RuleCondition], measures: MeasureColumns) -> np.ndarray:
    return np.all([condition.compute_mask(measures) for condition in rule], axis=0)


def find_rules(meta_dataset: MetaDataset) -> list[dict[str, Any]]:
    """Find a rule for each competence region.

    Returns
    -------
    list of dict
        Records with `RULE_COLUMNS`, for the rules that beat the majority-class baseline on
        held-out families.
    """
    measure_frame = select_descriptive_measures(meta_dataset)
    measures = dict(zip(measure_frame, measure_frame.to_numpy().T))
    folds = meta_dataset.assign_family_folds(FOLD_COUNT)
    weights = _compute_file_weights(meta_dataset)
    full_search = _RuleSearch(measures, weights)
    searches_by_fold = {}
    for fold in np.unique(folds):
        train_mask = folds != fold
        train_measures = {name: values[train_mask] for name, values in measures.items()}
        searches_by_fold[fold] = _RuleSearch(train_measures, weights[train_mask])

    records = []
    for classifier, region, target_mask in iter_competence_regions(meta_dataset):
        predicted_mask = np.zeros(len(meta_dataset), bool)
        for fold, search in searches_by_fold.items():
            fold_rule = search.find_rule(target_mask[folds != fold])
            predicted_mask |= _apply_rule(fold_rule, measures) & (folds == fold)
        baseline_correct_weight = max(weights @ target_mask, weights @ ~target_mask)
        gain = weights @ (predicted_mask == target_mask) - baseline_correct_weight
        # A smaller gain is within sampling noise.
        min_gain = max(3, np.sqrt(weights @ predicted_mask))
        if gain >= min_gain and predicted_mask.any():
            rule = full_search.find_rule(target_mask)
            records.append(
                {
                    "classifier": classifier,
                    "region": region,
                    "rule": " and ".join(map(str, rule)),
                    "support": round(weights @ _apply_rule(rule, measures)),
                    "precision": np.average(target_mask, weights=weights * predicted_mask),
                    "base_rate": np.average(target_mask, weights=weights),
                }
            )
    return records


def _fit_stepwise_regression(X: np.ndarray, y: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return forward-selected column indices, and their coefficients after the intercept."""
    column_indices: list[int] = []
    X_residuals = X - X.mean(axis=0)
    y_residuals = y - y.mean()
    min_squared_norms = 1e-9 * (X_residuals**2).sum(axis=0) + 1e-300
    for _ in range(min(MAX_TERM_COUNT, X.shape[1])):
        squared_norms = np.maximum((X_residuals**2).sum(axis=0), min_squared_norms)
        best_index = int(((y_residuals @ X_residuals) ** 2 / squared_norms).argmax())
        column_indices.append(best_index)
        direction = X_residuals[:, best_index] / np.sqrt(squared_norms[best_index])
        X_residuals = X_residuals - np.outer(direction, direction @ X_residuals)
        y_residuals = y_residuals - direction * (direction @ y_residuals)
    column_indices = list(dict.fromkeys(column_indices))
    design_matrix = np.c_[np.ones(len(X)), X[:, column_indices]]
    return column_indices, np.linalg.lstsq(design_matrix, y, rcond=None)[0]


def fit_regressions(meta_dataset: MetaDataset) -> list[dict[str, Any]]:
    """Regress each classifier's error on its `MAX_TERM_COUNT` most informative measures.

    Returns
    -------
    list of dict
        Records with `REGRESSION_COLUMNS`; ``error`` is the formula as text.
    """
    measures = select_descriptive_measures(meta_dataset)
    folds = meta_dataset.assign_family_folds(FOLD_COUNT)
    # Outliers of an unbounded measure would dominate a least-squares fit.
    max_deviations = (measures - measures.median()).abs().max()
    interdecile_ranges = measures.quantile(0.9) - measures.quantile(0.1)
    has_no_outliers = max_deviations <= MAX_DEVIATION_RATIO * interdecile_ranges
    if has_no_outliers.any():
        measures = measures.loc[:, has_no_outliers]
    X = measures.to_numpy()
    records = []
    for classifier, error_column in meta_dataset.errors.items():
        errors = error_column.to_numpy()
        predictions = np.empty(len(X))
        for fold in np.unique(folds):
            test_mask = folds == fold
            indices, coefficients = _fit_stepwise_regression(X[~test_mask], errors[~test_mask])
            predictions[test_mask] = coefficients[0] + X[test_mask][:, indices] @ coefficients[1:]
        r_squared = 1 - ((errors - predictions) ** 2).mean() / max(errors.var(), 1e-300)
        indices, coefficients = _fit_stepwise_regression(X, errors)
        terms = (
            f"{'-' if slope < 0 else '+'} {abs(slope):.3g} {measures.columns[index]}"
            for index, slope in zip(indices, coefficients[1:])
        )
        formula = " ".join([f"{coefficients[0]:.3f}", *terms])
        records.append({"classifier": classifier, "error": formula, "held_out_r2": r_squared})
    return records


def load_store_or_atlas(
    store: str | os.PathLike[str] | None,
    metric: PredictedMetric,
    experiments: list[str],
    sweeps: Sequence[str] = (),
    progress: Progress | None = None,
) -> MetaDataset:
    """Load the datasets of `store`, or of the atlas if it is None.

    Without `experiments`, these are all the comparable datasets of the store's `sweeps`, or one
    dataset for each file of the atlas.
    """
    metric = resolve_metric_alias(metric)
    check_choice("metric", metric, PredictedMetric)
    check_store_option(store, "sweep", sweeps)
    if store is not None:
        meta_dataset = load_meta_dataset(store, metric, experiments, sweeps, progress)
        if meta_dataset.errors.shape[1] < 2:
            raise InputError(
                "the experiments have fewer than two classifiers in common. Select one sweep with "
                f"{format_option('sweep')}."
            )
        return meta_dataset
    atlas = load_atlas(metric)
    atlas_experiments = atlas.metadata.experiment.unique()
    for name in set(experiments) - set(atlas_experiments):
        raise build_unknown_name_error("experiment of the atlas,", name, atlas_experiments)
    atlas = atlas.select_experiments(experiments) if experiments else load_original_datasets(metric)
    assert atlas.cv_estimates is not None
    # `iter_competence_regions` assumes errors on the measured rows, not on holdout rows.
    errors = atlas.cv_estimates[list_base_classifiers()]
    return replace(atlas, measures=atlas.measures.filter(list(MEASURES)), errors=errors)
