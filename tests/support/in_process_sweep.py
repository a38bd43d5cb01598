"""Sweeps that compute in the test process, for tests of planning and storage that need no Ray."""

from contextlib import closing
from itertools import zip_longest

from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.runner.cluster.trial_loader import TrialLoader
from dmrun.runner.cluster.worker_task import ResultRecord, build_result_table
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress


def run_in_process_sweep(sweep_path, store_directory, run_id="run"):
    """Store the pending results of a sweep, and return their unit names, sorted."""
    plan = build_plan(sweep_path, Progress())
    plan_table = plan.to_table()
    selection = SweepFilter()
    unit_names = []
    with (
        open_store_writer(store_directory, Progress()) as writer,
        closing(TrialLoader(plan)) as loader,
    ):
        writer.write_plan(plan.name, plan_table)
        part_paths = writer.store_paths.list_current_files()["parts"]
        first_queue = selection.build_work_queue(part_paths, plan, plan_table)
        for work_queue in selection.iterate_stages(plan, first_queue, writer, run_id):
            records = []
            loader.load_stage(work_queue, writer.store_paths.list_current_files()["parts"])
            while batch := work_queue.dequeue_batch(1e6):
                for chunk, stored_trials in loader.attach_trials(batch):
                    config = plan.dataset_configs[chunk.dataset_config_index]
                    records += _compute_chunk(config, chunk, stored_trials)
            writer.write_part([build_result_table(run_id, records)])
            unit_names += [record.unit.name for record in records]
    return sorted(unit_names)


def _compute_chunk(config, chunk, stored_trials):
    source = config.source
    units = chunk.unit_group.units
    for repeat, trials in zip_longest(chunk.repeat_indices, stored_trials, fillvalue={}):
        dataset_id = config.repeat_ids.compute_dataset_id(repeat)
        seed = config.repeat_ids.compute_seed(repeat)
        job = Job(
            None,
            source.data,
            seed,
            units,
            transforms=source.transforms,
            include_trials=True,
            stored_trials=trials,
        )
        for unit, result in zip(units, compute_job(job)):
            yield ResultRecord(dataset_id, unit, result, source.class_names)
