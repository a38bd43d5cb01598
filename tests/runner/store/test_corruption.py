"""A corrupt file is always reported, and never changes a result silently."""

import shutil
import subprocess
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import dmrun
from dmrun.runner.store import duckdb_utils
from dmrun.runner.store.checksums import is_corrupt
from dmrun.runner.store.file_io import read_parquet_file, write_parquet_file
from dmrun.utils.notices import NoticeCode
from tests.support import bit_flips
from tests.support.helpers import DMRUN_COMMAND, read_store_values


def test_is_corrupt_detects_every_bit_flip_that_changes_contents(tmp_path):
    table = pa.table({"name": ["a", None], "value": [0.5, 1.5]})
    path = tmp_path / "a.parquet"
    write_parquet_file(path, table.schema, [table])
    assert not is_corrupt(path)
    undetected_count = 0
    for offset in range(path.stat().st_size):
        bit_flips.flip_bit(path, offset, offset % 8)
        if not is_corrupt(path):
            undetected_count += 1
            assert read_parquet_file(path).equals(table)
        bit_flips.flip_bit(path, offset, offset % 8)
    # A flip in the checksum's own key makes the reader fall back to page checksums.
    assert undetected_count <= len("dmrun" + "crc32=")


@pytest.mark.extended
def test_store_reports_bit_corruption(quick_store):
    outcome_counts = bit_flips.count_flip_outcomes(quick_store, 16)
    assert outcome_counts["silent"] == 0
    assert outcome_counts["reported"] > 4


def test_count_flip_outcomes_detects_change_with_valid_checksum(quick_store, monkeypatch):
    """The positive control of test_store_reports_bit_corruption."""

    def negate_stored_values(path, byte_offset, bit_index):
        part_path = min((path.parents[1] / "parts").iterdir())
        table = read_parquet_file(part_path)
        negated_values = pc.negate(table["value"])
        table = table.set_column(table.column_names.index("value"), "value", negated_values)
        write_parquet_file(part_path, table.schema, [table])

    monkeypatch.setattr(bit_flips, "_choose_bit", lambda store, rng: (store / "parts/a", 0, 0))
    monkeypatch.setattr(bit_flips, "flip_bit", negate_stored_values)
    assert bit_flips.count_flip_outcomes(quick_store, 1) == {"silent": 1}


def test_corrupt_part_is_reported_by_every_interface(cli, quick_store, tmp_path):
    store = shutil.copytree(quick_store, tmp_path / "results", copy_function=shutil.copy)
    part_path = min((store / "parts").iterdir())
    bit_flips.flip_bit(part_path, 300, 0)
    with pytest.warns(dmrun.DataWarning) as recorded_warnings:
        dmrun.open_store(store).sql("FROM wide")
    [notice] = recorded_warnings[0].message.args
    assert notice.code is NoticeCode.CORRUPT_FILE_SKIPPED
    assert notice.params["path"] == part_path
    assert cli("sql", "FROM trials LIMIT 1").err.count(part_path.name) == 1
    assert part_path.name in cli("predict", "iris", "--store", store, status=2).err
    assert cli("sweep", "quick", "--dry-run", "--format", "csv").frame().pending.sum() > 0


def test_modified_database_file_is_ignored_then_rebuilt(cli, quick_store, tmp_path):
    store = shutil.copytree(quick_store, tmp_path / "results")
    modified_rows_query = "FROM errors WHERE error = 7"
    with duckdb.connect(store / "results.duckdb") as connection:
        connection.execute("UPDATE errors SET error = 7")
        assert connection.execute(modified_rows_query).fetchall()
    pd.testing.assert_frame_equal(read_store_values(store), read_store_values(quick_store))
    cli("sweep", "quick")
    with duckdb.connect(store / "results.duckdb") as connection:
        assert not connection.execute(modified_rows_query).fetchall()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
@pytest.mark.parametrize("query", ["SELECT 1", "FROM errors"])
def test_sql_exits_with_status_3_when_stdout_is_full(query, quick_store):
    command = [*DMRUN_COMMAND, "sql", query, "--store", quick_store]
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 3
    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith("error: ")
    assert last_line.endswith("No space left on device.")


def test_commands_exit_with_status_3_when_duckdb_is_out_of_memory(
    cli, quick_store, tmp_path, monkeypatch
):
    shutil.copytree(quick_store, tmp_path / "results", copy_function=shutil.copy)
    monkeypatch.setitem(duckdb_utils.OFFLINE_CONFIG, "memory_limit", "1MB")
    for command in (["status"], ["sweep", "quick"]):
        assert "out of memory" in cli(*command, status=3).err
