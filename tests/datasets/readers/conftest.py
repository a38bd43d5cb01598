import pytest

from dmrun.datasets.readers.format_detection import read_table


@pytest.fixture
def read_text(tmp_path):
    """Return a function that writes text to a file, and reads it without parsing its columns."""

    def write_and_read(text, expected_names=()):
        path = tmp_path / "data"
        path.write_text(text, encoding="utf-8")
        return read_table(path, expected_names)

    return write_and_read
