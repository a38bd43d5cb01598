"""The meta-dataset: one row per dataset, with its measures and each classifier's error."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dmrun.learning.classifiers import sort_classifier_names
from dmrun.learning.metrics.confidence_intervals import Z_95
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import EvaluationOptions, MetricName
from dmrun.measures import MEASURES
from dmrun.runner.jobs.work_units import build_measure_unit
from dmrun.runner.store.paths import load_sql
from dmrun.utils.errors import build_unknown_name_error, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress

if TYPE_CHECKING:
    from dmrun.runner.store.reader import StoreSnapshot

KEY_COLUMNS = ["sweep", "experiment", "dataset"]
# Meta-learning requires at least this many files or generator configurations.
MIN_FAMILY_COUNT = 8
# The sample weight of a generated dataset. A real dataset that is alone in its family has weight 1.
SYNTHETIC_DATASET_WEIGHT = 0.25
# Bounds the slope of the square root at an error of 0.
SQRT_TRANSFORM_OFFSET = 0.002


def sqrt_transform(errors: ArrayLike) -> np.ndarray:
    """Apply the square-root transform, which roughly stabilizes the variance of `errors`."""
    return np.sqrt(np.asarray(errors) + SQRT_TRANSFORM_OFFSET)


def inverse_sqrt_transform(sqrt_errors: np.ndarray) -> np.ndarray:
    """Invert `sqrt_transform`, and clip the errors to [0, 1]."""
    return np.clip(np.maximum(sqrt_errors, 0) ** 2 - SQRT_TRANSFORM_OFFSET, 0, 1)


@dataclass(frozen=True)
class MetaDataset:
    """Aligned frames with one row per dataset.

    Attributes
    ----------
    metadata : DataFrame
        The columns ``experiment``, ``dataset``, ``repeat``, ``file``, ``family``, ``matched_to``
        and ``real``. ``held_back`` is true if the errors are from holdout rows, which no measure
        used. ``noise`` is the errors' standard error after `sqrt_transform`.
    measures : DataFrame
        One column per measure.
    errors : DataFrame
        One column per classifier. An error is the metric as a loss, so for AUC it is 1 - AUC.
    cv_estimates : DataFrame, optional
        The errors from cross-validation of the measured rows.
    unfinished_count : int
        The number of datasets that were excluded because they lack a result.
    """

    metadata: pd.DataFrame
    measures: pd.DataFrame
    errors: pd.DataFrame
    cv_estimates: pd.DataFrame | None = None
    unfinished_count: int = 0

    def __len__(self) -> int:
        return len(self.metadata)

    def select_by_mask(self, mask: np.ndarray | pd.Series) -> "MetaDataset":
        """Return the datasets where `mask` is true."""
        return self.select_by_indices(np.flatnonzero(mask))

    def select_by_indices(self, indices: np.ndarray) -> "MetaDataset":
        """Return the datasets at the row positions `indices`."""

        def take_rows(frame: pd.DataFrame) -> pd.DataFrame:
            return frame.iloc[indices].reset_index(drop=True)

        return MetaDataset(
            take_rows(self.metadata),
            take_rows(self.measures),
            take_rows(self.errors),
            None if self.cv_estimates is None else take_rows(self.cv_estimates),
            self.unfinished_count,
        )

    def select_experiments(self, experiments: Iterable[str]) -> "MetaDataset":
        """Return the datasets of `experiments`."""
        return self.select_by_mask(self.metadata.experiment.isin(list(experiments)))

    def exclude_families(self, families: Iterable[str]) -> "MetaDataset":
        """Return the datasets that belong to none of `families`."""
        return self.select_by_mask(~self.metadata.family.isin(list(families)))

    @property
    def family_count(self) -> int:
        """The number of distinct families."""
        return self.metadata.family.nunique()

    @cached_property
    def family_codes(self) -> np.ndarray:
        """The index of each dataset's family among the sorted families."""
        return np.unique(self.metadata.family.to_numpy(str), return_inverse=True)[1]

    @cached_property
    def sample_weights(self) -> np.ndarray:
        """Each dataset's weight. A family of n real datasets has total weight sqrt(n)."""
        family_sizes = np.bincount(self.family_codes)[self.family_codes]
        return np.where(self.metadata.real, family_sizes**-0.5, SYNTHETIC_DATASET_WEIGHT)

    def assign_family_folds(self, fold_count: int) -> np.ndarray:
        """Return each dataset's fold index, such that no family spans two folds."""
        permutation = np.random.default_rng(0).permutation(self.family_codes.max() + 1)
        return permutation[self.family_codes] % fold_count


