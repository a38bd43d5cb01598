"""The seeds and class weights of a user's estimator, which may nest other estimators."""

import inspect
from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from dmrun.learning.models.estimator_labels import SEARCH_SPACE_PARAM_NAMES

# The parameters with which a user sets the weights of the classes.
CLASS_WEIGHT_PARAM_NAMES = (
    *("class_weight", "priors", "class_prior"),
    *("scale_pos_weight", "class_weights", "auto_class_weights"),  # XGBoost and CatBoost
)
# Like searches, these predict with one clone of their `estimator`.
_DELEGATING_TYPES = (RFE, FixedThresholdClassifier, TunedThresholdClassifierCV)


def get_params(estimator: Any, *, deep: bool = True) -> dict[str, Any]:
    """Return the parameters of `estimator`, or none if it has no ``get_params`` method."""
    if not hasattr(estimator, "get_params") or inspect.isclass(estimator):
        return {}
    return {
        name: value for name, value in estimator.get_params().items() if deep or "__" not in name
    }


def find_params(estimator: BaseEstimator, name: str) -> dict[str, Any]:
    """Return the parameters called `name` at any depth, by their full names."""
    return {
        full_name: value
        for full_name, value in get_params(estimator).items()
        if full_name.rpartition("__")[2] == name
    }


def seed_estimator(estimator: BaseEstimator, seed: int) -> None:
    """Set each ``random_state`` that is None to `seed`, also in parameter grids."""
    params: dict[str, Any] = {
        name: seed % 2**32
        for name, value in find_params(estimator, "random_state").items()
        if value is None
    }
    if params:
        estimator.set_params(**params)
    for component in (estimator, *get_params(estimator).values()):
        for _, candidates in _get_search_space(component):
            for candidate in candidates if isinstance(candidates, list | tuple) else ():
                seed_estimator(candidate, seed)


def find_final_predictor(estimator: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Find the estimator that makes the predictions of a pipeline or a search.

    Parameters
    ----------
    estimator : estimator

    Returns
    -------
    prefix : str
        The prefix of its parameters in ``estimator.set_params``, such as ``"svc__"``.
    predictor : estimator
        It is a search if the search space replaces the last step.
    """
    search_space = _get_search_space(estimator)
    if isinstance(estimator, Pipeline):
        name, inner_estimator = estimator.steps[-1]
    elif isinstance(estimator, _DELEGATING_TYPES) or search_space:
        name = "estimator"
        inner_estimator = getattr(estimator, name, None)
    else:
        return "", estimator
    prefix, predictor = find_final_predictor(inner_estimator)
    if predictor is None or any(prefix.startswith(f"{key}__") for key, _ in search_space):
        return "", estimator
    return f"{name}__{prefix}", predictor


def has_user_class_weights(estimator: BaseEstimator) -> bool:
    """Return whether a parameter of `estimator` already weights the classes in its predictions."""
    _, predictor = find_final_predictor(estimator)
    params = get_params(predictor, deep=False)
    if any(params.get(name) is not None for name in CLASS_WEIGHT_PARAM_NAMES):
        return True
    if isinstance(predictor, CalibratedClassifierCV):
        # Calibration restores the class proportions of the training rows.
        return False
    if "final_estimator" in params:
        members = [params["final_estimator"]]
    elif isinstance(params.get("estimators"), list):
        members = [
            entry[-1] if isinstance(entry, tuple) else entry for entry in params["estimators"]
        ]
    else:
        members = [params["estimator"]] if "estimator" in params else []
    return bool(members) and all(map(has_user_class_weights, members))


def _get_search_space(estimator: object) -> list[tuple[str, Any]]:
    """Return each parameter name that `estimator` searches, with its candidate values."""
    entries: list[tuple[str, Any]] = []
    for name in SEARCH_SPACE_PARAM_NAMES:
        grids = getattr(estimator, name, None)
        for grid in grids if isinstance(grids, list | tuple) else [grids]:
            if isinstance(grid, Mapping):
                entries += grid.items()
    return entries
