"""Successive runs of sweeps with made-up results, which need no Ray and no computation."""

import functools
import zlib

import pyarrow as pa
import pyarrow.parquet as pq

from dmrun.runner.store.schemas import RESULT_SCHEMA
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.run_records import start_run
from dmrun.utils.progress import Progress
from tests.support.synthetic_stores import RESULT_SHAPE

DATASET_COUNT = 4


def format_sweep(classifiers=("nb", "knn"), folds=3, header="", experiments=("first",)):
    """Return a sweep file with one measure, and `DATASET_COUNT` datasets in each experiment."""
    lines = [f"classifiers = {list(classifiers)}", "measures = 'kurtosis'", f"folds = {folds}"]
    lines += [header]
    lines += [
        f"experiment.{name} = {{ generator = 'gaussian', repeats = {DATASET_COUNT}, "
        f"params.sd = {len(name)} }}"
        for name in experiments
    ]
    return "\n".join(lines)


def derive_value(dataset, unit):
    """Return a value in [0, 1) that depends only on the ids, as a computed one does."""
    return zlib.crc32((dataset["dataset_id"] + unit["unit_id"]).encode()) / 2**32


@functools.lru_cache(maxsize=100)
def _parse_keys(contents):
    parquet_file = pq.ParquetFile(pa.BufferReader(contents))
    return parquet_file.read(["dataset_id", "unit_id", "failure"]).to_pylist()


def read_stored_keys(store_paths, only_successes=False):
    """Return the ``(dataset_id, unit_id)`` of each row of the current part files."""
    current_parts, _ = store_paths.list_part_files()
    return [
        (row["dataset_id"], row["unit_id"])
        for part in current_parts
        for row in _parse_keys(part.path.read_bytes())
        if not (only_successes and row["failure"])
    ]


def run_made_up_sweep(
    store,
    text,
    name="study",
    *,
    compute_value=derive_value,
    select=None,
    repeats=None,
    part_count=1,
):
    """Store a plan, a run and its pending results, as ``dmrun sweep`` does.

    Parameters
    ----------
    store : Path
        The store. The sweep file is written beside it.
    text, name : str
        The contents and the stem of the sweep file.
    compute_value : callable
        Maps the plan's rows of a dataset and a unit to the value or error. None makes it a failure.
    select : callable, optional
        Maps the same rows to whether this run computes the result.
    repeats : int, optional
        As ``--repeats``.
    part_count : int
        The number of flushes among which the results are divided.
    """
    sweep_path = store.parent / f"{name}.toml"
    sweep_path.write_text(text)
    plan = build_plan(sweep_path, Progress(), repeats)
    plan_table = plan.to_table()
    rows = plan_table.to_pylist()
    with open_store_writer(store, Progress()) as writer:
        is_plan_changed = writer.write_plan(name, plan_table)
        completed_keys = set(read_stored_keys(writer.store_paths, only_successes=True))
        pending = {
            (dataset["dataset_id"], unit["unit_id"]): (dataset, unit)
            for dataset in rows
            if dataset["entry"] == "dataset"
            for unit in rows
            if unit["unit_id"] and unit["experiment"] == dataset["experiment"]
            if (dataset["dataset_id"], unit["unit_id"]) not in completed_keys
            if select is None or select(dataset, unit)
        }
        if not (pending or is_plan_changed):
            return store
        run = start_run(writer, plan, "dmrun sweep", Progress())
        records = [
            _build_record(dataset, unit, compute_value(dataset, unit)) | {"run_id": run["run_id"]}
            for dataset, unit in pending.values()
        ]
        for index in range(min(part_count, len(records))):
            writer.write_part([pa.Table.from_pylist(records[index::part_count], RESULT_SCHEMA)])
        writer.write_run(run | {"status": "done", "computed": len(records)})
    return store


def _build_record(dataset, unit, value):
    key = {"dataset_id": dataset["dataset_id"], "unit_id": unit["unit_id"]}
    if value is None:
        return key | {"failure": "injected failure"}
    if unit["kind"] == "measure":
        return key | RESULT_SHAPE | {"value": value}
    trials = [{"settings": "{}", "value": value, "chosen": True, "dropped": False}]
    return key | RESULT_SHAPE | {"error": value, "low": value, "high": value, "trials": trials}
