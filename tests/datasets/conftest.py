import pytest

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions


@pytest.fixture
def load_text(tmp_path):
    """Return a function that writes text to a file without an extension, and loads it."""

    def write_and_load(text, **column_options):
        path = tmp_path / "data"
        path.write_text(text)
        return load_dataset(path, column_options=ColumnOptions(**column_options))

    return write_and_load
