"""Selection of a sweep's pending work, and its computation on Ray."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dmrun.datasets.dataset import Dataset
from dmrun.runner.cluster.scheduling.ready_units import has_dependent_units
from dmrun.runner.cluster.scheduling.work_queue import WorkQueue
from dmrun.runner.cluster.trial_loader import TrialLoader
from dmrun.runner.execution.signal_handler import SignalHandler, handle_stop_signals
from dmrun.runner.store.async_writer import AsyncResultWriter
from dmrun.runner.store.paths import load_sql
from dmrun.runner.store.pending import find_pending_work
from dmrun.runner.store.writer import StoreWriter
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.utils.errors import format_count
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.timestamps import get_utc_now


class SweepInterrupted(KeyboardInterrupt):
    """A signal stopped the sweep. The completed results are in the store.

    Parameters
    ----------
    signal_number : int
        The first signal that was received.
    stored_count : int
        The number of successful results that this run stored.
    """

    def __init__(self, signal_number: int, stored_count: int) -> None:
        super().__init__(f"{stored_count:,} new results are saved; run the same command to resume")
        self.signal_number = signal_number


@dataclass(frozen=True)
class SweepFilter:
    """The subset of a sweep's work that a run computes.

    Attributes
    ----------
    only : iterable of str, default=()
        Experiment names, in which ``*`` is a wildcard; by default, all experiments.
    repeats : int, optional
        Overrides the number of repeats in the sweep file.
    shard : str, optional
        ``"I/N"`` selects the Ith of N partitions of the datasets, counting from 1.
    """

    only: Iterable[str] = ()
    repeats: int | None = None
    shard: str | None = None

    def build_work_queue(
        self,
        part_paths: list[Path],
        plan: SweepPlan,
        plan_table: pa.Table,
        run_id: str | None = None,
    ) -> WorkQueue:
        """Build the queue of the selected work that has no stored result.

        Parameters
        ----------
        part_paths : list of Path
            The Parquet part files of the store.
        plan : SweepPlan
            The sweep.
        plan_table : pyarrow.Table
            The result of ``plan.to_table()``.
        run_id : str, optional
            The current run. Its failures are not queued again, but their fallbacks are.

        Returns
        -------
        WorkQueue
            The pending work.
        """
        shard_number, shard_count = self.parse_shard()
        experiment_names = plan.select_experiments(self.only)
        pending_work = find_pending_work(
            part_paths, plan_table, experiment_names, shard_number - 1, shard_count, run_id
        )
        return WorkQueue(plan, pending_work)

    def iterate_stages(
        self, plan: SweepPlan, work_queue: WorkQueue, writer: StoreWriter, run_id: str
    ) -> Iterator[WorkQueue]:
        """Yield `work_queue`, and then the work that each stage makes ready, until none is left.

        Before it requests the next queue, the caller must write a result or a failure with this
        `run_id` to `writer`, for all the work in the previous one.
        """
        while work_queue.total_result_count:
            yield work_queue
            if not has_dependent_units(plan):
                return
            part_paths = writer.store_paths.list_current_files()["parts"]
            work_queue = self.build_work_queue(part_paths, plan, plan.to_table(), run_id)

    def parse_shard(self) -> tuple[int, int]:
        """Return the 1-based shard number and the shard count; raise if `shard` is invalid."""
        number_text, _, count_text = (self.shard or "1/1").partition("/")
        is_numeric = number_text.isdecimal() and count_text.isdecimal()
        if not (is_numeric and 1 <= int(number_text) <= int(count_text)):
            raise InputError(
                f"{format_option('shard', self.shard)} is invalid: expected I/N with I from 1 to "
                "N, such as 3/8."
            )
        return int(number_text), int(count_text)


class ResultCounts(NamedTuple):
    """The results of a run, and the number of them that are failures."""

    computed_count: int = 0
    failed_count: int = 0


def execute_run(
    plan: SweepPlan,
    selection: SweepFilter,
    work_queue: WorkQueue,
    writer: StoreWriter,
    run_record: dict[str, Any],
    progress: Progress,
    address: str | None,
    jobs: int | None,
) -> ResultCounts:
    """Compute `work_queue` and the stages that follow it, and complete `run_record`.

    The returned ``failed_count`` excludes trials, and the failures that a fallback has replaced.
    """
    run_id = run_record["run_id"]
    counts = ResultCounts()
    with handle_stop_signals() as signal_handler:
        if work_queue.total_result_count:
            writer.delete_derived_tables(plan.name)
            stages = selection.iterate_stages(plan, work_queue, writer, run_id)
            counts = _compute_on_ray(
                plan, stages, writer, run_id, progress, signal_handler, address, jobs
            )
        if signal_handler.is_stop_requested():
            status = "stopped"
        else:
            if counts.failed_count and has_dependent_units(plan):
                failed_count = report_fallbacks(writer, plan.name, run_id, progress)
                counts = counts._replace(failed_count=failed_count)
            status = "failures" if counts.failed_count else "done"
        outcome = {"ended": get_utc_now(), "status": status, "computed": counts.computed_count}
        writer.write_run(run_record | outcome)
    if signal_handler.is_stop_requested():
        stored_count = counts.computed_count - counts.failed_count
        raise SweepInterrupted(signal_handler.received_signals[0], stored_count)
    return counts


def report_fallbacks(writer: StoreWriter, sweep_name: str, run_id: str, progress: Progress) -> int:
    """Report the failures of the run `run_id` that a fallback replaced, and count the others."""
    with writer.open_snapshot(sweep_name) as snapshot:
        _, rows = snapshot.fetch_columns_and_rows(load_sql("run_failures"), [run_id])
    failed_count = 0
    for name, fallback, dataset_count in rows:
        if fallback is None:
            failed_count += dataset_count
            continue
        message = (
            f"{name} failed on {format_count(dataset_count, 'dataset')}, so the results of "
            f"{fallback} replace it there, marked in `errors.fallback`. The next run retries it"
        )
        progress.report_notice(
            Notice.warning(
                NoticeCode.FALLBACK_USED,
                message,
                classifier=name,
                fallback=fallback,
                dataset_count=dataset_count,
            )
        )
    return failed_count


def _compute_on_ray(
    plan: SweepPlan,
    stages: Iterable[WorkQueue],
    writer: StoreWriter,
    run_id: str,
    progress: Progress,
    signal_handler: SignalHandler,
    address: str | None,
    jobs: int | None,
) -> ResultCounts:
    from dmrun.runner.cluster.ray_backend.session import open_ray_session
    from dmrun.runner.cluster.scheduling.dispatcher import Dispatcher

    progress.set_stage("Starting Ray")
    computed_count = 0
    failed_count = 0
    with (
        open_ray_session(address, jobs, _count_dataset_bytes(plan)) as local_scratch_directory,
        closing(TrialLoader(plan)) as trial_loader,
    ):
        # This imports Ray, so it must follow the environment variables that the session sets.
        from dmrun.runner.cluster.ray_backend.executor import RayExecutor

        # ray.init has replaced the SIGTERM handler.
        signal_handler.install_handlers()
        executor = RayExecutor(plan, local_scratch_directory, trial_loader)
        for work_queue in stages:
            trial_loader.load_stage(work_queue, writer.store_paths.list_current_files()["parts"])
            progress.start(work_queue.total_result_count, work_queue.total_estimated_seconds)
            with AsyncResultWriter(writer) as result_writer:
                dispatcher = Dispatcher(
                    plan,
                    work_queue,
                    executor,
                    result_writer,
                    run_id,
                    progress,
                    jobs,
                    has_started_workers=computed_count > 0,
                )
                dispatcher.run(signal_handler.is_stop_requested)
            computed_count += dispatcher.computed_result_count
            failed_count += dispatcher.failed_result_count
            if signal_handler.is_stop_requested():
                break
    return ResultCounts(computed_count, failed_count)


def _count_dataset_bytes(plan: SweepPlan) -> int:
    """Return the total size of the distinct datasets that `plan` has loaded from files."""
    sources = (dataset_config.source.data for dataset_config in plan.dataset_configs)
    datasets_by_id = {id(source): source for source in sources if isinstance(source, Dataset)}
    return sum(dataset.values.nbytes for dataset in datasets_by_id.values())
