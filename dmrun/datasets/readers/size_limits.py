"""The size limits of a byte stream, which are checked while it is read."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit

# A chunk of this size stays in the processor's cache while it is searched.
CHUNK_BYTES = 2**18
MAX_LINE_BYTES = 2**24
_DELIMITERS = b",;\t|"


def iterate_checked_chunks(stream: IO[bytes], *, check_cells: bool) -> Iterator[bytes]:
    """Read a stream, and raise `InputError` at the first chunk that exceeds a limit.

    Parameters
    ----------
    stream : binary file
        The uncompressed content, whose byte count, line count and line length are limited.
    check_cells : bool
        Whether to also limit the cell count, as estimated from the most frequent delimiter.

    Yields
    ------
    bytes
        Up to `CHUNK_BYTES` bytes.
    """
    byte_count = 0
    line_count = 0
    cell_count = 0
    line_bytes = 0
    while chunk := stream.read(CHUNK_BYTES):
        byte_count += len(chunk)
        check_limit("uncompressed bytes", byte_count)
        line_bytes = 0 if b"\n" in chunk or b"\r" in chunk else line_bytes + len(chunk)
        if line_bytes >= MAX_LINE_BYTES:
            raise InputError(
                f"a line exceeds {MAX_LINE_BYTES:,} bytes, so the file is not a table."
            )
        line_count += _count_byte(chunk, ord("\n"))
        check_limit("rows", line_count - 1)
        if check_cells:
            delimiter_count = max(_count_byte(chunk, delimiter) for delimiter in _DELIMITERS)
            cell_count += delimiter_count or len(chunk.split())
            check_limit("cells", cell_count)
        yield chunk


def _count_byte(chunk: bytes, value: int) -> int:
    # NumPy uses vector instructions, unlike `bytes.count`.
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == value))
