import inspect

import pytest

from dmrun.serialization.schema import RECORD_SCHEMAS


def get_annotated_fields(record_type):
    """Return the instance attributes that `record_type` and its base classes annotate."""
    return {
        name
        for base_type in record_type.__mro__
        for name, annotation in inspect.get_annotations(base_type).items()
        if "ClassVar" not in str(annotation)
    }


@pytest.mark.parametrize("stored_name", RECORD_SCHEMAS)
def test_schema_lists_each_annotated_field_once(stored_name):
    schema = RECORD_SCHEMAS[stored_name]
    expected = sorted(get_annotated_fields(schema.record_type))
    assert sorted(schema.attribute_names.values()) == expected


def test_each_record_type_has_one_stored_name():
    record_types = {schema.record_type for schema in RECORD_SCHEMAS.values()}
    assert len(record_types) == len(RECORD_SCHEMAS)
