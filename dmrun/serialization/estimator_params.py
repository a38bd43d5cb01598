"""The parameters of `dmrun.Classifier` that select columns, splits and the positive class."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dmrun.datasets.column_roles import is_column_option_disabled
from dmrun.datasets.dataset import SourceLayout
from dmrun.datasets.option_types import ColumnKey, ColumnOptions
from dmrun.datasets.table import RawTable
from dmrun.serialization.label_codec import is_plain_value
from dmrun.serialization.model_artifact import ModelArtifact

_COLUMN_LIST_PARAM_NAMES = ("ignore", "keep", "category")
_COLUMN_PARAM_NAMES = ("group", "time", "split")


def convert_column_options(column_options: ColumnOptions, layout: SourceLayout) -> dict[str, Any]:
    """Convert a command's options to the parameters of an estimator.

    Parameters
    ----------
    column_options : ColumnOptions
        Its positions count the target column, which the ``X`` of an estimator lacks.
    layout : SourceLayout
        The columns of the training table.

    Returns
    -------
    dict
        The parameters, with column names if the table has a header.
    """
    table = RawTable(list(layout.column_names), [])

    def convert_key(key: ColumnKey | None) -> ColumnKey | None:
        if key is None or is_column_option_disabled(key, table):
            return key
        index = table.get_column_index(key)
        return (
            layout.column_names[index]
            if layout.has_header
            else index + (index < layout.target_index)
        )

    params: dict[str, Any] = {
        "positive": column_options.positive,
        "folds": column_options.splitter,
        "encoding": column_options.encoding,
    }
    for name in _COLUMN_LIST_PARAM_NAMES:
        params[name] = tuple(map(convert_key, getattr(column_options, name)))
    return params | {
        name: convert_key(getattr(column_options, name)) for name in _COLUMN_PARAM_NAMES
    }


def encode_estimator_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Convert an estimator's `params` to plain data, without any group or time of a row."""
    encoded = {
        "has_positive": params["positive"] is not None,
        "folds": _encode_folds(params["folds"]),
    }
    if params.get("encoding") is not None:
        encoded["encoding"] = params["encoding"]
    for name in _COLUMN_LIST_PARAM_NAMES:
        keys = params[name]
        if isinstance(keys, Iterable) and not isinstance(keys, str):
            container_type = tuple if isinstance(keys, tuple) else list
            encoded[name] = container_type(map(_encode_column_key, keys))
        else:
            encoded[name] = _encode_column_key(keys)
    return encoded | {
        name: params[name] for name in _COLUMN_PARAM_NAMES if is_plain_value(params[name])
    }


def decode_estimator_params(artifact: ModelArtifact) -> dict[str, Any]:
    """Return the keyword arguments of the `dmrun.Classifier` that would train `artifact`."""
    options = artifact.options
    stored = artifact.estimator_params or {}
    params = {
        "metric": options.metric,
        "weighting": options.weighting,
        "scale": options.scale,
        "folds": _decode_folds(stored.get("folds")) or options.folds,
        "stratify": options.stratify,
        "time_limit": options.time_limit,
        "random_state": options.seed,
    }
    if stored.get("has_positive") and artifact.positive_class_index is not None:
        label = artifact.class_labels[artifact.positive_class_index]
        params["positive"] = (
            label.item() if isinstance(label, np.generic) and is_plain_value(label) else label
        )
    plain_param_names = (*_COLUMN_LIST_PARAM_NAMES, *_COLUMN_PARAM_NAMES, "encoding")
    return params | {name: stored[name] for name in plain_param_names if name in stored}


def _encode_column_key(key: object) -> Any:
    # A column is looked up by the text of its key.
    return key if is_plain_value(key) else str(key)


def _encode_folds(folds: Any) -> Any:
    """Encode index pairs or a scikit-learn splitter. Any other splitter is code, and is None."""
    if folds is None or isinstance(folds, str | int | np.integer):
        return None
    if not hasattr(folds, "split"):
        return [tuple(map(np.asarray, index_pair)) for index_pair in folds]
    type_name = type(folds).__name__
    if _get_splitter_type(type_name) is not type(folds):
        return None
    # A repeated splitter keeps `n_splits` in `cvargs`.
    attributes = vars(folds) | getattr(folds, "cvargs", {})
    params = {name: attributes[name] for name in inspect.signature(type(folds)).parameters}
    # dmrun seeds a splitter that does not shuffle, but its constructor rejects the seed.
    if not (params.get("shuffle", True) and is_plain_value(params.get("random_state"))):
        params["random_state"] = None
    return {"splitter": type_name, "params": params}


def _decode_folds(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    splitter_type = _get_splitter_type(encoded["splitter"])
    return splitter_type and splitter_type(**encoded["params"])


def _get_splitter_type(name: str) -> type | None:
    """Return the splitter class `name` of ``sklearn.model_selection``, or None."""
    from sklearn import model_selection

    value = vars(model_selection).get(name)
    return value if inspect.isclass(value) and hasattr(value, "get_n_splits") else None
