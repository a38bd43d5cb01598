"""Decoding of text files."""

import re
from pathlib import Path
from typing import NamedTuple

from dmrun.datasets.readers.size_limits import iterate_checked_chunks
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import LIMITS
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

WESTERN_ENCODING = "cp1252"
# With more legacy encodings as candidates, chardet misreads cp1252's "£" and "ñ".
CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    WESTERN_ENCODING,
)
BYTE_ORDER_MARK = "\ufeff"
_ASCII_SAMPLE_BYTES = 2**16
_EXAMPLE_CONTEXT_LENGTH = 8


class TextEncoding(NamedTuple):
    """The options that determine the encoding of a text file.

    Attributes
    ----------
    explicit : str, optional
        The encoding of the file. By default, it is detected.
    legacy : str, optional
        The encoding of a file that is detected not to be Unicode; by default, cp1252.
    """

    explicit: str | None = None
    legacy: str | None = None


DETECTED_ENCODING = TextEncoding()


def read_text_file(
    path: Path, encoding: TextEncoding = DETECTED_ENCODING
) -> tuple[str, list[Notice]]:
    """Call `read_as_utf8` with `path` and `encoding`, and return the content as a string."""
    content, notices = read_as_utf8(path, encoding)
    return content.decode(), notices


def read_as_utf8(path: Path, encoding: TextEncoding) -> tuple[bytes, list[Notice]]:
    """Read a text file, and convert it to UTF-8.

    Parameters
    ----------
    path : Path
        An uncompressed file.
    encoding : TextEncoding
        Unless it is explicit, one of `CANDIDATE_ENCODINGS` is detected.

    Returns
    -------
    content : bytes
        Valid UTF-8, without a byte-order mark.
    notices : list of Notice
        A warning if cp1252 was assumed, since it cannot be distinguished from other encodings.

    Raises
    ------
    InputError
        If the file is empty, binary or invalid in its encoding, or exceeds a size limit.
    """
    content = _read_bytes(path)
    is_ascii = content.isascii()
    name = encoding.explicit or _detect_encoding(content, is_ascii)
    notices = []
    if not (is_ascii and name in ("ascii", "utf-8")):
        is_legacy = name == WESTERN_ENCODING and not encoding.explicit
        text = _decode_bytes(content, (is_legacy and encoding.legacy) or name)
        if is_legacy and not encoding.legacy and not text.isascii():
            notices.append(_build_encoding_warning(text))
        content = text.encode()
    if b"\0" in content:
        raise _build_binary_error()
    if not content or content.isspace():
        raise InputError("the file is empty.")
    return content, notices


def decode_prefix(content: bytes, byte_count: int) -> str:
    """Decode the first `byte_count` bytes of the UTF-8 `content`, except a partial character."""
    return content[:byte_count].decode(errors="ignore")


def _decode_bytes(content: bytes, encoding_name: str) -> str:
    try:
        return content.decode(encoding_name).removeprefix(BYTE_ORDER_MARK)
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line_number} is not valid {encoding_name} text. Specify the file's encoding "
            f"with {format_option('encoding')}, or save it as UTF-8."
        ) from error


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        # Check the limits in a streaming pass, so that rejecting the file uses little memory.
        for _ in iterate_checked_chunks(file, check_cells=path.stat().st_size > LIMITS["cells"]):
            pass
    return path.read_bytes()


def _detect_encoding(content: bytes, is_ascii: bool) -> str:
    import chardet

    name = chardet.detect(
        content,
        # One non-ASCII byte at any position can determine the encoding.
        max_bytes=_ASCII_SAMPLE_BYTES if is_ascii else len(content),
        include_encodings=CANDIDATE_ENCODINGS,
        compat_names=False,
    )["encoding"]
    if name is None:
        raise _build_binary_error()
    return name


def _build_binary_error() -> InputError:
    return InputError(
        "the file contains binary data. Save it as UTF-8 text, Parquet or xlsx, or specify its "
        f"encoding with {format_option('encoding')}."
    )


def _build_encoding_warning(text: str) -> Notice:
    """Show the first non-ASCII word of `text`, by which a user can verify the encoding."""
    match = re.search(r"[^\0-\x7f]", text)
    assert match is not None
    start = max(match.start() - _EXAMPLE_CONTEXT_LENGTH, 0)
    words = re.split(r'[\t\n\r ,;|"]', text[start : match.end() + _EXAMPLE_CONTEXT_LENGTH])
    example = next(word for word in words if not word.isascii())
    return Notice.warning(
        NoticeCode.ENCODING_ASSUMED,
        f"decoded the file as {WESTERN_ENCODING}, since it is not UTF-8; if {example!r} is "
        f"garbled, specify the encoding, as in {format_option('encoding', 'cp1250')}",
        encoding=WESTERN_ENCODING,
        example=example,
    )
