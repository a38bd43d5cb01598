"""The blend: a weighted mean of the probabilities of other classifiers' trials."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.registry import add_classifier, get_base_classifier
from dmrun.learning.classifiers.spec import MIN_ROW_LIMIT, ClassifierSpec
from dmrun.learning.model_selection.correction_factors import CLASSIFIER_SELECTION_HIDDEN_OPTIMISM
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.stacking import BlendOptimizer, build_blend_optimizer
from dmrun.learning.model_selection.trials import SearchCache, Trial, TrialHistory
from dmrun.learning.models.base import predict_from_scores
from dmrun.learning.models.pipeline import BlendedModel, FittedPipeline
from dmrun.learning.numerics.clock import get_clock_seconds
from dmrun.learning.preprocessing.input_formats import estimate_column_count

# Selected by benchmarks/portfolio.py, in descending order of benefit relative to runtime.
DEFAULT_MEMBERS = (
    "boosting",
    "logistic",
    "additive",
    "gauss",
    "kernel_ridge",
    "forest",
    "knn",
    "svm",
)
# Increment this when a change here or in `stacking` alters a result.
BLEND_VERSION = 2
MAX_TRIALS_PER_MEMBER = 8
# These replace kernel ridge above its row limit. On fewer rows they would make the blend worse,
# because the best of their many trials is optimistic.
FALLBACK_MEMBERS = ("knn", "svm")
MAX_FALLBACK_ROWS = 40_000
# The fallback members are used only if the boundary is non-additive, meaning that the total
# weight of ADDITIVE_MEMBERS is below MAX_ADDITIVE_WEIGHT.
ADDITIVE_MEMBERS = ("logistic", "additive")
MAX_ADDITIVE_WEIGHT = 0.5
# The deadlines for the first member's search and for all searches, as fractions of the time limit.
FIRST_MEMBER_TIME_FRACTION = 0.45
SEARCH_TIME_FRACTION = 0.7
# A member is skipped unless this multiple of its estimated runtime ends before the deadline.
RUNTIME_SAFETY_FACTOR = 2
# The number of splits that `ClassifierSpec.estimate_seconds` assumes.
REFERENCE_SPLIT_COUNT = 10


class BlendCandidate(NamedTuple):
    """A completed trial that can be a member of the blend.

    Attributes
    ----------
    classifier_spec : ClassifierSpec
        The classifier.
    trials : TrialHistory
        Its search.
    trial : Trial
        The trial.
    probabilities : ndarray of shape (held_out_count, class_count)
        The trial's out-of-fold probabilities.
    """

    classifier_spec: ClassifierSpec
    trials: TrialHistory
    trial: Trial
    probabilities: np.ndarray

    def fit_pipeline(
        self,
        train_mask: np.ndarray | None = None,
        refit_problem: CrossValidationProblem | None = None,
    ) -> FittedPipeline:
        """Fit the trial's model; see `ClassifierSpec.fit_pipeline`."""
        return self.classifier_spec.fit_pipeline(self.trials, self.trial, train_mask, refit_problem)


def select_blend_candidates(
    classifier_spec: ClassifierSpec, trials: TrialHistory
) -> list[BlendCandidate]:
    """Return the best of `trials`, except pruned ones, whose predictions are incomplete."""
    completed_trials = [trial for trial in trials.all_trials if not trial.is_pruned]
    completed_trials.sort(key=lambda trial: trial.loss)
    candidates = []
    for trial in completed_trials[:MAX_TRIALS_PER_MEMBER]:
        probabilities = trials.compute_probabilities(trial).astype(np.float32)
        candidates.append(BlendCandidate(classifier_spec, trials, trial, probabilities))
    return candidates


def _build_optimizer(
    candidates: list[BlendCandidate], problem: CrossValidationProblem
) -> BlendOptimizer:
    """Build the optimizer for `candidates` on the held-out rows of `problem`."""
    held_out = problem.held_out
    probabilities = np.array([candidate.probabilities for candidate in candidates])
    row_weights = problem.row_weights[held_out.row_indices]
    return build_blend_optimizer(probabilities, held_out, row_weights, problem.metric)


