"""The result of a measure, and constructors for the common ways to aggregate one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dmrun.measures.context import MeasureContext

DetailKey = Literal["pair", "class", "column", "feature"]


class UndefinedMeasureError(Exception):
    """The measure has no value for this dataset. The message becomes the result's ``note``."""


@dataclass(frozen=True)
class MeasureResult:
    """The value of a measure on one dataset.

    Attributes
    ----------
    value : float or None
        None if the measure is undefined.
    details : dict of str to ndarray
        The values before aggregation: one per class ``"pair"``, ``"class"``, ``"column"`` of ``X``
        or ``"feature"``. The key ``"concerned"`` holds the feature indices that a property
        indicator refers to.
    note : str or None
        Why the value is undefined, or which sample it was computed on.
    """

    value: float | None
    details: dict[str, np.ndarray] = field(default_factory=dict)
    note: str | None = None


def build_mean_result(
    detail_key: DetailKey, values: Sequence[float] | np.ndarray, **extra_details: np.ndarray
) -> MeasureResult:
    """Return the mean of `values`, with `values` and `extra_details` as the details."""
    details = {detail_key: np.asarray(values, float), **extra_details}
    return MeasureResult(float(np.mean(values)), details)


def build_row_mean_result(context: MeasureContext, row_values: np.ndarray) -> MeasureResult:
    """Return the mean of `row_values`, with the mean of each class as the details."""
    class_means = np.bincount(context.y, row_values) / context.class_counts
    return MeasureResult(row_values.mean(), {"class": class_means})


def build_error_rate_result(context: MeasureContext, row_errors: np.ndarray) -> MeasureResult:
    """Return the class-weighted mean of `row_errors`, with each class's mean as the details."""
    weighted_errors = context.class_weights[context.y] * row_errors
    return MeasureResult(weighted_errors.mean(), build_row_mean_result(context, row_errors).details)
