"""Trials that are computed apart from their search, and the search that is assembled from them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.spec import ClassifierSpec
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import FailedTrial, Params, TrialHistory
from dmrun.learning.models.base import ScoredPredictions
from dmrun.learning.models.estimator_adapter import EstimatorError, format_failure_reason
from dmrun.learning.numerics.cost import CostMeter


class CandidateOutcome(NamedTuple):
    """The cross-validation of one candidate on one problem.

    Attributes
    ----------
    failure : str or None
        The reason why the candidate failed. Only `seconds` is then set.
    seconds : float
        The time that it took, without the preprocessing.
    loss : float
        The mean loss over the splits.
    calibration_slope : float
        The result of `TrialHistory.fit_calibration_slope`.
    predict_seconds : sequence of float
        The time to predict the test rows of each split.
    best_params : sequence of dict
        For each split, the hyperparameters that the estimator selected in its own search.
    predictions : ScoredPredictions or None
        The predictions for the held-out rows, which nested cross-validation discards.
    """

    failure: str | None = None
    seconds: float = 0.0
    loss: float = np.nan
    calibration_slope: float = 1.0
    predict_seconds: Sequence[float] = ()
    best_params: Sequence[Params] = ()
    predictions: ScoredPredictions | None = None


def run_candidate(spec: ClassifierSpec, problem: CrossValidationProblem) -> CandidateOutcome:
    """Cross-validate the only item of ``spec.param_grid`` on `problem`, as its search would."""
    problem = problem.subsample_rows(spec.compute_problem_row_limit(problem))
    views = spec.get_split_views(problem)
    try:
        with CostMeter() as meter:
            trials = spec.tune_params_on_views(views, problem)
    except MemoryError:
        raise
    except Exception as error:
        return CandidateOutcome(format_failure_reason(error), meter.seconds)
    trial = trials.best_trial
    scores = trial.get_scores()
    return CandidateOutcome(
        seconds=meter.seconds,
        loss=trials.compute_mean_split_loss(trial),
        calibration_slope=trials.fit_calibration_slope(scores),
        predict_seconds=list(trial.models.predict_seconds.values()),
        best_params=[trial.models.best_params.get(index, {}) for index in range(len(views))],
        predictions=ScoredPredictions(trial.predicted_labels, scores),
    )


def check_outcomes(outcomes: Sequence[CandidateOutcome]) -> None:
    """Raise `EstimatorError` with the first reason if all `outcomes` are failures."""
    if all(outcome.failure for outcome in outcomes):
        raise EstimatorError(outcomes[0].failure)


def charge_outcomes(outcomes: Sequence[CandidateOutcome]) -> None:
    """Add the time that other processes spent on `outcomes` to the current cost meter."""
    CostMeter(seconds=sum(outcome.seconds for outcome in outcomes)).charge_current_meter()


def attach_outcomes(spec: ClassifierSpec, outcomes: Sequence[CandidateOutcome]) -> ClassifierSpec:
    """Return `spec` with a search that only records `outcomes`, one for each of its candidates."""
    return replace(spec, search_function=partial(_add_outcomes, outcomes))


def _add_outcomes(
    outcomes: Sequence[CandidateOutcome], views: list[SplitView], trials: TrialHistory
) -> None:
    check_outcomes(outcomes)
    charge_outcomes(outcomes)
    for index, (params, outcome) in enumerate(zip(trials.param_grid, outcomes, strict=True)):
        if outcome.failure:
            trials.failed_trials.append(FailedTrial(index, params, outcome.failure))
            continue
        assert outcome.predictions
        trial = trials.add_trial_from_splits(params, [outcome.predictions])
        trial.models.predict_seconds = dict(enumerate(outcome.predict_seconds))
        trial.models.best_params = dict(enumerate(outcome.best_params))