class BlendTrials(TrialHistory):
    """The result of fitting a blend, as a history with a single trial.

    That trial's predictions are cross-fitted, so its metrics account for the selection of the
    members, their hyperparameters and their weights.

    Parameters
    ----------
    problem : CrossValidationProblem
        The problem on which all `candidates` were cross-validated.
    candidates : list of BlendCandidate
        The trials to weight.

    Attributes
    ----------
    members : list of BlendCandidate
        The candidates with non-zero weight, in descending order of weight.
    blend_params : BlendParams
        The parameters, with one weight for each of `members`.
    """

    def __init__(self, problem: CrossValidationProblem, candidates: list[BlendCandidate]) -> None:
        super().__init__(problem, "probabilities")
        optimizer = _build_optimizer(candidates, problem)
        blend_params = optimizer.fit_params()
        weights = blend_params.weights
        member_indices = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        self.members = [candidates[index] for index in member_indices]
        self.blend_params = blend_params._replace(weights=weights[member_indices])
        self.in_sample_predictions = predict_from_scores(
            optimizer.blend_probabilities(blend_params)
        )

        member_params = [
            {"classifier": member.classifier_spec.name, "weight": float(weight)}
            | member.trial.params
            for member, weight in zip(self.members, self.blend_params.weights.round(3))
        ]
        temperature = round(1 / blend_params.inverse_temperature, 3)
        params = {"members": member_params, "temperature": temperature}
        self.ranking_scores = optimizer.predict_cross_fitted_by_split(self.held_out)
        probabilities = (
            self.ranking_scores if problem.metric.is_ranking else optimizer.predict_cross_fitted()
        )
        self.add_trial(params, probabilities.argmax(axis=1), lambda: probabilities)


@dataclass(frozen=True)
class BlendSpec:
    """A `TunableClassifier` that blends the trials of the classifiers in `member_names`.

    The first member is always searched, and determines the row limit.
    """

    name: str
    description: str
    display_name: str
    member_names: tuple[str, ...]
    version: int
    residual_optimism: float = CLASSIFIER_SELECTION_HIDDEN_OPTIMISM
    is_multithreaded: bool = False

    def compute_row_limit(self, column_count: int, class_count: int) -> float:
        """Return the first member's row limit for `column_count` and `class_count`."""
        first_member = get_base_classifier(self.member_names[0])
        return first_member.compute_row_limit(column_count, class_count)

    def compute_problem_row_limit(self, problem: CrossValidationProblem) -> int:
        """Return the first member's row limit for `problem`."""
        return get_base_classifier(self.member_names[0]).compute_problem_row_limit(problem)

    def estimate_seconds(self, row_count: int, column_count: int, class_count: int) -> float:
        """Sum the estimated runtimes of the non-fallback members that can use all the rows."""
        row_count = int(min(row_count, self.compute_row_limit(column_count, class_count)))
        return sum(
            member.estimate_seconds(row_count, column_count, class_count)
            for member in map(get_base_classifier, self.member_names)
            if member.name not in FALLBACK_MEMBERS
            and member.compute_row_limit(column_count, class_count) >= row_count
        )

    def tune_params(
        self, problem: CrossValidationProblem, search_cache: SearchCache | None = None
    ) -> BlendTrials:
        """Run the members' searches, and fit the weights.

        Parameters
        ----------
        problem : CrossValidationProblem
            The data and its splits. A member that is expected to exceed
            ``problem.options.time_limit`` is skipped.
        search_cache : dict of str to TrialHistory, optional
            Completed searches to reuse. The members' new searches are added to it.

        Returns
        -------
        BlendTrials
        """
        search_cache = {} if search_cache is None else search_cache
        start_time = get_clock_seconds()
        time_limit = problem.options.time_limit or np.inf
        first_member, *other_members = map(get_base_classifier, self.member_names)
        if first_member.name not in search_cache:
            first_member, problem = _reduce_to_time_limit(first_member, problem, time_limit)
        preprocessing_seconds = _measure_preprocessing_seconds(first_member, problem)
        first_deadline = start_time + FIRST_MEMBER_TIME_FRACTION * time_limit
        first_trials = first_member.tune_params(problem, search_cache, first_deadline)
        candidates = select_blend_candidates(first_member, first_trials)

        # The first member may have subsampled the rows, and all members must use the same rows.
        problem = first_trials.problem
        deadline = start_time + SEARCH_TIME_FRACTION * time_limit
        skipped_names = []
        for member in other_members:
            if not _is_eligible_member(member, problem, candidates):
                continue
            search_seconds = _estimate_search_seconds(member, problem, problem.row_count)
            required_seconds = RUNTIME_SAFETY_FACTOR * (preprocessing_seconds + search_seconds)
            expected_end_time = get_clock_seconds() + required_seconds
            if member.name in search_cache or expected_end_time <= deadline:
                member_trials = member.tune_params(problem, search_cache, deadline)
                candidates += select_blend_candidates(member, member_trials)
            else:
                skipped_names.append(member.name)

        trials = BlendTrials(problem, candidates)
        if skipped_names:
            trials.reported_params["no_time_for"] = skipped_names
        return trials

    def fit_final_model(
        self, trials: TrialHistory, refit_problem: CrossValidationProblem | None = None
    ) -> BlendedModel:
        """Fit each member in `trials`; see `TunableClassifier.fit_final_model`."""
        assert isinstance(trials, BlendTrials)
        fit_member = partial(BlendCandidate.fit_pipeline, refit_problem=refit_problem)
        pipelines = trials.problem.map_training(fit_member, trials.members)
        return BlendedModel(tuple(pipelines), *trials.blend_params)

    def measure_predict_seconds(self, trials: TrialHistory) -> float:
        """Sum the prediction times of the members in `trials`."""
        assert isinstance(trials, BlendTrials)
        return sum(
            member.classifier_spec.measure_predict_seconds(member.trials, member.trial)
            for member in trials.members
        )