@contextmanager
def open_comparable_snapshot(
    directory: str | os.PathLike[str], metric: MetricName, sweeps: Sequence[str] = ()
) -> Iterator[tuple["StoreSnapshot", list[str]]]:
    """Open a store, restricted to the result of `find_comparable_experiments` among `sweeps`.

    Yields
    ------
    snapshot : StoreSnapshot
    experiments : list of str
        The distinct names of those experiments.
    """
    from dmrun.runner.store.reader import StoreSnapshot

    with StoreSnapshot(directory) as snapshot:
        select_sweeps(snapshot, sweeps)
        experiment_keys = find_comparable_experiments(snapshot, metric)
        if not experiment_keys:
            scope = f" of {format_list(map(repr, sweeps))}" if sweeps else ""
            raise InputError(
                f"{directory}: no experiment{scope} has both measures and two classifiers, with "
                f"the default scale, distance and weighting and with metric = {metric!r}. If an "
                "earlier version of dmrun computed them, run the sweep again."
            )
        snapshot.restrict_to_sweeps(sweep for sweep, _ in experiment_keys)
        snapshot.restrict_to_experiments(experiment_keys)
        yield snapshot, list(dict.fromkeys(experiment for _, experiment in experiment_keys))


def select_sweeps(snapshot: "StoreSnapshot", sweeps: Sequence[str]) -> None:
    """Restrict `snapshot` to the `sweeps` that the user named, if any."""
    if not sweeps:
        return
    _, rows = snapshot.fetch_columns_and_rows("SELECT sweep FROM sweeps ORDER BY sweep")
    stored_names = [name for (name,) in rows]
    for name in sweeps:
        if name not in stored_names:
            raise build_unknown_name_error("sweep", str(name), stored_names)
    snapshot.restrict_to_sweeps(sweeps)


def load_meta_dataset(
    directory: str | os.PathLike[str],
    metric: MetricName = "error",
    experiments: Sequence[str] = (),
    sweeps: Sequence[str] = (),
    progress: Progress | None = None,
) -> MetaDataset:
    """Load a store's finished datasets that have measures, and errors under `metric`.

    By default, `experiments` are all the comparable ones, of all `sweeps`. `progress` receives a
    warning that names the classifiers and measures that only some of them have.
    """
    with open_comparable_snapshot(directory, metric, sweeps) as (snapshot, comparable_experiments):
        for name in set(experiments) - set(comparable_experiments):
            raise build_unknown_name_error(
                "experiment with measures and classifiers,", name, comparable_experiments
            )
        selected_experiments = list(experiments or comparable_experiments)
        meta_dataset = read_meta_dataset(snapshot, selected_experiments, METRICS[metric].column)
        _, rows = snapshot.fetch_columns_and_rows(
            """SELECT DISTINCT name FROM units WHERE kind IN ('classifier', 'measure')
               AND list_contains($1, experiment) ORDER BY name""",
            [selected_experiments],
        )
    used_names = {*meta_dataset.errors, *meta_dataset.measures}
    omitted_names = [name for (name,) in rows if name not in used_names]
    if progress and omitted_names:
        message = (
            "these classifiers and measures are not used, because only some experiments have them: "
            f"{format_list(omitted_names)}. Select one sweep with {format_option('sweep')}"
        )
        progress.report_notice(
            Notice.warning(NoticeCode.STORE_PARTLY_USED, message, names=omitted_names)
        )
    return meta_dataset


def check_store_option(store: object, option_name: str, value: object) -> None:
    """Raise `InputError` if the option `option_name`, which needs a `store`, is set without one."""
    if store is None and value:
        raise InputError(
            f"{format_option(option_name)} requires {format_option('store')}, the directory of the "
            "sweeps to learn from."
        )


def read_source_files(snapshot: "StoreSnapshot") -> pd.DataFrame:
    """Return the family, shape and sketch of each file behind the store's real datasets."""
    return snapshot.fetch_dataframe(load_sql("source_files"))


