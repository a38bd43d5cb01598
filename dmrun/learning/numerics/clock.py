"""A clock for time limits and stored durations that excludes numba's one-time compilation."""

import time
from collections.abc import Callable

from numba.core import event

from dmrun.learning.numerics.kernel_cache import COMPILE_EVENT, LOAD_EVENT


class CompileListener(event.Listener):
    """A listener for the start and end of compilation that ignores nested compilations.

    Parameters
    ----------
    on_compile_start : callable
        Called without arguments when the outermost compilation starts.
    on_compile_end : callable
        Called without arguments when the outermost compilation ends.
    """

    def __init__(
        self, on_compile_start: Callable[[], None], on_compile_end: Callable[[], None]
    ) -> None:
        self.on_compile_start = on_compile_start
        self.on_compile_end = on_compile_end
        self.nesting_depth = 0

    def on_start(self, _: event.Event) -> None:
        self.nesting_depth += 1
        if self.nesting_depth == 1:
            self.on_compile_start()

    def on_end(self, _: event.Event) -> None:
        self.nesting_depth -= 1
        if self.nesting_depth == 0:
            self.on_compile_end()


class _PausableClock:
    """A monotonic clock, which other threads may read while it is paused."""

    def __init__(self) -> None:
        # The total paused time, and the start of the current pause. One tuple updates atomically.
        self._state: tuple[float, float | None] = (0.0, None)

    def pause(self) -> None:
        self._state = (self._state[0], time.perf_counter())

    def resume(self) -> None:
        self._state = (time.perf_counter() - self.get_seconds(), None)

    def get_seconds(self) -> float:
        paused_seconds, pause_time = self._state
        return (pause_time or time.perf_counter()) - paused_seconds


_CLOCK = _PausableClock()
_LISTENER = CompileListener(_CLOCK.pause, _CLOCK.resume)
event.register(COMPILE_EVENT, _LISTENER)
event.register(LOAD_EVENT, _LISTENER)


def get_clock_seconds() -> float:
    """Return `time.perf_counter` minus the seconds spent on compiling and loading kernels."""
    return _CLOCK.get_seconds()
