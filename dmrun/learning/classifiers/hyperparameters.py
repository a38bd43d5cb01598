"""The hyperparameters of a built-in classifier that a user can set, and their validation."""

from collections.abc import Mapping
from typing import NamedTuple

from dmrun.learning.model_selection.search_space import DISTRIBUTION_HINT, NESTED_NAME_SEPARATOR
from dmrun.learning.model_selection.trials import Params
from dmrun.utils.errors import suggest_name
from dmrun.utils.exceptions import InputError


class Hyperparameter(NamedTuple):
    """The type, range and default of one hyperparameter.

    Attributes
    ----------
    value_type : {bool, int, float}
        An integer is also a valid float.
    default : bool, int, float or None
        The value for a candidate that does not set it. If None, the classifier derives a value.
    min_value, max_value : float
        The inclusive range.
    """

    value_type: type
    default: float | None
    min_value: float = 0
    max_value: float = 1

    def is_valid(self, value: object) -> bool:
        """Return whether `value` has the right type and is in the range."""
        valid_types = (int, float) if self.value_type is float else (self.value_type,)
        if not isinstance(value, int | float) or type(value) not in valid_types:
            return False
        return self.min_value <= value <= self.max_value

    def format_domain(self) -> str:
        """Describe the valid values."""
        if self.value_type is bool:
            return "true or false"
        noun = "an integer" if self.value_type is int else "a number"
        return f"{noun} from {self.min_value:g} to {self.max_value:g}"


def resolve_hyperparameters(
    classifier_name: str, hyperparameters: Mapping[str, Hyperparameter], params: Params
) -> Params:
    """Validate a user's hyperparameters, and add the defaults of the others.

    Parameters
    ----------
    classifier_name : str
        The built-in classifier.
    hyperparameters : mapping of str to Hyperparameter
        Those that it declares.
    params : dict
        The user's values.

    Returns
    -------
    dict

    Raises
    ------
    InputError
        If a name is unknown or a value is invalid.
    """
    resolved_params: Params = {}
    for name, value in params.items():
        if not hyperparameters:
            raise InputError(
                f"{classifier_name} has no hyperparameters that can be set, but got {name!r}. "
                "Remove it, or use `import` with a scikit-learn estimator."
            )
        if name not in hyperparameters:
            is_table = name.partition(NESTED_NAME_SEPARATOR)[0] in hyperparameters
            hint = DISTRIBUTION_HINT if is_table else suggest_name(name, hyperparameters)
            raise InputError(f"{classifier_name} has no hyperparameter {name!r}. {hint}")
        hyperparameter = hyperparameters[name]
        if not hyperparameter.is_valid(value):
            raise InputError(
                f"{name} of {classifier_name} must be {hyperparameter.format_domain()}, but got "
                f"{value!r}."
            )
        resolved_params[name] = hyperparameter.value_type(value)
    defaults = {name: item.default for name, item in hyperparameters.items()}
    return {name: value for name, value in defaults.items() if value is not None} | resolved_params
