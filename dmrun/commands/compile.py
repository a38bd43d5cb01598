"""``dmrun compile``: compile every kernel ahead of time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.transforms.builtin import TransformConfig
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.numerics.distances import MAX_STORED_ROWS
from dmrun.learning.numerics.kernel_cache import get_cache_directory
from dmrun.learning.options import EvaluationOptions
from dmrun.measures import MEASURES
from dmrun.runner.execution.local_executor import run_jobs_in_processes
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit, HardnessUnit, build_measure_unit
from dmrun.selection.instance_selection import select_rows
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress
from dmrun.utils.system_resources import get_core_count

SMALL_DATASET_ROW_COUNT = 120
FEATURE_COUNT = 3
CLASS_COUNT = 3
HOLDOUT_FRACTION = 0.2
SEED = 0
# More than the size of any kernel's file.
WRITE_CHECK_BYTES = 2**20


def build_compilation_jobs() -> Iterator[Job]:
    """Yield small jobs that together run every kernel of the classifiers and the measures."""
    options = EvaluationOptions()
    # With a holdout set, each classifier also runs the prediction kernels of its final model.
    small_dataset = TransformConfig(holdout=HOLDOUT_FRACTION).transform_dataset(
        _generate_random_dataset(SMALL_DATASET_ROW_COUNT), SEED
    )
    for name in CLASSIFIERS:
        yield Job(name, small_dataset, SEED, (ClassifierUnit(name, options),))
    measure_units = tuple(build_measure_unit(name, options) for name in MEASURES)
    yield Job("measures", small_dataset, SEED, measure_units)
    # Above MAX_STORED_ROWS, neighbours are computed by other kernels, without a distance matrix.
    large_dataset = _generate_random_dataset(MAX_STORED_ROWS + 1)
    yield Job("large dataset", large_dataset, SEED, (HardnessUnit(options),))


def _generate_random_dataset(row_count: int) -> Dataset:
    X = np.random.default_rng(SEED).random((row_count, FEATURE_COUNT))
    return Dataset.from_arrays("", X, np.arange(row_count) % CLASS_COUNT)


def compile_kernels(progress: Progress, worker_count: int | None = None) -> Path:
    """Compile every kernel into the kernel cache.

    Parameters
    ----------
    progress : Progress
        Advances once for each classifier and measure.
    worker_count : int, optional
        The number of worker processes; by default, the number of cores.

    Returns
    -------
    Path
        The cache directory.

    Raises
    ------
    InputError
        If no cache directory is writable, or a classifier or measure fails.
    OSError
        If the cache's disk is full.
    """
    cache_directory = get_cache_directory()
    if cache_directory is None:
        raise InputError(
            "no kernel cache directory is writable. Set NUMBA_CACHE_DIR to a writable directory."
        )
    _check_free_space(cache_directory)
    jobs = list(build_compilation_jobs())
    unit_count = sum(len(job.units) for job in jobs)
    progress.set_stage("Compiling")
    progress.start(unit_count, unit_count)
    for _, unit, result in run_jobs_in_processes(jobs, worker_count or get_core_count(), progress):
        if result.failure:
            raise InputError(f"{unit.name} cannot run on this machine: {result.failure}")
        progress.advance(1, 1)
    # No job runs the condensing kernel.
    select_rows(np.eye(4), np.arange(4) % 2, "condense")
    # A kernel that cannot be stored raises no error, but leaves the disk too full for this check.
    _check_free_space(cache_directory)
    return cache_directory


def _check_free_space(directory: Path) -> None:
    """Write a temporary file, since the free space of a file system does not reflect quotas."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(np.random.default_rng(SEED).bytes(WRITE_CHECK_BYTES))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory)) from error
