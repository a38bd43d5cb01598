"""Measurement of time and memory that does not depend on which classifier fills a shared cache."""

import os
import resource
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, Self, TypeVar

from dmrun.learning.numerics.clock import get_clock_seconds

ValueT = TypeVar("ValueT")

_STATUS_PATH = "/proc/self/status"
_MAX_STATUS_BYTES = 4096
_CLEAR_REFS_PATH = "/proc/self/clear_refs"
_RESET_PEAK_COMMAND = b"5"
_BYTES_PER_KIBIBYTE = 1024


class CostMeter:
    """A context manager that measures a computation, including the cached results that it reuses.

    Meters can be nested. Each is counted once in an enclosing meter, however often it is reused.

    Parameters
    ----------
    tracks_memory : bool, default=False
        Whether to measure the peak memory. This resets the peak of the whole process.
    seconds : float, default=0
        The duration of work that was done in another process.
    peak_memory_bytes : int, default=0
        The peak memory of that work.
    """

    def __init__(
        self, *, tracks_memory: bool = False, seconds: float = 0.0, peak_memory_bytes: int = 0
    ) -> None:
        self._tracks_memory = tracks_memory
        # These exclude `_dependencies`, which holds the nested and reused meters at every depth.
        self._own_seconds = seconds
        self._own_peak_bytes = peak_memory_bytes
        self._dependencies: set[CostMeter] = set()

    @property
    def seconds(self) -> float:
        """The elapsed time without compilation, plus the time that the reused results took."""
        return self._own_seconds + sum(meter._own_seconds for meter in self._dependencies)

    @property
    def peak_memory_bytes(self) -> int | None:
        """The maximum resident memory here or in a reused result, or None if it was not tracked."""
        return max(meter._own_peak_bytes for meter in (self, *self._dependencies)) or None

    def __enter__(self) -> Self:
        enclosing_meters = _enclosing_meters.get()
        if self._tracks_memory:
            if enclosing_meters:
                enclosing_meters[-1]._record_peak_memory()
            _reset_peak_memory()
        _enclosing_meters.set((*enclosing_meters, self))
        self._start_time = get_clock_seconds()
        return self

    def __exit__(self, *exception_info: object) -> None:
        elapsed_seconds = get_clock_seconds() - self._start_time
        self._own_seconds += elapsed_seconds
        if self._tracks_memory:
            self._record_peak_memory()
        _enclosing_meters.set(_enclosing_meters.get()[:-1])
        _subtract_seconds(elapsed_seconds)
        self.charge_current_meter()

    def charge_current_meter(self) -> None:
        """Add this cost to the innermost running meter, if there is one."""
        for meter in _enclosing_meters.get()[-1:]:
            meter._dependencies.add(self)
            meter._dependencies |= self._dependencies

    def _record_peak_memory(self) -> None:
        self._own_peak_bytes = max(self._own_peak_bytes, _read_peak_memory())


_enclosing_meters = ContextVar[tuple[CostMeter, ...]]("enclosing_meters", default=())


class CacheEntry(NamedTuple, Generic[ValueT]):
    """A cached `value`, and the `meter` of its computation."""

    value: ValueT
    meter: CostMeter


def get_or_compute(cache: dict[Any, Any], key: Hashable, compute: Callable[[], ValueT]) -> ValueT:
    """Return ``compute()``, cached under `key`. The current meter is charged on a hit too."""
    entry: CacheEntry[ValueT] | None = cache.get(key)
    if entry is None:
        with CostMeter() as meter:
            entry = CacheEntry(compute(), meter)
        cache[key] = entry
    entry.meter.charge_current_meter()
    return entry.value


def is_memory_tracked() -> bool:
    """Return whether a running meter tracks the peak memory."""
    return any(meter._tracks_memory for meter in _enclosing_meters.get())


@contextmanager
def exclude_from_cost() -> Iterator[None]:
    """Exclude the time in this context from the running meters."""
    start_time = get_clock_seconds()
    try:
        yield
    finally:
        _subtract_seconds(get_clock_seconds() - start_time)


def _subtract_seconds(seconds: float) -> None:
    for meter in _enclosing_meters.get()[-1:]:
        meter._own_seconds -= seconds


def _reset_peak_memory() -> None:
    """Reset the process's peak resident memory to the current value, which only Linux allows."""
    with suppress(OSError):
        descriptor = os.open(_CLEAR_REFS_PATH, os.O_WRONLY)
        try:
            os.write(descriptor, _RESET_PEAK_COMMAND)
        finally:
            os.close(descriptor)


def _read_peak_memory() -> int:
    """Return the process's peak resident memory in bytes, since its start or the last reset."""
    with suppress(OSError, IndexError), open(_STATUS_PATH, "rb", buffering=0) as status_file:  # noqa: PTH123
        fields = status_file.read(_MAX_STATUS_BYTES).partition(b"VmHWM:")[2].split(maxsplit=1)
        return int(fields[0]) * _BYTES_PER_KIBIBYTE
    max_resident_size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_resident_size * (1 if sys.platform == "darwin" else _BYTES_PER_KIBIBYTE)
