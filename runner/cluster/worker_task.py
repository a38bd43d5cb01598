"""The task that computes a batch on a cluster worker, with its argument and result types."""

import functools
import os
import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from dmrun.datasets.dataset import Dataset
from dmrun.runner.cluster.memory import AvailableMemory, get_available_memory, monitor_memory
from dmrun.runner.execution.shared_memory import MemoryMappedPayload
from dmrun.runner.execution.worker_process import (
    THREAD_COUNT_VARIABLES,
    KilledResult,
    WorkerProcess,
)
from dmrun.runner.jobs.execution_options import DEFAULT_REQUEST, ResourceRequest
from dmrun.runner.jobs.generator_spec import GeneratorSpec
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.repeat_ids import RepeatIds
from dmrun.runner.jobs.transform_pipeline import TransformPipeline
from dmrun.runner.jobs.work_units import WorkUnit
from dmrun.runner.result import Result, StoredTrial
from dmrun.runner.store.columns import DETAIL_TABLE_COLUMNS
from dmrun.runner.store.schemas import RESULT_SCHEMA, build_detail_column, serialize_results
from dmrun.utils.system_resources import VISIBLE_GPUS_VARIABLE
from dmrun.utils.timestamps import get_utc_now

# A task returns early once its detail tables exceed this size.
MAX_TASK_RESULT_BYTES = 16 * 2**20
# A smaller dataset is sent to the child process through its pipe.
MEMORY_MAP_THRESHOLD_BYTES = 4 * 2**20
# This limits joblib.cpu_count, and so the meaning of n_jobs=-1.
JOBLIB_CPU_COUNT_VARIABLE = "LOKY_MAX_CPU_COUNT"


class DatasetReference(NamedTuple):
    """A loaded dataset, which Ray transfers separately, through its object store.

    Attributes
    ----------
    argument_index : int
        The index into the `datasets` of `run_batch`.
    key : str
        A name for the driver's object that is unique across sweeps. A fingerprint is no substitute,
        because datasets with equal fingerprints can have different arrays and memory orders.
    """

    argument_index: int
    key: str


class ChunkPayload(NamedTuple):
    """A `WorkChunk` in the form that is sent to a worker.

    Attributes
    ----------
    repeat_ids : RepeatIds
        Derives the dataset id and the seed of each repeat.
    source : GeneratorSpec or DatasetReference
        The generator or the loaded dataset.
    transforms : TransformPipeline or None
        The transforms to apply to each repeat.
    repeat_indices : sequence of int
        The repeats to compute.
    pickled_units : bytes
        The pickled tuple of units to compute on each repeat.
    stored_trials : sequence of mapping
        `Job.stored_trials` for each repeat, or empty if no unit is assembled from trials.
    """

    repeat_ids: RepeatIds
    source: GeneratorSpec | DatasetReference
    transforms: TransformPipeline | None
    repeat_indices: Sequence[int]
    pickled_units: bytes
    stored_trials: Sequence[Mapping[str, StoredTrial]] = ()


class TaskOptions(NamedTuple):
    """The options of one task.

    Attributes
    ----------
    run_id : str
        The run that the results belong to.
    time_budget_seconds : float
        After this time the task returns its results so far. This bounds the work that a failure
        discards, and lets the driver redistribute the remainder.
    memory_bytes : float
        The memory that is requested for the task.
    scratch_directory : Path
        The scratch directory of the task's node.
    request : ResourceRequest
        The resources of the task.
    """

    run_id: str
    time_budget_seconds: float
    memory_bytes: float
    scratch_directory: Path
    request: ResourceRequest = DEFAULT_REQUEST


class TaskResult(NamedTuple):
    """The results of a prefix of a batch.

    Attributes
    ----------
    serialized_results : bytes
        The rows for the store.
    result_seconds : ndarray of shape (result_count,)
        The duration of each result.
    failed_result_count : int
        The number of results that are failures.
    was_killed : bool
        Whether the child process was killed during the next unit, as when memory runs out.
    available_memory : AvailableMemory
        The node's memory when the task finished.
    """

    serialized_results: bytes
    result_seconds: np.ndarray
    failed_result_count: int
    was_killed: bool
    available_memory: AvailableMemory


class ResultRecord(NamedTuple):
    """The `result` of `unit` on the dataset `dataset_id`, and the `class_names` of a file."""

    dataset_id: str
    unit: WorkUnit
    result: Result
    class_names: Sequence[str] | None

    def to_row(self) -> dict[str, object]:
        """Return the result's columns with its key."""
        row = self.result.to_row()
        row["trial_output"] = self.result.trial_output
        row["dataset_id"] = self.dataset_id
        row["unit_id"] = self.unit.get_stored_id(self.class_names)
        if self.unit.uses_class_names:
            # The views show the result only for a dataset that has these classes.
            row["classes"] = self.class_names
        return row


