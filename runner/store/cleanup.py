"""What ``dmrun gc`` and ``dmrun remove`` delete, and its deletion.

The plans, runs and derived tables go first, in one atomic change. No remaining plan then needs the
obsolete results, so the part files can be rewritten one at a time, and a kill at any moment leaves
only results that the next ``dmrun gc`` deletes.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from dmrun.runner.store.inventory import StoreInventory
from dmrun.runner.store.journal import commit_changes
from dmrun.runner.store.obsolete_rows import ObsoleteRows
from dmrun.runner.store.paths import (
    DERIVED_TABLE_NAMES,
    PlanFile,
    StorePaths,
    compute_sweep_hash,
    load_sql,
)
from dmrun.runner.store.result_index import ResultIndex, open_result_index
from dmrun.runner.store.schemas import RUN_SCHEMA
from dmrun.utils.errors import build_unknown_name_error, format_count
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record

# ``dmrun tune`` stores tables and runs under a sweep's name with this suffix.
_TUNE_SUFFIX_PATTERN = re.compile(r" \(tune [0-9a-f]+\)$")
_QUARANTINED_PLAN_PREFIX = "plans-"


@dataclass(frozen=True)
class Cleanup:
    """The contents of a store that are to be deleted.

    Attributes
    ----------
    obsolete_rows : list of ObsoleteRows
        The results, for each part file that has any.
    files : dict of str to list of Path
        The whole files, by a description of their kind.
    removed_sweeps : list of str
        The sweeps that are removed.
    shared_runs : dict of Path to dict
        The runs of removed sweeps that computed a result that stays. Their ``sweep`` becomes NULL.
    """

    obsolete_rows: list[ObsoleteRows]
    files: dict[str, list[Path]]
    removed_sweeps: Sequence[str] = ()
    shared_runs: dict[Path, Record] = field(default_factory=dict)

    def build_records(self) -> list[Record]:
        """Return the ``item``, ``count`` and ``bytes`` of each kind of content that is deleted."""
        result_count = sum(rows.count for rows in self.obsolete_rows)
        result_bytes = sum(rows.estimate_bytes() for rows in self.obsolete_rows)
        records = [{"item": "results", "count": result_count, "bytes": result_bytes}]
        records += [build_file_record(item, paths) for item, paths in self.files.items()]
        return [record for record in records if record["count"]]

    def delete_files(self, store_paths: StorePaths) -> None:
        """Delete `files` in one atomic change. Only the store's writer may call this."""
        paths = [path for paths in self.files.values() for path in paths]
        if self.removed_sweeps:
            paths += [
                store_paths.database_path,
                store_paths.database_fingerprint_path,
                store_paths.report_path,
                *map(store_paths.get_derived_fingerprint_path, self.removed_sweeps),
                # The writer may have quarantined a plan since `files` was listed.
                *_list_quarantined_plans(store_paths, self.removed_sweeps),
            ]
        replacements = {
            path: pa.Table.from_pylist([run | {"sweep": None}], RUN_SCHEMA)
            for path, run in self.shared_runs.items()
        }
        if paths or replacements:
            commit_changes(store_paths, paths, replacements)


def build_file_record(item: str, paths: Sequence[Path]) -> Record:
    """Return the count and the total size of `paths`, which are files of the kind `item`."""
    return {"item": item, "count": len(paths), "bytes": sum(path.stat().st_size for path in paths)}


def find_garbage(inventory: StoreInventory, progress: Progress) -> Cleanup:
    """Find what the last two runs of each sweep do not need.

    Raises
    ------
    InputError
        If the plan of a sweep is missing, so that its results would seem unused.
    """
    _check_plans_exist(inventory, removed_sweeps=())
    retained_plans = list(inventory.plans.values())
    sweeps_without_history = []
    with open_result_index() as index:
        index.load_results(inventory)
        for sweep in inventory.plans:
            previous_plans = index.create_previous_state("previous_state", inventory, sweep)
            retained_plans += previous_plans
            if not previous_plans:
                sweeps_without_history.append(sweep)
        _create_unneeded_table(index, retained_plans)
        _retain_unplanned_results(index, inventory, sweeps_without_history, progress)
        obsolete_rows = _fetch_obsolete_rows(index, inventory)
    _, superseded_parts = inventory.store_paths.list_part_files()
    all_previous_plans = [plan for plans in inventory.previous_plans.values() for plan in plans]
    files = {
        "plans": [plan.path for plan in all_previous_plans if plan not in retained_plans],
        "superseded part files": [part.path for part in superseded_parts],
    }
    return Cleanup(obsolete_rows, files)


