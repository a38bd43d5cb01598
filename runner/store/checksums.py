"""Detection of corrupt files in a store.

Parquet's checksums exclude the footer and the page headers, and DuckDB does not verify them. So
each file's footer holds a CRC-32 of all its other bytes, which every reader verifies.
"""

import os
import re
import zlib
from pathlib import Path
from typing import BinaryIO

from dmrun.utils.exceptions import InputError

# Footer metadata whose digits `write_checksum` overwrites once the file is complete.
CHECKSUM_PLACEHOLDER_METADATA = {"dmrun": "crc32=00000000"}
_CHECKSUM_PATTERN = re.compile(rb"dmrun.{2}crc32=(.{8})", re.DOTALL)
# Only the Arrow schema and a few bytes per column follow the checksum.
_TAIL_BYTES = 2**16
_CHUNK_BYTES = 2**20


def compute_checksum(file: BinaryIO, excluded_offsets: range = range(0)) -> bytes:
    """Return the CRC-32 of `file`, apart from `excluded_offsets`, as eight hexadecimal digits."""
    checksum = 0
    file_size = file.seek(0, os.SEEK_END)
    for start, stop in ((0, excluded_offsets.start), (excluded_offsets.stop, file_size)):
        file.seek(start)
        for offset in range(start, stop, _CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, stop - offset)), checksum)
    return b"%08x" % checksum


def write_checksum(file: BinaryIO) -> None:
    """Overwrite the placeholder in a complete Parquet `file` with its checksum."""
    checksum_offsets = _find_checksum_offsets(file)
    assert checksum_offsets
    checksum = compute_checksum(file, checksum_offsets)
    file.seek(checksum_offsets.start)
    file.write(checksum)


def has_checksum(path: Path) -> bool:
    """Return whether the file has a checksum. Files of store format 1 have none."""
    with path.open("rb") as file:
        return _find_checksum_offsets(file) is not None


def is_corrupt(path: Path) -> bool:
    """Return whether the file fails its checksum or, if it has none, its page checksums."""
    try:
        with path.open("rb") as file:
            checksum_offsets = _find_checksum_offsets(file)
            if checksum_offsets is None:
                return not _has_valid_pages(file)
            file.seek(checksum_offsets.start)
            stored_checksum = file.read(len(checksum_offsets))
            return stored_checksum != compute_checksum(file, checksum_offsets)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def _find_checksum_offsets(file: BinaryIO) -> range | None:
    file_size = file.seek(0, os.SEEK_END)
    tail_offset = file.seek(max(file_size - _TAIL_BYTES, 0))
    matches = list(_CHECKSUM_PATTERN.finditer(file.read()))
    if not matches:
        return None
    start, stop = matches[-1].span(1)
    return range(tail_offset + start, tail_offset + stop)


def _has_valid_pages(file: BinaryIO) -> bool:
    """Verify a file without a checksum: one of store format 1, or a truncated one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet_file = pq.ParquetFile(file, page_checksum_verification=True)
        for row_group_index in range(parquet_file.num_row_groups):
            parquet_file.read_row_group(row_group_index).validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):  # An I/O or permission error is not corruption.
            raise
        return False
    return True
