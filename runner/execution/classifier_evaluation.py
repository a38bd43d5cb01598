"""Computation of a classifier's result, under each validation protocol."""

from dmrun.datasets.result_notes import format_result_notes
from dmrun.learning.classifiers import ClassifierSpec, TunableClassifier
from dmrun.learning.classifiers.nested_validation import NestedResult, run_candidate_in_outer_folds
from dmrun.learning.classifiers.separate_trials import (
    CandidateOutcome,
    attach_outcomes,
    run_candidate,
)
from dmrun.learning.model_selection.trials import TrialSummary, format_params_json
from dmrun.learning.models.estimator_adapter import EstimatorError
from dmrun.learning.numerics.cost import CostMeter
from dmrun.learning.search_result import SearchResult
from dmrun.runner.execution.job_cache import JobCache, TrainingSetSplitter
from dmrun.runner.jobs.detail_tables import build_prediction_table, build_trial_table
from dmrun.runner.jobs.trial_units import TrialUnit, deserialize_outcomes, serialize_outcomes
from dmrun.runner.jobs.work_units import ClassifierUnit, WorkUnit
from dmrun.runner.plugins.estimators import build_classifier_spec
from dmrun.runner.result import Result, StoredTrial

MAX_QUOTED_REASON_LENGTH = 200


def evaluate_classifier(unit: ClassifierUnit, cache: JobCache) -> Result:
    """Tune and evaluate the classifier of `unit` on the dataset of `cache`.

    Returns
    -------
    Result
        A result without the duration and the dataset's shape. It has the cost only if the job
        includes the trials.
    """
    job = cache.job
    classifier_spec = _build_unit_classifier(unit)
    problem = cache.get_problem(unit)
    trial_units = unit.execution.trials if job.stored_trials else ()
    stored_trials = [job.stored_trials[trial.id] for trial in trial_units]
    trial_peak_bytes = max((trial.peak_memory_bytes or 0 for trial in stored_trials), default=0)
    with CostMeter(tracks_memory=job.include_trials, peak_memory_bytes=trial_peak_bytes) as meter:
        search_count = len(problem.splits) if cache.is_nested(unit) else 1
        outcomes = [
            _read_outcomes(trial, stored_trial, search_count)
            for trial, stored_trial in zip(trial_units, stored_trials)
        ]
        search = _run_search(classifier_spec, unit, cache, outcomes)
    detail_tables = {}
    if job.include_trials:
        detail_tables["trials"] = build_trial_table(search.trial_summaries, problem.metric)
    if unit.keep_rows:
        detail_tables["row_predictions"] = build_prediction_table(search, cache.class_names)
    evaluation = search.evaluation
    notes = [
        format_result_notes(evaluation, cache.dataset, problem.metric),
        _format_failed_trials(search.trial_summaries),
    ]
    protocol = "nested" if cache.is_nested(unit) else "cross_validation"
    return Result(
        note="; ".join(filter(None, notes)) or None,
        errors=evaluation.scores,
        fold_metrics=evaluation.fold_metrics,
        fold_settings=list(map(format_params_json, search.fold_params)) or None,
        protocol=protocol if cache.dataset.test_data is None else "test_set",
        fit_seconds=search.fit_seconds if job.include_trials else None,
        predict_seconds=search.measure_predict_seconds() if job.include_trials else None,
        peak_memory_bytes=meter.peak_memory_bytes,
        classes=cache.class_names if unit.keep_rows else None,
        details=evaluation if job.include_details else None,
        detail_tables=detail_tables,
        reused_seconds=sum(trial.seconds or 0.0 for trial in stored_trials),
    )


def compute_trial(unit: TrialUnit, cache: JobCache) -> Result:
    """Cross-validate the candidate of `unit` on the dataset of `cache`, in each of its searches.

    Returns
    -------
    Result
        A result with ``trial_output``. If the candidate raised an exception, it is also a failure,
        so that a later run tries it again.
    """
    classifier_spec = _build_unit_classifier(unit)
    assert isinstance(classifier_spec, ClassifierSpec)
    problem = cache.get_problem(unit)
    with CostMeter(tracks_memory=True) as meter:
        if cache.is_nested(unit):
            splitter = TrainingSetSplitter(unit.inner_splitter, cache.job.transforms)
            outcomes = run_candidate_in_outer_folds(classifier_spec, problem, splitter)
        else:
            outcomes = [run_candidate(classifier_spec, problem)]
    return Result(
        failure=next((outcome.failure for outcome in outcomes if outcome.failure), None),
        peak_memory_bytes=meter.peak_memory_bytes,
        trial_output=serialize_outcomes(outcomes),
    )


def _build_unit_classifier(unit: ClassifierUnit) -> TunableClassifier:
    return build_classifier_spec(unit.builtin_name, unit.plugin, unit.raw, unit.candidates)


def _read_outcomes(unit: WorkUnit, trial: StoredTrial, search_count: int) -> list[CandidateOutcome]:
    """Return the outcome of the stored `trial` of `unit` in each of `search_count` searches."""
    if trial.trial_output:
        return deserialize_outcomes(trial.trial_output)
    if unit.time_limit and trial.seconds and trial.seconds >= unit.time_limit:
        return [CandidateOutcome(trial.failure, trial.seconds / search_count)] * search_count
    # A crash or a lack of memory depends on the machine, which must not change a stored value.
    assert isinstance(unit, TrialUnit) and unit.candidates
    raise EstimatorError(
        f"the trial {format_params_json(unit.candidates[0])} failed: {trial.failure}"
    )


def _run_search(
    classifier_spec: TunableClassifier,
    unit: ClassifierUnit,
    cache: JobCache,
    stored_outcomes: list[list[CandidateOutcome]],
) -> SearchResult | NestedResult:
    job = cache.job
    problem = cache.get_problem(unit)
    if cache.is_nested(unit):
        return NestedResult(
            classifier_spec,
            problem,
            TrainingSetSplitter(unit.inner_splitter, job.transforms),
            keep_bootstrap_losses=job.include_details,
            stored_outcomes=stored_outcomes,
        )
    if stored_outcomes:
        assert isinstance(classifier_spec, ClassifierSpec)
        classifier_spec = attach_outcomes(classifier_spec, [item for [item] in stored_outcomes])
    uses_search_cache = unit.member_names or unit.name in job.reused_classifier_names
    return SearchResult(
        classifier_spec,
        problem,
        keep_bootstrap_losses=job.include_details,
        search_cache=cache.search_cache if uses_search_cache else None,
    )


def _format_failed_trials(trials: list[TrialSummary]) -> str | None:
    reasons = [trial.failure for trial in trials if trial.failure]
    if not reasons:
        return None
    first_reason = " ".join(reasons[0].split())[:MAX_QUOTED_REASON_LENGTH]
    return f"{len(reasons):,} of {len(trials):,} trials failed, first: {first_reason}"
