import pytest

from dmrun.diagnostics import PROPERTIES
from dmrun.diagnostics.registry import register_property
from dmrun.diagnostics.text.property_sentences import SENTENCE_FORMATTERS


def test_register_property_rejects_duplicate_name():
    original_property = PROPERTIES["skew"]
    with pytest.raises(ValueError, match="'skew'"):
        register_property("a duplicate", [])(original_property.test_function)
    assert PROPERTIES["skew"] is original_property


def test_every_property_has_sentence_formatter():
    assert set(SENTENCE_FORMATTERS) == set(PROPERTIES)
