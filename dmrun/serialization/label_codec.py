"""Conversion between class labels, such as dates and intervals, and tuples of plain values."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np


class _LabelFormat(NamedTuple):
    """The `label_type`, its conversion to a tuple of labels, and the inverse."""

    label_type: type
    get_fields: Callable[[Any], tuple[Any, ...]]
    build_label: Callable[..., Any]


def is_plain_value(value: object) -> bool:
    """Return whether `value` is a scalar that JSON can represent."""
    return value is None or isinstance(value, str | int | float | np.number | np.bool_)


def encode_label(label: Any) -> Any:
    """Return a plain `label` unchanged, and otherwise its format's name and encoded fields.

    Raises
    ------
    TypeError
        If the type of `label` has no format.
    """
    if is_plain_value(label):
        return label
    for name, label_format in _build_label_formats().items():
        if isinstance(label, label_format.label_type):
            return (name, *map(encode_label, label_format.get_fields(label)))
    raise TypeError(f"type {type(label).__name__} is not serializable")


def decode_label(encoded: Any) -> Any:
    """Invert `encode_label`."""
    if not isinstance(encoded, tuple):
        return encoded
    name, *fields = encoded
    return _build_label_formats()[name].build_label(*map(decode_label, fields))


def _build_label_formats() -> dict[str, _LabelFormat]:
    """Return the formats by stored name, with each subclass before its base class."""
    import pandas as pd

    def build_timestamp(text: str, zone_name: str | None) -> pd.Timestamp:
        return pd.Timestamp(text).tz_convert(zone_name) if zone_name else pd.Timestamp(text)

    def get_timestamp_fields(label: datetime.datetime) -> tuple[str, str | None]:
        return label.isoformat(), getattr(label.tzinfo, "key", None)

    def get_text_fields(label: object) -> tuple[str]:
        return (str(label),)

    return {
        "decimal": _LabelFormat(Decimal, get_text_fields, Decimal),
        "fraction": _LabelFormat(Fraction, Fraction.as_integer_ratio, Fraction),
        "uuid": _LabelFormat(UUID, get_text_fields, UUID),
        "bytes": _LabelFormat(bytes, lambda label: (label.hex(),), bytes.fromhex),
        "tuple": _LabelFormat(tuple, tuple, lambda *items: items),
        "timestamp": _LabelFormat(pd.Timestamp, get_timestamp_fields, build_timestamp),
        "datetime": _LabelFormat(
            datetime.datetime, get_text_fields, datetime.datetime.fromisoformat
        ),
        "date": _LabelFormat(datetime.date, get_text_fields, datetime.date.fromisoformat),
        "time": _LabelFormat(datetime.time, get_text_fields, datetime.time.fromisoformat),
        "timedelta": _LabelFormat(
            datetime.timedelta, lambda label: (pd.Timedelta(label).value,), pd.Timedelta
        ),
        "period": _LabelFormat(
            pd.Period,
            lambda label: (label.ordinal, label.freqstr),
            lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
        ),
        "interval": _LabelFormat(
            pd.Interval, lambda label: (label.left, label.right, label.closed), pd.Interval
        ),
    }
