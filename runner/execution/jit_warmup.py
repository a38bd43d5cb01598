"""Detection and parallelization of numba's compilation, which takes seconds on first use."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from numba.core import event

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.classifiers.blend import FALLBACK_MEMBERS
from dmrun.learning.numerics.clock import CompileListener
from dmrun.learning.numerics.kernel_cache import COMPILE_EVENT
from dmrun.runner.execution.worker_process import WorkerProcess
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit, WorkUnit

MAX_WARMUP_PROCESSES = 3
WARMUP_ROW_COUNT = 90
WARMUP_FEATURE_COUNT = 3
WARMUP_CLASS_COUNT = 3
# These units are not precompiled: importing scikit-learn in a new process takes much longer than
# compiling their one small kernel.
SKLEARN_TREE_UNIT_NAMES = ("tree", "landmark_stump", "landmark_tree", "landmark_forest")


def install_compile_listener(
    on_start: Callable[[], None], on_finish: Callable[[], None] = lambda: None
) -> AbstractContextManager:
    """Return a context in which numba calls `on_start` and `on_finish` around each compilation."""
    return event.install_listener(COMPILE_EVENT, CompileListener(on_start, on_finish))


def build_warmup_units(*classifier_names: str) -> list[WorkUnit]:
    """Build the units that `precompile_in_background` needs for some classifiers.

    Parameters
    ----------
    *classifier_names : str
        The classifiers. Names that are not built in are ignored.

    Returns
    -------
    list of WorkUnit
        One unit for each classifier. A blend is replaced by its members, except the fallbacks.
    """
    unit_names = []
    for classifier_name in classifier_names:
        if classifier_name not in CLASSIFIERS:
            continue
        classifier = CLASSIFIERS[classifier_name]
        member_names = [name for name in classifier.member_names if name not in FALLBACK_MEMBERS]
        unit_names += member_names or [classifier.name]
    return [ClassifierUnit(name) for name in unit_names]


@contextmanager
def precompile_in_background(
    units: Iterable[WorkUnit], max_process_count: int, on_compile: Callable[[], None]
) -> Iterator[None]:
    """Fill the on-disk kernel cache from child processes, once this process starts to compile.

    A process compiles one kernel at a time. Each child process runs `units` on a small dataset, in
    reverse order and from a different offset.

    Parameters
    ----------
    units : iterable of WorkUnit
        The units that this process will compute, in order.
    max_process_count : int
        The number of cores that are free for child processes.
    on_compile : callable
        Called without arguments whenever this process starts to compile.
    """
    units_by_name = {
        unit.name: unit
        for unit in units
        if not unit.plugin and unit.name not in SKLEARN_TREE_UNIT_NAMES
    }
    reversed_units = tuple(reversed(units_by_name.values()))
    process_count = min(max_process_count, MAX_WARMUP_PROCESSES, len(reversed_units) - 1)
    workers: list[WorkerProcess] = []

    def start_workers() -> None:
        on_compile()
        for worker_index in range(len(workers), process_count):
            worker = WorkerProcess()
            workers.append(worker)
            offset = worker_index * len(reversed_units) // process_count
            thread_args = (worker, reversed_units[offset:])
            threading.Thread(target=_run_warmup_job, args=thread_args, daemon=True).start()

    try:
        with install_compile_listener(start_workers):
            yield
    finally:
        for worker in workers:
            worker.close()


def _run_warmup_job(worker: WorkerProcess, units: tuple[WorkUnit, ...]) -> None:
    X = np.random.default_rng(0).random((WARMUP_ROW_COUNT, WARMUP_FEATURE_COUNT))
    y = np.arange(WARMUP_ROW_COUNT) % WARMUP_CLASS_COUNT
    for _ in worker.run_job(Job("", Dataset.from_arrays("", X, y), 0, units)):
        pass