def find_comparable_experiments(
    snapshot: "StoreSnapshot", metric: MetricName
) -> list[tuple[str, str]]:
    """Return ``(sweep, experiment)`` for the experiments whose measures use the default options."""
    default_options = EvaluationOptions(metric=metric)
    default_unit_ids = [build_measure_unit(name, default_options).id for name in MEASURES]
    _, experiment_keys = snapshot.fetch_columns_and_rows(
        load_sql("comparable_experiments"), [metric, list(MEASURES), default_unit_ids]
    )
    return experiment_keys


def read_meta_dataset(
    snapshot: "StoreSnapshot", experiments: list[str], error_column: str = "error"
) -> MetaDataset:
    """Read the finished datasets of some experiments.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store.
    experiments : list of str
        Only the measures and classifiers that all of these plan are included.
    error_column : str, default="error"
        The column of the view ``errors`` to use as the error.

    Returns
    -------
    MetaDataset
        The repeats of a file are averaged, unless each has its own holdout rows.
    """
    metadata = snapshot.fetch_dataframe(load_sql("dataset_metadata"), [experiments])
    metadata = metadata.set_index(KEY_COLUMNS)
    [measures], has_all_measures = _read_pivoted_results(
        snapshot, experiments, metadata.index, "measure", ["value"]
    )
    score_columns = [error_column, "cv_estimate", "low", "high"]
    score_frames, has_all_classifiers = _read_pivoted_results(
        snapshot, experiments, metadata.index, "classifier", score_columns
    )
    if error_column == "auc":
        score_frames = [1 - frame for frame in score_frames]
    errors, cv_estimates, low, high = score_frames
    metadata["held_back"] = cv_estimates.notna().any(axis=1)
    interval_widths = (high + SQRT_TRANSFORM_OFFSET) ** 0.5 - (low + SQRT_TRANSFORM_OFFSET) ** 0.5
    metadata["noise"] = interval_widths.abs().mean(axis=1) / (2 * Z_95)

    finished_mask = has_all_measures & has_all_classifiers & errors.notna().all(axis=1).to_numpy()
    metadata = metadata.reset_index()
    metadata = metadata.assign(dataset=metadata["name"])[finished_mask]
    group_indices = metadata.groupby(KEY_COLUMNS, sort=False).ngroup().to_numpy()

    def average_repeats(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[finished_mask].groupby(group_indices).mean()

    metadata = metadata.drop_duplicates(KEY_COLUMNS).drop(columns=["sweep", "name"])
    return MetaDataset(
        metadata.reset_index(drop=True),
        average_repeats(measures),
        average_repeats(errors),
        average_repeats(cv_estimates.fillna(errors)),
        unfinished_count=int((~finished_mask).sum()),
    )


def _read_pivoted_results(
    snapshot: "StoreSnapshot",
    experiments: list[str],
    dataset_index: pd.Index,
    kind: str,
    value_columns: list[str],
) -> tuple[list[pd.DataFrame], np.ndarray]:
    """Return a dataset-by-unit frame per value column, and a mask of the complete datasets."""
    where_clause = "WHERE list_contains($1, experiment)"
    units = snapshot.fetch_dataframe(
        f"FROM units {where_clause} AND kind = '{kind}'", [experiments]
    )
    units_by_name = units.groupby("name", sort=False)
    experiment_count = units.groupby(["sweep", "experiment"]).ngroups
    # Two sweeps can use one name for different code.
    is_common = (units_by_name.size() == experiment_count) & (units_by_name.version.nunique() < 2)
    unit_names = sort_classifier_names(list(is_common.index[is_common]))

    view = "measures" if kind == "measure" else "errors"
    select_list = ", ".join([*KEY_COLUMNS, kind, *value_columns])
    results = snapshot.fetch_dataframe(
        f"SELECT {select_list} FROM {view} {where_clause}", [experiments]
    )
    results = results[results[kind].isin(unit_names)]
    result_counts = results.groupby(KEY_COLUMNS).size().reindex(dataset_index, fill_value=0)
    frames = [
        results.pivot(index=KEY_COLUMNS, columns=kind, values=column)
        .astype(float)
        .reindex(index=dataset_index, columns=unit_names)
        for column in value_columns
    ]
    return frames, result_counts.to_numpy() == len(unit_names)
