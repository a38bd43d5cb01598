"""Fitting of a user's estimator with the sample weights and groups of its training rows."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import (
    BaseCrossValidator,
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    StratifiedKFold,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dmrun.learning.models.base import ModelInput
from dmrun.learning.models.estimator_params import find_params, get_params
from dmrun.learning.numerics.sampling import assign_stratified_folds, renumber_codes

# The number of folds of ``cv=None`` in scikit-learn.
DEFAULT_INNER_FOLD_COUNT = 5
K_FOLD_TYPES = (KFold, StratifiedKFold, RepeatedKFold, RepeatedStratifiedKFold)


class GroupBoundSplitter(BaseCrossValidator):
    """An inner splitter that has the groups of the training rows.

    Many estimators, such as `LogisticRegressionCV`, cannot pass groups to their splitter without
    metadata routing. A splitter that receives only some of the rows needs routed groups.

    Parameters
    ----------
    cv : splitter
        A splitter that uses groups, or one of `K_FOLD_TYPES`, which is replaced by as many
        stratified folds that hold out whole groups.
    groups : ndarray of shape (row_count,)
        The group of each training row.
    seed : int
        The seed of the replacement folds.
    """

    def __init__(self, cv: BaseCrossValidator, groups: np.ndarray, seed: int) -> None:
        self.cv = cv
        self.groups = groups
        self.seed = seed

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training indices and test indices of each split."""
        groups = self._select_groups(X, groups)
        if type(self.cv) in K_FOLD_TYPES:
            yield from self._build_group_folds(y, groups) or self.cv.split(X, y)
        else:
            yield from self.cv.split(X, y, groups)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits."""
        return self.cv.get_n_splits(X, y, self._select_groups(X, groups))

    def get_metadata_routing(self) -> Any:
        """Request the groups, as scikit-learn's group splitters do."""
        return GroupKFold().get_metadata_routing()

    def _select_groups(self, X: Any, routed_groups: np.ndarray | None) -> np.ndarray | None:
        for groups in (routed_groups, self.groups):
            if groups is not None and (X is None or len(groups) == np.shape(X)[0]):
                return groups
        return None

    def _build_group_folds(
        self, y: Any, groups: np.ndarray | None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the splits, or none if a fold would be empty or have all rows of a class."""
        if groups is None:
            return []
        strata = renumber_codes(np.asarray(y)) if np.ndim(y) == 1 else np.zeros(len(groups), int)
        repeat_count = getattr(self.cv, "n_repeats", 1)
        fold_count = self.cv.get_n_splits() // repeat_count
        splits = []
        for seed in range(self.seed, self.seed + repeat_count):
            fold_ids = assign_stratified_folds(strata, renumber_codes(groups), fold_count, seed)
            for fold_id in range(fold_count):
                test_mask = fold_ids == fold_id
                if not test_mask.any() or len(np.unique(strata[~test_mask])) <= strata.max():
                    return []
                splits.append((np.flatnonzero(~test_mask), np.flatnonzero(test_mask)))
        return splits


def fit_with_metadata(
    estimator: BaseEstimator,
    X: ModelInput,
    y: np.ndarray,
    *,
    sample_weights: np.ndarray | None,
    groups: np.ndarray | None,
    seed: int,
) -> None:
    """Fit an estimator in place.

    Parameters
    ----------
    estimator : estimator
    X : array-like of shape (row_count, feature_count)
    y : ndarray of shape (row_count,)
    sample_weights : ndarray of shape (row_count,) or None
        If they cannot be passed to the final predictor, the rows are resampled instead.
    groups : ndarray of shape (row_count,) or None
        They are passed to each inner splitter, and each ``fit`` that has a ``groups`` parameter.
    seed : int
        The seed for resampling and for inner folds.
    """
    is_routing_enabled = sklearn.get_config()["enable_metadata_routing"] or (
        groups is not None and _requires_routing(estimator)
    )
    with sklearn.config_context(enable_metadata_routing=is_routing_enabled):
        fit_params = {}
        if sample_weights is not None:
            weight_name = _find_weight_param(estimator, is_routing_enabled)
            if weight_name:
                fit_params[weight_name] = sample_weights
            else:
                row_indices = _resample_rows(sample_weights, seed)
                X = X.iloc[row_indices] if hasattr(X, "iloc") else X[row_indices]
                y = y[row_indices]
                if groups is None:
                    # The copies of a row must stay in one inner fold.
                    _bind_splitters(estimator, row_indices, seed)
                else:
                    groups = groups[row_indices]
        if groups is not None:
            _bind_splitters(estimator, groups, seed)
            fit_params |= dict.fromkeys(_find_group_params(estimator, is_routing_enabled), groups)
        estimator.fit(X, y, **fit_params)


def _get_components(estimator: BaseEstimator) -> dict[str, BaseEstimator]:
    """Return `estimator` and each estimator in it, by the prefix of their parameter names."""
    return {"": estimator} | {
        f"{name}__": value
        for name, value in get_params(estimator).items()
        if hasattr(value, "fit") and not inspect.isclass(value)
    }


def _iterate_steps(estimator: Any, prefix: str = "") -> Iterator[tuple[str, BaseEstimator]]:
    """Yield the steps of nested pipelines, after the prefix of their ``fit`` parameters."""
    if isinstance(estimator, Pipeline):
        for name, step in estimator.steps:
            yield from _iterate_steps(step, f"{prefix}{name}__")
    elif hasattr(estimator, "fit"):
        yield prefix, estimator


def _requires_routing(estimator: BaseEstimator) -> bool:
    """Return whether only routing can pass groups to a part of `estimator`, and is supported."""
    splitter_prefixes = [name.removesuffix("cv") for name in find_params(estimator, "cv")]
    step_prefixes = dict(_iterate_steps(estimator))
    has_nested_splitter = any(
        inner != outer and inner.startswith(outer)
        for inner in splitter_prefixes
        for outer in splitter_prefixes
    )
    has_nested_consumer = any(
        prefix not in step_prefixes and has_fit_parameter(component, "groups")
        for prefix, component in _get_components(estimator).items()
    )
    if not (has_nested_splitter or has_nested_consumer):
        return False
    try:
        for component in _get_components(estimator).values():
            get_routing_for_object(component)
    except NotImplementedError:
        return False
    return True


def _find_weight_param(estimator: BaseEstimator, is_routing_enabled: bool) -> str | None:
    """Return the ``fit`` parameter that passes sample weights to the final predictor, if any."""
    if has_fit_parameter(estimator, "sample_weight") and not is_routing_enabled:
        return "sample_weight"
    steps = list(_iterate_steps(estimator))
    if any(hasattr(step, "fit_resample") for _, step in steps[:-1]):
        return None
    if is_routing_enabled:
        is_leaf = len(_get_components(estimator)) == 1
        is_accepted = is_leaf and has_fit_parameter(estimator, "sample_weight")
        return "sample_weight" if is_accepted or _is_routed(estimator, "sample_weight") else None
    prefix, final_step = steps[-1]
    # A search weights its scorer only by the parameter ``sample_weight``, without a prefix.
    if isinstance(final_step, GridSearchCV | RandomizedSearchCV):
        final_step = final_step.estimator
    return f"{prefix}sample_weight" if has_fit_parameter(final_step, "sample_weight") else None


def _find_group_params(estimator: BaseEstimator, is_routing_enabled: bool) -> list[str]:
    """Return the ``fit`` parameters that pass groups to the estimators that accept them."""
    if not is_routing_enabled:
        steps = _iterate_steps(estimator)
        return [f"{prefix}groups" for prefix, step in steps if has_fit_parameter(step, "groups")]
    for component in _get_components(estimator).values():
        if has_fit_parameter(component, "groups") and hasattr(component, "set_fit_request"):
            request = getattr(component.get_metadata_routing(), "fit", None)
            if request is not None and request.requests.get("groups") is None:
                component.set_fit_request(groups=True)
    is_accepted = has_fit_parameter(estimator, "groups") or _is_routed(estimator, "groups")
    return ["groups"] if is_accepted else []


def _is_routed(estimator: BaseEstimator, name: str) -> bool:
    """Return whether a part of `estimator` requests the metadata `name` in ``fit``."""
    try:
        return bool(get_routing_for_object(estimator).consumes("fit", [name]))
    except NotImplementedError:
        return False


def _bind_splitters(estimator: BaseEstimator, groups: np.ndarray, seed: int) -> None:
    """Bind `groups` to each inner ``cv`` that is k-fold, or a splitter that uses groups."""
    components = _get_components(estimator)
    splitters = {}
    for name, cv in find_params(estimator, "cv").items():
        if cv is None or isinstance(cv, int | np.integer):
            owner = components.get(name.removesuffix("cv"))
            if _accepts_splitter(owner):
                splitter_type = StratifiedKFold if is_classifier(owner) else KFold
                splitter = splitter_type(int(cv or DEFAULT_INNER_FOLD_COUNT))
                splitters[name] = GroupBoundSplitter(splitter, groups, seed)
        elif type(cv) in K_FOLD_TYPES or (hasattr(cv, "get_n_splits") and _uses_groups(cv)):
            splitters[name] = GroupBoundSplitter(cv, groups, seed)
    if splitters:
        estimator.set_params(**splitters)


def _uses_groups(splitter: Any) -> bool:
    """Return False for those of scikit-learn's splitters that ignore groups."""
    if not type(splitter).__module__.startswith("sklearn."):
        return True
    return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def _accepts_splitter(estimator: BaseEstimator | None) -> bool:
    """Return whether scikit-learn defines the ``cv`` of `estimator`. Others may need an integer."""
    if isinstance(estimator, TargetEncoder) and sklearn.__version__.startswith("1.8."):
        return False
    return any(
        base.__module__.startswith("sklearn.") and "cv" in inspect.signature(base).parameters
        for base in type(estimator).__mro__
    )


def _resample_rows(sample_weights: np.ndarray, seed: int) -> np.ndarray:
    """Return row indices repeated in proportion to `sample_weights`; the median weight once."""
    row_count = len(sample_weights)
    expected_counts = np.minimum(sample_weights / np.median(sample_weights), row_count)
    # Stochastic rounding preserves the expected counts.
    repeat_counts = (expected_counts + np.random.default_rng(seed).random(row_count)).astype(int)
    return np.repeat(np.arange(row_count), repeat_counts)
