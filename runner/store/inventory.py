"""The verified plans, runs and part files of a store, for commands that cannot skip a file."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dmrun.runner.store.checksums import is_corrupt
from dmrun.runner.store.file_io import read_parquet_file
from dmrun.runner.store.paths import PlanFile, StorePaths, compute_sweep_hash
from dmrun.runner.store.schemas import RUN_SCHEMA, cast_to_schema
from dmrun.utils.exceptions import InputError
from dmrun.utils.records import Record

_RERUN_HINT = "Run the sweep again to replace it."
_PREVIOUS_PLAN_HINT = "It describes an earlier run. Restore it, or delete it to discard that run."


@dataclass(frozen=True)
class StoreInventory:
    """The files of a store. They are valid while the reader lock or the writer lock is held.

    Attributes
    ----------
    store_paths : StorePaths
        The store.
    plans : dict of str to PlanFile
        The current plan of each sweep, sorted by name.
    previous_plans : dict of str to list of PlanFile
        The replaced plans of each sweep, newest first.
    runs : dict of Path to dict
        The record in each file of ``runs``, in the order of their start times.
    part_paths : list of Path
        The current part files.
    """

    store_paths: StorePaths
    plans: dict[str, PlanFile]
    previous_plans: dict[str, list[PlanFile]]
    runs: dict[Path, Record]
    part_paths: list[Path]

    def list_run_ids(
        self, sweep: str | None = None, since: datetime.datetime | None = None
    ) -> list[str]:
        """Return the ids of the runs, or only of those of `sweep` or that started `since` then."""
        return [
            run["run_id"]
            for run in self.runs.values()
            if sweep in (None, run["sweep"]) and (since is None or run["started"] >= since)
        ]

    def get_last_run(self, sweep: str, plan: PlanFile) -> Record | None:
        """Return the last run of ``dmrun sweep`` that used `plan`, which belongs to `sweep`."""
        end_time = plan.replacement_time or datetime.datetime.max
        runs = [
            run
            for run in self.runs.values()
            if run["sweep"] == sweep
            and run["started"] < end_time
            and not (run["command"] or "").startswith("dmrun tune")
        ]
        return runs[-1] if runs else None


def read_inventory(store_paths: StorePaths, removed_sweeps: Collection[str] = ()) -> StoreInventory:
    """Verify and list the files of a store.

    Parameters
    ----------
    store_paths : StorePaths
        The store.
    removed_sweeps : collection of str, default=()
        The sweeps whose corrupt plans are omitted instead of raising an error.

    Raises
    ------
    InputError
        If a plan, a run or a part file is corrupt or unreadable.
    """
    removed_hashes = tuple(map(compute_sweep_hash, removed_sweeps))
    files = store_paths.list_current_files()
    plans: dict[str, PlanFile] = {}
    previous_plans: dict[str, list[PlanFile]] = {}
    for plan in [*map(PlanFile, files["plans"]), *store_paths.list_previous_plans()]:
        sweep = None if is_corrupt(plan.path) else read_sweep_name(plan.path)
        if sweep is None:
            if not plan.path.name.startswith(removed_hashes):
                hint = _PREVIOUS_PLAN_HINT if plan.replacement_time else _RERUN_HINT
                raise InputError(f"{plan.path} is corrupt. {hint}")
        elif plan.replacement_time:
            previous_plans.setdefault(sweep, []).append(plan)
        else:
            plans[sweep] = plan
    for path in filter(is_corrupt, files["runs"] + files["parts"]):
        raise InputError(f"{path} is corrupt. {_RERUN_HINT}")
    runs = [
        (path, run)
        for path in files["runs"]
        for run in cast_to_schema(read_parquet_file(path), RUN_SCHEMA).to_pylist()
    ]
    runs.sort(key=lambda item: item[1]["started"])
    return StoreInventory(
        store_paths, dict(sorted(plans.items())), previous_plans, dict(runs), files["parts"]
    )


def read_sweep_name(plan_path: Path) -> str | None:
    """Return the name in a plan's first row, or None unless the file is a plan of that sweep."""
    try:
        with plan_path.open("rb") as file:
            batches = pq.ParquetFile(file).iter_batches(1, columns=["entry", "sweep"])
            [row] = next(batches).to_pylist()
    except (pa.ArrowException, StopIteration, ValueError):
        return None
    sweep = row.get("sweep")
    is_valid = sweep and row.get("entry") == "sweep"
    return sweep if is_valid and plan_path.name.startswith(compute_sweep_hash(sweep)) else None
