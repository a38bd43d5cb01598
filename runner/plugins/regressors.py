"""Construction and validation of a custom scikit-learn regressor, for use as a meta-learner."""

import inspect
from typing import TYPE_CHECKING

from dmrun.runner.plugins.plugin import Plugin
from dmrun.utils.exceptions import InputError

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def build_regressor(plugin: Plugin) -> "BaseEstimator":
    """Build an unfitted regressor from a class, a factory function or an instance to clone."""
    from sklearn.base import clone

    source = plugin.load_object()
    if inspect.isclass(source) or not hasattr(source, "fit"):
        regressor = source(**plugin.settings)
    elif plugin.settings:
        regressor = clone(source, safe=False).set_params(**plugin.settings)
    else:
        regressor = source
    # The result of a factory, or an object in the settings, may be shared with other fits.
    return clone(regressor, safe=False)


def check_regressor_plugin(plugin: Plugin) -> None:
    """Raise `InputError` unless `plugin` constructs a regressor with valid parameters."""
    from sklearn.base import BaseEstimator, is_classifier

    from dmrun.learning.models.estimator_params import get_params

    try:
        regressor = build_regressor(plugin)
        # scikit-learn otherwise validates parameters in `fit`, which runs at the end of the sweep.
        for component in (regressor, *get_params(regressor).values()):
            if isinstance(component, BaseEstimator) and hasattr(
                component, "_parameter_constraints"
            ):
                component._validate_params()
    except (Exception, SystemExit) as error:
        suffix = f" with the settings {plugin.settings}" if plugin.settings else ""
        raise InputError(f"cannot construct a regressor{suffix}: {error}") from error
    type_name = type(regressor).__name__
    if not (hasattr(regressor, "fit") and hasattr(regressor, "predict")):
        raise InputError(f"expected a regressor with fit and predict methods, but got {type_name}.")
    if isinstance(regressor, BaseEstimator) and is_classifier(regressor):
        raise InputError(
            f"expected a regressor, which predicts errors, but {type_name} is a classifier."
        )
