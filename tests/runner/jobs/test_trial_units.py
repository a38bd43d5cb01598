"""The trials of a search space are stored separately, and assemble to the same result."""

import pandas as pd
import pytest

import dmrun
from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.commands.sweep import estimate_pending_work
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.result import StoredTrial
from dmrun.runner.store.merge import merge_store
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.plan_diff import find_recompute_reasons
from dmrun.utils.progress import Progress
from tests.support.in_process_sweep import run_in_process_sweep

COST_COLUMNS = "seconds, fit_seconds, predict_seconds, peak_memory_bytes, run_id"
SVC_TABLE = "import = 'sklearn.svm:SVC'\nsearch_space.C = [-1, 0.01, 1, 100]\n"
KNN_TABLE = "base_classifier = 'knn'\nsearch_space.k = { randint = [1, 40] }\n"


def write_sweep(directory, table, top_level="", name="sweep"):
    path = directory / f"{name}.toml"
    path.write_text(
        f"name = 'a'\nclassifiers = 'mine'\nmeasures = []\nfolds = 3\n{top_level}\n"
        f"experiment.a.datasets = 'iris'\n[classifier.mine]\n{table}"
    )
    return path


def build_unit_and_dataset(directory, table):
    plan = build_plan(write_sweep(directory, table), Progress())
    return plan.units_by_experiment["a"][-1], plan.dataset_configs[0].source.data


def read_views(store_directory):
    store = dmrun.open_store(store_directory)
    queries = [f"SELECT * EXCLUDE ({COST_COLUMNS}) FROM errors", "FROM folds", "FROM trials"]
    queries.append(
        "SELECT * REPLACE (map_values(probabilities) AS probabilities) FROM row_predictions"
    )
    return [store.sql(f"{query} ORDER BY ALL") for query in queries]


def count_pending(sweep_path, store_directory):
    [row] = estimate_pending_work(sweep_path, store_directory, SweepFilter(), Progress())
    return row["results"], row["pending"], row["pending_trials"]


@pytest.mark.slow
@pytest.mark.parametrize("top_level", ["metric = 'log_loss'", "inner_folds = 2"])
def test_assembled_result_equals_search_in_one_process(tmp_path, top_level):
    sweep_path = write_sweep(tmp_path, SVC_TABLE, top_level)
    unit = build_plan(sweep_path, Progress()).units_by_experiment["a"][-1]
    values = [params["C"] for params in unit.candidates]
    grid_table = f"import = 'sklearn.svm:SVC'\ngrid.C = {values}"
    grid_path = write_sweep(tmp_path, grid_table, top_level, name="grid")
    assert run_in_process_sweep(sweep_path, tmp_path / "stored").count("mine") == 4 + 1
    assert run_in_process_sweep(grid_path, tmp_path / "direct").count("mine") == 1

    views = read_views(tmp_path / "stored")
    for view, expected_view in zip(views, read_views(tmp_path / "direct")):
        pd.testing.assert_frame_equal(view, expected_view, check_exact=True)
    errors, folds, trials, _ = views
    is_nested = "inner_folds" in top_level
    assert list(errors.protocol) == ["nested" if is_nested else "cross_validation"]
    assert trials.failure.notna().sum() == (3 if is_nested else 1)
    chosen_settings = trials[trials.chosen].sort_values("fold").settings
    assert list(folds.settings) == list(chosen_settings) * (1 if is_nested else 3)
    status = dmrun.open_store(tmp_path / "stored").sql("SELECT done, failed, pending FROM status")
    assert status.values.tolist() == [[2, 0, 0]]


