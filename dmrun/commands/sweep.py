"""``dmrun sweep``: compute the results that are missing from a store, then postprocess them."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from dmrun.commands.common.postprocessing import SweepSummary, postprocess_sweep
from dmrun.commands.common.sweep_execution import ResultCounts, SweepFilter, execute_run
from dmrun.runner.cluster.scheduling.ready_units import iterate_computable_units
from dmrun.runner.store.checksums import is_corrupt
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.writer import StoreWriter, open_store_writer
from dmrun.runner.sweep.default_name import check_default_name
from dmrun.runner.sweep.plan import SweepPlan, build_plan
from dmrun.runner.sweep.plan_diff import (
    check_sweep_name_conflict,
    find_recompute_reasons,
)
from dmrun.runner.sweep.run_records import start_run
from dmrun.runner.sweep.spec_dict import SpecDict
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress


@dataclass(frozen=True)
class SweepResult:
    """The outcome of `run_sweep`.

    Attributes
    ----------
    plan : SweepPlan
        The plan that was run.
    computed_count : int
        The number of results that this run computed, including failures and trials.
    failed_count : int
        The number of failures among them that no fallback replaces.
    elapsed_seconds : float
        The wall time, including planning and postprocessing.
    summary : SweepSummary
        The tables from postprocessing.
    """

    plan: SweepPlan
    computed_count: int
    failed_count: int
    elapsed_seconds: float
    summary: SweepSummary


def estimate_pending_work(
    source: str | Path | SpecDict,
    store: str | os.PathLike[str],
    selection: SweepFilter,
    progress: Progress,
) -> list[dict[str, str | int]]:
    """Count the work that `run_sweep` would do, without writing to the store.

    Parameters
    ----------
    source : str, Path or mapping
        A sweep file, the name of a bundled sweep, or a dict with a sweep file's keys.
    store : str or path-like
        The store directory, which need not exist.
    selection : SweepFilter
        The work to count.
    progress : Progress
        Receives the stages and notices of planning.

    Returns
    -------
    list of dict
        One row for each selected experiment, with the keys ``experiment``, ``datasets``,
        ``results``, ``pending`` and ``rough_cpu_seconds``; also ``pending_trials`` if the sweep
        has a search space.
    """
    plan = build_plan(source, progress, selection.repeats)
    plan_table = plan.to_table()
    dataset_counts = Counter[str]()
    for dataset_config in plan.dataset_configs:
        dataset_counts[dataset_config.experiment_name] += dataset_config.repeat_count

    store_paths = StorePaths(store)
    store_exists = store_paths.marker_path.exists()
    if store_exists:
        store_paths.check_format_version()
    with store_paths.acquire_read_lock() if store_exists else nullcontext():
        part_paths = store_paths.list_current_files()["parts"]
        intact_paths = [path for path in part_paths if not is_corrupt(path)]
        work_queues = {
            name: replace(selection, only=[name]).build_work_queue(intact_paths, plan, plan_table)
            for name in plan.select_experiments(selection.only)
        }
    has_trials = any(unit.execution.trials for unit in iterate_computable_units(plan))
    rows: list[dict[str, str | int]] = []
    for name, work_queue in work_queues.items():
        trial_chunks = [
            chunk for chunk in work_queue.iterate_chunks() if chunk.unit_group.is_trial_group
        ]
        trial_count = sum(chunk.result_count for chunk in trial_chunks)
        # Each repeat of such a chunk stands for the one result that its trials make ready.
        search_count = sum(len(chunk.repeat_indices) for chunk in trial_chunks)
        rows.append(
            {
                "experiment": name,
                "datasets": dataset_counts[name],
                "results": dataset_counts[name] * len(plan.units_by_experiment[name]),
                "pending": work_queue.total_result_count - trial_count + search_count,
                **({"pending_trials": trial_count} if has_trials else {}),
                "rough_cpu_seconds": round(work_queue.total_estimated_seconds),
            }
        )
    return rows


def run_sweep(
    source: str | Path | SpecDict,
    store: str | os.PathLike[str],
    selection: SweepFilter,
    progress: Progress,
    *,
    address: str | None = None,
    jobs: int | None = None,
) -> SweepResult:
    """Compute the results of a sweep that are missing from a store, and postprocess the store.

    Parameters
    ----------
    source : str, Path or mapping
        A sweep file, the name of a bundled sweep, or a dict with a sweep file's keys.
    store : str or path-like
        The store directory, which is created if necessary.
    selection : SweepFilter
        The work to compute.
    progress : Progress
        Receives the stages, the result counts and notices.
    address : str, optional
        The ``HOST:PORT`` of a Ray cluster's head node; by default, Ray starts on this machine.
    jobs : int, optional
        The maximum total number of cores of the running tasks; by default, all.

    Returns
    -------
    SweepResult
        The result counts and the summary tables.

    Raises
    ------
    SweepInterrupted
        If SIGINT or SIGTERM is received during the computation.
    """
    start_time = time.monotonic()
    # Validate every option before the store is created.
    if jobs is not None and jobs < 1:
        raise InputError(f"{format_option('jobs', jobs)} is invalid: it must be at least 1.")
    selection.parse_shard()
    plan = build_plan(source, progress, selection.repeats)
    plan.select_experiments(selection.only)
    plan_table = plan.to_table()

    progress.set_stage("Checking the store")
    with open_store_writer(store, progress) as writer:
        _report_plan_changes(writer, plan, plan_table, progress)
        is_plan_changed = writer.write_plan(plan.name, plan_table)
        part_paths = writer.store_paths.list_current_files()["parts"]
        work_queue = selection.build_work_queue(part_paths, plan, plan_table)
        # The table has a row for each dataset, so release it before the computation.
        del plan_table
        counts = ResultCounts()
        if work_queue.total_result_count or is_plan_changed:
            run_record = start_run(writer, plan, _format_command(source, selection), progress)
            counts = execute_run(
                plan, selection, work_queue, writer, run_record, progress, address, jobs
            )
        # Arrow's pool retains the memory of the written results, and DuckDB needs about as much.
        pa.default_memory_pool().release_unused()
        summary = postprocess_sweep(writer, plan.name, progress)
    elapsed_seconds = time.monotonic() - start_time
    return SweepResult(plan, counts.computed_count, counts.failed_count, elapsed_seconds, summary)


def _report_plan_changes(
    writer: StoreWriter, plan: SweepPlan, plan_table: pa.Table, progress: Progress
) -> None:
    stored_table = writer.read_plan(plan.name)
    if stored_table is None or stored_table.equals(plan_table):
        return
    check_sweep_name_conflict(writer, plan, progress)
    if plan.sweep_path is None and plan.spec.name is None:
        check_default_name(plan.name, stored_table, plan_table, progress)
    for reason in find_recompute_reasons(stored_table, plan_table):
        progress.report_notice(Notice.info(NoticeCode.RESULTS_INVALIDATED, reason))


def _format_command(source: str | Path | SpecDict, selection: SweepFilter) -> str:
    """Return the command that reproduces this run, for the ``runs`` table."""
    if isinstance(source, Mapping):
        options = (f", {name}={value!r}" for name, value in vars(selection).items() if value)
        return f"dmrun.sweep(spec{''.join(options)})"
    arguments = ["dmrun", "sweep", Path(source).name]
    arguments += [f"--only={name}" for name in selection.only]
    if selection.repeats:
        arguments.append(f"--repeats={selection.repeats}")
    if selection.shard:
        arguments.append(f"--shard={selection.shard}")
    return shlex.join(arguments)
