"""The results that a plan requires and the store lacks."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dmrun.runner.store.duckdb_utils import (
    Connection,
    format_parquet_scan,
    open_low_memory_connection,
)
from dmrun.runner.store.paths import load_sql
from dmrun.runner.store.schemas import RESULT_SCHEMA


class PendingWork(NamedTuple):
    """Repeats of one dataset configuration that need the same units.

    They need the units of `experiments` that have this value of `uses_class_names`, and whose ids
    are not in `completed_unit_ids`. `failed_unit_ids` are the units, with either value, that have
    failed in the current run.
    """

    dataset_config_index: int
    experiments: tuple[str, ...]
    completed_unit_ids: frozenset[str]
    repeats: list[int]
    uses_class_names: bool = False
    failed_unit_ids: frozenset[str] = frozenset()


def create_parts_view(connection: Connection, view_name: str, part_paths: list[Path]) -> None:
    """Create a view of the results in `part_paths`, which may be empty."""
    # The empty table supplies the columns that files of an older format lack.
    connection.register("no_results", RESULT_SCHEMA.empty_table())
    query = "FROM no_results"
    if part_paths:
        query += f" UNION ALL BY NAME FROM {format_parquet_scan(part_paths)}"
    connection.execute(f"CREATE VIEW {view_name} AS {query}")


def find_pending_work(
    part_paths: list[Path],
    plan_table: pa.Table,
    experiments: list[str],
    shard_index: int = 0,
    shard_count: int = 1,
    run_id: str | None = None,
) -> list[PendingWork]:
    """Group the datasets of a plan by the units that have a stored result.

    Parameters
    ----------
    part_paths : list of Path
        The store's current part files.
    plan_table : pyarrow.Table
        The plan, with `PLAN_SCHEMA`.
    experiments : list of str
        The experiments to include.
    shard_index, shard_count : int, default=0 and 1
        Include only the datasets whose id modulo `shard_count` is `shard_index`.
    run_id : str, optional
        The current run, whose failures are reported in ``failed_unit_ids``.

    Returns
    -------
    list of PendingWork
        In plan order. A failure does not count as a result.
    """
    units = plan_table.filter(pc.field("unit_id").is_valid()).to_pylist()
    query_params = {"shard_index": shard_index, "shard_count": shard_count, "run_id": run_id}
    pending_work: list[PendingWork] = []
    with open_low_memory_connection() as connection:
        connection.register("planned", plan_table)
        create_parts_view(connection, "stored", part_paths)
        # Files that differ only in their class names share only the results of built-in units.
        for uses_class_names in (False, True):
            selected_units = [
                unit
                for unit in units
                if json.loads(unit["method"]).get("uses_class_names", False) == uses_class_names
                and unit["experiment"] in experiments
            ]
            if selected_units:
                pending_work += _iterate_pending_work(
                    connection, selected_units, uses_class_names, query_params
                )
    return sorted(pending_work, key=lambda work: work.dataset_config_index)


def _iterate_pending_work(
    connection: Connection,
    units: list[dict[str, Any]],
    uses_class_names: bool,
    common_params: dict[str, Any],
) -> Iterator[PendingWork]:
    """Yield the work for `units`, which are rows of the plan."""
    unit_ids = list(dict.fromkeys(unit["unit_id"] for unit in units))
    query = load_sql("pending").format(unit_count=len(unit_ids), uses_class_names=uses_class_names)
    query_params = common_params | {
        "experiments": list({unit["experiment"] for unit in units}),
        "unit_ids": unit_ids,
    }
    groups = connection.sql(query, params=query_params).to_arrow_table()

    @functools.cache
    def decode_unit_mask(mask: str | None) -> frozenset[str]:
        return frozenset(unit_id for unit_id, bit in zip(unit_ids, mask or "") if bit == "1")

    column_names = ("setting", "experiments", "completed_mask", "failed_unit_ids", "repeats")
    columns = [groups[name].to_pylist() for name in column_names]
    for config_index, experiment_names, mask, failed_unit_ids, repeats in zip(*columns):
        yield PendingWork(
            config_index,
            tuple(experiment_names),
            decode_unit_mask(mask),
            repeats,
            uses_class_names,
            frozenset(failed_unit_ids or ()),
        )
