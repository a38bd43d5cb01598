"""Normalization of Arrow types to numeric, temporal, string and dictionary types."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_CONTROL_CHARACTER_PATTERN = r"[\x00-\x08]"


def is_text_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a string or dictionary type."""
    return (
        types.is_string(data_type)
        or types.is_large_string(data_type)
        or types.is_dictionary(data_type)
    )


def is_supported_type(data_type: pa.DataType) -> bool:
    """Return whether a column of `data_type` can be parsed as a feature or a target."""
    if types.is_primitive(data_type):
        return not types.is_interval(data_type)
    if types.is_dictionary(data_type):
        return is_supported_type(data_type.value_type)
    return is_text_type(data_type)


def normalize_array_type(array: pa.Array) -> pa.Array:
    """Cast `array` to an equivalent supported type, or return it unchanged if there is none."""
    data_type = array.type
    if data_type in (pa.float64(), pa.string(), pa.int64()):
        return array
    if isinstance(data_type, pa.BaseExtensionType):
        return _convert_extension_array(array)
    if types.is_run_end_encoded(data_type):
        return normalize_array_type(pc.run_end_decode(array))
    if types.is_dictionary(data_type) and not is_supported_type(data_type):
        contiguous = to_contiguous_array(array)
        dictionary = to_contiguous_array(normalize_array_type(contiguous.dictionary))
        return pa.DictionaryArray.from_arrays(contiguous.indices, dictionary)
    if types.is_decimal(data_type):
        # Unlike a direct cast, parsing the string returns the nearest float.
        return array.cast(pa.string()).cast(pa.float64())
    if types.is_float16(data_type) or types.is_null(data_type):
        return array.cast(pa.float64())
    if types.is_string_view(data_type):
        return array.cast(pa.large_string())
    if (
        types.is_binary(data_type)
        or types.is_large_binary(data_type)
        or types.is_binary_view(data_type)
    ):
        return _decode_binary_array(array)
    if _is_tag_list_type(data_type):
        return _join_tag_lists(array)
    return array


def to_contiguous_array(array: pa.Array) -> pa.Array:
    """Combine the chunks of `array`, if it is chunked."""
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_tag_list_type(data_type: pa.DataType) -> bool:
    """Detect variable-length lists of strings or integers. Other lists are numeric vectors."""
    list_types = pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType
    if not isinstance(data_type, list_types) or types.is_map(data_type):
        return False
    # A column whose lists are all empty has the element type null.
    predicates = (is_text_type, types.is_string_view, types.is_integer, types.is_null)
    return any(predicate(data_type.value_type) for predicate in predicates)


def _join_tag_lists(array: pa.Array) -> pa.Array:
    """Return delimited text, as a dictionary so that a single tag is not parsed as a number."""
    texts = [
        ";".join(str(tag) for tag in tags or () if tag is not None) for tags in array.to_pylist()
    ]
    return pa.array([text or None for text in texts], pa.large_string()).dictionary_encode()


def _convert_extension_array(array: pa.Array) -> pa.Array:
    storage = to_contiguous_array(array).storage
    match array.type.extension_name:
        case "arrow.uuid":
            texts = [cell and str(uuid.UUID(bytes=cell)) for cell in storage.to_pylist()]
            return pa.array(texts, pa.string())
        case "pandas.interval":
            texts = [cell and "{left} to {right}".format(**cell) for cell in storage.to_pylist()]
            return pa.array(texts, pa.string())
        case "pandas.period":
            return pa.array(array.to_pandas().dt.to_timestamp())
        case "arrow.json":
            return array
    return normalize_array_type(storage)


def _decode_binary_array(array: pa.Array) -> pa.Array:
    """Decode `array` if it is UTF-8 text, which some Parquet writers store as binary."""
    try:
        text = array.cast(pa.large_string())
    except pa.ArrowInvalid:
        return array
    control_mask = pc.match_substring_regex(text, _CONTROL_CHARACTER_PATTERN)
    return array if pc.any(control_mask).as_py() else text
