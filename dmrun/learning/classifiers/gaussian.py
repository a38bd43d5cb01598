"""Naive Bayes, the Gaussian classifier and the two Gaussian mixture classifiers."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import SMALL_FEATURE_LIMIT, register_classifier
from dmrun.learning.model_selection.split_view import SplitView, map_views
from dmrun.learning.model_selection.splits import Split
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.base import ScoredPredictions, predict_from_scores
from dmrun.learning.models.gaussian import (
    ClassTrainingData,
    GaussianFitter,
    GaussianModel,
    is_projection_required,
)
from dmrun.learning.numerics.cost import get_or_compute
from dmrun.learning.numerics.pca import MAX_COMPONENTS

COMPONENT_GRID = (1, 2, 3, 5, 8, 13, 20, 32, 50)
MIN_COMPONENTS_BEFORE_STOPPING = 5
MAX_TRIALS_WITHOUT_IMPROVEMENT = 2
MIN_ROWS_PER_COMPONENT = 3
MAX_CACHED_ELEMENTS = 200_000
MIXTURE_HYPERPARAMETERS = {"components": Hyperparameter(int, 1, 1, 1000)}


class _SplitData(NamedTuple):
    """One split's fitter, training rows by class, and test rows as (column_count, row_count)."""

    fitter: GaussianFitter
    class_training_data: list[ClassTrainingData]
    X_test_transposed: np.ndarray


def _draw_initialization(view: SplitView, component_count: int) -> np.ndarray:
    """Draw the uniform numbers that initialize a mixture of `component_count` components."""
    return view.create_rng(component_count).uniform(size=component_count)


def _create_fitter(
    view: SplitView, train_mask: np.ndarray | None = None, *, full_covariance: bool
) -> GaussianFitter:
    return GaussianFitter(
        view.X,
        view.y,
        view.class_weights,
        view.sample_weights,
        full_covariance=full_covariance,
        train_mask=train_mask,
    )


def _fit_gaussian(
    view: SplitView, train_mask: np.ndarray, params: Params, *, full_covariance: bool
) -> GaussianModel:
    fitter = _create_fitter(view, train_mask, full_covariance=full_covariance)
    uniform_draws = _draw_initialization(view, params.get("components", 1))
    class_training_data = fitter.split_by_class(train_mask)
    return fitter.fit(class_training_data, uniform_draws, full_covariance=full_covariance)


def _build_split_data(
    views: list[SplitView], splits: list[Split], *, full_covariance: bool
) -> list[_SplitData]:
    create_fitter = partial(_create_fitter, full_covariance=full_covariance)
    if is_projection_required(views[0].X, full_covariance=full_covariance):
        # The projection must exclude the test rows, because it fits its own rows better than it
        # fits new rows.
        fitters = [create_fitter(view, split.train_mask) for view, split in zip(views, splits)]
    else:
        fitters = map_views(views, create_fitter)
    return [
        _SplitData(
            fitter,
            fitter.split_by_class(split.train_mask),
            fitter.X_transposed.take(split.test_indices, axis=1),
        )
        for fitter, split in zip(fitters, splits)
    ]


