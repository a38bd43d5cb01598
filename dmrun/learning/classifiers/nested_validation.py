"""Nested cross-validation: a search inside the training rows of each outer split."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from dmrun.learning.classifiers.separate_trials import (
    CandidateOutcome,
    charge_outcomes,
    check_outcomes,
    run_candidate,
)
from dmrun.learning.classifiers.spec import ClassifierSpec, TunableClassifier
from dmrun.learning.model_selection.evaluation import evaluate_trials
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.splits import Split
from dmrun.learning.model_selection.trials import (
    LOSS_TOLERANCE,
    Params,
    TrialHistory,
    TrialSummary,
    format_params_json,
)
from dmrun.learning.models.base import ScoredPredictions
from dmrun.learning.models.pipeline import TrainedClassifier
from dmrun.learning.numerics.cost import CostMeter
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option


class InnerSplitter(Protocol):
    """Builds the problems on the training rows of an outer split."""

    def build_search_problem(
        self, training_data: LabelledData, options: EvaluationOptions
    ) -> CrossValidationProblem:
        """Split `training_data` for the search."""

    def build_refit_problem(
        self, training_data: LabelledData, options: EvaluationOptions
    ) -> CrossValidationProblem | None:
        """Return a problem whose only split trains the final model, if that resamples the rows."""


@dataclass(frozen=True)
class OuterFold:
    """The training rows of one outer split, as a dataset of their own.

    Attributes
    ----------
    training_data : LabelledData
        The rows, in their original order, with only the classes that occur in them.
    class_indices : ndarray of int
        The outer problem's index of each of those classes.
    options : EvaluationOptions
        The options of the inner search.
    splitter : InnerSplitter
        Builds the inner problems.
    """

    training_data: LabelledData
    class_indices: np.ndarray
    options: EvaluationOptions
    splitter: InnerSplitter

    def build_search_problem(self) -> CrossValidationProblem:
        """Split the training rows, or raise `InputError` if there are too few."""
        problem = self.splitter.build_search_problem(self.training_data, self.options)
        if not all(split.train_mask.any() for split in problem.splits):
            raise InputError(
                f"{format_option('inner_folds')} requires at least 2 groups in the training rows "
                "of every outer split. Use more groups, or more outer folds."
            )
        return problem


class _TunedModel(NamedTuple):
    """The result of the search and the final fit in one outer split."""

    model: TrainedClassifier
    params: Params
    trials: list[TrialSummary]
    sampled_row_count: int | None


class NestedResult:
    """Tune a classifier inside each split of a problem, and score it on that split's test rows.

    Parameters
    ----------
    classifier_spec : TunableClassifier
        The classifier to tune.
    problem : CrossValidationProblem
        The data and its outer splits, without resampling.
    splitter : InnerSplitter
        Builds the inner problems.
    keep_bootstrap_losses : bool, default False
        As for `SearchResult`.
    stored_outcomes : sequence of sequence of CandidateOutcome, optional
        For each candidate, the result of `run_candidate_in_outer_folds`, which then is not
        computed again.

    Attributes
    ----------
    trials : TrialHistory
        A single trial, with the predictions for the outer test rows.
    evaluation : EvaluationResult
        Their scores, which need no bias correction.
    fold_params : list of dict
        The selected hyperparameters of each outer split.
    trial_summaries : list of TrialSummary
        The trials of all inner searches.
    fit_seconds : float
        The mean time for the search and the final fit in one outer split.
    """

    def __init__(
        self,
        classifier_spec: TunableClassifier,
        problem: CrossValidationProblem,
        splitter: InnerSplitter,
        *,
        keep_bootstrap_losses: bool = False,
        stored_outcomes: Sequence[Sequence[CandidateOutcome]] = (),
    ) -> None:
        self.fold_params: list[Params] = []
        self.trial_summaries: list[TrialSummary] = []
        self._fit_meters: list[CostMeter] = []
        self._predict_meters: list[CostMeter] = []
        self._sampled_row_counts: list[int] = []
        split_predictions = []
        for index, fold in enumerate(iterate_outer_folds(problem, splitter)):
            outcomes = [candidate_outcomes[index] for candidate_outcomes in stored_outcomes]
            test_table = FeatureTable(
                problem.labelled_data.values[problem.splits[index].test_indices],
                problem.labelled_data.features,
            )
            labels, probabilities = self._run_fold(classifier_spec, fold, outcomes, test_table)
            all_probabilities = np.zeros((len(labels), problem.class_count))
            all_probabilities[:, fold.class_indices] = probabilities
            labels = fold.class_indices[labels]
            split_predictions.append(ScoredPredictions(labels, all_probabilities))

        self.trials = TrialHistory(problem, "probabilities")
        self.trials.add_trial_from_splits(_find_modal_params(self.fold_params), split_predictions)
        evaluation = evaluate_trials(self.trials, 0.0, keep_bootstrap_losses=keep_bootstrap_losses)
        rows_used = max(self._sampled_row_counts, default=problem.row_count)
        self.evaluation = evaluation._replace(
            scores=replace(evaluation.scores, rows_used=rows_used)
        )
        self.fit_seconds = _average_seconds(self._fit_meters)

    def measure_predict_seconds(self) -> float:
        """Return the mean time for one outer split's model to predict its test rows."""
        return _average_seconds(self._predict_meters)

    def _run_fold(
        self,
        classifier_spec: TunableClassifier,
        fold: OuterFold,
        stored_outcomes: Sequence[CandidateOutcome],
        test_table: FeatureTable,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and probabilities for `test_table`, among the classes of `fold`."""
        if len(fold.class_indices) == 1:
            self.fold_params.append({})
            return np.zeros(len(test_table.values), int), np.ones((len(test_table.values), 1))
        with CostMeter() as fit_meter:
            tuned = _tune_and_fit(classifier_spec, fold, stored_outcomes)
        with CostMeter() as predict_meter:
            predictions = tuned.model.predict(test_table)
        self._fit_meters.append(fit_meter)
        self._predict_meters.append(predict_meter)
        self.fold_params.append(tuned.params | tuned.model.members[0].model.get_best_params())
        fold_number = len(self.fold_params)
        self.trial_summaries += [
            trial._replace(fold=fold_number, number=number)
            for number, trial in enumerate(tuned.trials, 1)
        ]
        if tuned.sampled_row_count:
            self._sampled_row_counts.append(tuned.sampled_row_count)
        return predictions


def iterate_outer_folds(
    problem: CrossValidationProblem, splitter: InnerSplitter
) -> Iterator[OuterFold]:
    """Yield the training rows of each split of `problem`, to be split by `splitter`."""
    data = problem.labelled_data
    if data.times is None and _is_forward_in_row_order(problem):
        data = replace(data, times=problem.input_indices.astype(float))
    time_limit = problem.options.time_limit
    options = replace(
        problem.options,
        folds=problem.options.inner_folds,
        inner_folds=None,
        time_limit=time_limit and time_limit / len(problem.splits),
    )
    for split in problem.splits:
        row_indices = np.flatnonzero(split.train_mask)
        subset = data.take_rows(row_indices[np.argsort(problem.input_indices[row_indices])])
        class_indices, labels = np.unique(subset.labels, return_inverse=True)
        positive_indices = np.flatnonzero(class_indices == data.positive_class_index).tolist()
        training_data = replace(
            subset,
            labels=labels.astype(subset.labels.dtype),
            class_names=tuple(data.class_names[index] for index in class_indices),
            positive_class_index=next(iter(positive_indices), None),
            predefined_splits=(),
            # A search must not see the labels from before an experiment added noise.
            true_labels=None,
        )
        yield OuterFold(training_data, class_indices, options, splitter)


def run_candidate_in_outer_folds(
    classifier_spec: ClassifierSpec, problem: CrossValidationProblem, splitter: InnerSplitter
) -> list[CandidateOutcome]:
    """Cross-validate the only candidate of `classifier_spec` inside each split of `problem`."""
    return [
        _run_inner_candidate(classifier_spec, fold.build_search_problem())
        if len(fold.class_indices) > 1
        else CandidateOutcome()
        for fold in iterate_outer_folds(problem, splitter)
    ]


def _is_forward_in_row_order(problem: CrossValidationProblem) -> bool:
    """Return whether all of several splits test only later rows, as `TimeSeriesSplit` does."""

    def is_forward(split: Split) -> bool:
        positions = problem.input_indices
        return positions[split.train_mask].max() < positions[split.test_indices].min()

    return len(problem.splits) > 1 and all(map(is_forward, problem.splits))


def _tune_and_fit(
    spec: TunableClassifier, fold: OuterFold, stored_outcomes: Sequence[CandidateOutcome]
) -> _TunedModel:
    problem = fold.build_search_problem()
    refit_problem = fold.splitter.build_refit_problem(fold.training_data, fold.options)
    if refit_problem:
        refit_problem = refit_problem.subsample_rows(spec.compute_problem_row_limit(refit_problem))
    if isinstance(spec, ClassifierSpec) and spec.search_function is None:
        return _tune_and_fit_candidates(spec, problem, refit_problem, stored_outcomes)
    trials = spec.tune_params(problem)
    return _TunedModel(
        spec.fit_final_model(trials, refit_problem),
        trials.best_trial.params | trials.reported_params,
        trials.summarize_trials(),
        None if trials.problem is problem else trials.problem.original_row_count,
    )


def _tune_and_fit_candidates(
    spec: ClassifierSpec,
    full_problem: CrossValidationProblem,
    refit_problem: CrossValidationProblem | None,
    stored_outcomes: Sequence[CandidateOutcome],
) -> _TunedModel:
    """Select among ``spec.param_grid`` as scikit-learn's searches do, and fit the best."""
    problem = full_problem.subsample_rows(spec.compute_problem_row_limit(full_problem))
    candidate_specs = [spec.select_candidate(params) for params in spec.param_grid]
    if stored_outcomes:
        outcomes = list(stored_outcomes)
        charge_outcomes(outcomes)
    elif len(candidate_specs) == 1 and spec.score_type != "margins":
        # There is nothing to select, and no calibration to fit.
        outcomes = [CandidateOutcome()]
    else:
        outcomes = [_run_inner_candidate(candidate, full_problem) for candidate in candidate_specs]
    best_index = _find_best_index(outcomes)
    best_spec = candidate_specs[best_index]
    [params] = best_spec.param_grid
    slope = outcomes[best_index].calibration_slope
    if refit_problem:
        model = best_spec.fit_params(
            refit_problem, params, slope, refit_problem.splits[0].train_mask
        )
    else:
        model = best_spec.fit_params(problem, params, slope)
    trials = [
        TrialSummary(candidate, outcome.loss, index == best_index, failure=outcome.failure)
        for index, (candidate, outcome) in enumerate(zip(spec.param_grid, outcomes))
    ]
    sampled_row_count = None if problem is full_problem else problem.original_row_count
    return _TunedModel(
        model, params | spec.get_screening_params(problem), trials, sampled_row_count
    )


def _run_inner_candidate(spec: ClassifierSpec, problem: CrossValidationProblem) -> CandidateOutcome:
    """Return only the fields of `run_candidate` that the selection and the final fit need."""
    outcome = run_candidate(spec, problem)
    return outcome._replace(predict_seconds=(), best_params=(), predictions=None)


def _find_best_index(outcomes: Sequence[CandidateOutcome]) -> int:
    """Return the index of the earliest minimum loss, or raise if all `outcomes` are failures."""
    check_outcomes(outcomes)
    indices = [index for index, outcome in enumerate(outcomes) if not outcome.failure]
    min_loss = min(outcomes[index].loss for index in indices)
    return next(index for index in indices if not outcomes[index].loss > min_loss + LOSS_TOLERANCE)


def _find_modal_params(fold_params: list[Params]) -> Params:
    [(params_json, _)] = Counter(map(format_params_json, fold_params)).most_common(1)
    return json.loads(params_json)


def _average_seconds(meters: list[CostMeter]) -> float:
    return sum(meter.seconds for meter in meters) / max(len(meters), 1)
