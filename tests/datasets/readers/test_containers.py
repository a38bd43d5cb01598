"""Compressed files and archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pytest

from dmrun import InputError
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.readers import size_limits
from dmrun.datasets.readers.containers import detect_container, extract_file
from dmrun.utils.limits import LIMITS
from tests.support.reference_tables import REFERENCE_FINGERPRINT, REFERENCE_FRAME

CSV_BYTES = REFERENCE_FRAME.to_csv(index=False).encode()


def build_zip(content_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(content):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


COMPRESSOR_BY_SUFFIX = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: build_zip({"d/": b"", "d/a.csv": content, "__MACOSX/d/._a.csv": b"1"}),
    "tar.gz": build_tar,
}


@pytest.mark.parametrize("suffix", COMPRESSOR_BY_SUFFIX)
@pytest.mark.parametrize("content", [CSV_BYTES, REFERENCE_FRAME.to_parquet()], ids=["csv", "pq"])
def test_compressed_file_equals_its_content(suffix, content, tmp_path):
    path = tmp_path / f"a.csv.{suffix}"
    path.write_bytes(COMPRESSOR_BY_SUFFIX[suffix](content))
    dataset = load_dataset(path)
    assert dataset.fingerprint == REFERENCE_FINGERPRINT
    assert dataset.name == "a"


@pytest.mark.parametrize("suffix", COMPRESSOR_BY_SUFFIX)
def test_truncated_file_is_rejected(suffix, tmp_path):
    (tmp_path / "a").write_bytes(COMPRESSOR_BY_SUFFIX[suffix](CSV_BYTES)[:-40])
    with pytest.raises(InputError, match="truncated"):
        load_dataset(tmp_path / "a")


@pytest.mark.parametrize("suffix", COMPRESSOR_BY_SUFFIX)
def test_extraction_stops_at_the_size_limit(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "CHUNK_BYTES", 1000)
    monkeypatch.setitem(LIMITS, "uncompressed bytes", 5000)
    path = tmp_path / "a"
    path.write_bytes(COMPRESSOR_BY_SUFFIX[suffix](CSV_BYTES * 50))
    destination = tmp_path / "extracted"
    destination.touch()
    with pytest.raises(InputError, match="5,000 uncompressed bytes"):
        extract_file(path, detect_container(path, path.read_bytes()), None, destination)
    assert destination.stat().st_size <= 5000


def test_archive_of_several_files_requires_a_selection(tmp_path):
    (tmp_path / "a.zip").write_bytes(build_zip({"notes.txt": b"about", "d/b.csv": CSV_BYTES}))
    assert load_dataset(tmp_path / "a.zip#b.csv").fingerprint == REFERENCE_FINGERPRINT
    for name in ("a.zip", "a.zip#c.csv"):
        with pytest.raises(InputError, match=r"b\.csv"):
            load_dataset(tmp_path / name)


def test_nesting_is_limited(tmp_path):
    content = CSV_BYTES
    for _ in range(4):
        content = gzip.compress(content)
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match="nested"):
        load_dataset(tmp_path / "a")
