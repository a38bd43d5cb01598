"""Transfer of a large dataset to child processes through one memory-mapped file."""

import fcntl
import math
import mmap
import pickle
from collections.abc import Callable
from pathlib import Path

# Each array starts on a cache line.
ALIGNMENT_BYTES = 64
OUT_OF_BAND_PICKLE_PROTOCOL = 5


class MemoryMappedPayload:
    """A wrapper that unpickles to `value`, with its arrays mapped from a file.

    Parameters
    ----------
    value : object
        The object to transfer.
    path : Path
        The file for the arrays. It is written only once, so all payloads with the same `path` must
        have the same arrays, in the same memory order.
    """

    def __init__(self, value: object, path: Path) -> None:
        self._value = value
        self._path = path

    def __reduce__(self) -> tuple[Callable[..., object], tuple]:
        buffers: list[pickle.PickleBuffer] = []
        pickled_value = pickle.dumps(
            self._value, protocol=OUT_OF_BAND_PICKLE_PROTOCOL, buffer_callback=buffers.append
        )
        byte_ranges = _compute_byte_ranges(buffers)
        try:
            self._write_buffers_once(buffers, byte_ranges)
        except OSError:
            # If the disk is full, send each child process a copy instead.
            return _return_unchanged, (self._value,)
        return _load_mapped_value, (pickled_value, self._path, byte_ranges)

    def _write_buffers_once(
        self, buffers: list[pickle.PickleBuffer], byte_ranges: list[slice]
    ) -> None:
        # Unlike open_replacement, this skips fsync, because the file is large and temporary.
        temporary_path = self._path.with_suffix(".writing")
        with self._path.with_suffix(".lock").open("ab") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            # A file that a cleaner of temporary directories removed or truncated is written again.
            expected_bytes = byte_ranges[-1].stop if byte_ranges else 0
            if self._path.exists() and self._path.stat().st_size == expected_bytes:
                return
            try:
                with temporary_path.open("wb") as file:
                    for buffer, byte_range in zip(buffers, byte_ranges):
                        file.seek(byte_range.start)
                        file.write(buffer.raw())
                    file.truncate(expected_bytes)
                temporary_path.replace(self._path)
            finally:
                temporary_path.unlink(missing_ok=True)


def _compute_byte_ranges(buffers: list[pickle.PickleBuffer]) -> list[slice]:
    byte_ranges = []
    offset = 0
    for buffer in buffers:
        byte_count = buffer.raw().nbytes
        byte_ranges.append(slice(offset, offset + byte_count))
        offset += math.ceil(byte_count / ALIGNMENT_BYTES) * ALIGNMENT_BYTES
    return byte_ranges


def _return_unchanged(value: object) -> object:
    return value


def _load_mapped_value(pickled_value: bytes, path: Path, byte_ranges: list[slice]) -> object:
    with path.open("rb") as file:
        mapped_bytes = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    buffers = [mapped_bytes[byte_range] for byte_range in byte_ranges]
    return pickle.loads(pickled_value, buffers=buffers)
