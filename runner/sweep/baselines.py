"""Validation of published scores against a sweep's datasets, splits and metrics."""

import difflib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.paths import resolve_dataset_path
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import MetricName
from dmrun.runner.plugins.object_reference import ObjectReference
from dmrun.runner.sweep.baseline_table import SPLIT_ROLES, TIME_ROLES, read_baseline_table
from dmrun.runner.sweep.dataset_files import normalize_separators
from dmrun.runner.sweep.dataset_sources import DatasetSource
from dmrun.runner.sweep.metric_partitions import SourcesByExperiment
from dmrun.runner.sweep.score_names import parse_score_name
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.sweep.spec_checks import UnitsByExperiment
from dmrun.runner.sweep.tables.analysis import BaselineSpec
from dmrun.runner.sweep.unit_rows import PlanRow
from dmrun.utils.errors import build_unknown_name_error, format_list, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress

# An unknown dataset name is misspelled if it is this similar to that of a dataset without scores.
MISSPELLING_SIMILARITY = 0.8
# Scores are on another scale if their median loss is this many times the majority classifier's.
IMPLAUSIBLE_LOSS_RATIO = 1.2


def build_baseline_rows(
    spec: SweepSpec,
    sources_by_experiment: SourcesByExperiment,
    units_by_experiment: UnitsByExperiment,
    base_directory: Path,
    progress: Progress,
) -> list[PlanRow]:
    """Read and validate the ``[baseline.NAME]`` tables of a sweep that has at least one.

    Parameters
    ----------
    spec : SweepSpec
        The sweep.
    sources_by_experiment : dict of str to list of DatasetSource
        The sources of each experiment.
    units_by_experiment : dict of str to tuple of WorkUnit
        The units of each experiment.
    base_directory : Path
        The base directory of relative paths.
    progress : Progress
        Receives warnings about unmatched datasets, missing scores and unfair comparisons.

    Returns
    -------
    list of dict
        A row of the stored plan for each score, in each experiment that has its dataset.
    """
    local_names = {
        unit.name
        for units in units_by_experiment.values()
        for unit in units
        if unit.kind == "classifier"
    }
    frames = []
    for name, baseline in spec.baseline.items():
        with prefix_errors(f"[baseline.{name}]"), prefix_errors(baseline.path):
            if isinstance(baseline.path, ObjectReference):
                source = baseline.path.value
            else:
                source = resolve_dataset_path(normalize_separators(baseline.path), base_directory)
            scores = read_baseline_table(source, baseline, progress)
            _check_classifier_names(scores, local_names)
            _check_dataset_names(name, scores, sources_by_experiment, progress)
            matched_scores = _match_scores(scores, baseline, spec, sources_by_experiment)
            frames.append(matched_scores.assign(baseline=name))
    scores = pd.concat(frames, ignore_index=True)
    _check_overlap(scores)
    _report_missing_scores(scores, progress)
    _report_unnested_experiments(scores, spec, progress)
    return list(_iterate_plan_rows(scores))


def _check_classifier_names(scores: pd.DataFrame, local_names: set[str]) -> None:
    shared_names = local_names.intersection(scores.classifier)
    if shared_names:
        raise InputError(
            f"the published classifier {min(shared_names)!r} has the name of one that this sweep "
            'runs. Set suffix = " (paper)", or list it in `exclude`.'
        )


def _check_dataset_names(
    baseline_name: str,
    scores: pd.DataFrame,
    sources_by_experiment: SourcesByExperiment,
    progress: Progress,
) -> None:
    source_names = {source.name for sources in sources_by_experiment.values() for source in sources}
    unknown_names = sorted(set(scores.dataset) - source_names)
    unscored_names = sorted(source_names - set(scores.dataset))
    folded_names = [name.casefold() for name in unscored_names]
    for name in unknown_names:
        if len(unscored_names) == len(source_names) or difflib.get_close_matches(
            name.casefold(), folded_names, cutoff=MISSPELLING_SIMILARITY
        ):
            error = build_unknown_name_error("dataset", name, unscored_names)
            raise InputError(f"{error} Rename it, or list it in `exclude`.")
    if unknown_names:
        message = (
            f"[baseline.{baseline_name}]: ignored the scores on datasets that are not in this "
            f"sweep: {format_list(unknown_names)}"
        )
        progress.report_notice(
            Notice.warning(NoticeCode.BASELINE_SCORES_MISSING, message, dataset_names=unknown_names)
        )


