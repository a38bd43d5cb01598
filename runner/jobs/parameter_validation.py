"""Validation of generator and transform parameters against their type annotations."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_type_hints

from dmrun.utils.exceptions import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@functools.cache
def build_type_validators(annotated: Callable[..., object]) -> dict[str, "TypeAdapter[Any]"]:
    """Build a strict validator for each type annotation of the class or function `annotated`."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)
    type_hints = get_type_hints(annotated, include_extras=True)
    return {name: TypeAdapter(hint, config=config) for name, hint in type_hints.items()}


def validate_parameter(name: str, value: object, validator: "TypeAdapter[Any]") -> Any:
    """Validate the value of one parameter.

    Parameters
    ----------
    name : str
        The name of the parameter, for the error message.
    value : object
        The value to validate.
    validator : TypeAdapter
        A validator from `build_type_validators`.

    Returns
    -------
    object
        `value`, converted to the annotated type.
    """
    from pydantic import ValidationError

    try:
        return validator.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].lower()
        raise InputError(f"{name} = {value!r}: {reason}.") from error
