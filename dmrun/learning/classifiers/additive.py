"""A generalised additive model: logistic regression on a smooth basis expansion of each column."""

from functools import partial

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.logistic import fit_dense_logistic, search_regularization_path
from dmrun.learning.classifiers.registry import SMALL_FEATURE_LIMIT, register_classifier
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params
from dmrun.learning.models.linear_model.additive import (
    COSINE_TERM_BUDGET,
    MAX_COSINE_TERMS_PER_FEATURE,
    AdditiveModel,
    fit_cosine_basis,
)

PARAM_GRID = tuple({"C": C} for C in (0.02, 0.1, 0.5, 3.0, 30.0))


def _fit_additive(view: SplitView, train_mask: np.ndarray, params: Params) -> AdditiveModel:
    basis = fit_cosine_basis(view.X)
    return AdditiveModel(basis, fit_dense_logistic(view, _expand_columns, train_mask, params["C"]))


def _expand_columns(view: SplitView) -> np.ndarray:
    """Return the cosine basis expansion of ``view.X``."""
    X = view.X
    return fit_cosine_basis(X)(X)


def _estimate_basis_size(column_count: int) -> int:
    """Estimate the number of columns in the expansion of `column_count` columns."""
    term_budget = max(COSINE_TERM_BUDGET, 2 * column_count)
    return column_count + min(MAX_COSINE_TERMS_PER_FEATURE * column_count, term_budget)


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return 4e7 / (_estimate_basis_size(column_count) * class_count)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 0.02 + 2e-7 * row_count * _estimate_basis_size(column_count) * class_count


register_classifier(
    "additive",
    "A smooth function of each feature, without interactions; smoothness searched",
    display_name="Additive model",
    fit_model=_fit_additive,
    score_type="logits",
    search_function=partial(search_regularization_path, _expand_columns),
    param_grid=PARAM_GRID,
    max_features=SMALL_FEATURE_LIMIT,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={"C": Hyperparameter(float, 0.5, 1e-8, 1e8)},
)
