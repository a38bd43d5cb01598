import shutil

import duckdb
import pandas as pd
import pytest

import dmrun
from dmrun.runner.store import schemas
from dmrun.runner.store.columns import DETAIL_TABLE_COLUMNS
from dmrun.runner.store.views import load_in_memory_database
from dmrun.runner.sweep.plugin_loading import DATASET_VIEW_COLUMNS, RESERVED_NAMES


@pytest.fixture
def empty_database():
    with load_in_memory_database({}, on_corrupt_file=pytest.fail) as connection:
        yield connection


def test_wide_views_have_columns_for_parameters_measures_and_classifiers(quick_store):
    means = dmrun.open_store(quick_store).sql(
        """SELECT sd, avg(knn) AS knn, avg(output_noise) AS noise
           FROM datasets NATURAL JOIN errors_wide NATURAL JOIN measures_wide
           WHERE experiment = 'groups' AND groups_per_class = 2 GROUP BY sd ORDER BY sd"""
    )
    assert list(means.sd) == [0.1, 0.5, 1]
    assert means.knn[0] < means.knn[2]
    assert means.noise[0] < means.noise[2]


def test_matched_datasets_have_shape_of_real_dataset(quick_store):
    shapes = dmrun.open_store(quick_store).sql(
        "SELECT DISTINCT n_samples, n_features, n_classes FROM datasets WHERE matched_to = 'sonar'"
    )
    assert shapes.values.tolist() == [[208, 60, 2]]


def test_weighted_mean_of_fold_errors_equals_error(quick_store):
    results = dmrun.open_store(quick_store).sql(
        """SELECT count(*) AS fold_count,
                  sum(folds.error * n_rows) / sum(n_rows) - min(errors.error) AS difference
           FROM folds JOIN errors USING (sweep, experiment, dataset, classifier)
           GROUP BY experiment, dataset, classifier"""
    )
    assert set(results.fold_count) == {10}
    assert results.difference.abs().max() < 1e-12


def test_runs_view_contains_sweep_text(quick_store):
    assert "[experiment.overlap]" in dmrun.open_store(quick_store).sql("FROM runs").sweep_text[0]


def test_natural_join_of_main_views_equals_join_on_keys(quick_store):
    store = dmrun.open_store(quick_store)
    natural_join = store.sql("FROM datasets NATURAL JOIN errors NATURAL JOIN measures")
    key_join = store.sql("FROM errors JOIN measures USING (sweep, experiment, dataset)")
    assert len(natural_join) == len(key_join) > 0


@pytest.mark.parametrize(
    ("kind", "schema"),
    [
        ("parts", schemas.RESULT_SCHEMA),
        ("plans", schemas.PLAN_SCHEMA),
        ("runs", schemas.RUN_SCHEMA),
    ],
)
def test_duckdb_and_arrow_schemas_have_same_columns(empty_database, kind, schema):
    expected_columns = [
        name for name in schema.names if name not in (*DETAIL_TABLE_COLUMNS, "trial_output")
    ]
    assert empty_database.sql(f"FROM raw_{kind}").columns == expected_columns


def test_reserved_transform_names_cover_columns_of_datasets_view(empty_database):
    columns = set(empty_database.sql("FROM datasets").columns)
    assert columns - RESERVED_NAMES == set(DATASET_VIEW_COLUMNS)


def test_store_files_open_without_dmrun(quick_store, tmp_path):
    database_path = shutil.copy(quick_store / "results.duckdb", tmp_path)
    with duckdb.connect(database_path, read_only=True) as connection:
        [(result_count,)] = connection.sql("SELECT sum(done) FROM status").fetchall()
        [(tags,)] = connection.sql(
            "SELECT tags FROM duckdb_databases() WHERE path IS NOT NULL"
        ).fetchall()
    assert tags["storage_version"].startswith("v1.0.0")
    assert len(pd.read_parquet(quick_store / "parts")) == result_count
