"""Bootstrap estimates of the optimism of selecting the best of several candidates.

The method is BBC-CV (Tsamardinos, Greasidou and Borboudakis, Machine Learning 107, 2018): on each
bootstrap sample, select a candidate on the in-bag rows, and score it on the out-of-bag rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.held_out_rows import BOOTSTRAP_SAMPLE_COUNT
from dmrun.learning.model_selection.trials import LOSS_DECIMALS, TrialHistory

# A value for each metric, keyed by ``Metric.column``.
MetricValues = dict[str, float]


class BootstrapLosses(NamedTuple):
    """The loss of the trial that is selected on each bootstrap sample.

    Attributes
    ----------
    in_bag, out_of_bag : ndarray of shape (sample_count,)
        Its loss on the rows in the sample, and on the other rows.
    """

    in_bag: np.ndarray
    out_of_bag: np.ndarray


def estimate_tuning_optimism(
    trials: TrialHistory, best_probabilities: np.ndarray
) -> tuple[MetricValues, BootstrapLosses]:
    """Estimate the optimism that results from selecting the best trial.

    Parameters
    ----------
    trials : TrialHistory
        A completed search.
    best_probabilities : ndarray of shape (held_out_count, class_count)
        The probabilities of the best trial.

    Returns
    -------
    optimism : dict of str to float
        The correction to add to each metric.
    bootstrap_losses : BootstrapLosses
        The losses of the selected trials under the problem's metric.
    """
    held_out = trials.held_out
    best_trial = trials.best_trial
    in_bag_losses = _compute_in_bag_losses(trials)
    selected_indices = _select_trials(trials, in_bag_losses)

    out_of_bag = held_out.bootstrap.out_of_bag_indicators
    best_sums = held_out.compute_sums(best_trial.predicted_labels, best_probabilities, out_of_bag)
    selected_sums = best_sums.copy()
    for trial_index in np.unique(selected_indices):
        trial = trials.all_trials[trial_index]
        if trial is not best_trial:
            sample_mask = selected_indices == trial_index
            probabilities = trials.compute_probabilities(trial)
            selected_sums[..., sample_mask] = held_out.compute_sums(
                trial.predicted_labels, probabilities, out_of_bag[:, sample_mask]
            )

    combined_sums = np.concatenate([selected_sums, best_sums], axis=-1)
    optimism = {}
    for metric in METRICS.values():
        selected_values, best_values = held_out.compute_metric(metric, combined_sums).reshape(2, -1)
        optimism[metric.column] = _average_finite_values(selected_values - best_values)

    metric = trials.problem.metric
    return optimism, BootstrapLosses(
        in_bag=in_bag_losses[selected_indices, np.arange(BOOTSTRAP_SAMPLE_COUNT)],
        out_of_bag=metric.to_loss(held_out.compute_metric(metric, selected_sums)),
    )


def estimate_selection_optimism(
    bootstrap_losses: Sequence[BootstrapLosses], estimated_losses: Sequence[float]
) -> float:
    """Estimate the optimism that results from selecting the first of several classifiers.

    Parameters
    ----------
    bootstrap_losses : sequence of BootstrapLosses
        The losses of each classifier, on the same bootstrap samples.
    estimated_losses : sequence of float
        The loss of each classifier, corrected for hyperparameter tuning.

    Returns
    -------
    float
        The non-negative correction to add to the loss of the first classifier.
    """

    # The classifiers were ranked by `estimated_losses`, so each sample must rank them likewise.
    def recentre_losses(losses: np.ndarray) -> np.ndarray:
        mean_losses = np.array([_average_finite_values(row) for row in losses])
        return losses - mean_losses[:, None] + np.array(estimated_losses)[:, None]

    in_bag, out_of_bag = map(recentre_losses, np.array(bootstrap_losses).transpose(1, 0, 2))
    selected_indices = np.nan_to_num(in_bag, nan=np.inf).argmin(axis=0)
    selected_losses = out_of_bag[selected_indices, np.arange(BOOTSTRAP_SAMPLE_COUNT)]
    return max(_average_finite_values(selected_losses - out_of_bag[0]), 0)


def _average_finite_values(values: np.ndarray) -> float:
    """Average `values` over the samples on which the metric is defined; 0 if there are none."""
    finite_values = values[np.isfinite(values)]
    return finite_values.sum() / max(len(finite_values), 1)


def _compute_in_bag_losses(trials: TrialHistory) -> np.ndarray:
    """Return the rounded in-bag losses of `trials`, of shape (trial_count, sample_count)."""
    held_out = trials.held_out
    metric = trials.problem.metric
    in_bag_counts = held_out.bootstrap.in_bag_counts

    def sum_by_block(row_values: np.ndarray) -> np.ndarray:
        return np.bincount(held_out.block_ids, row_values, len(in_bag_counts))

    if metric.error_weighting:
        block_costs = np.array(
            [
                sum_by_block(trials.error_weights * (trial.predicted_labels != held_out.y))
                for trial in trials.all_trials
            ]
        )
        total_weights = sum_by_block(trials.error_weights) @ in_bag_counts
        error_rates = block_costs @ in_bag_counts / np.maximum(total_weights, 1e-300)
        return error_rates.round(LOSS_DECIMALS)

    losses = []
    for trial in trials.all_trials:
        probabilities = trials.compute_probabilities(trial)
        values = held_out.score_predictions(
            metric, trial.predicted_labels, probabilities, in_bag_counts
        )
        losses.append(metric.to_loss(values))
    return np.nan_to_num(losses).round(LOSS_DECIMALS)


def _select_trials(trials: TrialHistory, in_bag_losses: np.ndarray) -> np.ndarray:
    """Return the index of the trial that a search on each bootstrap sample would select."""
    coarse_slice = slice(trials.first_refinement_index)
    coarse_selections = in_bag_losses[coarse_slice].argmin(axis=0)
    coarse_losses = [round(trial.loss, LOSS_DECIMALS) for trial in trials.all_trials[coarse_slice]]
    # A search that selected another coarse trial would not have run the refinement trials.
    can_refine = coarse_selections == np.argmin(coarse_losses)
    return np.where(can_refine, in_bag_losses.argmin(axis=0), coarse_selections)
