"""Dataset sources other than regular files."""

import subprocess

import pytest

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.paths import BUNDLED_DATASET_PATHS
from tests.support.file_writers import write_table
from tests.support.helpers import DMRUN_COMMAND
from tests.support.reference_tables import REFERENCE_FRAME


@pytest.mark.slow
def test_bundled_datasets_have_expected_shapes():
    shapes = {name: tuple(load_dataset(name).shape.values()) for name in BUNDLED_DATASET_PATHS}
    assert shapes == {
        "australian": (690, 14, 2),
        "balance-scale": (625, 4, 3),
        "diabetes": (768, 8, 2),
        "german": (1000, 20, 2),
        "heart": (270, 13, 2),
        "ionosphere": (351, 34, 2),
        "iris": (150, 4, 3),
        "sonar": (208, 60, 2),
        "tic-tac-toe": (958, 9, 2),
        "vehicle": (846, 18, 4),
    }


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_hyphen_reads_standard_input(file_format, tmp_path):
    content = write_table(REFERENCE_FRAME, tmp_path, "a", file_format).read_bytes()
    command = [*DMRUN_COMMAND, "measure", "-", "--only", "n_samples", "--format", "csv"]
    process = subprocess.run(command, input=content, capture_output=True)
    assert b"stdin,n_samples,60" in process.stdout
