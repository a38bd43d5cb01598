import errno
import os
import stat
import threading
from unittest import mock

import pytest

from dmrun.utils.atomic_files import open_atomic
from dmrun.utils.errors import prefix_errors
from dmrun.utils.exceptions import InputError


def test_open_atomic_removes_temporary_file_on_interrupt(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "a.csv") as file:
        file.write(b"row,label\n")
        assert list(tmp_path.iterdir())
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_open_atomic_preserves_symlink_and_permissions(tmp_path):
    target_path = tmp_path / "private.csv"
    target_path.touch(0o600)
    link_path = tmp_path / "link.csv"
    link_path.symlink_to(target_path)
    with open_atomic(link_path) as file:
        file.write(b"new")
    assert link_path.is_symlink()
    assert target_path.read_bytes() == b"new"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o600


def test_open_atomic_writes_to_named_pipe(tmp_path):
    pipe_path = tmp_path / "a.csv"
    os.mkfifo(pipe_path)
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe_path.read_bytes()), daemon=True)
    reader.start()
    with open_atomic(pipe_path) as file:
        file.write(b"rows")
    reader.join(timeout=60)
    assert received == [b"rows"]
    assert pipe_path.is_fifo()


@pytest.mark.parametrize(
    ("error_number", "expected_type"),
    [(errno.ENOSPC, OSError), (errno.EDQUOT, OSError), (errno.EACCES, InputError)],
)
def test_only_unwritable_path_is_an_input_error(error_number, expected_type, monkeypatch, tmp_path):
    error = OSError(error_number, os.strerror(error_number))
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=error))
    with pytest.raises(expected_type), prefix_errors("source"), open_atomic(tmp_path / "a.csv"):
        pass
