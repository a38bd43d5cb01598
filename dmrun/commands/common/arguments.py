"""Validation of the options that commands, functions and estimators share."""

import os
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from dmrun.datasets.option_types import (
    ColumnKey,
    ColumnOptions,
    TableLike,
    check_choice,
    check_encoding,
)
from dmrun.learning.options import (
    DEFAULT_FOLD_COUNT,
    MAX_SPLIT_COUNT,
    ClassWeighting,
    DistanceMetric,
    EvaluationOptions,
    MetricName,
    ScalingMethod,
)
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option

if TYPE_CHECKING:
    from numpy.random import Generator, RandomState
    from numpy.typing import ArrayLike

MIN_FOLD_COUNT = 2
_DRAWN_SEED_BYTE_COUNT = 4


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[Any, Any]]:
        """Yield the training indices and test indices of each split."""


# A classifier name, a "file:name" reference, or an object with `fit` and `predict` methods.
ClassifierLike: TypeAlias = Any
PathLike = str | os.PathLike[str]
NameOrNames = str | Iterable[str]
ColumnKeys = ColumnKey | Iterable[ColumnKey]
ColumnOrValues: TypeAlias = "ColumnKey | ArrayLike"
Folds: TypeAlias = "int | str | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]"
Seed: TypeAlias = "int | RandomState | Generator | None"


def parse_shared_options(
    *,
    metric: MetricName = "error",
    weighting: ClassWeighting | None = None,
    positive: Hashable | None = None,
    scale: ScalingMethod | None = None,
    distance: DistanceMetric | None = None,
    folds: "Folds | None" = DEFAULT_FOLD_COUNT,
    stratify: bool = False,
    time_limit: float | None = None,
    target: ColumnKey | None = None,
    ignore: ColumnKeys | None = None,
    keep: ColumnKeys | None = None,
    category: ColumnKeys | None = None,
    group: "ColumnOrValues | None" = None,
    time: "ColumnOrValues | None" = None,
    split: "ColumnOrValues | None" = None,
    test: "PathLike | TableLike | None" = None,
    encoding: str | None = None,
    seed: Seed = 0,
) -> tuple[ColumnOptions, EvaluationOptions]:
    """Validate the shared options, and group them into option objects.

    Parameters
    ----------
    metric, weighting, scale, distance, stratify, time_limit
        The attributes of `EvaluationOptions`.
    positive, target, group, time, split, test, encoding
        The attributes of `ColumnOptions`.
    ignore, keep, category : str, int or iterable of these, optional
        The attributes of `ColumnOptions`. A single column needs no list.
    folds : int, str, splitter, iterable of (train_indices, test_indices) or None, default=10
        A number of folds, or custom splits. A string is a number or a ``"file:name"`` reference
        to a splitter. None selects the number of folds from the size of the dataset.
    seed : int, RandomState, Generator or None, default=0
        See `resolve_seed`.

    Returns
    -------
    column_options : ColumnOptions
    evaluation_options : EvaluationOptions

    Raises
    ------
    InputError
        If a value is not among its option's choices, or is out of range.
    """
    check_encoding(encoding)
    seed = resolve_seed(seed)
    fold_count, splitter = _parse_folds(folds, seed)
    column_options = ColumnOptions(
        target=target,
        ignore=_parse_column_keys(ignore),
        keep=_parse_column_keys(keep),
        category=_parse_column_keys(category),
        group=group,
        time=time,
        split=split,
        test=test,
        splitter=splitter,
        positive=positive,
        encoding=encoding,
    )
    evaluation_options = EvaluationOptions(
        metric=metric,
        weighting=weighting,
        scale=scale,
        distance=distance,
        folds=fold_count,
        stratify=stratify,
        seed=seed,
        time_limit=time_limit,
    )
    _validate_evaluation_options(evaluation_options)
    return column_options, evaluation_options


def resolve_seed(seed: Seed) -> int:
    """Convert a seed to a Python integer, as scikit-learn's ``random_state`` is interpreted.

    Parameters
    ----------
    seed : int, RandomState, Generator or None
        A seed is drawn from a generator, which advances it. None is NumPy's global generator.

    Returns
    -------
    int
    """
    if isinstance(seed, Integral):
        return int(seed)
    import numpy as np

    if seed is not None and not isinstance(seed, np.random.RandomState | np.random.Generator):
        raise InputError(
            f"the seed must be an integer, a RandomState, a Generator or None, but got {seed!r}."
        )
    generator = np.random if seed is None else seed
    return int.from_bytes(generator.bytes(_DRAWN_SEED_BYTE_COUNT))


def _parse_column_keys(keys: ColumnKeys | None) -> tuple[ColumnKey, ...]:
    if keys is None:
        return ()
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        return (keys,)
    return tuple(keys)


def _parse_folds(folds: "Folds | None", seed: int) -> tuple[int | None, object]:
    """Return the fold count and the splitter that `folds` specifies; at least one is None."""
    if folds is None or isinstance(folds, int):
        return folds, None
    # Deferred, because this loads every classifier and `dmrun report` needs none for a store.
    from dmrun.runner.plugins.estimators import resolve_folds

    return resolve_folds(folds, seed)


def _validate_evaluation_options(options: EvaluationOptions) -> None:
    # `check_choice` accepts None, which is not a valid metric.
    check_choice("metric", str(options.metric), MetricName)
    check_choice("weighting", options.weighting, ClassWeighting)
    check_choice("scale", options.scale, ScalingMethod)
    check_choice("distance", options.distance, DistanceMetric)
    if options.folds is not None and not MIN_FOLD_COUNT <= options.folds <= MAX_SPLIT_COUNT:
        raise InputError(
            f"{format_option('folds')} must be from {MIN_FOLD_COUNT} to {MAX_SPLIT_COUNT:,}, "
            f"but got {options.folds}."
        )
    # The negated comparison also rejects NaN.
    if options.time_limit is not None and not options.time_limit > 0:
        raise InputError(
            f"{format_option('time_limit')} must be greater than 0, but got {options.time_limit}."
        )