def _reduce_to_time_limit(
    member: ClassifierSpec, problem: CrossValidationProblem, time_limit: float
) -> tuple[ClassifierSpec, CrossValidationProblem]:
    """Reduce the grid of `member` to one trial, and then subsample `problem`, as needed.

    The member can stop early, but needs about half its runtime to fit a useful model.
    """
    row_count = problem.row_count
    if _estimate_search_seconds(member, problem, row_count) <= time_limit:
        return member, problem
    max_seconds = 2 * len(member.param_grid) * time_limit
    while (
        row_count > MIN_ROW_LIMIT
        and _estimate_search_seconds(member, problem, row_count) > max_seconds
    ):
        row_count //= 2
    return replace(member, param_grid=member.param_grid[:1]), problem.subsample_rows(row_count)


def _measure_preprocessing_seconds(
    member: ClassifierSpec, problem: CrossValidationProblem
) -> float:
    """Build and cache the views of `problem` for `member`, and return the elapsed seconds.

    Target encoding is refitted for each input format, and the runtime estimates exclude it.
    """
    start_time = get_clock_seconds()
    subproblem = problem.subsample_rows(member.compute_problem_row_limit(problem))
    subproblem.get_split_views(member.input_format)
    return get_clock_seconds() - start_time


def _estimate_search_seconds(
    member: ClassifierSpec, problem: CrossValidationProblem, row_count: int
) -> float:
    """Estimate the runtime of `member` on `row_count` rows, for the splits of `problem`."""
    column_count = estimate_column_count(problem.labelled_data.features, problem.class_count)
    seconds = member.estimate_seconds(row_count, column_count, problem.class_count)
    return seconds * len(problem.splits) / REFERENCE_SPLIT_COUNT


def _is_eligible_member(
    member: ClassifierSpec, problem: CrossValidationProblem, candidates: list[BlendCandidate]
) -> bool:
    """Return whether to search `member`, given the `candidates` from the earlier members."""
    # Fitting the weights requires a prediction from every member for every row.
    if member.compute_problem_row_limit(problem) < problem.row_count:
        return False
    if member.name not in FALLBACK_MEMBERS:
        return True
    kernel_ridge_limit = get_base_classifier("kernel_ridge").compute_problem_row_limit(problem)
    if not kernel_ridge_limit < problem.row_count <= MAX_FALLBACK_ROWS:
        return False
    weights = _build_optimizer(candidates, problem).fit_params().weights
    is_additive = [candidate.classifier_spec.name in ADDITIVE_MEMBERS for candidate in candidates]
    return weights @ is_additive < MAX_ADDITIVE_WEIGHT


add_classifier(
    BlendSpec(
        name="blend",
        description="A weighted mean of the probabilities of the strongest classifiers",
        display_name="Blend",
        member_names=DEFAULT_MEMBERS,
        version=BLEND_VERSION,
    )
)
