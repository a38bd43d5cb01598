"""``dmrun.evaluate`` and ``dmrun.explain``."""

from __future__ import annotations

from collections.abc import Hashable

import pandas as pd
from numpy.typing import ArrayLike

from dmrun.commands.common.arguments import (
    ClassifierLike,
    ColumnKeys,
    ColumnOrValues,
    Folds,
    PathLike,
    Seed,
    parse_shared_options,
)
from dmrun.commands.evaluate import FLOAT_COLUMNS, OUTPUT_COLUMNS, ClassifierEvaluation
from dmrun.datasets.option_types import ColumnKey, TableLike
from dmrun.functions.common import build_result_frame, create_listener, load_input_datasets
from dmrun.learning.options import ClassWeighting, MetricName, ScalingMethod


def evaluate(
    X: PathLike | TableLike,
    y: ArrayLike | None = None,
    *,
    classifiers: ClassifierLike | None = None,
    raw: bool = False,
    metric: MetricName = "error",
    weighting: ClassWeighting | None = None,
    positive: Hashable | None = None,
    scale: ScalingMethod | None = None,
    folds: Folds | None = None,
    inner_folds: int | None = None,
    stratify: bool = False,
    time_limit: float | None = None,
    target: ColumnKey | None = None,
    ignore: ColumnKeys = (),
    keep: ColumnKeys = (),
    category: ColumnKeys = (),
    group: ColumnOrValues | None = None,
    time: ColumnOrValues | None = None,
    split: ColumnOrValues | None = None,
    test: PathLike | TableLike | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """Tune, cross-validate and rank classifiers.

    Parameters
    ----------
    X : path, list of paths, DataFrame, array-like, sparse matrix or tuple (X, y)
        The data, as for `measure`.
    y : array-like of shape (n_samples,), optional
        The class labels. By default, they are a column of `X`.
    classifiers : str, estimator, list or dict, optional
        Built-in names, ``"file:name"`` references and estimator objects. The keys of a dict name
        the estimators. By default, all built-in classifiers and the blend.
    raw : bool, default=False
        Pass the features to custom estimators as a DataFrame instead of an encoded matrix.
    metric : str, default="error"
        The metric for tuning and ranking: "error", "balanced", "auc", "average_precision",
        "log_loss", "brier", "f1" or "mcc"; or scikit-learn's name for one, such as "roc_auc".
    weighting : {"none", "sqrt", "balanced"}, optional
        The class weighting in training. The default depends on `metric`.
    positive : class label, optional
        The positive class for AUC, average precision and F1. By default, the minority class of a
        binary problem.
    scale : {"robust", "standard", "minmax", "none"}, optional
        The scaling of numeric features; by default, "robust".
    folds : int, splitter or iterable of (train_indices, test_indices), optional
        The cross-validation splits. By default 10 folds, or 5 on large datasets.
    inner_folds : int, optional
        Use nested cross-validation: tune on this many folds of each split's training rows.
    stratify : bool, default=False
        Preserve every class's proportion in every fold, even if the largest classes have similar
        sizes.
    time_limit : float, optional
        The time limit for each classifier, in seconds. The blend omits members that would exceed
        it.
    target, ignore, keep, category, group, time, encoding : optional
        The column options, as for `measure`.
    split : str, int or array-like of shape (n_samples,), optional
        Predefined splits, as a column or a value for each row: "train" or "test", or the fold.
    test : path, DataFrame or tuple (X, y), optional
        A labelled test set on which the metrics are computed.
    seed : int, RandomState, Generator or None, default=0
        The seed for folds, samples and model initialisation.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        One row for each dataset and classifier, best first. Every metric except ``best_cv_error``
        is corrected for the bias of tuning, unless ``protocol`` is "nested" or "test_set", which
        have none. ``low`` and ``high`` bound a 95% confidence interval for `metric`, and
        ``baseline`` is its baseline. A failed classifier has the reason in
        ``note``. ``attrs["best"]`` has each dataset's best classifier, with a metric and interval
        corrected for selection bias. ``attrs["notices"]`` has the messages of the notices, and
        ``attrs["notice_codes"]`` has their codes.

    Raises
    ------
    InputError
        If the data or an option is invalid.
    """
    column_options, evaluation_options = parse_shared_options(
        metric=metric,
        weighting=weighting,
        positive=positive,
        scale=scale,
        folds=folds,
        stratify=stratify,
        time_limit=time_limit,
        target=target,
        ignore=ignore,
        keep=keep,
        category=category,
        group=group,
        time=time,
        split=split,
        test=test,
        encoding=encoding,
        seed=seed,
    )
    evaluation = ClassifierEvaluation(
        classifiers, evaluation_options, raw=raw, inner_folds=inner_folds
    )
    with create_listener(progress) as listener:
        datasets = load_input_datasets(X, y, column_options, listener)
        evaluation.evaluate_datasets(datasets, listener)
        for notice in evaluation.build_best_classifier_notices():
            listener.report_notice(notice)
    frame = build_result_frame(evaluation.build_records(), listener, OUTPUT_COLUMNS)
    frame.attrs["best"] = evaluation.build_best_classifier_records()
    return frame.astype(dict.fromkeys(FLOAT_COLUMNS, float))


def explain(
    X: PathLike | TableLike,
    y: ArrayLike | None = None,
    *,
    metric: MetricName = "error",
    weighting: ClassWeighting | None = None,
    positive: Hashable | None = None,
    scale: ScalingMethod | None = None,
    folds: Folds | None = None,
    stratify: bool = False,
    target: ColumnKey | None = None,
    ignore: ColumnKeys = (),
    keep: ColumnKeys = (),
    category: ColumnKeys = (),
    group: ColumnOrValues | None = None,
    time: ColumnOrValues | None = None,
    split: ColumnOrValues | None = None,
    test: PathLike | TableLike | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """Estimate the best model's performance, and test which properties of the data explain it.

    Parameters
    ----------
    X : path, list of paths, DataFrame, array-like, sparse matrix or tuple (X, y)
        The data, as for `measure`.
    y : array-like of shape (n_samples,), optional
        The class labels. By default, they are a column of `X`.
    metric, weighting, positive, scale : optional
        The metric and the training options, as for `evaluate`.
    folds, stratify, split, test : optional
        The validation options, as for `evaluate`.
    target, ignore, keep, category, group, time, encoding : optional
        The column options, as for `measure`.
    seed : int, RandomState, Generator or None, default=0
        The seed for folds, samples and model initialisation.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        One row for each ``dataset`` and ``property``: whether it was ``found``, its ``value`` with
        a 95% confidence interval from ``low`` to ``high``, a list of the ``columns`` involved, and
        a ``sentence``. ``attrs["explanation"]`` has the complete explanation, as sentences, and
        ``attrs["measures"]`` has the measures that describe each property. ``attrs["notices"]``
        and ``attrs["notice_codes"]`` are as for `evaluate`.

    Raises
    ------
    InputError
        If the data or an option is invalid.
    """
    from dmrun.commands.explain import OUTPUT_COLUMNS, explain_dataset

    column_options, evaluation_options = parse_shared_options(
        metric=metric,
        weighting=weighting,
        positive=positive,
        scale=scale,
        folds=folds,
        stratify=stratify,
        target=target,
        ignore=ignore,
        keep=keep,
        category=category,
        group=group,
        time=time,
        split=split,
        test=test,
        encoding=encoding,
        seed=seed,
    )
    with create_listener(progress) as listener:
        datasets = load_input_datasets(X, y, column_options, listener)
        explanations = [
            explain_dataset(dataset, evaluation_options, listener) for dataset in datasets
        ]

    records = []
    sentences = []
    measure_records = []
    for explanation in explanations:
        records += explanation.build_records()
        sentences += explanation.sentences
        measure_records += explanation.build_measure_records()
    frame = build_result_frame(records, listener, OUTPUT_COLUMNS)
    frame.attrs["explanation"] = sentences
    frame.attrs["measures"] = measure_records
    return frame
