"""Comparison of a sweep's plan with the stored plan of the same name."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dmrun.runner.store.change_reasons import (
    CODE_VERSION_KEYS,
    describe_option_changes,
    read_method_params,
)
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.writer import StoreWriter
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.runner.sweep.spec import BUNDLED_SWEEP_DIRECTORY
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.versions import describe_version_differences

MAX_LISTED_UNITS = 11

UnitRow = dict[str, Any]


def get_relative_sweep_path(plan: SweepPlan, store_paths: StorePaths) -> str | None:
    """Return the path of the sweep file relative to the store.

    Parameters
    ----------
    plan : SweepPlan
        The plan of the sweep.
    store_paths : StorePaths
        The paths of the store.

    Returns
    -------
    str or None
        A path that stays valid if the file and the store are moved together. None for a dict,
        and for a bundled sweep, whose location depends on the installation.
    """
    if plan.sweep_path is None or plan.sweep_path.parent == BUNDLED_SWEEP_DIRECTORY.resolve():
        return None
    return os.path.relpath(plan.sweep_path, store_paths.directory.resolve())


def check_sweep_name_conflict(writer: StoreWriter, plan: SweepPlan, progress: Progress) -> None:
    """Check that a changed plan does not replace the plan of a different sweep file.

    Parameters
    ----------
    writer : StoreWriter
        The store, which has a plan with the same name.
    plan : SweepPlan
        The new plan.
    progress : Progress
        Receives a warning if the stored plan came from a bundled or deleted file.

    Raises
    ------
    InputError
        If the stored plan came from a different file that still exists.
    """
    store_paths = writer.store_paths
    runs = [run for run in writer.read_runs() if run["sweep"] == plan.name]
    last_run = max(runs, key=lambda run: run["started"], default={})
    if "file" not in last_run or last_run["file"] == get_relative_sweep_path(plan, store_paths):
        return
    if last_run["file"]:
        previous_path = (store_paths.directory / last_run["file"]).resolve()
        if previous_path.is_file():
            key = (
                'name = "..." at the top of this sweep file' if plan.sweep_path else "spec['name']"
            )
            raise InputError(
                f"{store_paths.display_path} already has a sweep named {plan.name!r}, from "
                f"{previous_path}. Set a different {key}, or use a different "
                f"{format_option('store')}."
            )
    notice = Notice.warning(
        NoticeCode.SWEEP_FILE_CHANGED,
        f"the sweep {plan.name!r} was last run from a different file, and its views now show this "
        "file's plan. No results are deleted",
        sweep_name=plan.name,
    )
    progress.report_notice(notice)


def find_recompute_reasons(old_plan: pa.Table, new_plan: pa.Table) -> Iterator[str]:
    """Explain why stored results no longer match a plan.

    Parameters
    ----------
    old_plan, new_plan : pyarrow.Table
        The stored and the current output of `SweepPlan.to_table`.

    Yields
    ------
    str
        A message for each distinct change to the units, and one if any dataset ids changed.
    """
    old_units = _index_unit_rows(old_plan)
    # An empty chunked array would lose its type in `isin`.
    old_trial_ids = _filter_entries(old_plan, "trial")["unit_id"].combine_chunks()
    reused_trials = _filter_entries(new_plan, "trial").filter(
        pc.field("unit_id").isin(old_trial_ids)
    )
    names_with_reused_trials = set(reused_trials["name"].to_pylist())
    unit_names_by_reason: dict[str, list[str]] = defaultdict(list)
    for key, unit in _index_unit_rows(new_plan).items():
        if key in old_units and old_units[key]["unit_id"] != unit["unit_id"]:
            reason = _describe_unit_change(old_units[key], unit)
            if unit["name"] in names_with_reused_trials:
                reason += ", but the stored trials are reused"
            unit_names_by_reason[reason].append(unit["name"])
    for reason, unit_names in unit_names_by_reason.items():
        name_list = format_list(dict.fromkeys(unit_names), MAX_LISTED_UNITS)
        yield (
            f"recomputing {name_list}: {reason}. The previous results stay in the store, but not "
            "in its views"
        )

    dataset_names = _find_changed_datasets(old_plan, new_plan)
    if len(dataset_names):
        yield (
            f"recomputing {format_count(len(dataset_names), 'dataset')} whose rows, column "
            f"options, splits, seed or custom code changed, such as {pc.min(dataset_names)}"
        )


def _filter_entries(plan: pa.Table, entry_type: str) -> pa.Table:
    return plan.filter(pc.field("entry") == entry_type)


def _index_unit_rows(plan: pa.Table) -> dict[tuple[str, str, str], UnitRow]:
    rows = _filter_entries(plan, "unit").to_pylist()
    return {(row["experiment"], row["kind"], row["name"]): row for row in rows}


def _find_changed_datasets(old_plan: pa.Table, new_plan: pa.Table) -> pa.ChunkedArray:
    """Return the names of the datasets that have different ids in the two plans."""
    join_keys = ["experiment", "dataset"]
    old_datasets = _filter_entries(old_plan, "dataset").select([*join_keys, "dataset_id"])
    new_datasets = _filter_entries(new_plan, "dataset").select([*join_keys, "dataset_id"])
    if old_datasets.equals(new_datasets):
        return pa.chunked_array([], pa.string())
    joined = new_datasets.join(old_datasets, join_keys, join_type="inner", right_suffix="_old")
    return joined.filter(pc.field("dataset_id") != pc.field("dataset_id_old"))["dataset"]


def _describe_unit_change(old_unit: UnitRow, new_unit: UnitRow) -> str:
    old_params = read_method_params(old_unit)
    new_params = read_method_params(new_unit)
    reasons = describe_option_changes(old_unit, new_unit)
    library_changes = describe_version_differences(
        new_params.get("libraries", {}), old_params.get("libraries", {})
    )
    # A plugin's version also covers its libraries.
    if library_changes:
        reasons.append(f"the stored results used {format_list(library_changes)}")
    elif any(
        old_params[key] != new_params.get(key) for key in CODE_VERSION_KEYS if key in old_params
    ):
        reasons.append("the code or its parameters changed")
    return "; ".join(reasons) or "the code or its options changed"
