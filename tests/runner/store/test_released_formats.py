"""A store that a released version wrote must open with all its rows, and resume without loss.

dmrun 0.2.0 wrote tests/fixtures/store_format_2, by `dmrun sweep sweep.toml --store store` in that
directory. report.html, results.duckdb and results.stamp, which are derived, were then deleted.
expected.json holds what `read_view` returned in 0.2.0 for every view, one row per line. Never
regenerate this fixture, or store_format_1, which 0.1.0 wrote: users have stores like them.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dmrun
from dmrun.runner.store.checksums import has_checksum, is_corrupt
from dmrun.runner.store.duckdb_utils import quote_identifier
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.schemas import RESULT_SCHEMA
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.bit_flips import flip_bit
from tests.support.helpers import read_store_values
from tests.support.in_process_sweep import run_in_process_sweep

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "store_format_1"
FORMAT_2_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "store_format_2"
EXPECTED = json.loads((FORMAT_2_DIRECTORY / "expected.json").read_text("utf-8"))
# dmrun's scoring has changed since: three classifiers on 13 datasets, a blend and a property.
CROSS_VALIDATED_RESULT_COUNT = 41


def read_view(store_directory, view, columns):
    """Return a view's rows as JSON values. Sums of seconds depend on the order of summation, so
    the `status` view's are rounded."""
    expressions = [
        "round(seconds, 6)" if (view, column) == ("status", "seconds") else f'"{column}"'
        for column in columns
    ]
    cells = ", ".join(f"to_json({expression})" for expression in expressions)
    query = f"SELECT to_json([{cells}])::VARCHAR AS cells FROM {view}"
    return [json.loads(row) for row in sorted(dmrun.open_store(store_directory).sql(query).cells)]


def assert_view_matches(store_directory, view):
    """Compare only the recorded columns, since a later version may add others."""
    expected = EXPECTED[view]
    assert read_view(store_directory, view, expected["columns"]) == expected["rows"], view


def count_pending_results(cli, directory):
    arguments = ["--store", directory / "store", "--dry-run", "--format", "csv"]
    experiments = cli("sweep", directory / "sweep.toml", *arguments).frame()
    assert experiments.results.sum() == 95
    return experiments.pending.sum()


@pytest.fixture
def fixture_copy(tmp_path):
    return shutil.copytree(FORMAT_2_DIRECTORY, tmp_path / "fixture")


@pytest.mark.parametrize("view", EXPECTED)
def test_format_2_view_returns_recorded_rows(fixture_copy, view):
    assert_view_matches(fixture_copy / "store", view)


def test_format_2_sweep_has_only_cross_validated_results_pending(cli, fixture_copy):
    assert count_pending_results(cli, fixture_copy) == CROSS_VALIDATED_RESULT_COUNT


def test_format_2_sweep_has_pending_results_after_seed_change(cli, fixture_copy):
    sweep_path = fixture_copy / "sweep.toml"
    sweep_path.write_text(sweep_path.read_text().replace("seed = 3", "seed = 4"))
    assert count_pending_results(cli, fixture_copy) == 95


def test_format_2_sweep_rerun_preserves_results(cli, fixture_copy):
    store_directory = fixture_copy / "store"
    measure_query = "FROM measures WHERE measure != 'interactions' ORDER BY ALL"
    original_measures = dmrun.open_store(store_directory).sql(measure_query)
    original_results = pq.read_table(store_directory / "parts")
    unit_names = run_in_process_sweep(fixture_copy / "sweep.toml", store_directory)
    assert len(unit_names) == CROSS_VALIDATED_RESULT_COUNT
    assert count_pending_results(cli, fixture_copy) == 0
    measures = dmrun.open_store(store_directory).sql(measure_query)
    pd.testing.assert_frame_equal(measures, original_measures)
    # The original schema omits the columns and the struct fields that were added since.
    results = pd.read_parquet(store_directory / "parts", schema=original_results.schema)
    pd.testing.assert_frame_equal(results[results.run_id != "run"], original_results.to_pandas())


@pytest.fixture
def format_1_store(tmp_path):
    return shutil.copytree(FORMAT_1_DIRECTORY / "store", tmp_path / "store")


def test_format_1_views_return_recorded_rows(format_1_store):
    records_by_view = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text())
    with StoreSnapshot(format_1_store) as snapshot:
        for view, expected_records in records_by_view.items():
            columns = ", ".join(map(quote_identifier, expected_records[0]))
            records = snapshot.fetch_records(f"SELECT {columns} FROM {view} ORDER BY ALL")
            assert json.loads(json.dumps(records, default=str)) == expected_records, view


def test_format_1_parts_are_compacted_with_new_parts(format_1_store):
    expected_values = read_store_values(format_1_store)
    with open_store_writer(format_1_store, Progress()) as writer:
        for dataset_number in range(14):
            record = {"dataset_id": str(dataset_number), "unit_id": "u", "value": 1.0}
            writer.write_part([pa.Table.from_pylist([record], RESULT_SCHEMA)])
        writer.finalize_store()
    assert len(list((format_1_store / "parts").iterdir())) == 1
    pd.testing.assert_frame_equal(read_store_values(format_1_store), expected_values)


def test_format_1_corruption_is_detected_by_page_checksums(format_1_store):
    part_path = min((format_1_store / "parts").iterdir())
    assert not is_corrupt(part_path)
    flip_bit(part_path, 40, 0)
    assert is_corrupt(part_path)


def test_format_1_files_gain_checksums_on_first_write(format_1_store):
    expected_values = read_store_values(format_1_store)
    paths = list(format_1_store.rglob("*.parquet"))
    assert not any(map(has_checksum, paths))
    with open_store_writer(format_1_store, Progress()):
        assert all(map(has_checksum, paths))
    pd.testing.assert_frame_equal(read_store_values(format_1_store), expected_values)


def test_results_of_released_formats_have_protocol(fixture_copy, format_1_store):
    for store_directory in (fixture_copy / "store", format_1_store):
        errors = dmrun.open_store(store_directory).sql("FROM errors")
        assert set(errors.protocol[errors.cv_estimate.isna()]) == {"cross_validation"}
        assert set(errors.protocol[errors.cv_estimate.notna()]) <= {"test_set"}
