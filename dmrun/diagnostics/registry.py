"""The registry of data properties."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from dmrun.diagnostics.context import ExplanationContext
from dmrun.diagnostics.results import PropertyResult

# Increment when a change in this package alters a value. Result ids include VERSION.
VERSION = 2

PropertyTest = Callable[[ExplanationContext], PropertyResult]
PropertyTestT = TypeVar("PropertyTestT", bound=PropertyTest)


@dataclass(frozen=True)
class DataProperty:
    """A registered property. Calling it with an `ExplanationContext` runs its test.

    Attributes
    ----------
    name : str
        The public name.
    test_function : callable
        Computes the `PropertyResult`.
    description : str
        What the result's ``value`` measures.
    measure_names : tuple of str
        The complexity measures from the literature that describe the property.
    effect : str
        A sentence on which classifiers the property affects; empty unless it is a cause.
    advice : str
        A sentence that recommends an action; may be empty.
    """

    name: str
    test_function: PropertyTest
    description: str
    measure_names: tuple[str, ...]
    effect: str = ""
    advice: str = ""

    @property
    def is_cause(self) -> bool:
        """Whether the property makes some classifiers outperform others."""
        return bool(self.effect)

    def __call__(self, context: ExplanationContext) -> PropertyResult:
        result = self.test_function(context)
        return result if result.found else replace(result, feature_indices=())


PROPERTIES: dict[str, DataProperty] = {}


def register_property(
    description: str, measure_names: Sequence[str], *, effect: str = "", advice: str = ""
) -> Callable[[PropertyTestT], PropertyTestT]:
    """Return a decorator that registers a property test under the function's name.

    The property also needs an entry in `text.property_sentences.SENTENCE_FORMATTERS`.

    Parameters
    ----------
    description, measure_names, effect, advice
        The attributes of the `DataProperty`.

    Returns
    -------
    callable
        The decorator. It raises ValueError if the name is already registered.
    """

    def register_test(test_function: PropertyTestT) -> PropertyTestT:
        name = test_function.__name__
        if name in PROPERTIES:
            raise ValueError(f"property {name!r} is already registered; rename the test function.")
        PROPERTIES[name] = DataProperty(
            name, test_function, description, tuple(measure_names), effect, advice
        )
        return test_function

    return register_test


def list_property_measures() -> list[str]:
    """Return the distinct names of the measures that describe any property."""
    names = (name for data_property in PROPERTIES.values() for name in data_property.measure_names)
    return list(dict.fromkeys(names))
