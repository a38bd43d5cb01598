"""The Python functions of the store commands. Each takes a store's directory or a `Store`."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

from dmrun.commands.common.arguments import (
    ColumnKeys,
    ColumnOrValues,
    Folds,
    NameOrNames,
    PathLike,
    Seed,
    parse_shared_options,
)
from dmrun.datasets.option_types import ColumnKey, TableLike
from dmrun.functions.common import build_result_frame, create_listener, load_input_datasets
from dmrun.learning.options import ClassWeighting, MetricName, ScalingMethod
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.reader import QueryParameters, Store
from dmrun.utils.confirmation import confirm_deletion
from dmrun.utils.exceptions import InputError


def status(store: PathLike = "results") -> pd.DataFrame:
    """Count each experiment's completed, failed and pending results.

    Parameters
    ----------
    store : path or Store, default="results"
        The store.

    Returns
    -------
    DataFrame
        The view ``status``, with the most frequent ``reasons`` of failure.
    """
    return Store(store).status()


def sql(
    query: str, store: PathLike = "results", *, parameters: QueryParameters = None
) -> pd.DataFrame:
    """Run a read-only query on a store, even during a sweep.

    Parameters
    ----------
    query : str
        DuckDB SQL over the store's views.
    store : path or Store, default="results"
        The store.
    parameters : sequence or mapping, optional
        The values of the ``?`` or ``$name`` placeholders in `query`.

    Returns
    -------
    DataFrame
    """
    return Store(store).sql(query, parameters)


def report(
    source: PathLike | TableLike = "results",
    y: ArrayLike | None = None,
    *,
    output: PathLike | None = None,
    figures: PathLike | None = None,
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
) -> Path:
    """Write a standalone HTML report for a store or a dataset.

    Parameters
    ----------
    source : Store, path, DataFrame, array-like or tuple (X, y), default="results"
        A store, or one dataset as for `explain`.
    y : array-like of shape (n_samples,), optional
        The class labels of a dataset. By default, they are a column of `source`.
    output : path, optional
        The HTML file. By default, ``report.html`` in the store, or ``NAME-report.html``.
    figures : path, optional
        A directory in which each figure is also saved, as SVG and PDF.
    metric, weighting, positive, scale, folds, stratify, split, test, seed : optional
        The validation options of a dataset, as for `evaluate`.
    target, ignore, keep, category, group, time, encoding : optional
        The column options of a dataset, as for `measure`.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    Path
        The file that was written.

    Raises
    ------
    InputError
        If the store, the data or an option is invalid.
    """
    from dmrun.commands.report import write_dataset_report, write_store_report

    output_path = None if output is None else Path(output)
    figure_directory = None if figures is None else Path(figures)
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
        if isinstance(source, str | os.PathLike) and (
            source == "results" or StorePaths(source).marker_path.exists()
        ):
            return write_store_report(source, output_path, figure_directory, listener)
        datasets = load_input_datasets(source, y, column_options, listener)
        if len(datasets) != 1:
            raise InputError(f"`source` must be one dataset, but it has {len(datasets)}.")
        return write_dataset_report(
            datasets[0], evaluation_options, output_path, figure_directory, listener
        )


def tune(
    store: PathLike = "results",
    *,
    sweep: str | None = None,
    train: NameOrNames = (),
    test: str | None = None,
    compare: Mapping[str, NameOrNames] | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Train and score meta-learners on the results in a store.

    `train`, `test` and `compare` override the ``[meta]`` table of the sweep.

    Parameters
    ----------
    store : path or Store, default="results"
        The store.
    sweep : str, optional
        The sweep to use; by default, all.
    train : str or list of str, default=()
        The experiments to train on.
    test : str, optional
        The experiment whose errors are predicted.
    compare : dict of str to list of str, optional
        Two or more named sets of measures. The others are compared with the first.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        The rows of the view ``meta_scores``. ``attrs["comparisons"]`` has those of ``comparisons``.

    Raises
    ------
    InputError
        If the store or an option is invalid.
    """
    from dmrun.commands.common.tune_records import collect_tune_records
    from dmrun.commands.tune import tune_meta_learners

    if compare and not (isinstance(compare, Mapping) and len(compare) > 1):
        raise InputError(
            f"`compare` must be a dict of at least two sets of measures, but got {compare!r}. The "
            "first set is the baseline."
        )
    measure_sets = {name: _list_names(measures) for name, measures in (compare or {}).items()}
    with create_listener(progress) as listener:
        summaries = tune_meta_learners(
            store,
            listener,
            sweep_name=sweep,
            train=_list_names(train),
            test=test,
            compare=measure_sets,
        )
    scores, comparisons = collect_tune_records(summaries)
    frame = build_result_frame(scores, listener)
    frame.attrs["comparisons"] = comparisons
    return frame


