"""Background threads that write results, so that the driver can keep dispatching tasks."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

import pyarrow as pa

from dmrun.runner.store.schemas import deserialize_results
from dmrun.runner.store.writer import StoreWriter
from dmrun.utils.system_resources import get_core_count

FLUSH_INTERVAL_SECONDS = 2.0
# The driver blocks when the queue exceeds MAX_QUEUED_BYTES plus MAX_QUEUED_BYTES_PER_CORE for each
# core of the cluster. That holds about one result per task, since tasks tend to finish together.
MAX_QUEUED_BYTES = 64 * 2**20
MAX_QUEUED_BYTES_PER_CORE = 2**18
BATCH_BYTES = 4 * 2**20
MAX_THREAD_COUNT = 4


class AsyncResultWriter:
    """A context manager that writes queued results to a store.

    Each result is on disk within `FLUSH_INTERVAL_SECONDS`, and all are when the context exits.

    Parameters
    ----------
    store_writer : StoreWriter
        The open store.
    """

    def __init__(self, store_writer: StoreWriter) -> None:
        self._store_writer = store_writer
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        self._is_closed = False
        self._condition = threading.Condition()
        self._error: Exception | None = None
        # One core is reserved for the driver.
        thread_count = min(get_core_count() - 1, MAX_THREAD_COUNT)
        # The first thread writes any queued result; each further one needs a longer queue.
        byte_thresholds = [1, *(2 * BATCH_BYTES * index for index in range(1, thread_count))]
        self.threads = [
            threading.Thread(target=self._run_write_loop, args=(threshold,), daemon=True)
            for threshold in byte_thresholds
        ]

    def __enter__(self) -> Self:
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for thread in self.threads:
            thread.join()
        self.raise_if_failed()

    def enqueue_results(self, serialized_results: bytes, cluster_core_count: int = 0) -> None:
        """Queue an output of `serialize_results`, blocking while the queue is full."""
        max_bytes = MAX_QUEUED_BYTES + MAX_QUEUED_BYTES_PER_CORE * cluster_core_count
        with self._condition:
            self._condition.wait_for(lambda: self._error or self._queued_bytes < max_bytes)
            self._queue.append(serialized_results)
            self._queued_bytes += len(serialized_results)
            if len(self._queue) == 1 or self._queued_bytes >= BATCH_BYTES:
                self._condition.notify_all()

    def raise_if_failed(self) -> None:
        """Raise the exception that stopped a writer thread, if there is one."""
        if self._error:
            raise self._error

    def _run_write_loop(self, min_bytes: int) -> None:
        try:
            while self._wait_for_queued_bytes(min_bytes):
                batches = self._iterate_batches(time.monotonic() + FLUSH_INTERVAL_SECONDS)
                first_batch = next(batches, None)
                if first_batch is not None:  # Another thread may have emptied the queue.
                    self._store_writer.write_part(itertools.chain([first_batch], batches))
        except Exception as error:
            with self._condition:
                self._error = error
                self._condition.notify_all()

    def _wait_for_queued_bytes(self, min_bytes: int) -> bool:
        """Block until `min_bytes` are queued. Return False if the writer closes with fewer."""
        with self._condition:
            self._condition.wait_for(lambda: self._queued_bytes >= min_bytes or self._is_closed)
            return self._queued_bytes >= min_bytes

    def _iterate_batches(self, deadline: float) -> Iterator[pa.Table]:
        """Yield the results of one part file, until `deadline`.

        They are decoded in batches, because each call to Arrow must reacquire the GIL.
        """
        while batch := self._dequeue_batch(deadline):
            yield deserialize_results(batch)
            if time.monotonic() >= deadline:
                return

    def _dequeue_batch(self, deadline: float) -> list[bytes]:
        batch = []
        batch_bytes = 0
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_closed or self._queued_bytes >= BATCH_BYTES,
                timeout=deadline - time.monotonic(),
            )
            while self._queue and batch_bytes < BATCH_BYTES:
                batch.append(self._queue.popleft())
                batch_bytes += len(batch[-1])
            self._queued_bytes -= batch_bytes
            self._condition.notify_all()
        return batch