@pytest.mark.slow
def test_larger_trial_count_computes_only_new_trials_also_after_merge(tmp_path):
    def write_knn_sweep(trial_count):
        table = f"{KNN_TABLE}n_trials = {trial_count}"
        return write_sweep(tmp_path, table, "repeats = 2\nkeep_rows = false")

    assert count_pending(write_knn_sweep(3), tmp_path / "first") == (2, 2, 2 * 3)
    assert len(run_in_process_sweep(write_knn_sweep(3), tmp_path / "first")) == 2 * (3 + 1)
    assert count_pending(write_knn_sweep(3), tmp_path / "first") == (2, 0, 0)
    with open_store_writer(tmp_path / "merged", Progress()) as writer:
        merge_store(writer, tmp_path / "first", Progress())

    assert count_pending(write_knn_sweep(5), tmp_path / "merged") == (2, 2, 2 * 2)
    assert len(run_in_process_sweep(write_knn_sweep(5), tmp_path / "merged", "next")) == 2 * (2 + 1)
    assert len(dmrun.open_store(tmp_path / "merged").sql("FROM trials")) == 2 * 5
    assert count_pending(write_knn_sweep(2), tmp_path / "merged") == (2, 2, 0)


def test_fallback_replaces_search_whose_trials_all_fail_and_next_run_retries_them(tmp_path):
    table = "import = 'sklearn.svm:SVC'\nsearch_space.C = [-1, -2]\nfallback = 'nb'"
    sweep_path = write_sweep(tmp_path, table, "keep_rows = false")
    assert run_in_process_sweep(sweep_path, tmp_path / "store") == ["mine"] * 3 + ["nb"]
    store = dmrun.open_store(tmp_path / "store")
    assert list(store.sql("FROM errors").fallback) == ["nb"]
    [reason] = store.sql("FROM failures").reason
    assert "'C' parameter" in reason
    assert run_in_process_sweep(sweep_path, tmp_path / "store", "next") == ["mine"] * 3


def test_timeout_fails_only_its_trial_but_crash_fails_search(tmp_path):
    unit, dataset = build_unit_and_dataset(tmp_path, KNN_TABLE + "n_trials = 2\ntime_limit = 50")
    first_trial, second_trial = unit.execution.trials
    [first] = compute_job(Job(None, dataset, 0, (first_trial,)))

    def assemble_result(second):
        stored_trials = {
            first_trial.id: StoredTrial(None, 7, 2**40, first.trial_output),
            second_trial.id: second,
        }
        job = Job(None, dataset, 0, (unit,), include_trials=True, stored_trials=stored_trials)
        return next(compute_job(job))

    result = assemble_result(StoredTrial("timeout", seconds=50))
    assert result.detail_tables["trials"]["failure"] == [None, "timeout"]
    assert (result.reused_seconds, result.peak_memory_bytes) == (57, 2**40)
    assert 50 < result.fit_seconds < result.seconds
    assert assemble_result(StoredTrial("crash")).failure.endswith("failed: crash")


def test_recompute_reason_states_whether_trials_are_reused(tmp_path):
    def build_plan_table(trial_count, top_level=""):
        path = write_sweep(tmp_path, f"{KNN_TABLE}n_trials = {trial_count}", top_level)
        return build_plan(path, Progress()).to_table()

    old_table = build_plan_table(2)
    [count_reason] = find_recompute_reasons(old_table, build_plan_table(3))
    [metric_reason] = find_recompute_reasons(old_table, build_plan_table(2, "metric = 'auc'"))

    assert "trials are reused" in count_reason
    assert "trials are reused" not in metric_reason


def test_result_limit_counts_trials(tmp_path):
    table = "base_classifier = 'svm'\nsearch_space.C = { uniform = [1, 2] }\nn_trials = 100"
    with pytest.raises(dmrun.InputError, match="results in a sweep"):
        build_plan(write_sweep(tmp_path, table, "repeats = 900_000"), Progress())


def test_time_limit_changes_id_of_search_but_not_of_its_trials(tmp_path):
    unit, _ = build_unit_and_dataset(tmp_path, KNN_TABLE + "num_cpus = 2")
    limited_unit, _ = build_unit_and_dataset(tmp_path, KNN_TABLE + "time_limit = 5")
    assert unit.id != limited_unit.id
    for trial, limited_trial in zip(
        unit.execution.trials, limited_unit.execution.trials, strict=True
    ):
        assert trial.id == limited_trial.id
        assert (trial.execution.request.core_count, limited_trial.time_limit) == (2, 5)
