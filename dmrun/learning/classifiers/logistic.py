"""Logistic regression, the only classifier with a coefficient for every level and every term."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import register_classifier
from dmrun.learning.model_selection.independent_trials import run_independent_trial
from dmrun.learning.model_selection.split_view import SplitView, map_views
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.base import ScoredPredictions, predict_from_scores
from dmrun.learning.models.linear_model.linear import LinearModel
from dmrun.learning.models.linear_model.logistic_solver import LogisticSolver
from dmrun.learning.numerics.clock import get_clock_seconds
from dmrun.learning.numerics.threads import map_parallel
from dmrun.utils.lazy_import import IMPORT_LOCK

# Maps a view to its design matrix.
BasisFunction = Callable[[SplitView], np.ndarray]

PARAM_GRID = tuple({"C": C} for C in (0.01, 0.1, 1.0, 10.0, 100.0))
# Each level or term occurs in few rows, so sparse columns need less regularization.
SPARSE_C_VALUES = (5.0, 1.0, 30.0, 0.1)
MAX_SPARSE_ITERATIONS = 300
# Stop increasing C when the log loss exceeds this multiple of its minimum, which indicates
# overfitting.
STOP_LOSS_RATIO = 1.05
MAX_CACHED_ELEMENTS = 12_000_000


class _PathResult(NamedTuple):
    """The cross-validation of one value of C."""

    log_loss: float
    params: Params
    split_predictions: list[ScoredPredictions]


def fit_dense_logistic(
    view: SplitView, basis_function: BasisFunction, train_mask: np.ndarray, C: float
) -> LinearModel:
    """Fit logistic regression to a dense design matrix.

    Parameters
    ----------
    view : SplitView
        The rows.
    basis_function : callable
        Maps `view` to its design matrix.
    train_mask : ndarray of shape (row_count,)
        The training rows.
    C : float
        The inverse regularization strength, as in scikit-learn.

    Returns
    -------
    LinearModel
        A model of the columns of the design matrix.
    """
    solver = _get_solver(view, basis_function)
    return solver.convert_to_input_space(solver.fit(view.row_weights * train_mask, C))


def search_regularization_path(
    basis_function: BasisFunction, views: list[SplitView], trials: TrialHistory
) -> None:
    """Search increasing values of C, warm-starting each split from its previous solution.

    Parameters
    ----------
    basis_function : callable
        Maps a view to its design matrix.
    views : list of SplitView
        The view of each split.
    trials : TrialHistory
        Provides the grid, and receives the trials.
    """
    problem = trials.problem
    solvers = map_views(views, partial(_get_solver, basis_function=basis_function))
    previous_models: list[LinearModel | None] = [None] * len(views)

    def predict_split(C: float, split_index: int) -> ScoredPredictions:
        solver = solvers[split_index]
        train_mask, test_indices = problem.splits[split_index]
        model = solver.fit(problem.row_weights * train_mask, C, previous_models[split_index])
        previous_models[split_index] = model
        return predict_from_scores(model.compute_scores(solver.X_rotated[test_indices]))

    results = []
    for params in trials.param_grid:
        split_predictions = map_parallel(partial(predict_split, params["C"]), range(len(views)))
        logits = np.vstack([predictions.scores for predictions in split_predictions])
        log_loss = trials.compute_log_losses(logits).mean()
        results.append(_PathResult(log_loss, params, split_predictions))
        if log_loss > STOP_LOSS_RATIO * min(result.log_loss for result in results):
            break
    # Errors often tie, and the earliest tied trial is selected, so log loss is the tie-breaker.
    for result in sorted(results, key=lambda result: result.log_loss):
        trials.add_trial_from_splits(result.params, result.split_predictions)


def _get_design_matrix(view: SplitView) -> np.ndarray:
    return view.X


def _get_solver(view: SplitView, basis_function: BasisFunction) -> LogisticSolver:
    """Return a solver, cached in `view` if small, because its PCA can cost more than a fit."""
    solver = view.cache.get(basis_function)
    if solver is None:
        solver = LogisticSolver(basis_function(view), view.y)
        element_count = solver.principal_components.axes.size + solver.X_rotated.size
        if view.is_shared and element_count <= MAX_CACHED_ELEMENTS:
            view.cache[basis_function] = solver
    return solver


def _fit_sparse_logistic(view: SplitView, train_mask: np.ndarray, C: float) -> LinearModel:
    X_train = view.get_rows(train_mask)
    y_train = view.y[train_mask]
    training_classes = np.unique(y_train)
    coefficients = np.zeros((X_train.shape[1], view.class_count))
    intercepts = np.full(view.class_count, -np.inf)
    intercepts[training_classes] = 0
    if len(training_classes) > 1:
        with IMPORT_LOCK:
            from sklearn.exceptions import ConvergenceWarning
            from sklearn.linear_model import LogisticRegression

        estimator = LogisticRegression(C=C, max_iter=MAX_SPARSE_ITERATIONS)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(X_train, y_train, view.row_weights[train_mask])
        # With two classes, scikit-learn fits a logit only for the second.
        fitted_classes = training_classes[-len(estimator.coef_) :]
        coefficients[:, fitted_classes] = estimator.coef_.T
        intercepts[fitted_classes] = estimator.intercept_
    return LinearModel(coefficients, intercepts)


def _fit_logistic(view: SplitView, train_mask: np.ndarray, params: Params) -> LinearModel:
    if isinstance(view.X, np.ndarray):
        return fit_dense_logistic(view, _get_design_matrix, train_mask, params["C"])
    return _fit_sparse_logistic(view, train_mask, params["C"])


def _search_regularization(views: list[SplitView], trials: TrialHistory) -> None:
    if views[0].is_shared:
        search_regularization_path(_get_design_matrix, views, trials)
        return
    start_time = get_clock_seconds()
    for C in SPARSE_C_VALUES:
        run_independent_trial(_fit_logistic, views, trials, {"C": C}, trials.race_trial)
        # Assume that the next trial takes as long as all the previous trials together.
        expected_end_time = 2 * get_clock_seconds() - start_time
        if expected_end_time > trials.deadline:
            break


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return 6e7 / ((column_count + 10) * class_count)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 0.01 + 2e-7 * row_count * (min(row_count, column_count) + 10) * class_count


register_classifier(
    "logistic",
    "Logistic regression; C from 0.01 to 100",
    display_name="Logistic regression",
    fit_model=_fit_logistic,
    input_format="sparse",
    score_type="logits",
    search_function=_search_regularization,
    param_grid=PARAM_GRID,
    is_multithreaded=False,
    version=2,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={"C": Hyperparameter(float, 1.0, 1e-8, 1e8)},
)
