"""A nestable parallel map on threads, for kernels that release the GIL.

Threads are started only inside `use_thread_budget`. A task gives the same result in any thread, so
the thread count does not change any value.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class _ThreadBudget:
    """The number of threads that may still start. It can become negative, so no caller blocks."""

    def __init__(self, available_count: int) -> None:
        self._available_count = available_count
        self._lock = threading.Lock()

    def try_acquire(self) -> bool:
        with self._lock:
            if self._available_count <= 0:
                return False
            self._available_count -= 1
            return True

    def force_acquire(self) -> None:
        with self._lock:
            self._available_count -= 1

    def release_slot(self) -> None:
        with self._lock:
            self._available_count += 1


class _TaskCancelled(BaseException):
    """Stops a task after another task of an enclosing `map_parallel` call has raised."""


_thread_budget = ContextVar[_ThreadBudget | None]("thread_budget", default=None)
# The exception list of each `map_parallel` call that encloses the running code.
_enclosing_exceptions = ContextVar[tuple[list[BaseException], ...]](
    "enclosing_exceptions", default=()
)


@contextmanager
def use_thread_budget(thread_count: int) -> Iterator[None]:
    """Limit all `map_parallel` calls in this context to about `thread_count` active threads.

    The limit includes the calling thread, and nested calls share it.
    """
    token = _thread_budget.set(_ThreadBudget(thread_count - 1))
    try:
        yield
    finally:
        _thread_budget.reset(token)


def raise_if_cancelled() -> None:
    """Stop the current task if an enclosing `map_parallel` call has failed or was interrupted.

    Long tasks must call this periodically, because only the main thread receives Ctrl-C.
    """
    if any(_enclosing_exceptions.get()):
        raise _TaskCancelled


def map_parallel(function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
    """Apply a function to items, in the calling thread and any threads that the budget allows.

    Parameters
    ----------
    function : callable
        The task. The first exception that it raises cancels the other tasks and is re-raised.
    items : iterable
        The argument of each task.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    parallel_map = _ParallelMap(function, items)
    parallel_map.process_items()
    parallel_map.join_workers()
    if parallel_map.exceptions:
        raise parallel_map.exceptions[0]
    return [parallel_map.results[index] for index in range(len(parallel_map.results))]


class _ParallelMap(Generic[ItemT, ResultT]):
    """The state of one `map_parallel` call.

    This is a class because mutually recursive closures would form a reference cycle, which would
    keep large arrays alive until the next garbage collection.
    """

    def __init__(self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> None:
        self.results: dict[int, ResultT] = {}
        self.exceptions: list[BaseException] = []
        self._function = function
        self._pending_items = deque(enumerate(items))
        self._budget = _thread_budget.get() or _ThreadBudget(0)
        self._workers: list[threading.Thread] = []

    def process_items(self) -> None:
        """Process pending items, and start a worker before each one if the budget allows."""
        token = _enclosing_exceptions.set((*_enclosing_exceptions.get(), self.exceptions))
        try:
            while indexed_item := self._pop_item():
                raise_if_cancelled()
                if self._pending_items and self._budget.try_acquire():
                    self._start_worker()
                index, item = indexed_item
                self.results[index] = self._function(item)
        except BaseException as error:
            self.exceptions.append(error)
        _enclosing_exceptions.reset(token)

    def join_workers(self) -> None:
        """Wait for the workers, and release this thread's slot to their nested calls meanwhile."""
        if not self._workers:
            return
        self._budget.release_slot()
        try:
            for worker in self._workers:
                worker.join()
        except BaseException as error:
            self.exceptions.append(error)
            raise
        self._budget.force_acquire()

    def _start_worker(self) -> None:
        worker = threading.Thread(target=copy_context().run, args=(self._run_worker,))
        worker.start()
        self._workers.append(worker)

    def _run_worker(self) -> None:
        self.process_items()
        self._budget.release_slot()

    def _pop_item(self) -> tuple[int, ItemT] | None:
        try:
            return self._pending_items.popleft()
        except IndexError:
            return None
