"""The values and the sorted order of classes, which a dataset stores as text.

A dataset's class indices are in order of first appearance. User code receives the classes in
scikit-learn's order instead, which does not depend on the order of the rows.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

_NUMBER_PATTERN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
# An integer without leading zeros and with at most 18 digits, which always fits in an int64.
_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")
_BOOLEAN_VALUES = {"false": Decimal(0), "true": Decimal(1)}


def parse_class_value(class_name: str) -> Decimal | None:
    """Return the number that `class_name` spells, 0 or 1 for a boolean, and otherwise None."""
    if _NUMBER_PATTERN.fullmatch(class_name):
        return Decimal(class_name)
    return _BOOLEAN_VALUES.get(class_name.lower())


def rank_classes(class_names: Sequence[str]) -> np.ndarray:
    """Return the position of each class in sorted order.

    Parameters
    ----------
    class_names : sequence of str
        They are sorted by value if all are numbers or booleans, and otherwise as text.

    Returns
    -------
    ndarray of int32 of shape (class_count,)
    """
    values = [parse_class_value(name) for name in class_names]
    sort_keys = [(name,) for name in class_names] if None in values else zip(values, class_names)
    order = [index for _, index in sorted(zip(sort_keys, range(len(class_names))))]
    return np.argsort(order).astype(np.int32)


def encode_in_sorted_order(labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Convert `labels`, which index `class_names`, to consecutive codes in sorted class order."""
    return np.unique(rank_classes(class_names)[labels], return_inverse=True)[1].astype(np.int32)


def infer_class_labels(class_names: Sequence[str]) -> np.ndarray:
    """Convert `class_names` to integers or booleans as pandas would, if that is lossless."""
    if all(_INTEGER_PATTERN.fullmatch(name) for name in class_names):
        return np.array(class_names, np.int64)
    if sorted(name.lower() for name in class_names) == sorted(_BOOLEAN_VALUES):
        return np.array([name.lower() == "true" for name in class_names])
    return np.array(class_names, object)


def infer_numeric_labels(class_names: Sequence[str]) -> np.ndarray:
    """Return `infer_class_labels`, or floats if `class_names` are other, distinct numbers."""
    labels = infer_class_labels(class_names)
    if labels.dtype != object or not all(map(_NUMBER_PATTERN.fullmatch, class_names)):
        return labels
    values = labels.astype(float)
    return values if len(set(values)) == len(values) else labels
