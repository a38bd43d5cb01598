"""The choice of the labels that a user's estimator or sampler is fitted on.

Some estimators require the labels 0 to n - 1. Others have parameters that name classes, such as
``class_weight={"yes": 5}``, and require the labels that those parameters name.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real

import numpy as np

from dmrun.learning.preprocessing.class_labels import (
    encode_in_sorted_order,
    infer_numeric_labels,
    rank_classes,
)
from dmrun.utils.lazy_import import IMPORT_LOCK

# The parameters whose value is a label. The keys of any mapping can also be labels.
LABEL_PARAM_NAMES = ("pos_label", "constant", "outlier_label")
# The keys of these mappings are parameter names, such as "C", which a class can also have.
SEARCH_SPACE_PARAM_NAMES = ("param_grid", "param_distributions")
_INT64_LIMIT = 2.0**63


def encode_estimator_labels(
    estimator: object, y: np.ndarray, class_names: Sequence[str]
) -> np.ndarray:
    """Convert class indices to the labels that an estimator's parameters expect.

    Parameters
    ----------
    estimator : estimator or sampler
        Its parameters are searched at any depth, including parameter grids and scorers.
    y : ndarray of shape (row_count,)
        Indices into `class_names`.
    class_names : sequence of str
        The name of each class.

    Returns
    -------
    ndarray of shape (row_count,)
        The first of these that a parameter names: the classes as integers, as text, or as
        positions in sorted order. Otherwise, consecutive codes from 0 in sorted order.
    """
    label_sets = list(_iterate_label_sets(estimator, is_binary=len(class_names) == 2))
    candidates = [np.array(class_names, object), rank_classes(class_names)]
    numbers = infer_numeric_labels(class_names)
    # scikit-learn rejects labels that are not integers as continuous.
    if numbers.dtype != object and np.all((abs(numbers) < _INT64_LIMIT) & (numbers % 1 == 0)):
        candidates.insert(0, numbers.astype(np.int64))
    for labels in candidates:
        if any(label_set <= set(labels.tolist()) for label_set in label_sets):
            return labels[y]
    return encode_in_sorted_order(y, class_names)


def _iterate_label_sets(estimator: object, *, is_binary: bool) -> Iterator[set[object]]:
    """Yield each set of values that may be labels, in the parameters of `estimator`."""
    with IMPORT_LOCK:
        from sklearn.metrics import get_scorer, get_scorer_names

    pending_params = [("", estimator)]
    # The values keep the ids unique.
    visited_by_id = {}
    while pending_params:
        full_name, value = pending_params.pop()
        name = full_name.rpartition("__")[2]
        if name == "scoring" and isinstance(value, str) and value in get_scorer_names():
            value = get_scorer(value)
        if isinstance(value, str | Real | np.bool_):
            # Multi-class metrics ignore `pos_label`.
            if name in LABEL_PARAM_NAMES and (is_binary or name != "pos_label"):
                yield {value}
        elif id(value) not in visited_by_id:
            visited_by_id[id(value)] = value
            if isinstance(value, Mapping) and value and name not in SEARCH_SPACE_PARAM_NAMES:
                yield set(value)
            pending_params += _get_children(name, value)


def _get_children(name: str, value: object) -> list[tuple[str, object]]:
    """Return the names and values that the parameter `name` contains in its `value`."""
    if isinstance(value, Mapping):
        return [(name if name == "scoring" else str(key), item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [(name, item) for item in value]
    if inspect.isfunction(value):
        # A metric such as `f1_score` has the default ``pos_label=1``.
        parameters = inspect.signature(value).parameters.values()
        return [(parameter.name, parameter.default) for parameter in parameters]
    if inspect.isclass(value) or inspect.ismodule(value):
        return []
    return list(getattr(value, "__dict__", {}).items())
