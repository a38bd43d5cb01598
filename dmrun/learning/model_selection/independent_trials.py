"""Trials that fit a separate model to each split, and the timing of their predictions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import (
    FailedTrial,
    Params,
    SplitModelRecord,
    SplitPredictor,
    Trial,
    TrialHistory,
)
from dmrun.learning.models.base import FittedModel, ModelInput, ScoredPredictions
from dmrun.learning.models.estimator_adapter import format_failure_reason
from dmrun.learning.numerics.cost import CostMeter

# (view, train_mask, params) -> the model fitted to the rows in train_mask.
FitFunction = Callable[[SplitView, np.ndarray, Params], FittedModel]
# One of the methods `run_trial`, `run_trial_parallel` and `race_trial` of a `TrialHistory`.
TrialRunner = Callable[[Params, SplitPredictor], Trial]


def predict_with_timing(model: FittedModel, X: ModelInput) -> tuple[ScoredPredictions, float]:
    """Return the predictions of `model` for `X`, and the seconds that they took."""
    with CostMeter() as meter:
        predictions = model.predict(X)
    return predictions, meter.seconds


def run_independent_trial(
    fit_model: FitFunction,
    views: list[SplitView],
    trials: TrialHistory,
    params: Params,
    run_trial: TrialRunner,
) -> Trial:
    """Add a trial of `params` to `trials` with `run_trial`, calling `fit_model` on each view."""
    record = SplitModelRecord()

    def predict_split(split_index: int) -> ScoredPredictions:
        view = views[split_index]
        train_mask, test_indices = trials.problem.splits[split_index]
        model = fit_model(view, train_mask, params)
        predictions, seconds = predict_with_timing(model, view.get_rows(test_indices))
        record.predict_seconds[split_index] = seconds
        if best_params := model.get_best_params():
            record.best_params[split_index] = best_params
        return predictions

    trial = run_trial(params, predict_split)
    trial.models.predict_seconds = record.predict_seconds
    trial.models.best_params = record.best_params
    return trial


def search_candidates(
    fit_model: FitFunction, views: list[SplitView], trials: TrialHistory, *, is_multithreaded: bool
) -> None:
    """Run a trial for each item of ``trials.param_grid``.

    A candidate that raises an exception is added to ``trials.failed_trials``. If all do, the first
    exception is raised.

    Parameters
    ----------
    fit_model : FitFunction
        Fits one model.
    views : list of SplitView
        The view of each split.
    trials : TrialHistory
        Provides the candidates, and receives the trials.
    is_multithreaded : bool
        Whether `fit_model` is thread-safe.
    """
    run_trial = trials.run_trial_parallel if is_multithreaded else trials.run_trial
    run_candidate = partial(run_independent_trial, fit_model, views, trials, run_trial=run_trial)
    first_error = None
    for index, params in enumerate(trials.param_grid):
        try:
            run_candidate(params)
        except MemoryError:
            # Whether memory suffices depends on the other tasks, which must not change a value.
            raise
        except Exception as error:
            first_error = first_error or error
            trials.failed_trials.append(FailedTrial(index, params, format_failure_reason(error)))
    if first_error and not trials.all_trials:
        raise first_error