def find_sweep_contents(inventory: StoreInventory, sweeps: Collection[str]) -> Cleanup:
    """Find the files of `sweeps`, and their results that no plan of another sweep needs.

    Raises
    ------
    InputError
        If a sweep is unknown, or the plan of another sweep is missing.
    """
    store_paths = inventory.store_paths
    removed_sweeps = _resolve_sweep_names(inventory, sweeps)
    _check_plans_exist(inventory, removed_sweeps)
    other_sweeps = [sweep for sweep in inventory.plans if sweep not in removed_sweeps]
    # An earlier removal can have left runs without a sweep.
    runs = {
        path: run for path, run in inventory.runs.items() if run["sweep"] in (*removed_sweeps, None)
    }
    with open_result_index() as index:
        index.load_results(inventory)
        _create_unneeded_table(index, _list_plans(inventory, other_sweeps))
        sweeps_without_history = [
            sweep
            for sweep in other_sweeps
            if not index.create_previous_state("previous_state", inventory, sweep)
        ]
        _retain_unplanned_results(index, inventory, sweeps_without_history, Progress())
        # The other unneeded results are of old runs of other sweeps, which are for `gc` to delete.
        index.connection.execute(
            f"""DELETE FROM unneeded
                WHERE coalesce(run_id, '') NOT IN (SELECT unnest($run_ids::VARCHAR[]))
                  AND result_row NOT IN ({load_sql("cleanup_results")})""",
            {
                "run_ids": [run["run_id"] for run in runs.values()],
                "plan_indices": list(map(index.load_plan, _list_plans(inventory, removed_sweeps))),
            },
        )
        obsolete_rows = _fetch_obsolete_rows(index, inventory)
        query = """SELECT DISTINCT run_id FROM results
                   WHERE rowid NOT IN (SELECT result_row FROM unneeded)"""
        used_run_ids = {run_id for (run_id,) in index.connection.execute(query).fetchall()}

    def list_sweep_files(*kinds: str) -> list[Path]:
        hashes = tuple(map(compute_sweep_hash, removed_sweeps))
        paths = (path for kind in kinds for path in store_paths.list_files(kind))
        return [path for path in paths if path.name.startswith(hashes)]

    files = {
        "plans": list_sweep_files("plans", "previous_plans")
        + _list_quarantined_plans(store_paths, removed_sweeps),
        "runs": [path for path, run in runs.items() if run["run_id"] not in used_run_ids],
        "derived tables": list_sweep_files(*DERIVED_TABLE_NAMES),
    }
    shared_runs = {
        path: run for path, run in runs.items() if run["run_id"] in used_run_ids and run["sweep"]
    }
    return Cleanup(obsolete_rows, files, removed_sweeps, shared_runs)


def _resolve_sweep_names(inventory: StoreInventory, sweeps: Collection[str]) -> list[str]:
    """Return `sweeps`, and the names under which ``dmrun tune`` stored their tables."""
    store_paths = inventory.store_paths
    run_sweeps = {run["sweep"] for run in inventory.runs.values() if run["sweep"]}
    known_names = sorted({*inventory.plans, *inventory.previous_plans, *run_sweeps})
    for sweep in sweeps:
        has_corrupt_plan = store_paths.get_sweep_table_path(
            "plans", sweep
        ) in store_paths.list_files("plans")
        if not (
            sweep in known_names
            or has_corrupt_plan
            or _list_quarantined_plans(store_paths, [sweep])
        ):
            raise build_unknown_name_error("sweep", sweep, known_names)
    tune_names = [
        name
        for name in known_names
        if name not in inventory.plans and _TUNE_SUFFIX_PATTERN.sub("", name) in sweeps
    ]
    return list(dict.fromkeys([*sweeps, *tune_names]))


