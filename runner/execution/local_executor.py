"""Execution of jobs on this machine without Ray, which takes seconds to start."""

import logging
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dmrun.learning.numerics.threads import use_thread_budget
from dmrun.runner.execution.jit_warmup import precompile_in_background
from dmrun.runner.execution.job_runner import InProcessRunner, JobRunner
from dmrun.runner.execution.job_splitting import split_job
from dmrun.runner.execution.native_threads import limit_native_threads
from dmrun.runner.execution.retry_policy import (
    FAILURES_BEFORE_ISOLATION,
    FailureCause,
    RetryAction,
    RetryState,
    decide_retry,
    format_attempts_exhausted,
)
from dmrun.runner.execution.worker_process import KilledResult, WorkerProcess
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import WorkUnit
from dmrun.runner.result import Result, build_failure_result
from dmrun.utils.progress import Progress
from dmrun.utils.system_resources import get_core_count, get_thread_count

logger = logging.getLogger(__name__)

# The three thresholds are estimated durations. A shorter job mostly runs Python code, which holds
# the GIL.
MIN_THREADED_JOB_SECONDS = 0.1
# Shorter GIL-bound work finishes before a child process would have started.
MAX_SEQUENTIAL_SECONDS = 2.5
# Ctrl-C waits for the current unit of each thread, so longer work runs in killable processes.
MAX_THREADED_SECONDS = 12.0

JobResult = tuple[Job, WorkUnit, Result]


@contextmanager
def configure_in_process_execution(
    progress: Progress, warmup_units: Iterable[WorkUnit] = ()
) -> Iterator[None]:
    """Configure threads and compilation for a command that computes on all cores without jobs.

    Parameters
    ----------
    progress : Progress
        Notified when compilation starts.
    warmup_units : iterable of WorkUnit, default=()
        If compilation starts, the other cores compile the kernels of these units.
    """
    thread_count = get_thread_count()
    with (
        limit_native_threads(),
        use_thread_budget(thread_count),
        precompile_in_background(warmup_units, thread_count - 1, progress.report_compilation),
    ):
        yield


def run_jobs_locally(
    jobs: list[Job], progress: Progress, worker_count: int | None = None
) -> Iterator[JobResult]:
    """Compute jobs sequentially, in threads or in processes, depending on their estimated duration.

    Parameters
    ----------
    jobs : list of Job
        The jobs to compute.
    progress : Progress
        Advanced for each result.
    worker_count : int, optional
        The number of cores to use; by default, all.

    Yields
    ------
    tuple of (Job, WorkUnit, Result)
        One for each unit, in order of completion. The job may be a copy with fewer units.
    """
    worker_count = worker_count or get_core_count()
    result_count = sum(len(job.units) for job in jobs)
    progress.start(result_count, sum(job.estimated_seconds for job in jobs))
    # A plugin that exists only as an object in memory must run in the calling thread.
    transferable_jobs = _filter_units(jobs, has_in_memory_plugin=False)
    in_memory_jobs = _filter_units(jobs, has_in_memory_plugin=True)
    for job_results in (
        _run_transferable_jobs(transferable_jobs, worker_count, progress),
        _run_sequentially(in_memory_jobs, InProcessRunner()),
    ):
        for job, unit, result in job_results:
            progress.advance(1, job.estimate_unit_seconds(unit))
            yield job, unit, result


def run_jobs_in_processes(
    jobs: list[Job], worker_count: int, progress: Progress
) -> Iterator[JobResult]:
    """Compute jobs in child processes, and then retry each killed unit in isolation.

    Parameters
    ----------
    jobs : list of Job
        The jobs to compute.
    worker_count : int
        The maximum number of child processes.
    progress : Progress
        Notified when compilation starts.

    Yields
    ------
    tuple of (Job, WorkUnit, Result)
        One for each unit, in order of completion.
    """
    process_count = min(worker_count, len(jobs))
    workers = [WorkerProcess(progress.report_compilation) for _ in range(process_count)]
    killed_units = []
    try:
        for job, unit, result in _run_concurrently(jobs, workers):
            if isinstance(result, KilledResult):
                killed_units.append((job, unit))
            else:
                yield job, unit, result
        if killed_units:
            # Release the memory of the idle processes.
            for worker in workers:
                worker.kill()
        for job, unit in killed_units:
            yield job, unit, _retry_in_isolation(job, unit, workers[0])
    finally:
        for worker in workers:
            worker.close()


