"""A pruned decision tree with the entropy criterion, which approximates C4.5."""

import numpy as np

from dmrun.learning.classifiers.registry import SMALL_FEATURE_LIMIT, register_classifier
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params
from dmrun.learning.models.tree.decision_tree import DecisionTreeModel, fit_decision_tree


def _fit_tree(view: SplitView, train_mask: np.ndarray, params: Params) -> DecisionTreeModel:
    X_train = view.X[train_mask].astype(np.float32)
    model = fit_decision_tree(
        X_train, view.y[train_mask], view.row_weights[train_mask], view.class_count, view.seed
    )
    return model.smooth_probabilities()


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return 2e6 / (column_count + class_count)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 4e-3 + 6e-6 * row_count * column_count


register_classifier(
    "tree",
    "An entropy tree with C4.5's pruning",
    display_name="Decision tree",
    fit_model=_fit_tree,
    input_format="columns",
    max_features=SMALL_FEATURE_LIMIT,
    version=2,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
)
