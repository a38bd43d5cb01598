"""The interface of a tunable classifier, and its implementation for a single type of model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.model_selection.independent_trials import (
    FitFunction,
    predict_with_timing,
    search_candidates,
)
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params, SearchCache, Trial, TrialHistory
from dmrun.learning.models.base import ScoreType
from dmrun.learning.models.pipeline import FittedPipeline, TrainedClassifier
from dmrun.learning.numerics.cost import CostMeter, is_memory_tracked
from dmrun.learning.options import WIDE_FEATURE_THRESHOLD
from dmrun.learning.preprocessing.input_formats import InputFormat, estimate_column_count

# (views, trials) -> None. Adds trials to `trials`; `views` has one item for each split.
SearchFunction = Callable[[list[SplitView], TrialHistory], None]
# (column_count, class_count) -> the maximum number of rows.
RowLimitFunction = Callable[[int, int], float]
# (row_count, column_count, class_count) -> approximate seconds for a search on 10 splits.
RuntimeFunction = Callable[[int, int, int], float]

MIN_ROW_LIMIT = 500
# A separate matrix for each split needs more memory and cannot reuse distances, which reduces the
# row limit by this factor.
PER_SPLIT_ROW_LIMIT_FACTOR = 0.3
RESAMPLED_ROW_LIMIT = 10_000


class TunableClassifier(Protocol):
    """A classifier that can search its hyperparameters and fit a final model."""

    @property
    def name(self) -> str:
        """The key in `CLASSIFIERS`."""

    @property
    def description(self) -> str:
        """The summary that ``dmrun list`` prints."""

    @property
    def display_name(self) -> str:
        """The full name, for reports."""

    @property
    def member_names(self) -> tuple[str, ...]:
        """The classifiers whose searches it uses. Empty except for a blend."""

    @property
    def residual_optimism(self) -> float:
        """The optimism that the bootstrap cannot detect; see `compute_optimism_factor`."""

    @property
    def is_multithreaded(self) -> bool:
        """Whether it can be fitted in several threads concurrently."""

    @property
    def version(self) -> int:
        """The version of its results, which is hashed into result ids."""

    def compute_row_limit(self, column_count: int, class_count: int) -> float:
        """Return the maximum number of rows for `column_count` and `class_count`."""

    def compute_problem_row_limit(self, problem: CrossValidationProblem) -> int:
        """Return the maximum number of rows of `problem` that the search uses."""

    def estimate_seconds(self, row_count: int, column_count: int, class_count: int) -> float:
        """Estimate the runtime of the search, for scheduling."""

    def tune_params(
        self, problem: CrossValidationProblem, search_cache: SearchCache | None = None
    ) -> TrialHistory:
        """Run the search on `problem`, reading and updating `search_cache`."""

    def fit_final_model(
        self, trials: TrialHistory, refit_problem: CrossValidationProblem | None = None
    ) -> TrainedClassifier:
        """Fit the best trial in `trials`, from `tune_params`, to all rows of its problem.

        With a `refit_problem`, fit it to the training rows of that problem's only split instead.
        """

    def measure_predict_seconds(self, trials: TrialHistory) -> float:
        """Return the mean time for a model of the best of `trials` to predict one split's rows."""


def get_default_row_limit(column_count: int, class_count: int) -> float:
    """Return a row limit that no dataset reaches."""
    return 1e18


def get_default_runtime(row_count: int, column_count: int, class_count: int) -> float:
    """Return the runtime in seconds that is assumed for a classifier with no estimate."""
    return 1.0


def get_screened_feature_count(max_features: int | None, feature_count: int) -> int | None:
    """Return `max_features` if `feature_count` is wide and exceeds it, and otherwise None."""
    return max_features if feature_count > max(WIDE_FEATURE_THRESHOLD, max_features or 0) else None


