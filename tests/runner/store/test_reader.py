import errno
import fcntl
import gc
import json
import os
import shutil
import tempfile
from unittest import mock

import duckdb
import pandas as pd
import pytest

import dmrun
from dmrun.runner.store import duckdb_utils
from dmrun.runner.store.reader import StoreSnapshot, check_read_only_query
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.helpers import read_store_values


@pytest.mark.parametrize("name", ["a[x]", "value=7/it's *", "ünï ?"])
def test_store_opens_read_only_under_special_directory_name(name, quick_store, tmp_path):
    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    # An unescaped "a[x]" would match this sibling as a glob pattern.
    (tmp_path / "ax" / "parts").mkdir(parents=True)
    store = shutil.copytree(quick_store, tmp_path / name, copy_function=shutil.copy)
    for path in store.rglob("*"):
        path.chmod(0o555)
    modification_times = read_modification_times()
    pd.testing.assert_frame_equal(read_store_values(store), read_store_values(quick_store))
    assert read_modification_times() == modification_times


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM errors",
        "SELECT 1; DROP VIEW errors",
        "COPY errors TO 'x.csv'",
        "CREATE TABLE t (a INT)",
        "FROM read_text('x')",
        "SELEC",
        "CREATE TABLE t AS PIVOT errors ON classifier",
        "",
    ],
)
def test_sql_rejects_statement_that_is_not_read_only_query(query, cli, quick_store, tmp_path):
    assert cli("sql", query, "--store", quick_store, status=2).err.startswith("error: ")
    assert not list(tmp_path.iterdir())
    # Positive control: an unrestricted connection writes to the directory that was checked.
    duckdb.execute("COPY (SELECT 1) TO 'x.csv'")
    assert list(tmp_path.iterdir())


def test_sql_prints_valid_json_for_special_values_and_statements(cli, quick_store):
    def fetch_json(query):
        return json.loads(cli("sql", query, "--store", quick_store, "--format", "json").out)

    records = fetch_json("SELECT 1.5 AS a, 'nan'::DOUBLE AS a, [1] AS b")
    assert records == [{"a": 1.5, "a_2": None, "b": [1]}]
    assert len(fetch_json("PIVOT errors ON classifier USING avg(error) GROUP BY experiment")) == 5
    assert {"name": "errors"} in fetch_json("SHOW TABLES")
    [record] = fetch_json("SELECT now() > TIMESTAMP '2020-01-01' AS is_later, now() AS now")
    assert record["is_later"]


@pytest.mark.parametrize(
    "prefix",
    ["EXPLAIN", "explain analyse", "/* é */ EXPLAIN /* ) */ ANALYZE", "EXPLAIN (FORMAT json)"],
)
def test_explain_is_read_only_if_its_statement_is(prefix):
    for query in ("FROM errors WHERE experiment = 'analysis'", "(SELECT 'é' AS analyzed)"):
        check_read_only_query(f"{prefix} {query};")
    for statement in ("DELETE FROM errors", "COPY errors TO 'x.csv'"):
        for query in (f"{prefix} {statement}", f"EXPLAIN SELECT 1; {prefix} {statement}"):
            with pytest.raises(dmrun.InputError):
                check_read_only_query(query)


@pytest.fixture
def empty_store(tmp_path):
    with open_store_writer(tmp_path / "store", Progress()):
        return tmp_path / "store"


def test_large_query_spills_to_temporary_directory(empty_store, monkeypatch, tmp_path):
    temporary_root = tmp_path / "temporary"
    temporary_root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_root))
    monkeypatch.setitem(duckdb_utils.OFFLINE_CONFIG, "memory_limit", "32MB")
    monkeypatch.setitem(duckdb_utils.OFFLINE_CONFIG, "threads", 1)
    query = """WITH numbers AS MATERIALIZED (SELECT i, -i AS j FROM range(3_000_000) AS t(i))
               SELECT sum(i + j) AS total, (SELECT count(*) FROM numbers) AS size FROM numbers"""
    with StoreSnapshot(empty_store) as snapshot:
        assert snapshot.fetch_records(query) == [{"total": 0, "size": 3_000_000}]
        assert list(temporary_root.iterdir())
    del snapshot
    gc.collect()
    assert not list(temporary_root.iterdir())


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS])
def test_store_without_flock_is_readable_but_not_writable(
    error_number, cli, empty_store, monkeypatch
):
    error = OSError(error_number, os.strerror(error_number))
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=error))
    cli("status", "--store", empty_store)
    assert "flock" in cli("merge", empty_store, "--store", "other", status=2).err


def test_status_rejects_missing_store(cli):
    assert "results: this directory contains no store" in cli("status", status=2).err


@pytest.mark.parametrize("command", [["status"], ["sweep", "quick"]])
def test_commands_reject_newer_store_format(command, cli, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "store.json").write_text('{"format": 4}')
    assert "format 4" in cli(*command, status=2).err
