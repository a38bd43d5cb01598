"""Estimates of performance on new rows, from the trials of a search or from test data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmrun.learning.metrics.confidence_intervals import Interval, IntervalInputs
from dmrun.learning.metrics.registry import METRICS, Metric
from dmrun.learning.metrics.scores import FoldMetrics, Scores
from dmrun.learning.model_selection.bias_correction import (
    BootstrapLosses,
    MetricValues,
    estimate_selection_optimism,
    estimate_tuning_optimism,
)
from dmrun.learning.model_selection.correction_factors import (
    CLASSIFIER_SELECTION_HIDDEN_OPTIMISM,
    CORRECTION_UNCERTAINTY_FRACTION,
    compute_optimism_factor,
    compute_variance_factor,
)
from dmrun.learning.model_selection.held_out_rows import BlockBootstrap, HeldOutRows
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.trials import TrialHistory, format_params_json

# Increment this when a change alters a reported value. It is hashed into result ids.
VERSION = 3

# If one class has this fraction of the rows, the error is uninformative, and AUC is also assessed.
STRONG_IMBALANCE_FRACTION = 0.85
# Metrics are printed with three decimals.
MIN_VISIBLE_DIFFERENCE = 0.001


class EvaluationResult(NamedTuple):
    """The scores of a classifier, with the inputs of its warnings and of classifier selection.

    Attributes
    ----------
    scores : Scores
        The estimated metrics.
    zero_recall_class_count : int
        The number of classes of which no test row is predicted correctly.
    auc_interval : Interval or None
        The confidence interval of AUC. Computed only if the classes are strongly imbalanced.
    bootstrap_losses : BootstrapLosses or None
        The input of `correct_selection_bias`.
    fold_metrics : FoldMetrics
        Every metric on each split, without any correction.
    """

    scores: Scores
    zero_recall_class_count: int
    auc_interval: Interval | None
    bootstrap_losses: BootstrapLosses | None
    fold_metrics: FoldMetrics


def evaluate_trials(
    trials: TrialHistory, residual_optimism: float, *, keep_bootstrap_losses: bool = False
) -> EvaluationResult:
    """Estimate the performance of a tuned classifier on new rows.

    The metrics of the best trial are optimistic, because it was selected on the rows that score
    it. Each metric is corrected by the bootstrap estimate of that optimism. For a blend, the
    optimism is the difference between its cross-fitted and in-sample metrics.

    Parameters
    ----------
    trials : TrialHistory
        A completed search.
    residual_optimism : float
        The allowance for dependence among the rows; see `compute_optimism_factor`.
    keep_bootstrap_losses : bool, default False
        Whether to return ``bootstrap_losses``.

    Returns
    -------
    EvaluationResult
    """
    problem = trials.problem
    held_out = trials.held_out
    best_trial = trials.best_trial
    probabilities = trials.compute_probabilities(best_trial)
    ranking_scores = probabilities if trials.ranking_scores is None else trials.ranking_scores
    uncorrected_values = _compute_all_metrics(
        held_out, best_trial.predicted_labels, probabilities, ranking_scores
    )

    optimism = dict.fromkeys(uncorrected_values, 0.0)
    bootstrap_losses = None
    if len(trials.all_trials) > 1 or keep_bootstrap_losses:
        optimism, bootstrap_losses = estimate_tuning_optimism(trials, probabilities)
    if trials.in_sample_predictions is not None:
        cross_fitted_values = uncorrected_values
        uncorrected_values = _compute_all_metrics(held_out, *trials.in_sample_predictions)
        optimism = {
            column: cross_fitted_values[column] - in_sample_value
            for column, in_sample_value in uncorrected_values.items()
        }

    metric = problem.metric
    corrected_value = uncorrected_values[metric.column] + optimism[metric.column]
    optimism_factor = compute_optimism_factor(
        residual_optimism,
        np.nan_to_num(metric.to_loss(corrected_value)),
        metric.to_loss(held_out.compute_baseline(metric)),
    )
    # On random labels, a blend's weights fit the sampling noise, which increases the variance.
    extra_variance_factor = 1.0 if trials.in_sample_predictions is None else optimism_factor
    predictions = _EvaluatedPredictions(
        held_out=held_out,
        predicted_labels=best_trial.predicted_labels,
        probabilities=probabilities,
        ranking_scores=ranking_scores,
        values=_apply_corrections(uncorrected_values, optimism, optimism_factor),
        uncorrected_values=uncorrected_values,
        compute_variance_factor=partial(
            compute_variance_factor,
            labelled_data=problem.labelled_data,
            extra_factor=extra_variance_factor,
        ),
    )
    return predictions.build_result(
        metric,
        bootstrap_losses if keep_bootstrap_losses else None,
        best_cv_error=float(uncorrected_values["error"]),
        rows_used=problem.original_row_count,
        params_json=format_params_json(best_trial.params | trials.reported_params),
    )


def evaluate_on_test_data(
    test_data: LabelledData,
    predicted_labels: np.ndarray,
    probabilities: np.ndarray,
    metric: Metric,
    cv_scores: Scores,
    seed: int,
) -> EvaluationResult:
    """Score a final model on independent test data, which needs no bias correction.

    Parameters
    ----------
    test_data : LabelledData
        The test rows. They can include classes that are absent from the training rows.
    predicted_labels : ndarray of shape (row_count,)
        The predicted classes.
    probabilities : ndarray of shape (row_count, training_class_count)
        The predicted probabilities.
    metric : Metric
        The metric for the confidence interval and the baseline.
    cv_scores : Scores
        The model's cross-validated scores.
    seed : int
        The seed of the bootstrap.

    Returns
    -------
    EvaluationResult
    """
    unseen_class_count = len(test_data.class_names) - probabilities.shape[1]
    probabilities = np.pad(probabilities, ((0, 0), (0, unseen_class_count)))
    bootstrap = BlockBootstrap(test_data, seed)
    test_indices = np.arange(len(predicted_labels))
    held_out = HeldOutRows(test_data, [test_indices], bootstrap.block_ids, bootstrap)
    values = _compute_all_metrics(held_out, predicted_labels, probabilities)
    predictions = _EvaluatedPredictions(
        held_out=held_out,
        predicted_labels=predicted_labels,
        probabilities=probabilities,
        ranking_scores=probabilities,
        values=values,
        uncorrected_values=values,
        compute_variance_factor=lambda metric, sample_size: 1.0,
    )
    in_bag_values = predictions.compute_resampled_metric(metric, bootstrap.in_bag_counts)
    out_of_bag_values = predictions.compute_resampled_metric(
        metric, bootstrap.out_of_bag_indicators
    )
    return predictions.build_result(
        metric,
        BootstrapLosses(metric.to_loss(in_bag_values), metric.to_loss(out_of_bag_values)),
        best_cv_error=cv_scores.best_cv_error,
        rows_used=cv_scores.rows_used,
        params_json=cv_scores.settings,
        cv_estimate=getattr(cv_scores, metric.column),
    )


def correct_selection_bias(
    evaluations: Sequence[EvaluationResult], metric: Metric, *, is_scored_on_test_data: bool = False
) -> Scores:
    """Correct the best classifier's metric for its selection among all the classifiers.

    Parameters
    ----------
    evaluations : sequence of EvaluationResult
        The result of each classifier, with its ``bootstrap_losses``. The first is the best.
    metric : Metric
        The metric by which they were ranked.
    is_scored_on_test_data : bool, default False
        Whether the results are from independent test data, which has no residual optimism.

    Returns
    -------
    Scores
        The scores of the first classifier, with `metric` and its interval corrected.
    """
    best_scores = evaluations[0].scores
    value = getattr(best_scores, metric.column)
    if value is None or best_scores.low is None or best_scores.high is None:
        return best_scores
    candidates = [
        evaluation
        for evaluation in evaluations
        if getattr(evaluation.scores, metric.column) is not None
    ]
    if len(candidates) < 2:
        return best_scores

    bootstrap_losses = []
    estimated_losses = []
    for candidate in candidates:
        assert candidate.bootstrap_losses is not None
        bootstrap_losses.append(candidate.bootstrap_losses)
        estimated_losses.append(metric.to_loss(getattr(candidate.scores, metric.column)))
    optimism = estimate_selection_optimism(bootstrap_losses, estimated_losses)
    if best_scores.baseline is not None and not is_scored_on_test_data:
        optimism *= compute_optimism_factor(
            CLASSIFIER_SELECTION_HIDDEN_OPTIMISM,
            metric.to_loss(value) + optimism,
            metric.to_loss(best_scores.baseline),
        )
    correction = -optimism if metric.higher_is_better else optimism
    interval = (best_scores.low + correction, best_scores.high + correction)
    interval = _widen_for_correction(interval, correction)
    value, low, high = np.clip([value + correction, *interval], *metric.value_range).tolist()
    return replace(best_scores, low=low, high=high, **{metric.column: value})


def _compute_all_metrics(
    held_out: HeldOutRows,
    predicted_labels: np.ndarray,
    probabilities: np.ndarray,
    ranking_scores: np.ndarray | None = None,
) -> MetricValues:
    sums = held_out.compute_sums(predicted_labels, probabilities, ranking_scores=ranking_scores)
    return {metric.column: held_out.compute_metric(metric, sums)[0] for metric in METRICS.values()}


def _apply_corrections(
    values: MetricValues, optimism: MetricValues, optimism_factor: float
) -> MetricValues:
    """Add `optimism` times `optimism_factor` to `values`, and clip each to its metric's range."""
    corrected_values = {}
    for metric in METRICS.values():
        min_value, max_value = metric.value_range
        value = values[metric.column] + optimism[metric.column] * optimism_factor
        corrected_values[metric.column] = min(max(value, min_value), max_value)
    return corrected_values