def _match_scores(
    scores: pd.DataFrame,
    baseline: BaselineSpec,
    spec: SweepSpec,
    sources_by_experiment: SourcesByExperiment,
) -> pd.DataFrame:
    """Return `scores` for each experiment and source, as values of dmrun's metrics and splits."""
    scores = _shift_indices(scores, baseline.first_index)
    scores_by_dataset = dict(iter(scores.groupby("dataset")))
    test_metrics = {test.metric for test in spec.test.values()}
    frames = []
    mismatch_by_dataset = {}
    for experiment_name, sources in sources_by_experiment.items():
        metric = spec.resolve_options(experiment_name).metric
        for source in filter(lambda source: source.name in scores_by_dataset, sources):
            rows = _convert_scores(scores_by_dataset[source.name], metric)
            is_used = rows.metric.isin([metric, *test_metrics])
            if not is_used.any():
                mismatch_by_dataset[source.name] = (rows.metric.iloc[0], metric)
                continue
            rows = _match_splits(rows[is_used], source)
            _check_duplicates(rows)
            frames.append(
                rows.assign(experiment=experiment_name, chance=_compute_chance_values(rows, source))
            )
    # Another experiment may use the metric of a dataset's scores.
    matched_names = {name for frame in frames for name in frame.dataset.unique()}
    for name, (published_metric, metric) in mismatch_by_dataset.items():
        if name not in matched_names:
            raise InputError(
                f"the scores on {name} are of the metric {published_metric!r}, but its experiment "
                f"has {metric!r}. Set the sweep's `metric` or `multiclass_metric` to match."
            )
    if not matched_names:
        raise InputError("no score is for a split of the fold tables. Check `first_index`.")
    matched_scores = pd.concat(frames, ignore_index=True)
    _check_values(matched_scores, baseline, has_metric="metric" in scores)
    return matched_scores


def _shift_indices(scores: pd.DataFrame, first_index: int | None) -> pd.DataFrame:
    """Number ``repeat`` and ``split`` from 0. ``split`` is used only without ``fold``."""
    if "split" in scores:
        redundant_role = "split" if "fold" in scores else "repeat"
        scores = scores.drop(columns=redundant_role, errors="ignore")
    for role in scores.columns.intersection(SPLIT_ROLES):
        min_value = 0 if role == "fold" else first_index or 0
        invalid_rows = scores[(scores[role] < min_value) | (scores[role] % 1 != 0)]
        if len(invalid_rows):
            raise InputError(
                f"row {invalid_rows.row_number.iloc[0]} has the {role} "
                f"{invalid_rows[role].iloc[0]:g}, but an integer from {min_value} is required."
            )
        if role != "fold" and first_index is None and scores[role].min() == 1:
            raise InputError(
                f"the lowest {role} is 1. Set first_index = 1 if that is the fold table's first, "
                "and otherwise first_index = 0."
            )
        scores = scores.assign(**{role: scores[role].astype(int) - min_value})
    return scores


def _convert_scores(rows: pd.DataFrame, default_metric: MetricName) -> pd.DataFrame:
    """Set the columns ``metric`` and ``value``, from the published names and scores."""
    names = rows.get("metric", pd.Series(default_metric, rows.index))
    scale_by_name = {name: parse_score_name(name) for name in names.unique()}
    scales = pd.DataFrame([scale_by_name[name] for name in names], index=rows.index)
    return rows.assign(metric=scales.metric, value=scales.offset + scales.sign * rows.score)


def _match_splits(rows: pd.DataFrame, source: DatasetSource) -> pd.DataFrame:
    """Set ``repeat`` and ``fold`` as in the view ``folds``, or to NaN for a mean over them."""
    roles = rows.columns.intersection(SPLIT_ROLES).tolist()
    if not roles:
        return rows.assign(repeat=np.nan, fold=np.nan)
    if not source.fold_assignments:
        raise InputError(
            f"the scores are for each {roles[-1]}, but {source.name} has no `splits`. Set "
            "`splits`, or give one score for each dataset."
        )
    splits = pd.DataFrame(
        [
            (repeat, fold_value, fold_number)
            for repeat, assignment in enumerate(source.fold_assignments)
            for fold_number, fold_value in enumerate(assignment.fold_values, 1)
        ],
        columns=["repeat", "fold", "fold_number"],
    ).reset_index(names="split")
    if roles == ["fold"]:
        rows = rows.assign(repeat=0)
        roles.append("repeat")
    # The fold table may have been cut down to its first columns.
    index_role = "split" if "split" in roles else "repeat"
    rows = rows[rows[index_role] <= splits[index_role].max()]
    if roles == ["repeat"]:
        return rows.assign(fold=np.nan)

    rows = rows.merge(splits, how="left", on=roles)
    unmatched_rows = rows[rows.fold_number.isna()]
    if len(unmatched_rows):
        row = unmatched_rows.iloc[0]
        fold_values = source.fold_assignments[row["repeat"]].fold_values
        raise InputError(
            f"row {row.row_number} has the fold {row.fold}, but the fold table of {source.name} "
            f"has {format_list(fold_values)}. Use the same numbers in both tables."
        )
    return rows.assign(fold=rows.fold_number)


