"""Delivery of completed futures to the driver's thread, so that the scheduler needs no locks."""

import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from dmrun.runner.cluster.scheduling.executor import Executor

CompletionHandler = Callable[[Future], None]


class _Completion(NamedTuple):
    future: Future
    handler: CompletionHandler
    request_time: float


class CompletionQueue:
    """Calls a handler for each completed future, in the thread that calls `process_completions`.

    Parameters
    ----------
    executor : Executor
        The back end that created the futures.

    Attributes
    ----------
    processed_until_time : float
        The latest request time of a processed future, or the last time that the queue was empty.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._completions: queue.SimpleQueue[_Completion] = queue.SimpleQueue()
        self.processed_until_time = -math.inf

    def register_handler(self, future: Future, handler: CompletionHandler) -> None:
        """Schedule ``handler(future)`` for after `future` has completed."""
        completion = _Completion(future, handler, time.monotonic())
        future.add_done_callback(lambda _: self._completions.put(completion))

    def process_completions(self, timeout_seconds: float) -> None:
        """Handle the completed futures, or wait up to `timeout_seconds` for one."""
        for _ in range(max(self._completions.qsize(), 1)):
            try:
                future, handler, request_time = self._completions.get(timeout=timeout_seconds)
            except queue.Empty:
                self.processed_until_time = time.monotonic()
                return
            self.processed_until_time = max(self.processed_until_time, request_time)
            self._executor.release_result(future)
            handler(future)
