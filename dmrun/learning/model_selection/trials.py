"""The trials of a hyperparameter search, with their predictions for the held-out rows."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.models.base import (
    FittedModel,
    ScoredPredictions,
    ScoreType,
    convert_to_probabilities,
    fit_calibration_slope,
)
from dmrun.learning.numerics.cost import CostMeter
from dmrun.learning.numerics.threads import map_parallel

Params = dict[str, Any]
# Maps the index of a split to the predictions for its test rows.
SplitPredictor = Callable[[int], ScoredPredictions]

# Racing prunes a trial whose excess loss over the best trial exceeds this many standard deviations
# of the difference that the remaining splits could add.
PRUNE_MARGIN_SDS = 1.0
MIN_ROWS_BEFORE_PRUNING = 80
# Losses that are equal to this many decimals are tied, and the earliest trial is selected.
LOSS_DECIMALS = 12
LOSS_TOLERANCE = 1e-12
MIN_LOG_LOSS_PROBABILITY = 1e-15


@dataclass
class SplitModelRecord:
    """What a search retains about the models that it fitted to the splits in one trial.

    Attributes
    ----------
    predict_seconds : dict of int to float
        The time that the model of each split took to predict its test rows.
    build_timing_model : callable or None
        For a search that does not call ``predict``: cheaply builds a model that predicts as fast
        as the trial's model of the first split. By default, that model is fitted again.
    best_params : dict of int to dict
        For each split, the hyperparameters that an estimator selected in its own search.
    """

    predict_seconds: dict[int, float] = field(default_factory=dict)
    build_timing_model: Callable[[], FittedModel] | None = None
    best_params: dict[int, Params] = field(default_factory=dict)


class FailedTrial(NamedTuple):
    """The `params` of a candidate that failed, the `reason`, and its index among all."""

    candidate_index: int
    params: Params
    reason: str


class TrialSummary(NamedTuple):
    """One row of the table of a search's trials.

    Attributes
    ----------
    params : dict
        The hyperparameters.
    loss : float
        The uncorrected loss, or NaN if it was not computed.
    is_best, is_pruned : bool
        Whether the trial was selected, and whether it was stopped early.
    failure : str or None
        The reason why the trial failed.
    fold, number : int or None
        In nested cross-validation, the number of the outer split and of the trial in it, from 1.
    """

    params: Params
    loss: float
    is_best: bool = False
    is_pruned: bool = False
    failure: str | None = None
    fold: int | None = None
    number: int | None = None


class Trial(NamedTuple):
    """The cross-validation of one set of hyperparameters.

    Attributes
    ----------
    params : dict
        The hyperparameters.
    predicted_labels : ndarray of shape (held_out_count,)
        The predicted class of each held-out row.
    get_scores : callable
        Returns the scores, of shape (held_out_count, class_count).
    loss : float
        The loss under the problem's metric.
    models : SplitModelRecord
        What is known about the model of each split.
    is_pruned : bool
        Whether racing stopped the trial early. Its predictions for the remaining splits are then
        those of the best trial, and `loss` is extrapolated. It is used only for bias correction.
    """

    params: Params
    predicted_labels: np.ndarray
    get_scores: Callable[[], np.ndarray]
    loss: float
    models: SplitModelRecord
    is_pruned: bool = False


class TrialHistory:
    """The trials of one search.

    Parameters
    ----------
    problem : CrossValidationProblem
        The data and its splits.
    score_type : ScoreType
        The type of the trials' scores.
    param_grid : tuple of dict, optional
        The hyperparameters that the search should try.
    deadline : float, default inf
        The value of `get_clock_seconds` at which the search should stop if it can.

    Attributes
    ----------
    all_trials : list of Trial
        The trials, in the order in which they were added.
    failed_trials : list of FailedTrial
        The candidates that raised an exception, which are not in `all_trials`.
    cost_meter : CostMeter
        The cost of the search.
    reported_params : dict
        Further values to report with the selected hyperparameters.
    error_weights : ndarray of shape (held_out_count,)
        The cost of misclassifying each held-out row.
    is_exhaustive : bool
        Whether the search must not adapt to earlier trials. On few rows, errors are so noisy that
        adapting would bias the estimate.
    first_refinement_index : int or None
        Trials from this index on were run only because they are near the best earlier trial.
    in_sample_predictions : ScoredPredictions or None
        For a blend, the optimistic predictions from weights fitted on all held-out rows.
    ranking_scores : ndarray of shape (held_out_count, class_count) or None
        For a blend, cross-fitted probabilities with one set of weights for each split, which the
        ranking metrics require.
    """

    def __init__(
        self,
        problem: CrossValidationProblem,
        score_type: ScoreType,
        param_grid: tuple[Params, ...] = (),
        deadline: float = np.inf,
    ) -> None:
        self.problem = problem
        self.held_out = problem.held_out
        self.score_type = score_type
        self.param_grid = param_grid
        self.deadline = deadline
        self.all_trials: list[Trial] = []
        self.failed_trials: list[FailedTrial] = []
        self.cost_meter = CostMeter()
        self.reported_params: Params = {}
        self.error_weights = self.held_out.compute_error_weights(problem.metric)
        self.is_exhaustive = problem.row_count <= MIN_ROWS_BEFORE_PRUNING
        self.first_refinement_index: int | None = None
        self.in_sample_predictions: ScoredPredictions | None = None
        self.ranking_scores: np.ndarray | None = None
        self._best_trial: Trial | None = None

    @property
    def best_trial(self) -> Trial:
        """The earliest completed trial with the minimum loss."""
        assert self._best_trial is not None
        return self._best_trial

    def summarize_trials(self) -> list[TrialSummary]:
        """List the completed, pruned and failed trials, in the order in which they ran."""
        summaries = [
            TrialSummary(trial.params, trial.loss, trial is self._best_trial, trial.is_pruned)
            for trial in self.all_trials
        ]
        for index, params, reason in self.failed_trials:
            summaries.insert(index, TrialSummary(params, np.nan, failure=reason))
        return summaries

    def fit_calibration_slope(self, scores: np.ndarray) -> float:
        """Return the factor that converts held-out margins `scores` to logits, or else 1."""
        if self.score_type != "margins":
            return 1.0
        row_weights = self.problem.row_weights[self.held_out.row_indices]
        return fit_calibration_slope(scores, self.held_out.y, row_weights)

    def compute_probabilities(self, trial: Trial) -> np.ndarray:
        """Return the probabilities of `trial`, of shape (held_out_count, class_count)."""
        scores = trial.get_scores()
        return convert_to_probabilities(scores, self.score_type, self.fit_calibration_slope(scores))

    def compute_mean_split_loss(self, trial: Trial) -> float:
        """Return the mean of the splits' losses, by which scikit-learn's searches rank `trial`."""
        metric = self.problem.metric
        probabilities = self.compute_probabilities(trial)
        sums = self.held_out.compute_split_sums(
            trial.predicted_labels, probabilities, probabilities
        )
        losses = metric.to_loss(self.held_out.compute_metric(metric, sums))
        defined_losses = losses[np.isfinite(losses)]
        return float(defined_losses.mean()) if len(defined_losses) else trial.loss

    def compute_log_losses(self, logits: np.ndarray) -> np.ndarray:
        """Return the weighted log loss of each of the first ``len(logits)`` held-out rows."""
        row_indices = self.held_out.row_indices[: len(logits)]
        probabilities = convert_to_probabilities(logits, "logits")
        likelihoods = probabilities[np.arange(len(row_indices)), self.problem.y[row_indices]]
        log_losses = -np.log(np.maximum(likelihoods, MIN_LOG_LOSS_PROBABILITY))
        return log_losses * self.problem.row_weights[row_indices]

    def add_trial(
        self, params: Params, predicted_labels: np.ndarray, get_scores: Callable[[], np.ndarray]
    ) -> Trial:
        """Record a completed trial.

        Parameters
        ----------
        params : dict
            The hyperparameters.
        predicted_labels : ndarray of shape (held_out_count,)
            The predicted classes.
        get_scores : callable
            Returns the scores. It is lazy, because the scores of most trials are never needed.

        Returns
        -------
        Trial
        """
        trial = Trial(params, predicted_labels, get_scores, np.inf, SplitModelRecord())
        trial = trial._replace(loss=self._compute_loss(trial))
        self.all_trials.append(trial)
        if self._best_trial is None or trial.loss < self._best_trial.loss - LOSS_TOLERANCE:
            self._best_trial = trial
        return trial

    def add_trial_from_splits(
        self, params: Params, split_predictions: Sequence[ScoredPredictions]
    ) -> Trial:
        """Record a completed trial of `params` from `split_predictions`, one for each split."""
        predicted_labels = np.concatenate([predictions.labels for predictions in split_predictions])
        get_scores = partial(_concatenate_scores, split_predictions)
        return self.add_trial(params, predicted_labels, get_scores)

    def run_trial(self, params: Params, predict_split: SplitPredictor) -> Trial:
        """Record a trial of `params`, calling `predict_split` for each split in sequence."""
        split_indices = range(len(self.held_out.split_slices))
        return self.add_trial_from_splits(params, [predict_split(i) for i in split_indices])

    def run_trial_parallel(self, params: Params, predict_split: SplitPredictor) -> Trial:
        """Record a trial of `params`, calling the thread-safe `predict_split` in parallel."""
        split_indices = range(len(self.held_out.split_slices))
        return self.add_trial_from_splits(params, map_parallel(predict_split, split_indices))

    def race_trial(self, params: Params, predict_split: SplitPredictor) -> Trial:
        """Run a trial, and prune it as soon as it is unlikely to improve on the best trial.

        A bootstrap sample can still select a pruned trial, so the bias correction accounts for
        it. Only a misclassification rate can be evaluated on a subset of the splits; under other
        metrics, no trial is pruned.

        Parameters
        ----------
        params : dict
            The hyperparameters.
        predict_split : callable
            Maps the index of a split to the predictions for its test rows.

        Returns
        -------
        Trial
        """
        best_trial = self._best_trial
        if best_trial is None or self.is_exhaustive or not self.problem.metric.error_weighting:
            return self.run_trial(params, predict_split)
        y = self.held_out.y
        best_losses = self.error_weights * (best_trial.predicted_labels != y)
        split_predictions = []
        excess_loss = 0.0
        variance = 0.0
        for split_index, split_slice in enumerate(self.held_out.split_slices):
            predictions = predict_split(split_index)
            split_predictions.append(predictions)
            differences = self.error_weights[split_slice] * (predictions.labels != y[split_slice])
            differences -= best_losses[split_slice]
            excess_loss += float(np.add.reduce(differences))
            variance += float(differences.dot(differences))
            scored_count = split_slice.stop
            remaining_fraction = 1 - scored_count / len(y)
            prune_threshold = 1 + PRUNE_MARGIN_SDS * (variance * remaining_fraction) ** 0.5
            can_prune = scored_count >= MIN_ROWS_BEFORE_PRUNING and remaining_fraction > 0
            if can_prune and excess_loss > prune_threshold:
                loss = best_trial.loss + excess_loss / scored_count
                return self._add_pruned_trial(params, split_predictions, scored_count, loss)
        return self.add_trial_from_splits(params, split_predictions)

    def _add_pruned_trial(
        self,
        params: Params,
        split_predictions: list[ScoredPredictions],
        scored_count: int,
        loss: float,
    ) -> Trial:
        """Record a trial that uses the best trial's predictions after `scored_count` rows."""
        best_trial = self.best_trial
        label_blocks = [predictions.labels for predictions in split_predictions]
        label_blocks.append(best_trial.predicted_labels[scored_count:])
        get_scores = partial(_concatenate_scores, split_predictions, best_trial, scored_count)
        labels = np.concatenate(label_blocks)
        trial = Trial(params, labels, get_scores, loss, SplitModelRecord(), is_pruned=True)
        self.all_trials.append(trial)
        return trial

    def _compute_loss(self, trial: Trial) -> float:
        """Return the loss of `trial` under the problem's metric, or 1 if it is undefined."""
        held_out = self.held_out
        metric = self.problem.metric
        if metric.error_weighting:
            error_mask = trial.predicted_labels != held_out.y
            return float(self.error_weights @ error_mask / len(error_mask))
        probabilities = self.compute_probabilities(trial)
        [value] = held_out.score_predictions(metric, trial.predicted_labels, probabilities)
        return float(np.nan_to_num(metric.to_loss(value), nan=1.0))


# The completed searches on one problem, by classifier name.
SearchCache = dict[str, TrialHistory]


def format_params_json(params: Params) -> str:
    """Serialize `params`. NumPy values become numbers or lists, and other objects become text."""

    def convert_value(value: object) -> object:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    try:
        return json.dumps(params, default=convert_value)
    except TypeError:
        # JSON rejects some keys, such as the NumPy integers of a ``class_weight``.
        return json.dumps({name: str(value) for name, value in params.items()})


def _concatenate_scores(
    split_predictions: Sequence[ScoredPredictions],
    fallback_trial: Trial | None = None,
    scored_count: int = 0,
) -> np.ndarray:
    """Concatenate the splits' scores, then those of `fallback_trial` after `scored_count` rows."""
    score_blocks = [predictions.scores for predictions in split_predictions]
    if fallback_trial is not None:
        score_blocks.append(fallback_trial.get_scores()[scored_count:])
    return np.concatenate(score_blocks, dtype=float)
