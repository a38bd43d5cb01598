"""Option types that the command line, sweep files and the Python API share.

This module imports no third-party library, so that ``dmrun --help`` starts quickly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError

PredictionMethod = Literal["learned", "neighbours", "thesis", "estimator"]
SearchDirection = Literal["forward", "backward"]
RowSelectionMethod = Literal["edit", "condense", "both"]
OutputFormat = Literal["table", "csv", "json", "markdown", "latex"]
Breakdown = Literal["feature", "pair", "class"]
# The metrics that are stored in the atlas.
PredictedMetric = Literal["error", "balanced", "auc"]

# A column name, or a 1-based column position.
ColumnKey = str | int
# A DataFrame, Arrow stream, dense or sparse matrix, record array, mapping or list of rows.
TableLike: TypeAlias = Any


@dataclass(frozen=True)
class ColumnOptions:
    """Options that determine how a table's columns are used and how its rows are split.

    Attributes
    ----------
    target : str or int, optional
        The target column. By default, it is inferred.
    ignore : sequence of str or int
        Columns to exclude from the features.
    keep : sequence of str or int
        Columns to use as features although they would be excluded, such as identifiers.
    group : str, int or array-like of shape (n_samples,), optional
        The group column, or the group of each row. ``"none"`` disables group detection.
    category : sequence of str or int
        Numeric columns to read as categorical.
    time : str, int or array-like of shape (n_samples,), optional
        The time column, or the time of each row. ``"none"`` disables drift detection.
    split : str, int or array-like of shape (n_samples,), optional
        The column of predefined splits, or the split of each row.
    test : path, table or tuple (X, y), optional
        A labelled test set.
    splitter : scikit-learn splitter or list of (train_indices, test_indices), optional
        Custom cross-validation splits.
    positive : class label, optional
        The positive class.
    encoding : str, optional
        The encoding of text files, including the test set. By default, it is detected.
    """

    target: ColumnKey | None = None
    ignore: Sequence[ColumnKey] = ()
    keep: Sequence[ColumnKey] = ()
    group: Any = None
    category: Sequence[ColumnKey] = ()
    time: Any = None
    split: Any = None
    test: Any = None
    splitter: Any = None
    positive: Any = None
    encoding: str | None = None


def check_encoding(encoding: str | None) -> None:
    """Raise an `InputError` unless `encoding` is None or the name of a text codec."""
    try:
        if encoding is not None:
            "a".encode(encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"unknown encoding {encoding!r}. Use the name of a Python codec, such as utf-8, "
            "cp1250, gbk or shift_jis."
        ) from error


def check_choice(option_name: str, value: str | None, literal_type: object) -> None:
    """Raise an `InputError` naming `option_name` unless `value` is None or in `literal_type`."""
    choices = get_args(literal_type)
    if value is not None and value not in choices:
        raise build_unknown_name_error(option_name, str(value), choices)
