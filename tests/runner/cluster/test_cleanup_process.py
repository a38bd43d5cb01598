import tempfile

import pytest

from dmrun.runner.cluster.cleanup_process import (
    MAX_SOCKET_DIRECTORY_BYTES,
    create_scratch_directory,
)


@pytest.mark.parametrize("variable", ["RAY_TMPDIR", "TMPDIR"])
def test_scratch_directory_is_in_long_temporary_root(variable, monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with create_scratch_directory(has_sockets=True) as scratch:
        assert scratch.path.parent == tmp_path
        assert scratch.short_path.samefile(scratch.path)
        assert len(str(scratch.short_path)) <= MAX_SOCKET_DIRECTORY_BYTES
    assert not scratch.path.exists()
    assert not scratch.short_path.parent.exists()
