"""The scheduling of a search's trials, and their transfer to the task that assembles them."""

import pickle
from contextlib import closing

import numpy as np
import pytest

import dmrun
from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.runner.cluster import trial_loader, worker_task
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.shared_ray import run_shared_sweep

SWEEP_TOML = """
classifiers = "mine"
measures = []
folds = 2
experiment.a = {{ generator = "gaussian", params.samples_per_class = 10, {experiment_keys} }}
[classifier.mine]
base_classifier = "logistic"
search_space.C.loguniform = [0.01, 100]
n_trials = {trial_count}
"""


def write_sweep(directory, trial_count, experiment_keys="repeats = 3"):
    path = directory / "s.toml"
    path.write_text(SWEEP_TOML.format(trial_count=trial_count, experiment_keys=experiment_keys))
    return path


def build_queue(sweep_path, part_paths=()):
    plan = build_plan(sweep_path, Progress())
    return plan, SweepFilter().build_work_queue(list(part_paths), plan, plan.to_table())


def test_slow_trials_get_separate_tasks_although_other_dataset_is_fast(tmp_path):
    _, work_queue = build_queue(write_sweep(tmp_path, 200, "grid.sd = [1, 2]"))
    batch_sizes = ([], [])
    while batch := work_queue.dequeue_batch(3):
        [chunk] = batch.chunks
        trial_seconds = (0.001, 10)[chunk.dataset_config_index]
        work_queue.record_durations(batch, np.full(batch.result_count, trial_seconds))
        batch_sizes[chunk.dataset_config_index].append(batch.result_count)
    assert batch_sizes == ([1, 199], [1] * 200)


@pytest.mark.parametrize(("budget_seconds", "expected_count"), [(0, 1), (60, 5)])
def test_task_returns_between_trials_after_its_time_budget(
    tmp_path, monkeypatch, budget_seconds, expected_count
):
    plan, work_queue = build_queue(write_sweep(tmp_path, 5, "repeats = 1"))
    [chunk] = work_queue.iterate_chunks()
    [config] = plan.dataset_configs
    monkeypatch.setattr(worker_task.WorkerProcess, "run_job", lambda _, job: compute_job(job))
    units = pickle.dumps(chunk.unit_group.units)
    payload = worker_task.ChunkPayload(config.repeat_ids, config.source.data, None, [0], units)
    options = worker_task.TaskOptions("run", budget_seconds, 2**40, tmp_path)
    assert len(worker_task.run_batch(options, [payload]).result_seconds) == expected_count


def test_trials_of_one_task_are_limited_in_size(tmp_path, monkeypatch):
    run_in_process_sweep(write_sweep(tmp_path, 3), tmp_path / "store")
    part_paths = StorePaths(tmp_path / "store").list_current_files()["parts"]
    plan, work_queue = build_queue(write_sweep(tmp_path, 2), part_paths)
    with closing(trial_loader.TrialLoader(plan)) as loader:
        loader.load_stage(work_queue, part_paths)
        batch = work_queue.dequeue_batch(1e6)
        assert sum(len(trials) for _, trials in loader.attach_trials(batch)) == 3
        monkeypatch.setattr(trial_loader, "MAX_TASK_TRIAL_BYTES", 1)
        [(chunk, [trials])] = loader.attach_trials(batch)
    assert list(chunk.repeat_indices) == [0]
    assert [trial.failure for trial in trials.values()] == [None, None]


@pytest.mark.slow
def test_sweep_on_ray_equals_sweep_in_process(tmp_path):
    sweep_path = write_sweep(tmp_path, 4, "repeats = 4")
    run_shared_sweep(sweep_path, cwd=tmp_path)
    run_in_process_sweep(sweep_path, tmp_path / "expected")
    store = dmrun.open_store(tmp_path / "results")
    query = "FROM trials NATURAL JOIN (SELECT dataset, log_loss FROM errors) ORDER BY ALL"
    trials = store.sql(query)
    assert len(trials) == 4 * 4
    assert trials.equals(dmrun.open_store(tmp_path / "expected").sql(query))
    assert store.sql("FROM runs").computed.sum() == 4 * (4 + 1)
