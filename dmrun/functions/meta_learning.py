"""``dmrun.predict`` and ``dmrun.competence``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd
from numpy.typing import ArrayLike

from dmrun.commands.common.arguments import (
    ColumnKeys,
    ColumnOrValues,
    NameOrNames,
    PathLike,
    TableLike,
    parse_shared_options,
)
from dmrun.datasets.option_types import ColumnKey, PredictedMetric, PredictionMethod
from dmrun.functions.common import build_result_frame, create_listener, load_input_datasets
from dmrun.runner.plugins.measures import MeasureSelection
from dmrun.runner.unit_names import parse_name_list

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def predict(
    X: PathLike | TableLike,
    y: ArrayLike | None = None,
    *,
    measures_only: bool = False,
    metric: PredictedMetric = "error",
    method: PredictionMethod | None = None,
    store: PathLike | None = None,
    sweep: NameOrNames | None = None,
    measures: MeasureSelection | None = None,
    estimator: BaseEstimator | str | None = None,
    target: ColumnKey | None = None,
    ignore: ColumnKeys = (),
    keep: ColumnKeys = (),
    category: ColumnKeys = (),
    group: ColumnOrValues | None = None,
    time: ColumnOrValues | None = None,
    encoding: str | None = None,
    seed: int = 0,
    progress: bool = False,
) -> pd.DataFrame:
    """Predict each classifier's error on new rows from measures of the dataset.

    Parameters
    ----------
    X : path, list of paths, DataFrame, array-like, sparse matrix or tuple (X, y)
        The data, as for `measure`.
    y : array-like of shape (n_samples,), optional
        The class labels. By default, they are a column of `X`.
    measures_only : bool, default=False
        Do not use landmarks, which are the errors of fast classifiers. This is less accurate.
    metric : {"error", "balanced", "auc"}, default="error"
        The metric to predict.
    method : {"learned", "neighbours", "thesis", "estimator"}, optional
        "learned", the default, is a regression model, "neighbours" averages the nearest reference
        datasets, "thesis" uses the nearest synthetic dataset, and "estimator" is the sweep's
        ``[meta] estimator``. "thesis" does not support ``metric="auc"``.
    store : path, optional
        A result store whose sweeps replace the bundled atlas as training data.
    sweep : str or list of str, optional
        The sweeps of `store` to learn from. By default, all.
    measures : dict of str to callable or str, optional
        The code of the store's custom measures, as functions or ``"FILE:NAME"``. It is needed only
        for code with which you have run no sweep on this machine, or that has moved.
    estimator : regressor or str, optional
        A scikit-learn regressor, or its import path, to fit to `store` instead of `method`.
    target, ignore, keep, category, group, time, encoding : optional
        The column options, as for `measure`.
    seed : int, default=0
        The seed for folds and samples.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        One row for each ``dataset`` and ``classifier``, best first: the predicted ``error`` (or
        ``auc``), a 90% prediction interval from ``low`` to ``high``, the probability
        ``chance_best`` that the classifier is the best, ``majority_error`` and ``note``.
        ``attrs["explanation"]`` has the recommendation and its reasons, as sentences.
        ``attrs["notices"]`` has the messages of the notices, and ``attrs["notice_codes"]`` has
        their codes.

    Raises
    ------
    InputError
        If the data, an option or the store is invalid.
    """
    from dmrun.commands.predict import ErrorPredictor

    column_options, evaluation_options = parse_shared_options(
        metric=metric,
        target=target,
        ignore=ignore,
        keep=keep,
        category=category,
        group=group,
        time=time,
        encoding=encoding,
        seed=seed,
    )
    with create_listener(progress) as listener:
        predictor = ErrorPredictor(
            evaluation_options,
            listener,
            measures_only=measures_only,
            method=method,
            store=store,
            sweeps=_list_sweep_names(sweep),
            measures=measures,
            estimator=estimator,
        )
        datasets = load_input_datasets(X, y, column_options, listener)
        reports = [predictor.predict(dataset) for dataset in datasets]
    table = pd.concat([report.table for report in reports], ignore_index=True)
    frame = build_result_frame(table, listener)
    frame.attrs["explanation"] = [sentence for report in reports for sentence in report.sentences]
    return frame


def competence(
    store: PathLike | None = None,
    *,
    metric: PredictedMetric = "error",
    sweep: NameOrNames | None = None,
    experiments: NameOrNames = (),
    regression: bool = False,
) -> pd.DataFrame:
    """Find rules for when each classifier is better or worse than the others.

    Parameters
    ----------
    store : path, optional
        The result store to learn from. By default, the bundled atlas.
    metric : {"error", "balanced", "auc"}, default="error"
        The metric by which classifiers are compared.
    sweep : str or list of str, optional
        The sweeps of `store` to learn from. By default, all.
    experiments : str or list of str, default=()
        Use only the datasets of these experiments.
    regression : bool, default=False
        Instead of rules, return each classifier's error as a linear function of the measures.

    Returns
    -------
    DataFrame
        One row for each rule: ``classifier``, ``region``, ``rule``, the number of datasets that it
        covers (``support``), its held-out ``precision`` and the ``base_rate`` of its verdict. With
        `regression`, the columns are ``classifier``, ``error`` and ``held_out_r2``.
        ``attrs["notices"]`` and ``attrs["notice_codes"]`` are as for `predict`.

    Raises
    ------
    InputError
        If an option or the store is invalid.
    """
    from dmrun.runner.meta.competence import (
        REGRESSION_COLUMNS,
        RULE_COLUMNS,
        find_rules,
        fit_regressions,
        load_store_or_atlas,
    )

    with create_listener(show_progress=False) as listener:
        meta_dataset = load_store_or_atlas(
            store, metric, parse_name_list(experiments), _list_sweep_names(sweep), listener
        )
    if regression:
        return build_result_frame(fit_regressions(meta_dataset), listener, REGRESSION_COLUMNS)
    return build_result_frame(find_rules(meta_dataset), listener, RULE_COLUMNS)


def _list_sweep_names(sweep: NameOrNames | None) -> list[str]:
    # A sweep's name may contain a comma, so `parse_name_list` does not apply.
    if sweep is None:
        return []
    return [sweep] if isinstance(sweep, str) or not isinstance(sweep, Iterable) else list(sweep)