def _retry_in_isolation(job: Job, unit: WorkUnit, runner: JobRunner) -> Result:
    single_unit_job = replace(job, units=(unit,), thread_count=1)
    retry_state = RetryState(failure_count=FAILURES_BEFORE_ISOLATION)
    action = RetryAction.RETRY
    while action is RetryAction.RETRY:
        logger.info("retrying the killed unit %s in isolation: %s", unit.name, retry_state)
        result = next(runner.run_job(single_unit_job))
        if not isinstance(result, KilledResult):
            return result
        action, retry_state = decide_retry(retry_state, result_count=1)
    return build_failure_result(format_attempts_exhausted(FailureCause.PROCESS_KILLED.value))


def _filter_units(jobs: list[Job], *, has_in_memory_plugin: bool) -> list[Job]:
    """Restrict `jobs` to the units with this `has_in_memory_plugin`, and drop the empty jobs."""
    filtered_jobs = []
    for job in jobs:
        units = [unit for unit in job.units if unit.has_in_memory_plugin == has_in_memory_plugin]
        if units:
            filtered_jobs.append(replace(job, units=tuple(units)))
    return filtered_jobs


def _run_transferable_jobs(
    jobs: list[Job], worker_count: int, progress: Progress
) -> Iterator[JobResult]:
    total_seconds = sum(job.estimated_seconds for job in jobs)
    units = [unit for job in jobs for unit in job.units]
    is_thread_safe = not any(unit.is_thread_unsafe for unit in units)
    can_use_threads = is_thread_safe and total_seconds > MIN_THREADED_JOB_SECONDS * len(jobs)
    max_in_process_seconds = MAX_THREADED_SECONDS if can_use_threads else MAX_SEQUENTIAL_SECONDS
    subjobs = _build_subjobs(jobs, total_seconds, worker_count)

    if total_seconds > max_in_process_seconds or any(unit.time_limit for unit in units):
        yield from run_jobs_in_processes(subjobs, worker_count, progress)
        return
    with (
        limit_native_threads(),
        precompile_in_background(units, worker_count - 1, progress.report_compilation),
    ):
        if can_use_threads and worker_count > 1:
            yield from _run_concurrently(subjobs, [InProcessRunner()] * worker_count)
        else:
            thread_count = _compute_threads_per_job(worker_count, job_count=1)
            unsplit_jobs = [replace(job, thread_count=thread_count) for job in jobs]
            yield from _run_sequentially(unsplit_jobs, InProcessRunner())


def _build_subjobs(jobs: list[Job], total_seconds: float, worker_count: int) -> list[Job]:
    subjobs = [subjob for job in jobs for subjob in split_job(job, total_seconds, worker_count)]
    if not subjobs:
        return []
    max_thread_count = _compute_threads_per_job(worker_count, len(subjobs))
    return [
        replace(subjob, thread_count=min(subjob.thread_count, max_thread_count))
        for subjob in subjobs
    ]


def _compute_threads_per_job(worker_count: int, job_count: int) -> int:
    """Return the thread limit for each of `job_count` concurrent jobs on `worker_count` cores."""
    if worker_count >= get_core_count():
        # The operating system schedules the threads, and the last job can use every core.
        thread_count = worker_count
    else:
        # The total must not exceed the limit that the user set.
        thread_count = max(1, worker_count // job_count)
    return min(thread_count, get_thread_count())


def _run_sequentially(jobs: list[Job], runner: JobRunner) -> Iterator[JobResult]:
    for job in jobs:
        with limit_native_threads():
            for unit, result in zip(job.units, runner.run_job(job)):
                yield job, unit, result


def _run_concurrently(jobs: list[Job], runners: Sequence[JobRunner]) -> Iterator[JobResult]:
    """Compute `jobs` with one thread for each of the `runners`."""
    # The shortest job goes first, for an early result. The others go longest first, so that the
    # runners finish at about the same time.
    shortest_job, *longer_jobs = sorted(jobs, key=lambda job: job.estimated_seconds)
    pending_jobs = iter([shortest_job, *reversed(longer_jobs)])
    result_queue: queue.SimpleQueue[JobResult | Exception] = queue.SimpleQueue()
    stop_event = threading.Event()

    def consume_jobs(runner: JobRunner) -> None:
        try:
            for job in pending_jobs:
                for result, unit in zip(runner.run_job(job), job.units):
                    result_queue.put((job, unit, result))
                    if stop_event.is_set():
                        return
        except Exception as error:
            result_queue.put(error)

    try:
        for runner in runners:
            # BLAS frees its memory at exit, so the interpreter must wait for computing threads.
            is_daemon = not runner.is_in_process
            threading.Thread(target=consume_jobs, args=(runner,), daemon=is_daemon).start()
        for _ in range(sum(len(job.units) for job in jobs)):
            job_result = result_queue.get()
            if isinstance(job_result, Exception):
                raise job_result
            yield job_result
    finally:
        stop_event.set()