def build_result_table(run_id: str, records: list[ResultRecord]) -> pa.Table:
    """Build a table of `RESULT_SCHEMA`, with one row for each of the `records` of `run_id`."""
    run_columns = {"run_id": run_id, "finished": get_utc_now()}
    rows = [record.to_row() | run_columns for record in records]
    table = pa.Table.from_pylist(rows, RESULT_SCHEMA)
    for name in DETAIL_TABLE_COLUMNS:
        detail_tables = [(record.result.detail_tables or {}).get(name) for record in records]
        column = build_detail_column(detail_tables, name)
        table = table.set_column(RESULT_SCHEMA.names.index(name), RESULT_SCHEMA.field(name), column)
    return table


def run_batch(options: TaskOptions, payloads: list[ChunkPayload], *datasets: Dataset) -> TaskResult:
    """Compute a batch in this worker's child process.

    Parameters
    ----------
    options : TaskOptions
        The time budget and the resources.
    payloads : list of ChunkPayload
        The chunks of the batch.
    *datasets : Dataset
        The datasets that `payloads` refer to by index.

    Returns
    -------
    TaskResult
        The results up to the end of the batch, the time budget, `MAX_TASK_RESULT_BYTES` or the
        first killed unit, whichever comes first.
    """
    records = []
    was_killed = False
    worker = _get_worker_process()
    worker.set_environment(_build_task_environment(options.request))
    with monitor_memory(worker, options.memory_bytes):
        for record in _compute_records(options, payloads, datasets):
            if isinstance(record.result, KilledResult):
                was_killed = True
                break
            records.append(record)
    if options.request.gpu_count:
        # CUDA frees a process's memory only when it exits, and the GPU's next task may need it.
        worker.kill()
    return TaskResult(
        serialized_results=serialize_results(build_result_table(options.run_id, records)),
        result_seconds=np.array([record.result.task_seconds for record in records], np.float32),
        failed_result_count=sum(record.result.failure is not None for record in records),
        was_killed=was_killed,
        available_memory=get_available_memory(),
    )


@functools.cache
def _get_worker_process() -> WorkerProcess:
    return WorkerProcess()


def _build_task_environment(request: ResourceRequest) -> dict[str, str]:
    """Return the variables that confine a child process to the threads and GPUs of `request`."""
    thread_variables = (*THREAD_COUNT_VARIABLES, JOBLIB_CPU_COUNT_VARIABLE)
    variables = dict.fromkeys(thread_variables, str(request.native_thread_count))
    # Ray sets this to the GPUs of a task that has some, and otherwise leaves the node's value.
    assigned_gpus = os.environ.get(VISIBLE_GPUS_VARIABLE, "") if request.gpu_count else ""
    return variables | {VISIBLE_GPUS_VARIABLE: assigned_gpus}


def _compute_records(
    options: TaskOptions, payloads: list[ChunkPayload], datasets: Sequence[Dataset]
) -> Iterator[ResultRecord]:
    deadline = time.monotonic() + options.time_budget_seconds
    detail_bytes = 0
    for payload in payloads:
        source: GeneratorSpec | Dataset
        if isinstance(payload.source, DatasetReference):
            dataset = datasets[payload.source.argument_index]
            source = _share_if_large(dataset, options.scratch_directory / payload.source.key)
            class_names = dataset.all_classes
        else:
            source = payload.source
            class_names = None
        units = pickle.loads(payload.pickled_units)
        for position, repeat_index in enumerate(payload.repeat_indices):
            dataset_id = payload.repeat_ids.compute_dataset_id(repeat_index)
            seed = payload.repeat_ids.compute_seed(repeat_index)
            job = Job(
                dataset_id,
                source,
                seed,
                units,
                thread_count=options.request.core_count,
                transforms=payload.transforms,
                include_trials=True,
                stored_trials=payload.stored_trials[position] if payload.stored_trials else {},
            )
            for partial_job in _split_trial_job(job):
                results = _get_worker_process().run_job(partial_job)
                for result, unit in zip(results, partial_job.units):
                    yield ResultRecord(dataset_id, unit, result, class_names)
                    detail_bytes += result.detail_table_bytes
                if time.monotonic() > deadline or detail_bytes > MAX_TASK_RESULT_BYTES:
                    return


def _split_trial_job(job: Job) -> Iterator[Job]:
    """Yield `job`, or jobs with 1, 2, 4... of its trials, after each of which a task can return.

    Trials can be far slower than their estimate, and each job repeats the preprocessing.
    """
    if not (job.units and job.units[0].kind == "trial"):
        yield job
        return
    start = 0
    while start < len(job.units):
        stop = 2 * start + 1
        yield replace(job, units=job.units[start:stop])
        start = stop


def _share_if_large(dataset: Dataset, path: Path) -> Dataset:
    if dataset.values.nbytes <= MEMORY_MAP_THRESHOLD_BYTES:
        return dataset
    # The child process unpickles the wrapper as a Dataset.
    return cast(Dataset, MemoryMappedPayload(dataset, path))
