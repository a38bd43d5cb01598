import shutil

import pandas as pd
import pyarrow as pa

import dmrun
from dmrun.runner.store.file_io import read_parquet_file, write_parquet_file
from tests.support.helpers import read_store_values
from tests.support.shared_ray import run_shared_sweep


def rewrite_first_file(directory, transform_frame):
    """Apply `transform_frame` to the rows of the first file, and write a valid checksum."""
    path = min(directory.iterdir())
    table = read_parquet_file(path)
    schema = table.schema.remove_metadata()
    frame = transform_frame(table.to_pandas())
    write_parquet_file(path, schema, [pa.Table.from_pandas(frame, schema)])


def test_merge_reports_conflicting_values_and_library_versions(cli, quick_store, tmp_path):
    target_store = shutil.copytree(quick_store, tmp_path / "results")
    source_store = shutil.copytree(quick_store, tmp_path / "other")
    rewrite_first_file(source_store / "parts", lambda frame: frame.assign(value=frame.value + 1))
    rewrite_first_file(
        source_store / "runs", lambda frame: frame.assign(run_id="old", versions='{"numpy": "0.1"}')
    )
    output = cli("merge", "other", "--format", "csv")
    assert output.frame().added[0] == 0
    assert output.frame().conflicts[0] > 0
    assert "numpy 0.1" in output.err
    pd.testing.assert_frame_equal(read_store_values(target_store), read_store_values(quick_store))

    # The merged run's versions are also reported by the next sweep.
    process = run_shared_sweep("quick", "--repeats", 1, cwd=tmp_path)
    assert "numpy 0.1" in process.stderr
    assert set(dmrun.open_store(target_store).sql("FROM datasets").repeat) == {0}