def _check_plans_exist(inventory: StoreInventory, removed_sweeps: Collection[str]) -> None:
    """Raise `InputError` if any other sweep than `removed_sweeps` has lost its plan."""
    store_paths = inventory.store_paths
    accounted_sweeps = {*inventory.plans, *removed_sweeps}
    # A run of ``dmrun tune`` computes no result, and may have no plan. A killed run has no count.
    run_sweeps = {run["sweep"] for run in inventory.runs.values() if run["computed"] != 0}
    lost_sweeps = {*run_sweeps, *inventory.previous_plans} - accounted_sweeps - {None}
    if lost_sweeps:
        raise InputError(
            f"{store_paths.display_path}: the plan of {', '.join(map(repr, sorted(lost_sweeps)))} "
            "is missing, so the results that it needs are unknown. Run that sweep again, or remove "
            "it together with any other that is named here."
        )
    accounted_paths = _list_quarantined_plans(store_paths, accounted_sweeps)
    for path in store_paths.quarantine_directory.glob(f"{_QUARANTINED_PLAN_PREFIX}*"):
        if path not in accounted_paths:
            raise InputError(
                f"{path} is a corrupt plan, so the results that it needs are unknown. Run its "
                "sweep again, or delete this file to discard those results."
            )


def _list_quarantined_plans(store_paths: StorePaths, sweeps: Collection[str]) -> list[Path]:
    patterns = (f"{_QUARANTINED_PLAN_PREFIX}{compute_sweep_hash(sweep)}.*" for sweep in sweeps)
    return [path for pattern in patterns for path in store_paths.quarantine_directory.glob(pattern)]


def _list_plans(inventory: StoreInventory, sweeps: Collection[str]) -> list[PlanFile]:
    """Return the current and previous plans of `sweeps`."""
    plans = [inventory.plans[sweep] for sweep in sweeps if sweep in inventory.plans]
    return plans + [plan for sweep in sweeps for plan in inventory.previous_plans.get(sweep, ())]


def _create_unneeded_table(index: ResultIndex, plans: list[PlanFile]) -> None:
    """Create the table ``unneeded``, of the results that none of `plans` needs."""
    index.connection.execute(
        f"""CREATE TABLE unneeded AS
            SELECT result_row, file_index, file_row_number, run_id
            FROM (SELECT rowid AS result_row, * FROM results)
            ANTI JOIN ({load_sql("cleanup_results")}) USING (result_row)""",
        {"plan_indices": list(map(index.load_plan, plans))},
    )


def _retain_unplanned_results(
    index: ResultIndex, inventory: StoreInventory, sweeps: list[str], progress: Progress
) -> None:
    """Retain all that `sweeps` computed, since formats 1 and 2 did not store previous plans."""
    for sweep in sweeps:
        query = "DELETE FROM unneeded WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"
        retained_count = index.fetch_value(query, [inventory.list_run_ids(sweep)])
        if retained_count:
            message = (
                f"retaining {format_count(retained_count, 'result')} of earlier runs of {sweep!r}, "
                "because the store lacks the plan of its previous run. They can be deleted after "
                "the next run that changes the sweep's results"
            )
            notice = Notice.info(
                NoticeCode.RUN_HISTORY_MISSING, message, sweep=sweep, count=retained_count
            )
            progress.report_notice(notice)


def _fetch_obsolete_rows(index: ResultIndex, inventory: StoreInventory) -> list[ObsoleteRows]:
    def iterate_row_numbers(file_index: int) -> Iterator[pa.Array]:
        query = f"SELECT file_row_number FROM unneeded WHERE file_index = {file_index}"
        for batch in index.connection.sql(query).to_arrow_reader():
            yield batch.column(0)

    query = "SELECT DISTINCT file_index FROM unneeded ORDER BY file_index"
    return [
        ObsoleteRows(inventory.part_paths[file_index], iterate_row_numbers(file_index))
        for (file_index,) in index.connection.execute(query).fetchall()
    ]
