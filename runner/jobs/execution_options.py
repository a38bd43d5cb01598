"""The options of a work unit that determine how it is run, and not its value."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dmrun.runner.jobs.work_units import WorkUnit

BYTES_PER_GB = 2**30


class ResourceRequest(NamedTuple):
    """The resources of one task. The scheduler gives priority to the greater tuple.

    Attributes
    ----------
    gpu_count : float, default=0
        A number of GPUs, or a fraction of one GPU.
    core_count : int, default=1
        The number of cores, which is also the thread budget.
    memory_bytes : int, default=0
        The memory to reserve. If 0, it is estimated from the shape of the dataset.
    native_thread_count : int, default=1
        The thread count of BLAS, OpenMP and joblib.
    """

    gpu_count: float = 0
    core_count: int = 1
    memory_bytes: int = 0
    native_thread_count: int = 1


DEFAULT_REQUEST = ResourceRequest()


@dataclass(frozen=True)
class ExecutionOptions:
    """The resources, time limit and fallbacks of a work unit.

    Attributes
    ----------
    time_limit : float or None
        The seconds on one dataset, which override the time limit of the experiment.
    request : ResourceRequest
        The resources of the unit's tasks.
    fallbacks : tuple of WorkUnit
        The units that replace a failure. Each is computed only if all earlier ones have failed.
    trials : tuple of WorkUnit
        The units from whose stored results a classifier's search is assembled.
    """

    time_limit: float | None = None
    request: ResourceRequest = DEFAULT_REQUEST
    fallbacks: tuple["WorkUnit", ...] = ()
    trials: tuple["WorkUnit", ...] = ()
