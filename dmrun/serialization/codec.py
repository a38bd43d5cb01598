"""Conversion between a `ModelArtifact` and JSON-compatible entries with a list of arrays.

Only the record types in `RECORD_SCHEMAS` can be deserialized, and deserializing one sets its
attributes without running any of its code. Labels can also have the types of `label_codec`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dmrun.serialization.label_codec import decode_label, encode_label, is_plain_value
from dmrun.serialization.model_artifact import ModelArtifact
from dmrun.serialization.schema import RECORD_SCHEMAS, TYPED_LABELS_FIELD, RecordSchema

# A stored type name and the encoded contents.
Entry = tuple[str, Any]

_STORED_NAME_BY_TYPE = {schema.record_type: name for name, schema in RECORD_SCHEMAS.items()}


def serialize_artifact(artifact: ModelArtifact) -> tuple[list[Entry], list[np.ndarray]]:
    """Flatten a model into entries and arrays.

    Parameters
    ----------
    artifact : ModelArtifact
        The model to serialize.

    Returns
    -------
    entries : list of tuple
        One entry for each container, array or record; the last is `artifact`. The value ``[n]``
        refers to entry ``n``, so an object that several members share is stored once.
    arrays : list of ndarray
        The arrays that the entries of type ``"array"`` refer to by index.

    Raises
    ------
    TypeError
        If the model contains an object whose type has no schema.
    """
    entries: list[Entry] = []
    arrays: list[np.ndarray] = []
    entry_index_by_id: dict[int, int] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) not in entry_index_by_id:
            entries.append(build_entry(value))
            entry_index_by_id[id(value)] = len(entries) - 1
        return [entry_index_by_id[id(value)]]

    def build_entry(value: Any) -> Entry:
        value_type = type(value)
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return "objects", [encode_value(item) for item in value]
            arrays.append(value)
            return "array", len(arrays) - 1
        if value_type in (tuple, list):
            return value_type.__name__, [encode_value(item) for item in value]
        if value_type is dict:
            return "dict", {key: encode_value(item) for key, item in value.items()}
        if value_type not in _STORED_NAME_BY_TYPE:
            raise TypeError(f"type {value_type.__name__} is not serializable")
        stored_name = _STORED_NAME_BY_TYPE[value_type]
        schema = RECORD_SCHEMAS[stored_name]
        return stored_name, {
            field: encode_value(getattr(value, name))
            for field, name in schema.attribute_names.items()
            if field not in schema.optional_fields or getattr(value, name) is not None
        }

    labels = artifact.class_labels
    if labels.dtype != object or all(map(is_plain_value, labels)):
        encode_value(artifact)
    else:
        # A reader that ignores the typed labels uses the class names instead.
        typed_labels = tuple(map(encode_label, labels))
        plain_artifact = replace(artifact, class_labels=np.array(artifact.class_names, object))
        reference = encode_value(typed_labels)
        encode_value(plain_artifact)
        entries[-1][1][TYPED_LABELS_FIELD] = reference
    return entries, arrays


def deserialize_artifact(entries: list[Entry], arrays: list[np.ndarray]) -> ModelArtifact:
    """Rebuild a model from the output of `serialize_artifact`.

    Parameters
    ----------
    entries : list of tuple
        The entries, each of which refers only to earlier ones.
    arrays : list of ndarray
        The arrays that the entries refer to.

    Returns
    -------
    ModelArtifact
        The object of the last entry. The caller must validate it.
    """
    objects: list[Any] = []

    def decode_value(encoded: Any) -> Any:
        return objects[encoded[0]] if isinstance(encoded, list) else encoded

    def decode_entry(stored_name: str, contents: Any) -> Any:
        match stored_name:
            case "array":
                return arrays[contents]
            case "tuple":
                return tuple(map(decode_value, contents))
            case "list":
                return list(map(decode_value, contents))
            case "objects":
                return np.array(list(map(decode_value, contents)), object)
            case "dict":
                return {key: decode_value(item) for key, item in contents.items()}
        fields = {field: decode_value(item) for field, item in contents.items()}
        return _build_record(RECORD_SCHEMAS[stored_name], fields)

    for stored_name, contents in entries:
        objects.append(decode_entry(stored_name, contents))
    artifact = objects[-1]
    if typed_labels := decode_value(entries[-1][1].get(TYPED_LABELS_FIELD)):
        return replace(artifact, class_labels=np.fromiter(map(decode_label, typed_labels), object))
    return artifact


def _build_record(schema: RecordSchema, fields: dict[str, Any]) -> Any:
    fields = dict.fromkeys(schema.optional_fields) | fields
    attributes = {name: fields[field] for field, name in schema.attribute_names.items()}
    if issubclass(schema.record_type, tuple):
        return schema.record_type(**attributes)
    record: Any = object.__new__(schema.record_type)
    vars(record).update(attributes)
    return record