def _check_duplicates(rows: pd.DataFrame) -> None:
    keys = ["classifier", "metric", "repeat", "fold"]
    duplicates = rows[rows.duplicated(keys, keep=False)].sort_values([*keys, "row_number"])
    if len(duplicates):
        first = duplicates.iloc[0]
        second = duplicates.iloc[1]
        raise InputError(
            f"rows {first.row_number} and {second.row_number} both score {first.classifier!r} on "
            f"{first.dataset}. Select one with `where`, or name the `repeat` and `fold` in "
            "`columns`."
        )


def _compute_chance_values(rows: pd.DataFrame, source: DatasetSource) -> pd.Series:
    """Return the majority classifier's value of each row's metric, or NaN for a generator."""
    dataset = source.data
    if not isinstance(dataset, Dataset):
        return pd.Series(np.nan, rows.index)
    values = {name: dataset.compute_baseline(METRICS[name]) for name in rows.metric.unique()}
    return rows.metric.map(values)


def _check_values(scores: pd.DataFrame, baseline: BaselineSpec, *, has_metric: bool) -> None:
    """Reject percentages that are read as fractions, the reverse, and scores read as losses."""
    if baseline.percent and scores.score.abs().max() <= 0.01:
        raise InputError("percent = true, but no score exceeds 1. Remove `percent`.")
    for metric_name, rows in scores.groupby("metric"):
        metric = METRICS[metric_name]
        invalid_rows = rows[~rows.value.between(*metric.value_range)]
        if len(invalid_rows):
            row = invalid_rows.iloc[0]
            hint = " If the scores are percentages, set percent = true." if row.score > 1 else ""
            raise InputError(
                f"the score {row.score:g} in row {row.row_number} is outside the range of "
                f"{metric.title}.{hint}"
            )
        loss_ratios = metric.to_loss(rows.value) / metric.to_loss(rows.chance)
        if not has_metric and loss_ratios.median() > IMPLAUSIBLE_LOSS_RATIO:
            other_name = "accuracy" if metric_name == "error" else f"1-{metric_name}"
            raise InputError(
                f"as values of {metric.title}, most scores are worse than always predicting the "
                f'largest class. State what they are, with metric = "{other_name}" or '
                f'metric = "{metric_name}".'
            )


def _check_overlap(scores: pd.DataFrame) -> None:
    keys = ["classifier", "dataset", "metric"]
    owners = scores.drop_duplicates(["baseline", *keys])
    duplicates = owners[owners.duplicated(keys, keep=False)].sort_values(keys, kind="stable")
    if len(duplicates):
        first = duplicates.iloc[0]
        second = duplicates.iloc[1]
        raise InputError(
            f"[baseline.{first.baseline}] and [baseline.{second.baseline}] both score "
            f"{first.classifier!r} on {first.dataset}. Set `suffix` or `exclude` in one."
        )


def _report_missing_scores(scores: pd.DataFrame, progress: Progress) -> None:
    dataset_counts = scores.groupby("classifier").dataset.nunique()
    names = dataset_counts.index[dataset_counts < scores.dataset.nunique()].tolist()
    if names:
        message = (
            f"the published scores lack some datasets for {format_list(names)}, which the "
            "leaderboard ranks last. To omit those classifiers or datasets, list them in "
            "`exclude`"
        )
        progress.report_notice(
            Notice.warning(NoticeCode.BASELINE_SCORES_MISSING, message, classifier_names=names)
        )


def _report_unnested_experiments(scores: pd.DataFrame, spec: SweepSpec, progress: Progress) -> None:
    for name in scores.experiment[scores.fold.notna()].unique():
        if spec.resolve_options(name).inner_folds is None:
            message = (
                f"[experiment.{name}] has no `inner_folds`, so its classifiers are tuned on the "
                "folds in which they are compared with the published scores. Set it for a fair "
                "comparison"
            )
            progress.report_notice(
                Notice.warning(NoticeCode.BASELINE_PROTOCOL_DIFFERS, message, experiment_name=name)
            )


def _iterate_plan_rows(scores: pd.DataFrame) -> Iterator[PlanRow]:
    for score in scores.to_dict("records"):
        numbers = {key: score.get(key) for key in ("fold", "value", *TIME_ROLES)}
        yield {
            "entry": "baseline",
            "experiment": score["experiment"],
            "source": score["dataset"],
            "repeat": None if pd.isna(score["repeat"]) else int(score["repeat"]),
            "label": score["baseline"],
            "name": score["classifier"],
            "metric": METRICS[score["metric"]].column,
            "params": json.dumps({key: value for key, value in numbers.items() if pd.notna(value)}),
        }
