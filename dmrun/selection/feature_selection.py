"""Greedy feature selection with a measure as the criterion (review 3.3)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmrun.datasets.option_types import SearchDirection, check_choice
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.splits import get_dependence_groups
from dmrun.learning.numerics.threads import raise_if_cancelled
from dmrun.measures import MEASURES, EncodedDataset, Measure, MeasureContext
from dmrun.measures.descriptive.information_theory import discretize_features
from dmrun.runner.unit_names import select_measures
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import Interface, format_option, get_interface
from dmrun.utils.progress import Progress

DEFAULT_CRITERION = "neighbourhood_brier"
MAX_SEARCH_ROW_COUNT = 1500
MAX_STEPS_WITHOUT_IMPROVEMENT = 2
# Each feature must improve the criterion by MIN_IMPROVEMENT_COEFFICIENT / sqrt(row_count) times the
# range of the criterion values evaluated so far.
MIN_IMPROVEMENT_COEFFICIENT = 0.4
# After its first step, forward selection evaluates at most MAX_CANDIDATE_COUNT single features.
# While more features than that remain, backward elimination removes 1 in ELIMINATION_DIVISOR.
MAX_CANDIDATE_COUNT = 30
ELIMINATION_DIVISOR = 10
# The interaction search takes quadratic time, so it is skipped above MAX_INTERACTION_FEATURE_COUNT.
MAX_INTERACTION_FEATURE_COUNT = 1000
MAX_INTERACTION_PAIR_COUNT = 3
INTERACTION_BIN_COUNT = 3


@dataclass(frozen=True)
class FeatureSearchConfig:
    """The options of a feature search.

    Attributes
    ----------
    criterion : str
        The name or symbol of a measure of class separability.
    direction : {"forward", "backward"}
        Forward selection or backward elimination.
    feature_count : int or None
        The number of features to select. By default, the criterion determines it.
    """

    criterion: str = DEFAULT_CRITERION
    direction: SearchDirection = "forward"
    feature_count: int | None = None


class SelectedFeature(NamedTuple):
    """A selected feature.

    Attributes
    ----------
    feature_index : int
        Its index among the dataset's features.
    criterion_value : float
        The criterion on this feature together with all higher-ranked features.
    """

    feature_index: int
    criterion_value: float


class _SubsetEvaluator:
    """Computes and caches the loss of feature subsets: `measure`, negated if higher is better."""

    def __init__(self, context: MeasureContext, measure: Measure) -> None:
        self.context = context
        self.measure = measure
        self.sign = 1 if measure.harder_direction == "higher" else -1
        self._loss_cache: dict[frozenset[int], float] = {}

    @property
    def tolerance(self) -> float:
        """The minimum loss reduction per added feature, given the losses computed so far."""
        finite_losses = [loss for loss in self._loss_cache.values() if loss < np.inf]
        range_fraction = MIN_IMPROVEMENT_COEFFICIENT / np.sqrt(self.context.row_count)
        return range_fraction * np.ptp(finite_losses or 0)

    def compute_loss(self, feature_indices: list[int]) -> float:
        """Return the loss of `feature_indices`, which is infinite if the measure is undefined."""
        subset = frozenset(feature_indices)
        if subset not in self._loss_cache:
            dataset = self.context.dataset
            column_mask = np.isin(dataset.source_feature_indices, feature_indices, kind="table")
            subset_context = MeasureContext(
                replace(dataset.select_columns(column_mask), feature_count=len(subset)),
                seed=self.context.seed,
                weighting=self.context.weighting,
            )
            subset_context.fold_ids = self.context.fold_ids
            value = self.measure(subset_context).value
            self._loss_cache[subset] = np.inf if value is None else self.sign * value
        return self._loss_cache[subset]

    def compute_losses(self, subsets: list[list[int]], progress: Progress) -> list[float]:
        """Return the loss of each of `subsets`, reporting `progress` and allowing cancellation."""
        progress.start(len(subsets), len(subsets))
        losses = []
        for feature_indices in subsets:
            losses.append(self.compute_loss(feature_indices))
            progress.advance(1, 1)
            raise_if_cancelled()
        return losses


def select_features(
    context: MeasureContext, config: FeatureSearchConfig, progress: Progress
) -> list[SelectedFeature]:
    """Select the features that best separate the classes.

    Parameters
    ----------
    context : MeasureContext
        The dataset. Above `MAX_SEARCH_ROW_COUNT` rows, a stratified sample is used.
    config : FeatureSearchConfig
        The search options.
    progress : Progress
        Receives one stage per search step.

    Returns
    -------
    list of SelectedFeature
        In descending order of importance.

    Raises
    ------
    InputError
        If an option in `config` is invalid.
    """
    check_choice("direction", config.direction, SearchDirection)
    context = context.subsample_rows(MAX_SEARCH_ROW_COUNT)
    feature_indices = np.unique(context.dataset.source_feature_indices).tolist()
    selected_count = config.feature_count
    if selected_count is not None:
        _validate_feature_count(selected_count, len(feature_indices))
    evaluator = _SubsetEvaluator(context, _resolve_criterion(config.criterion))

    if config.direction == "forward":
        ranking = _run_forward_selection(evaluator, feature_indices, selected_count, progress)
    else:
        ranking = _run_backward_elimination(evaluator, feature_indices, progress)
    subset_sizes = range(1, len(ranking) + 1)
    losses = np.array([evaluator.compute_loss(ranking[:size]) for size in subset_sizes])
    if selected_count is None:
        penalized_losses = losses + evaluator.tolerance * np.arange(len(losses))
        selected_count = int(penalized_losses.argmin()) + 1
    return [
        SelectedFeature(feature_index, evaluator.sign * loss)
        for feature_index, loss in zip(ranking[:selected_count], losses)
    ]


def select_problem_features(
    problem: CrossValidationProblem, config: FeatureSearchConfig, progress: Progress
) -> list[SelectedFeature]:
    """Run `select_features` with `config` and `progress` on all rows of `problem`."""
    train_mask = np.ones(problem.row_count, bool)
    context = build_measure_context(problem.get_final_view("matrix"), train_mask)
    return select_features(context, config, progress)


def build_measure_context(view: SplitView, train_mask: np.ndarray) -> MeasureContext:
    """Build a measure context on the feature matrix that the classifiers use.

    That matrix also encodes missing values, high-cardinality categories and text.

    Parameters
    ----------
    view : SplitView
        A view in the ``"matrix"`` input format.
    train_mask : ndarray of shape (row_count,)
        The rows to include.

    Returns
    -------
    MeasureContext
    """
    encoder = view.transformer.encoder
    assert encoder is not None
    # The columns of the high-cardinality encoders follow the dense ones, and are not indicators.
    extra_column_count = len(view.source_feature_indices) - len(encoder.source_feature_indices)
    full_dataset = EncodedDataset(
        X=view.X,
        y=view.y,
        source_feature_indices=view.source_feature_indices,
        feature_count=len(view.labelled_data.features),
        is_indicator=np.pad(encoder.indicator_mask, (0, extra_column_count)),
        groups=get_dependence_groups(view.labelled_data),
    )
    dataset = full_dataset.select_rows(np.flatnonzero(train_mask))
    if dataset.groups is not None and dataset.groups.max() == 0:
        # A single group cannot be split into folds.
        dataset = replace(dataset, groups=None)
    return MeasureContext(dataset, seed=view.seed, weighting=view.weighting)


def _validate_feature_count(feature_count: int, available_count: int) -> None:
    if not 1 <= feature_count <= available_count:
        option_name = "count" if get_interface() is Interface.COMMAND_LINE else "n_features"
        raise InputError(
            f"{format_option(option_name, feature_count)} is out of range. Use a value from 1 to "
            f"{available_count}, the number of non-constant features."
        )


def _resolve_criterion(criterion: str) -> Measure:
    """Return the measure that `criterion` names, or raise `InputError` if it is unsuitable."""
    measure_names = select_measures(criterion)
    measure = MEASURES.get(measure_names[0]) if len(measure_names) == 1 else None
    if measure is None or not measure.harder_direction or not measure.uses_feature_values:
        raise InputError(
            f"{format_option('criterion', criterion)} is not a measure of class separability. Use "
            f"a single measure such as {DEFAULT_CRITERION}, loo_1nn_error, boundary_fraction or "
            "mahalanobis."
        )
    return measure


def _run_forward_selection(
    evaluator: _SubsetEvaluator,
    feature_indices: list[int],
    requested_count: int | None,
    progress: Progress,
) -> list[int]:
    """Repeatedly add the best feature or interacting pair; return the features in that order.

    Without `requested_count`, the search stops early when the loss no longer improves.
    """
    interacting_pairs = [
        sorted(pair, key=lambda feature_index: evaluator.compute_loss([feature_index]))
        for pair in _find_interacting_pairs(evaluator.context, feature_indices)
    ]
    max_count = requested_count or len(feature_indices)
    selected_indices: list[int] = []
    # For each unselected feature, the change in loss when it was last evaluated.
    loss_changes = dict.fromkeys(feature_indices, -np.inf)
    current_loss = 0.0
    best_loss = np.inf
    steps_without_improvement = 0
    while len(selected_indices) < max_count:
        if requested_count is None and steps_without_improvement > MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
        progress.set_stage(f"Selecting feature {len(selected_indices) + 1}")
        single_candidates = sorted(loss_changes, key=loss_changes.__getitem__)
        if selected_indices:
            single_candidates = single_candidates[:MAX_CANDIDATE_COUNT]
        candidates = [[feature_index] for feature_index in single_candidates]
        if len(selected_indices) + 2 <= max_count:
            candidates += [
                pair for pair in interacting_pairs if set(pair).isdisjoint(selected_indices)
            ]
        subsets = [selected_indices + candidate for candidate in candidates]
        losses = evaluator.compute_losses(subsets, progress)

        reference_loss = current_loss if selected_indices else max(losses)
        for feature_index, loss in zip(single_candidates, losses):
            loss_changes[feature_index] = loss - reference_loss
        tolerance = evaluator.tolerance
        penalized_losses = [
            loss + tolerance * len(candidate) for loss, candidate in zip(losses, candidates)
        ]
        best_index = int(np.argmin(penalized_losses))
        selected_indices = subsets[best_index]
        current_loss = losses[best_index]
        for feature_index in candidates[best_index]:
            del loss_changes[feature_index]

        if current_loss < best_loss - tolerance:
            best_loss = current_loss
            steps_without_improvement = 0
        else:
            steps_without_improvement += 1
    return selected_indices


def _run_backward_elimination(
    evaluator: _SubsetEvaluator, feature_indices: list[int], progress: Progress
) -> list[int]:
    """Remove the least useful features until one remains; return all in reverse removal order."""
    remaining_indices = list(feature_indices)
    removed_indices = []
    while len(remaining_indices) > 1:
        remaining_count = len(remaining_indices)
        progress.set_stage(f"Eliminating features: {remaining_count} remaining")
        subsets = [
            remaining_indices[:position] + remaining_indices[position + 1 :]
            for position in range(remaining_count)
        ]
        losses = evaluator.compute_losses(subsets, progress)
        ranking = [remaining_indices[position] for position in np.argsort(losses, kind="stable")]
        removal_count = 1
        if remaining_count > MAX_CANDIDATE_COUNT:
            removal_count = remaining_count // ELIMINATION_DIVISOR
        for feature_index in ranking[:removal_count]:
            remaining_indices.remove(feature_index)
            removed_indices.append(feature_index)
    return remaining_indices + removed_indices[::-1]


def _find_interacting_pairs(context: MeasureContext, feature_indices: list[int]) -> list[list[int]]:
    """Return the pairs whose joint mutual information with the class most exceeds their sum."""
    feature_count = len(feature_indices)
    if not 2 <= feature_count <= MAX_INTERACTION_FEATURE_COUNT:
        return []
    bin_count = INTERACTION_BIN_COUNT
    # The modulo maps the levels of a categorical feature onto the same number of bins.
    bin_indices = discretize_features(context, bin_count).T % bin_count
    X_one_hot = np.eye(bin_count, dtype=np.float32)[bin_indices].reshape(context.row_count, -1)

    def compute_joint_entropies(indicators: np.ndarray) -> np.ndarray:
        """Return each pair's entropy in nats times the row count; the diagonal is univariate."""
        counts = (indicators.T @ indicators).astype(float)
        counts = counts.reshape(feature_count, bin_count, feature_count, bin_count)
        return -(counts * np.log(np.maximum(counts, 1) / len(indicators))).sum(axis=(1, 3))

    conditional_entropies = sum(map(compute_joint_entropies, context.split_by_class(X_one_hot)))
    joint_information = compute_joint_entropies(X_one_hot) - conditional_entropies
    single_information = np.diag(joint_information)
    synergies = np.triu(joint_information - single_information - single_information[:, None], 1)

    # Without interaction, 2 * synergies has approximately a chi-squared distribution.
    degrees_of_freedom = (bin_count - 1) ** 2 * (context.class_count - 1)
    critical_value = degrees_of_freedom + 4 * degrees_of_freedom**0.5
    significant_mask = 2 * synergies > critical_value
    pair_order = np.argsort(-synergies[significant_mask], kind="stable")
    strongest_pairs = np.argwhere(significant_mask)[pair_order[:MAX_INTERACTION_PAIR_COUNT]]
    return [[feature_indices[i], feature_indices[j]] for i, j in strongest_pairs]