def _search_component_count(
    views: list[SplitView],
    trials: TrialHistory,
    *,
    full_covariance: bool,
    component_grid: tuple[int, ...],
) -> None:
    """Try `component_grid` in order, while the error or the held-out likelihood improves."""
    problem = trials.problem
    X = views[0].X
    # Without a projection, all four Gaussian classifiers use the same split data.
    is_cacheable = X.size <= MAX_CACHED_ELEMENTS and not is_projection_required(
        X, full_covariance=full_covariance
    )
    cache = views[0].cache if is_cacheable else {}
    build_data = partial(_build_split_data, views, problem.splits, full_covariance=full_covariance)
    data_by_split = get_or_compute(cache, _SplitData, build_data)
    first_split_models: dict[int, GaussianModel] = {}
    # NaN remains for the splits that a pruned trial does not reach.
    log_likelihoods = np.full((len(component_grid), len(data_by_split)), np.nan)

    def fit_split(uniform_draws: np.ndarray, split_index: int) -> tuple[GaussianModel, np.ndarray]:
        fitter, class_training_data, X_test_transposed = data_by_split[split_index]
        model = fitter.fit(class_training_data, uniform_draws, full_covariance=full_covariance)
        return model, model.compute_joint_log_likelihood(X_test_transposed)

    def predict_split(
        grid_index: int, uniform_draws: np.ndarray, split_index: int
    ) -> ScoredPredictions:
        fit = partial(fit_split, uniform_draws, split_index)
        # A one-component mixture equals naive Bayes or the Gaussian classifier, so it is cached.
        if is_cacheable and grid_index == 0:
            model, scores = get_or_compute(cache, (full_covariance, split_index), fit)
        else:
            model, scores = fit()
        if split_index == 0:
            first_split_models[grid_index] = model
        y_test = problem.y[problem.splits[split_index].test_indices]
        true_class_scores = scores[np.arange(len(scores)), y_test]
        # Use the median, because the log likelihood of a single outlier is unbounded.
        log_likelihoods[grid_index, split_index] = np.sort(true_class_scores)[len(scores) // 2]
        return predict_from_scores(scores)

    max_component_count = problem.class_counts.max() // MIN_ROWS_PER_COMPONENT
    trials_without_improvement = 0
    for grid_index, component_count in enumerate(component_grid):
        if grid_index > 0 and component_count > max_component_count:
            break
        params = {"components": component_count} if len(component_grid) > 1 else {}
        uniform_draws = _draw_initialization(views[0], component_count)
        trial = trials.race_trial(params, partial(predict_split, grid_index, uniform_draws))
        trial.models.build_timing_model = partial(first_split_models.__getitem__, grid_index)
        if trial is trials.best_trial:
            trials_without_improvement = 0
        else:
            trials_without_improvement += 1
        can_stop = (
            component_count >= MIN_COMPONENTS_BEFORE_STOPPING
            and trials_without_improvement >= MAX_TRIALS_WITHOUT_IMPROVEMENT
        )
        if can_stop and (
            trial.is_pruned
            or not _has_higher_likelihood(
                log_likelihoods[grid_index], log_likelihoods[grid_index - 1]
            )
        ):
            break


def _has_higher_likelihood(current: np.ndarray, previous: np.ndarray) -> bool:
    """Compare the total log likelihoods, over the splits for which both trials have one.

    A value is not finite if the trial was pruned, or if test classes had no training rows.
    """
    finite_mask = np.isfinite(current) & np.isfinite(previous)
    return (current[finite_mask] - previous[finite_mask]).sum() > 0


def _compute_row_limit(
    column_count: int, class_count: int, *, element_budget: float, covariance_budget: float | None
) -> float:
    """Return the row limit. `covariance_budget` is None for diagonal covariance matrices."""
    row_limit = element_budget / (column_count + class_count)
    if covariance_budget is None:
        return row_limit
    covariance_size = min(column_count, MAX_COMPONENTS) ** 2
    return min(covariance_budget / covariance_size, 1e8 / column_count, row_limit)


def _estimate_seconds(
    row_count: int,
    column_count: int,
    class_count: int,
    *,
    base_seconds: float,
    linear_cost: float,
    quadratic_cost: float = 0.0,
) -> float:
    """Estimate the runtime, from costs per row that are linear and quadratic in `column_count`."""
    linear_seconds = linear_cost * row_count * column_count
    quadratic_seconds = quadratic_cost * row_count * column_count * column_count
    return base_seconds + linear_seconds + quadratic_seconds


register_classifier(
    "nb",
    "Naive Bayes: one diagonal Gaussian per class",
    display_name="Naive Bayes",
    fit_model=partial(_fit_gaussian, full_covariance=False),
    score_type="logits",
    search_function=partial(_search_component_count, full_covariance=False, component_grid=(1,)),
    row_limit_function=partial(_compute_row_limit, element_budget=1.5e7, covariance_budget=None),
    runtime_function=partial(_estimate_seconds, base_seconds=2e-3, linear_cost=3e-8),
)
register_classifier(
    "gauss",
    "One full Gaussian per class",
    display_name="Gaussian classifier",
    fit_model=partial(_fit_gaussian, full_covariance=True),
    score_type="logits",
    search_function=partial(_search_component_count, full_covariance=True, component_grid=(1,)),
    max_features=SMALL_FEATURE_LIMIT,
    version=2,
    row_limit_function=partial(_compute_row_limit, element_budget=1.5e7, covariance_budget=4e9),
    runtime_function=partial(
        _estimate_seconds, base_seconds=2e-3, linear_cost=3e-8, quadratic_cost=1e-9
    ),
)
register_classifier(
    "gmm_diag",
    "A mixture of diagonal Gaussians per class; 1 to 50 components",
    display_name="Gaussian mixture, diagonal",
    fit_model=partial(_fit_gaussian, full_covariance=False),
    score_type="logits",
    search_function=partial(
        _search_component_count, full_covariance=False, component_grid=COMPONENT_GRID
    ),
    hyperparameters=MIXTURE_HYPERPARAMETERS,
    max_features=SMALL_FEATURE_LIMIT,
    version=2,
    row_limit_function=partial(_compute_row_limit, element_budget=2e6, covariance_budget=None),
    runtime_function=partial(_estimate_seconds, base_seconds=5e-3, linear_cost=5e-7),
)
register_classifier(
    "gmm_full",
    "A mixture of full Gaussians per class; 1 to 50 components",
    display_name="Gaussian mixture, full",
    fit_model=partial(_fit_gaussian, full_covariance=True),
    score_type="logits",
    search_function=partial(
        _search_component_count, full_covariance=True, component_grid=COMPONENT_GRID
    ),
    hyperparameters=MIXTURE_HYPERPARAMETERS,
    max_features=SMALL_FEATURE_LIMIT,
    version=2,
    row_limit_function=partial(_compute_row_limit, element_budget=1e6, covariance_budget=1e8),
    runtime_function=partial(
        _estimate_seconds, base_seconds=5e-3, linear_cost=1e-6, quadratic_cost=4e-8
    ),
)