def _widen_for_correction(interval: Interval, correction: float) -> Interval:
    """Extend `interval` towards the uncorrected value, by a fraction of `correction`."""
    low, high = interval
    extension = CORRECTION_UNCERTAINTY_FRACTION * correction
    return low - max(extension, 0), high - min(extension, 0)


class _EvaluatedPredictions(NamedTuple):
    """Predictions for held-out rows, with their metrics after and before bias correction."""

    held_out: HeldOutRows
    predicted_labels: np.ndarray
    probabilities: np.ndarray
    ranking_scores: np.ndarray
    values: MetricValues
    uncorrected_values: MetricValues
    compute_variance_factor: Callable[[Metric, float], float]

    def build_result(
        self,
        metric: Metric,
        bootstrap_losses: BootstrapLosses | None,
        *,
        best_cv_error: float,
        rows_used: int,
        params_json: str,
        cv_estimate: float | None = None,
    ) -> EvaluationResult:
        """Build the result, with the confidence interval and baseline of `metric`."""
        held_out = self.held_out
        low, high = self._compute_interval(metric) or (None, None)
        metric_fields: dict[str, Any] = {
            column: float(value) if np.isfinite(value) else None
            for column, value in self.values.items()
        }
        fold_metrics = self._compute_fold_metrics()
        scores = Scores(
            **metric_fields,
            best_cv_error=best_cv_error,
            low=low,
            high=high,
            majority_error=held_out.compute_baseline(METRICS["error"]),
            baseline=held_out.compute_baseline(metric),
            rows_used=rows_used,
            settings=params_json,
            fold_rows=[rows.stop - rows.start for rows in held_out.split_slices],
            fold_errors=self._compute_fold_errors().tolist(),
            cv_estimate=cv_estimate,
        )
        is_imbalanced = scores.majority_error <= 1 - STRONG_IMBALANCE_FRACTION
        auc_interval = self._compute_interval(METRICS["auc"]) if is_imbalanced else None
        return EvaluationResult(
            scores, self._count_zero_recall_classes(), auc_interval, bootstrap_losses, fold_metrics
        )

    def compute_resampled_metric(self, metric: Metric, block_counts: np.ndarray) -> np.ndarray:
        """Return `metric` on the resample in each column of `block_counts`."""
        scores = self.ranking_scores if metric.is_ranking else self.probabilities
        # Clipping would hide the variance among the resamples.
        sums = self.held_out.compute_sums(
            self.predicted_labels, scores, block_counts, metric=metric, clip_to_chance=False
        )
        return self.held_out.compute_metric(metric, sums)

    def _compute_fold_metrics(self) -> FoldMetrics:
        held_out = self.held_out
        sums = held_out.compute_split_sums(
            self.predicted_labels, self.probabilities, self.ranking_scores
        )
        return {
            metric.column: [
                value if math.isfinite(value) else None
                for value in held_out.compute_metric(metric, sums).tolist()
            ]
            for metric in METRICS.values()
        }

    def _compute_fold_errors(self) -> np.ndarray:
        """Return each split's error plus the correction, so paired tests favour no tuned model."""
        held_out = self.held_out
        split_starts = [split_slice.start for split_slice in held_out.split_slices]
        error_mask = self.predicted_labels != held_out.y
        error_weights = np.add.reduceat(held_out.weights * error_mask, split_starts)
        total_weights = np.add.reduceat(held_out.weights, split_starts)
        pooled_error = error_weights.sum() / total_weights.sum()
        return error_weights / total_weights + self.values["error"] - pooled_error

    def _count_zero_recall_classes(self) -> int:
        held_out = self.held_out
        correct_labels = held_out.y[self.predicted_labels == held_out.y]
        true_positive_counts = np.bincount(correct_labels, minlength=held_out.class_count)
        return int((true_positive_counts[held_out.class_counts > 0] == 0).sum())

    def _compute_interval(self, metric: Metric) -> Interval | None:
        """Return the confidence interval of `metric`, or None if `metric` is undefined."""
        value = float(self.values[metric.column])
        if not np.isfinite(value):
            return None
        held_out = self.held_out

        def compute_bootstrap_values() -> np.ndarray:
            return self.compute_resampled_metric(metric, held_out.bootstrap.in_bag_counts)

        inputs = IntervalInputs(
            y=held_out.y,
            error_mask=self.predicted_labels != held_out.y,
            weights=held_out.weights,
            row_ids=held_out.row_indices,
            cluster_ids=held_out.cluster_ids,
            compute_variance_factor=partial(self.compute_variance_factor, metric),
            compute_bootstrap_values=compute_bootstrap_values,
        )
        correction = value - self.uncorrected_values[metric.column]
        low, high = _widen_for_correction(metric.compute_interval(value, inputs), correction)
        if metric.has_small_sample_bias:
            # The metric is lower on many new rows than in small splits. The baseline has the same
            # bias, so the extension must not undo a significant difference from it.
            bias = held_out.ranking_scorer.estimate_average_precision_bias(self.ranking_scores)
            bias *= 1 + CORRECTION_UNCERTAINTY_FRACTION
            extended_low, _ = metric.compute_interval(max(value - bias, 0), inputs)
            min_significant_low = held_out.compute_baseline(metric) + MIN_VISIBLE_DIFFERENCE
            if low > min_significant_low:
                extended_low = max(extended_low, min_significant_low)
            low = min(low, extended_low)
        low, high = np.clip([low, high], *metric.value_range)
        return float(low), float(high)
