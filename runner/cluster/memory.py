"""Memory on a node: the amount available, a task's estimated need, and the out-of-memory kill."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dmrun.runner.execution.worker_process import WorkerProcess
from dmrun.utils.system_resources import iterate_memory_usage

# Ray kills workers when the fraction of memory in use exceeds this threshold.
RAY_MEMORY_THRESHOLD_VARIABLE = "RAY_memory_usage_threshold"
DEFAULT_RAY_MEMORY_THRESHOLD = 0.95
# An oversized child process is killed when less than this fraction of `usable_bytes` is free.
KILL_MARGIN_FRACTION = 0.04
MEMORY_POLL_INTERVAL_SECONDS = 0.05
# The approximate memory of an idle Ray worker and its child process.
WORKER_BASE_BYTES = 400 * 2**20
# The total size of the working copies of one cell.
BYTES_PER_CELL = 40
# The size of one entry of the distance matrix, which has at most MAX_DISTANCE_MATRIX_ROWS rows.
BYTES_PER_ROW_PAIR = 8
MAX_DISTANCE_MATRIX_ROWS = 6000


class AvailableMemory(NamedTuple):
    """The memory of a node. Instances are ordered by `free_bytes`.

    Attributes
    ----------
    free_bytes : float
        The bytes that can be allocated before Ray kills workers; negative above its threshold.
    usable_bytes : float
        The total bytes below Ray's threshold.
    """

    free_bytes: float
    usable_bytes: float

    @property
    def is_ample(self) -> bool:
        """Whether over half is free, so that an out-of-memory failure is attributed to the unit."""
        return self.free_bytes > self.usable_bytes / 2


def get_available_memory() -> AvailableMemory:
    """Return the memory of the machine or of a cgroup, whichever has the fewest free bytes."""
    threshold = float(os.environ.get(RAY_MEMORY_THRESHOLD_VARIABLE, DEFAULT_RAY_MEMORY_THRESHOLD))
    return min(
        AvailableMemory(threshold * total_bytes - used_bytes, threshold * total_bytes)
        for used_bytes, total_bytes in iterate_memory_usage()
    )


def estimate_task_memory(n_samples: int, n_features: int, n_classes: int) -> int:
    """Estimate the memory of a task.

    Parameters
    ----------
    n_samples, n_features, n_classes : int
        The shape of the task's dataset.

    Returns
    -------
    int
        Bytes, rounded to a power of two because Ray keeps a queue for each distinct request.
    """
    cell_count = n_samples * (n_features + n_classes)
    pair_count = min(n_samples, MAX_DISTANCE_MATRIX_ROWS) ** 2
    byte_count = WORKER_BASE_BYTES + BYTES_PER_CELL * cell_count + BYTES_PER_ROW_PAIR * pair_count
    return 2 ** round(math.log2(byte_count))


@contextmanager
def monitor_memory(worker: WorkerProcess, requested_bytes: float) -> Iterator[None]:
    """Kill a child process that exceeds its request while the node is nearly out of memory.

    Ray measures its workers but not their child processes, so it would kill other tasks instead.

    Parameters
    ----------
    worker : WorkerProcess
        The child process to monitor in this context.
    requested_bytes : float
        The memory that was requested from Ray for the task.
    """
    stop_event = threading.Event()

    def poll_memory() -> None:
        while not stop_event.wait(MEMORY_POLL_INTERVAL_SECONDS):
            if worker.get_resident_bytes() <= requested_bytes:
                continue
            memory = get_available_memory()
            if memory.free_bytes < KILL_MARGIN_FRACTION * memory.usable_bytes:
                worker.kill_out_of_memory()

    thread = threading.Thread(target=poll_memory, daemon=True)
    thread.start()
    try:
        yield
    except BaseException:
        # The process may still be running a job, whose results the next task must not receive.
        worker.kill()
        raise
    finally:
        stop_event.set()
        thread.join()
