"""A limit of one BLAS and OpenMP thread, which several Python threads can hold at once."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import LibController, ThreadpoolController

# A library, and the thread count to restore.
_SavedLimit = tuple[LibController, int]


class _NativeThreadLimiter:
    """Sets and restores the thread counts of native libraries.

    The count of some libraries, such as OpenBLAS, is shared by the process, so only the last
    holder may restore it. That of others, such as OpenMP, belongs to the thread that set it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._process_limits: list[_SavedLimit] = []
        self._is_process_wide_by_path: dict[str, bool] = {}

    def acquire_limit(self, libraries: list[LibController]) -> list[_SavedLimit]:
        """Limit `libraries` to one thread, and return the limits of the calling thread."""
        thread_limits: list[_SavedLimit] = []
        with self._lock:
            self._holder_count += 1
            for library in libraries:
                thread_count = library.num_threads
                if thread_count != 1:
                    is_process_wide = self._is_process_wide(library)
                    limits = self._process_limits if is_process_wide else thread_limits
                    limits.append((library, thread_count))
                    _set_thread_count(library, 1)
        return thread_limits

    def release_limit(self, thread_limits: list[_SavedLimit]) -> None:
        """Restore `thread_limits`, and those of the process if no other holder remains."""
        with self._lock:
            self._holder_count -= 1
            limits = list(thread_limits)
            if not self._holder_count:
                limits += reversed(self._process_limits)
                self._process_limits.clear()
            for library, thread_count in limits:
                _set_thread_count(library, thread_count)

    def _is_process_wide(self, library: LibController) -> bool:
        """Return whether another thread can limit `library`, whose thread count is not 1."""
        if library.filepath not in self._is_process_wide_by_path:
            other_thread = threading.Thread(target=_set_thread_count, args=(library, 1))
            other_thread.start()
            other_thread.join()
            self._is_process_wide_by_path[library.filepath] = library.num_threads == 1
        return self._is_process_wide_by_path[library.filepath]


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # In recent versions of threadpoolctl, the first thread that limits OpenBLAS controls it, and
    # the calls of other threads are ignored.
    clear_control = getattr(library, "clear_controlling_thread", lambda force: None)
    clear_control(force=True)
    library.set_num_threads(thread_count)
    clear_control(force=True)


_limiter = _NativeThreadLimiter()


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, so that the summation order equals that of a worker."""
    # This loads the BLAS library that compiled kernels call.
    import scipy.linalg  # noqa: F401

    controller = _get_threadpool_controller(len(sys.modules))
    thread_limits = _limiter.acquire_limit(controller.lib_controllers)
    try:
        yield
    finally:
        _limiter.release_limit(thread_limits)


@functools.lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Cache the slow search for thread pools until an import changes `module_count`."""
    return ThreadpoolController()
