"""Merging of stores that were computed separately."""

import datetime
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dmrun.runner.store.duckdb_utils import Connection, open_connection
from dmrun.runner.store.file_io import iter_row_groups, read_parquet_file
from dmrun.runner.store.paths import StorePaths, load_sql
from dmrun.runner.store.pending import create_parts_view
from dmrun.runner.store.schemas import PLAN_SCHEMA, RESULT_SCHEMA, cast_to_schema
from dmrun.runner.store.views import CorruptFileHandler, exclude_corrupt_files
from dmrun.runner.store.writer import StoreWriter
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record
from dmrun.utils.timestamps import get_utc_now
from dmrun.utils.versions import describe_version_differences


class MergeSummary(NamedTuple):
    """The path of a merged store, and its counts of added and of conflicting results."""

    source: str
    added: int
    conflicts: int


def check_source_stores(
    target_directory: str | os.PathLike[str], source_directories: Sequence[str | os.PathLike[str]]
) -> None:
    """Raise `InputError` unless each source is a readable store other than the target."""
    resolved_target = StorePaths(target_directory).directory.resolve()
    for source_paths in map(StorePaths, source_directories):
        source_paths.check_format_version()
        if source_paths.directory.resolve() == resolved_target:
            raise InputError(
                f"{source_paths.display_path} is the store being merged into, so it cannot also be "
                "a source."
            )


def merge_store(
    writer: StoreWriter, source_directory: str | os.PathLike[str], progress: Progress
) -> MergeSummary:
    """Copy into the target store the results, runs and plans that it lacks.

    Parameters
    ----------
    writer : StoreWriter
        The target store. Its value takes precedence where both stores have a result.
    source_directory : path-like
        The store to copy from, which is not modified.
    progress : Progress
        Receives notices of corrupt files, conflicts and differing library versions.

    Returns
    -------
    MergeSummary
    """

    def report_corrupt_file(path: Path) -> None:
        message = f"{path} is corrupt and was skipped; a sweep will recompute it"
        progress.report_notice(Notice.warning(NoticeCode.CORRUPT_FILE_SKIPPED, message, path=path))

    source_paths = StorePaths(source_directory)
    source_name = str(source_paths.display_path)
    with source_paths.acquire_read_lock(), open_connection() as connection:
        source_files = {
            kind: exclude_corrupt_files(paths, report_corrupt_file)
            for kind, paths in source_paths.list_current_files().items()
        }
        create_parts_view(connection, "stored", writer.store_paths.list_current_files()["parts"])
        create_parts_view(connection, "incoming", source_files["parts"])
        conflict_count = _report_result_conflicts(connection, source_name, progress)
        added_count = _copy_new_results(connection, writer, source_files["parts"])

        target_runs = writer.read_runs()
        source_runs = [
            run for path in source_files["runs"] for run in read_parquet_file(path).to_pylist()
        ]
        _report_version_differences(target_runs, source_runs, source_name, progress)
        for run in source_runs:
            writer.write_run(run)
        _copy_previous_plans(writer, source_paths, report_corrupt_file)
        for path in source_files["plans"]:
            source_plan = cast_to_schema(read_parquet_file(path), PLAN_SCHEMA)
            _merge_plan(writer, source_plan, target_runs, source_runs, progress)
    return MergeSummary(source_name, added_count, conflict_count)


def _report_result_conflicts(connection: Connection, source_name: str, progress: Progress) -> int:
    """Report the results that have one id and two values, and return their count."""
    conflicts = connection.execute(load_sql("merge_conflicts")).fetchall()
    if conflicts:
        examples = [
            f"{dataset_id}/{unit_id} is {target_value} here and {source_value} in the source"
            for dataset_id, unit_id, target_value, source_value in conflicts
        ]
        message = (
            f"{source_name}: {format_count(len(conflicts), 'result')} with the same id and a "
            f"different value; this store's values were retained: {format_list(examples, 3)}"
        )
        progress.report_notice(Notice.warning(NoticeCode.MERGE_RESULT_CONFLICT, message))
    return len(conflicts)


def _copy_new_results(connection: Connection, writer: StoreWriter, part_paths: list[Path]) -> int:
    new_keys = connection.sql(load_sql("merge_new")).to_arrow_table()["key"]

    def select_new_results(row_group: pa.Table) -> pa.Table:
        results = cast_to_schema(row_group, RESULT_SCHEMA)
        id_columns = (results[name] for name in ("dataset_id", "unit_id", "run_id"))
        keys = pc.binary_join_element_wise(*id_columns, "")
        return results.filter(pc.is_in(keys, new_keys))

    row_groups = (row_group for path in part_paths for row_group in iter_row_groups(path))
    return writer.write_part(map(select_new_results, row_groups))


def _report_version_differences(
    target_runs: list[Record], source_runs: list[Record], source_name: str, progress: Progress
) -> None:
    def parse_distinct_versions(runs: list[Record]) -> list[dict[str, str]]:
        return [json.loads(text) for text in {run["versions"] for run in runs}]

    differences = {
        difference
        for target_versions in parse_distinct_versions(target_runs)
        for source_versions in parse_distinct_versions(source_runs)
        for difference in describe_version_differences(target_versions, source_versions)
    }
    if differences:
        message = f"{source_name} was computed with {format_list(sorted(differences))} here"
        progress.report_notice(Notice.warning(NoticeCode.LIBRARY_VERSIONS_DIFFER, message))


def _copy_previous_plans(
    writer: StoreWriter, source_paths: StorePaths, on_corrupt_file: CorruptFileHandler
) -> None:
    for path, replacement_time in source_paths.list_previous_plans():
        if replacement_time and exclude_corrupt_files([path], on_corrupt_file):
            plan = cast_to_schema(read_parquet_file(path), PLAN_SCHEMA)
            writer.write_previous_plan(plan["sweep"][0].as_py(), plan, replacement_time)


def _find_replacement_time(runs: list[Record], other_runs: list[Record]) -> datetime.datetime:
    """Return the start of the first of `other_runs` after all of `runs`, or else the time now."""
    last_start_time = max((run["started"] for run in runs), default=datetime.datetime.min)
    later_times = (run["started"] for run in other_runs if run["started"] > last_start_time)
    return min(later_times, default=get_utc_now())


def _merge_plan(
    writer: StoreWriter,
    source_plan: pa.Table,
    target_runs: list[Record],
    source_runs: list[Record],
    progress: Progress,
) -> None:
    """Store `source_plan`. Of two plans of one sweep, the one that ran last becomes current."""
    sweep = source_plan["sweep"][0].as_py()
    target_plan = writer.read_plan(sweep)
    if target_plan is None or target_plan.equals(source_plan):
        writer.write_plan(sweep, source_plan)
        return
    message = (
        f"the stores have different plans for sweep {sweep!r}. All results are retained, and "
        "the views show the plan that ran last"
    )
    progress.report_notice(Notice.warning(NoticeCode.MERGE_PLAN_CONFLICT, message, sweep=sweep))
    target_runs = [run for run in target_runs if run["sweep"] == sweep]
    source_runs = [run for run in source_runs if run["sweep"] == sweep]
    latest_run = max(target_runs + source_runs, key=lambda run: run["started"], default=None)
    if latest_run in target_runs:
        replacement_time = _find_replacement_time(source_runs, target_runs)
        writer.write_previous_plan(sweep, source_plan, replacement_time)
    else:
        writer.write_plan(sweep, source_plan, _find_replacement_time(target_runs, source_runs))