def merge(
    sources: PathLike | Iterable[PathLike], store: PathLike = "results", *, progress: bool = False
) -> pd.DataFrame:
    """Copy the results of other stores, such as the shards of a sweep, into a store.

    Parameters
    ----------
    sources : path, Store, or list of these
        The stores to copy from, which are not modified.
    store : path or Store, default="results"
        The destination. It is created if it does not exist.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        For each ``source``, the numbers of ``added`` results and of ``conflicts``.

    Raises
    ------
    InputError
        If a source is not a store, or is the destination.
    """
    from dmrun.commands.merge import merge_stores

    source_list = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not source_list:
        raise InputError("`sources` must name at least one store.")
    with create_listener(progress) as listener:
        summaries = merge_stores(store, source_list, listener)
    return build_result_frame([summary._asdict() for summary in summaries], listener)


def diff(
    store: PathLike = "results",
    other: PathLike | None = None,
    *,
    sweep: str | None = None,
    summary: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Show which results differ between two stores, or between each sweep's last two runs.

    Parameters
    ----------
    store : path or Store, default="results"
        The store with the old results or, without `other`, with both runs.
    other : path or Store, optional
        The store with the new results.
    sweep : str, optional
        The sweep to compare; by default, all.
    summary : bool, default=False
        Return a row for each measure or classifier, instead of one for each result.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        Each result's ``sweep``, ``experiment``, ``dataset``, ``kind`` and ``name``; its ``change``,
        which is "changed", "added", "removed", "failed" or "fixed"; the ``old`` and ``new`` value
        of a measure or of a classifier's ``metric``; and the ``reason``. ``attrs["counts"]`` has
        each sweep's totals, including those of "unchanged" and "pending" results.

    Raises
    ------
    InputError
        If a store is missing or has a corrupt file, or `sweep` is unknown.
    """
    from dmrun.commands.diff import open_diff

    with create_listener(progress) as listener, open_diff(store, other, sweep, listener) as result:
        reader = result.read_summary() if summary else result.read_rows()
        frame = build_result_frame(reader.read_pandas(), listener)
    frame.attrs["counts"] = {item.sweep: item.counts for item in result.comparisons}
    return frame


def remove(
    sweep: NameOrNames,
    store: PathLike = "results",
    *,
    yes: bool = False,
    dry_run: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Delete a sweep from a store, except for the results that another sweep shares.

    Parameters
    ----------
    sweep : str or list of str
        The name of the sweep, or of several.
    store : path or Store, default="results"
        The store.
    yes : bool, default=False
        Delete without asking. Otherwise it asks in the terminal or notebook.
    dry_run : bool, default=False
        Only return what would be deleted.
    progress : bool, default=False
        Print notices and progress to standard error.

    Returns
    -------
    DataFrame
        The ``count`` and estimated ``bytes`` of each kind of ``item`` to delete.
        ``attrs["deleted"]`` is whether they were deleted.

    Raises
    ------
    InputError
        If the sweep is unknown, a file is corrupt, or there is nobody to ask and `yes` is false.
    """
    names = _list_names(sweep) if isinstance(sweep, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"`sweep` must be the name of a sweep, but got {sweep!r}.")
    return _clean_store(store, names, yes=yes, dry_run=dry_run, progress=progress)


def gc(
    store: PathLike = "results", *, yes: bool = False, dry_run: bool = False, progress: bool = False
) -> pd.DataFrame:
    """Delete the results that the last two runs of each sweep do not need.

    Parameters
    ----------
    store : path or Store, default="results"
        The store.
    yes, dry_run, progress : bool, default=False
        As for `remove`.

    Returns
    -------
    DataFrame
        As for `remove`.

    Raises
    ------
    InputError
        If a file is corrupt, a plan is missing, or there is nobody to ask and `yes` is false.
    """
    return _clean_store(store, None, yes=yes, dry_run=dry_run, progress=progress)


def _clean_store(
    store: PathLike, sweeps: list[str] | None, *, yes: bool, dry_run: bool, progress: bool
) -> pd.DataFrame:
    from dmrun.commands.cleanup import OUTPUT_COLUMNS, prepare_cleanup

    with ExitStack() as resources:
        with create_listener(progress) as listener:
            cleanup = resources.enter_context(
                prepare_cleanup(store, sweeps, listener, dry_run=dry_run)
            )
        frame = build_result_frame(cleanup.records, listener, OUTPUT_COLUMNS)
        frame.attrs["deleted"] = False
        if (
            cleanup.records
            and not dry_run
            and (yes or confirm_deletion(cleanup.describe_contents()))
        ):
            # A new listener, because a progress display must not run during the question.
            with create_listener(progress) as deletion_listener:
                deletion_listener.notices = listener.notices
                cleanup.delete_contents(deletion_listener)
            frame.attrs |= deletion_listener.build_frame_attrs() | {"deleted": True}
    return frame


def _list_names(names: NameOrNames) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
