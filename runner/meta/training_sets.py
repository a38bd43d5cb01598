"""The choice of training data from a store whose experiments ran different classifiers."""

import itertools
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import MetricName
from dmrun.measures import MEASURES
from dmrun.runner.meta.meta_dataset import (
    MIN_FAMILY_COUNT,
    MetaDataset,
    open_comparable_snapshot,
    read_meta_dataset,
    read_source_files,
)
from dmrun.runner.meta.stored_plugins import (
    MeasureVersion,
    StoredPlugin,
    read_stored_estimators,
    read_stored_measures,
    resolve_stored_measures,
)
from dmrun.runner.plugins.plugin import Plugin
from dmrun.utils.errors import format_list
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress


@dataclass(frozen=True)
class StoreSelection:
    """The store to learn from, and the caller's choices within it.

    Attributes
    ----------
    directory : path-like
    sweeps : sequence of str
        The sweeps to use; by default, all.
    measures : object
        The code of custom measures, as for `resolve_stored_measures`.
    """

    directory: str | os.PathLike[str]
    sweeps: Sequence[str] = ()
    measures: object = ()


class StoreContents(NamedTuple):
    """The data in a store from which errors can be predicted.

    Attributes
    ----------
    candidates : list of MetaDataset
        One for each set of experiments that have some classifiers and measures in common. The first
        has all the experiments. Each has only the built-in measures and those of `measure_plugins`.
    classifier_names : list of str
        Those of any experiment.
    measure_plugins : dict of str to Plugin
        The custom measures whose code is available.
    estimators : list of StoredPlugin
        The result of `read_stored_estimators`.
    source_files : DataFrame
        The result of `read_source_files`.
    """

    candidates: list[MetaDataset]
    classifier_names: list[str]
    measure_plugins: dict[str, Plugin]
    estimators: list[StoredPlugin]
    source_files: pd.DataFrame


def read_store_contents(
    store: StoreSelection, metric: MetricName, progress: Progress
) -> StoreContents:
    """Read the experiments of `store` that are comparable under `metric`."""
    with open_comparable_snapshot(store.directory, metric, store.sweeps) as (snapshot, _):
        source_files = read_source_files(snapshot)
        estimators = read_stored_estimators(snapshot)
        stored_measures = read_stored_measures(snapshot)
        plugins = resolve_stored_measures(stored_measures, store.measures, progress)
        _, rows = snapshot.fetch_columns_and_rows(
            """SELECT sweep, experiment, kind, name, version FROM units
               WHERE kind IN ('classifier', 'measure') ORDER BY ALL"""
        )
        units_by_experiment = {
            key: frozenset(row[2:] for row in group if _is_usable_unit(row[2:], plugins))
            for key, group in itertools.groupby(rows, lambda row: row[:2])
        }
        candidates = []
        for keys in _list_experiment_groups(units_by_experiment):
            snapshot.restrict_to_experiments(keys)
            experiments = [experiment for _, experiment in keys]
            candidate = read_meta_dataset(snapshot, experiments, METRICS[metric].column)
            usable_names = {
                name for kind, name, _ in units_by_experiment[keys[0]] if kind == "measure"
            }
            is_usable = candidate.measures.columns.isin(usable_names)
            candidates.append(replace(candidate, measures=candidate.measures.loc[:, is_usable]))

    measure_names = {name for _, _, kind, name, _ in rows if kind == "measure"}
    unused_names = sorted(measure_names - {*MEASURES, *(stored.name for stored in stored_measures)})
    if unused_names:
        message = f"these measures are computed only in a sweep: {format_list(unused_names)}"
        progress.report_notice(
            Notice.warning(NoticeCode.PLUGIN_MEASURES_UNUSED, message, names=unused_names)
        )
    classifier_names = sorted({name for _, _, kind, name, _ in rows if kind == "classifier"})
    measure_plugins = {name: plugin for (name, _), plugin in plugins.items()}
    return StoreContents(candidates, classifier_names, measure_plugins, estimators, source_files)


def _is_usable_unit(unit: tuple[str, ...], plugins: Container[MeasureVersion]) -> bool:
    kind, name, version = unit
    return kind == "classifier" or name in MEASURES or (name, version) in plugins


def _list_experiment_groups(units_by_experiment: dict[tuple, frozenset]) -> list[tuple]:
    """Return all the experiments, then those that have the units common to each one or two."""
    unit_sets = list(dict.fromkeys(units_by_experiment.values()))
    groups = [tuple(units_by_experiment)]
    for first_units, second_units in itertools.combinations_with_replacement(unit_sets, 2):
        common_units = first_units & second_units
        groups.append(
            tuple(key for key, units in units_by_experiment.items() if common_units <= units)
        )
    return list(dict.fromkeys(groups))


def select_training_sets(candidates: list[MetaDataset]) -> list[MetaDataset]:
    """Select a few of `candidates` that together have every classifier that can be predicted.

    Each step selects the candidate with the most remaining classifiers, since classifiers are best
    compared on the same datasets. A tie goes to the largest product of families and measures.
    """
    usable_candidates = [
        candidate
        for candidate in candidates
        if candidate.family_count >= MIN_FAMILY_COUNT
        and candidate.errors.shape[1] > 1
        and candidate.measures.shape[1] > 0
    ]
    remaining_names = {name for candidate in usable_candidates for name in candidate.errors}
    training_sets = []
    while remaining_names:
        training_set = max(
            usable_candidates,
            key=lambda candidate: (
                len(remaining_names.intersection(candidate.errors)),
                candidate.family_count * candidate.measures.shape[1],
            ),
        )
        training_sets.append(training_set)
        remaining_names.difference_update(training_set.errors)
    return training_sets
