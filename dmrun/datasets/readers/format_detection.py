"""Dispatch to the reader for a file's format, which is detected from its content."""

import csv
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from dmrun.datasets.paths import split_sheet_path
from dmrun.datasets.readers.arrow import read_feather, read_feather_v1, read_parquet
from dmrun.datasets.readers.containers import detect_container, extract_file
from dmrun.datasets.readers.decoding import (
    DETECTED_ENCODING,
    TextEncoding,
    decode_prefix,
    read_as_utf8,
)
from dmrun.datasets.readers.libsvm import is_libsvm, read_libsvm
from dmrun.datasets.readers.statistical_packages import detect_package, read_package_file
from dmrun.datasets.table import RawTable
from dmrun.utils.exceptions import InputError

XLSX_SIGNATURE = b"PK\x03\x04"
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
ARROW_READER_BY_SIGNATURE = {
    b"PAR1": read_parquet,
    b"ARROW1": read_feather,
    b"FEA1\0": read_feather_v1,
}
MAX_SIGNATURE_BYTES = 512
# The comments above an ARFF header can be long.
TEXT_SAMPLE_BYTES = 2**20
# For example, a tar archive that is compressed and contains a compressed file.
MAX_CONTAINER_DEPTH = 3
# The largest limit that the csv module accepts on every platform.
MAX_CELL_LENGTH = 2**31 - 1
ARFF_START_PATTERN = re.compile(r"(\s*%[^\r\n]*[\r\n])*\s*@relation", re.IGNORECASE)
JSON_START_PATTERN = re.compile(r"""(\s*+(#|//)[^\r\n]*+)*+\s*(\[\s*)?\{\s*"[^"\n]*"\s*:""")


def read_table(
    path: Path, expected_names: Sequence[str] = (), encoding: TextEncoding = DETECTED_ENCODING
) -> RawTable:
    """Read a file of any supported format, which may be compressed or in an archive.

    Parameters
    ----------
    path : Path
        The file, with an optional ``#`` suffix that selects a sheet or a member of an archive.
        Its extension is ignored.
    expected_names : sequence of str, default=()
        Column names that help to select the sheet and to detect the header.
    encoding : TextEncoding, optional
        The encoding of text. By default, it is detected.

    Returns
    -------
    RawTable
        The unparsed columns.
    """
    path, selector = split_sheet_path(path)
    with ExitStack() as stack:
        for _ in range(MAX_CONTAINER_DEPTH + 1):
            with path.open("rb") as file:
                signature = file.read(MAX_SIGNATURE_BYTES)
            container = detect_container(path, signature)
            if container is None:
                return _read_uncompressed_file(path, signature, selector, expected_names, encoding)
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="dmrun-"))
            # The copy has the same name, because messages suggest paths that start with it.
            extracted_path = Path(directory, path.name)
            selector = extract_file(path, container, selector, extracted_path)
            path = extracted_path
    raise InputError(f"the file is in over {MAX_CONTAINER_DEPTH} nested archives. Extract it.")


def _read_uncompressed_file(
    path: Path,
    signature: bytes,
    sheet_name: str | None,
    expected_names: Sequence[str],
    encoding: TextEncoding,
) -> RawTable:
    # Readers with slow dependencies are imported only for their format.
    if signature.startswith((XLSX_SIGNATURE, XLS_SIGNATURE)):
        from dmrun.datasets.readers.excel import read_workbook

        return read_workbook(path, sheet_name, expected_names)
    if sheet_name:
        raise InputError(f"only a workbook has sheets. Remove #{sheet_name} from the path.")
    for prefix, read_arrow_file in ARROW_READER_BY_SIGNATURE.items():
        if signature.startswith(prefix):
            return read_arrow_file(path)
    if package := detect_package(signature):
        return read_package_file(path, package, encoding.explicit)
    content, notices = read_as_utf8(path, encoding)
    table = _read_text(content, expected_names)
    table.notices[:0] = notices
    return table


def _read_text(content: bytes, expected_names: Sequence[str]) -> RawTable:
    # This limit is global. It is not restored, since another thread can be reading a file.
    csv.field_size_limit(MAX_CELL_LENGTH)
    sample = decode_prefix(content, TEXT_SAMPLE_BYTES)
    if ARFF_START_PATTERN.match(sample):
        from dmrun.datasets.readers.arff import read_arff

        return read_arff(content.decode())
    if JSON_START_PATTERN.match(sample):
        from dmrun.datasets.readers.json_records import read_json_records

        return read_json_records(content.decode())
    if is_libsvm(sample):
        return read_libsvm(content.decode())

    from dmrun.datasets.readers.delimited import read_delimited

    return read_delimited(content, expected_names)