@dataclass(frozen=True)
class ClassifierSpec:
    """A `TunableClassifier` that fits a single type of model.

    Attributes
    ----------
    name, description, display_name, residual_optimism, is_multithreaded, version
        See `TunableClassifier`.
    fit_model : FitFunction
        Fits one model.
    input_format : InputFormat, default "matrix"
        The format of the models' input.
    score_type : ScoreType, default "probabilities"
        The type of the models' scores.
    row_limit_function : RowLimitFunction, optional
        Larger datasets are subsampled to its result. By default, there is no limit.
    runtime_function : RuntimeFunction, optional
        Estimates the runtime, for ordering and batching jobs.
    search_function : SearchFunction, optional
        A custom search, which can reuse computation across splits and trials. By default,
        `fit_model` is called for each item of `param_grid` on each split.
    param_grid : tuple of dict, default ({},)
        The hyperparameters to try.
    max_features : int, optional
        The number of features of a wide dataset to select, separately in each split.
    hyperparameters : mapping of str to Hyperparameter
        The keys of the parameters of `fit_model` that a user can set.
    score_type_function : callable, optional
        Maps an item of `param_grid` to its score type, if that can differ from `score_type`.
    """

    name: str
    description: str
    fit_model: FitFunction
    display_name: str = ""
    input_format: InputFormat = "matrix"
    score_type: ScoreType = "probabilities"
    row_limit_function: RowLimitFunction = get_default_row_limit
    runtime_function: RuntimeFunction = get_default_runtime
    search_function: SearchFunction | None = None
    param_grid: tuple[Params, ...] = ({},)
    max_features: int | None = None
    residual_optimism: float = 0.0
    is_multithreaded: bool = True
    version: int = 1
    hyperparameters: Mapping[str, Hyperparameter] = field(default_factory=dict, compare=False)
    score_type_function: Callable[[Params], ScoreType | None] | None = None

    @property
    def member_names(self) -> tuple[str, ...]:
        """Always empty, because this is not a blend."""
        return ()

    def compute_row_limit(self, column_count: int, class_count: int) -> float:
        """Return the maximum number of rows for `column_count` and `class_count`."""
        return self.row_limit_function(self._count_used_features(column_count), class_count)

    def compute_problem_row_limit(self, problem: CrossValidationProblem) -> int:
        """Return the maximum number of rows of `problem` that the search uses."""
        features = problem.labelled_data.features
        column_count = estimate_column_count(features, problem.class_count)
        used_column_count = column_count * self._count_used_features(len(features)) // len(features)
        row_limit = self.row_limit_function(used_column_count, problem.class_count)
        if self.input_format == "matrix" and any(
            feature.is_high_cardinality for feature in features
        ):
            row_limit *= PER_SPLIT_ROW_LIMIT_FACTOR
        if problem.labelled_data.resampled_mask is not None:
            # Each split trains on a fraction of the rows, but some searches store all of them.
            train_fraction = max(split.train_mask.mean() for split in problem.splits)
            row_limit = min(row_limit / train_fraction, max(row_limit, RESAMPLED_ROW_LIMIT))
        return max(MIN_ROW_LIMIT, int(row_limit))

    def estimate_seconds(self, row_count: int, column_count: int, class_count: int) -> float:
        """Estimate the runtime of the search, after subsampling and screening."""
        row_count = int(min(row_count, self.compute_row_limit(column_count, class_count)))
        column_count = self._count_used_features(column_count)
        return self.runtime_function(row_count, column_count, class_count)

    def tune_params(
        self,
        problem: CrossValidationProblem,
        search_cache: SearchCache | None = None,
        deadline: float = np.inf,
    ) -> TrialHistory:
        """Run the search, after subsampling to the row limit and screening the features.

        Parameters
        ----------
        problem : CrossValidationProblem
            The data and its splits.
        search_cache : dict of str to TrialHistory, optional
            Completed searches to reuse. The result is added to it unless there is a deadline.
        deadline : float, default inf
            The value of `get_clock_seconds` at which the search should stop if it can.

        Returns
        -------
        TrialHistory
        """
        problem = problem.subsample_rows(self.compute_problem_row_limit(problem))
        trials = (search_cache or {}).get(self.name)
        if trials and trials.problem is problem:
            trials.cost_meter.charge_current_meter()
            return trials
        with CostMeter(tracks_memory=search_cache is not None and is_memory_tracked()) as meter:
            trials = self.tune_params_on_views(self.get_split_views(problem), problem, deadline)
        trials.cost_meter = meter
        trials.reported_params = self.get_screening_params(problem) | trials.reported_params
        if search_cache is not None and deadline == np.inf:
            search_cache[self.name] = trials
        return trials

    def get_split_views(self, problem: CrossValidationProblem) -> list[SplitView]:
        """Return the preprocessed and screened rows for each split of `problem`."""
        return problem.get_split_views(self.input_format, self._get_screened_count(problem))

    def get_screening_params(self, problem: CrossValidationProblem) -> Params:
        """Return the entries of the reported hyperparameters that describe the screening."""
        screened_count = self._get_screened_count(problem)
        return {"features_kept": screened_count} if screened_count else {}

    def select_candidate(self, params: Params) -> Self:
        """Return this classifier with `params` as its only candidate."""
        score_type = self.score_type_function(params) if self.score_type_function else None
        return replace(self, param_grid=(params,), score_type=score_type or self.score_type)

    def tune_params_on_views(
        self, views: list[SplitView], problem: CrossValidationProblem, deadline: float = np.inf
    ) -> TrialHistory:
        """Run the search on `views`, one for each split of `problem`, with no row limit."""
        trials = TrialHistory(problem, self.score_type, self.param_grid, deadline)
        if self.search_function:
            self.search_function(views, trials)
        else:
            search_candidates(self.fit_model, views, trials, is_multithreaded=self.is_multithreaded)
        return trials

    def fit_final_model(
        self, trials: TrialHistory, refit_problem: CrossValidationProblem | None = None
    ) -> FittedPipeline:
        """Fit the best trial in `trials`; see `TunableClassifier.fit_final_model`."""
        return self.fit_pipeline(trials, trials.best_trial, refit_problem=refit_problem)

    def fit_pipeline(
        self,
        trials: TrialHistory,
        trial: Trial,
        train_mask: np.ndarray | None = None,
        refit_problem: CrossValidationProblem | None = None,
    ) -> FittedPipeline:
        """Fit the preprocessing and the model for one trial's hyperparameters.

        Parameters
        ----------
        trials : TrialHistory
            The search.
        trial : Trial
            The trial, whose held-out scores also calibrate the model.
        train_mask : ndarray of shape (row_count,), optional
            The training rows of ``trials.problem``; by default, all.
        refit_problem : CrossValidationProblem, optional
            A problem whose only split has the training rows, instead of ``trials.problem``.

        Returns
        -------
        FittedPipeline
        """
        if refit_problem:
            train_mask = refit_problem.splits[0].train_mask
        slope = trials.fit_calibration_slope(trial.get_scores())
        return self.fit_params(refit_problem or trials.problem, trial.params, slope, train_mask)

    def fit_params(
        self,
        problem: CrossValidationProblem,
        params: Params,
        calibration_slope: float,
        train_mask: np.ndarray | None = None,
    ) -> FittedPipeline:
        """Fit a pipeline with `params` and `calibration_slope` to `train_mask` of `problem`."""
        if train_mask is None:
            train_mask = np.ones(problem.row_count, bool)
        view = problem.get_view(train_mask, self.input_format, self._get_screened_count(problem))
        model = self.fit_model(view, train_mask, params)
        return FittedPipeline(view.transformer, model, self.score_type, calibration_slope)

    def measure_predict_seconds(self, trials: TrialHistory, trial: Trial | None = None) -> float:
        """Return the mean time for a model of `trial`, by default the best, to predict a split."""
        trial = trial or trials.best_trial
        record = trial.models
        if record.predict_seconds:
            return sum(record.predict_seconds.values()) / len(record.predict_seconds)
        problem = trials.problem
        view = self.get_split_views(problem)[0]
        train_mask, test_indices = problem.splits[0]
        if record.build_timing_model:
            model = record.build_timing_model()
        else:
            model = self.fit_model(view, train_mask, trial.params)
        _, seconds = predict_with_timing(model, view.get_rows(test_indices))
        mean_test_row_count = len(trials.held_out.y) / len(problem.splits)
        return seconds * mean_test_row_count / len(test_indices)

    def _get_screened_count(self, problem: CrossValidationProblem) -> int | None:
        return get_screened_feature_count(self.max_features, len(problem.labelled_data.features))

    def _count_used_features(self, feature_count: int) -> int:
        """Return the number of features that remain of `feature_count` after screening."""
        return get_screened_feature_count(self.max_features, feature_count) or feature_count
