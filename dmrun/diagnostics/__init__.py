"""Tests for the data properties that determine which classifier is best (thesis, chapter 3).

A test compares the out-of-fold predictions of two models that differ in one respect, and returns
numbers. `diagnosis` combines the results in one record, which the `text` package formats.
"""

# These imports register the properties, in the order of the output.
from dmrun.diagnostics import data_properties, performance_properties  # noqa: F401
from dmrun.diagnostics.context import ExplanationContext
from dmrun.diagnostics.registry import PROPERTIES, VERSION, DataProperty
from dmrun.diagnostics.results import PropertyResult

__all__ = ["PROPERTIES", "VERSION", "DataProperty", "ExplanationContext", "PropertyResult"]
