"""The stored trials that the driver sends with each task that assembles a search."""

from collections.abc import Iterator
from pathlib import Path

from dmrun.runner.cluster.scheduling.batches import Batch, WorkChunk
from dmrun.runner.cluster.scheduling.work_queue import WorkQueue
from dmrun.runner.result import StoredTrial
from dmrun.runner.store.trial_index import TrialIndex
from dmrun.runner.sweep.plan import SweepPlan

MAX_TASK_TRIAL_BYTES = 32 * 2**20


class TrialLoader:
    """Reads the stored trials of the searches in one stage of `plan`. Workers have no store."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        self._index = TrialIndex()

    def load_stage(self, work_queue: WorkQueue, part_paths: list[Path]) -> None:
        """Copy the trials that `work_queue` needs from `part_paths`, before any result is added."""
        dataset_ids: set[str] = set()
        unit_ids: set[str] = set()
        for chunk in work_queue.iterate_chunks():
            if stored_ids := self._get_stored_ids(chunk):
                unit_ids.update(stored_ids.values())
                dataset_ids.update(self._iterate_dataset_ids(chunk))
        if unit_ids:
            self._index.load_trials(part_paths, dataset_ids, unit_ids)

    def attach_trials(
        self, batch: Batch
    ) -> Iterator[tuple[WorkChunk, list[dict[str, StoredTrial]]]]:
        """Yield each chunk with `Job.stored_trials` for each repeat, or none if it needs none.

        The chunks end after `MAX_TASK_TRIAL_BYTES`. The task then returns a prefix of `batch`.
        """
        total_bytes = 0
        for chunk in batch.chunks:
            stored_ids = self._get_stored_ids(chunk)
            trials_by_repeat: list[dict[str, StoredTrial]] = []
            for dataset_id in self._iterate_dataset_ids(chunk) if stored_ids else ():
                trials = {
                    unit_id: self._index.find_trial(dataset_id, stored_id)
                    for unit_id, stored_id in stored_ids.items()
                }
                trials_by_repeat.append(trials)
                total_bytes += sum(len(trial.trial_output or b"") for trial in trials.values())
                if total_bytes > MAX_TASK_TRIAL_BYTES:
                    repeat_indices = chunk.repeat_indices[: len(trials_by_repeat)]
                    yield chunk._replace(repeat_indices=repeat_indices), trials_by_repeat
                    return
            yield chunk, trials_by_repeat

    def close(self) -> None:
        """Delete the copy of the trials."""
        self._index.close()

    def _get_stored_ids(self, chunk: WorkChunk) -> dict[str, str]:
        """Map the id of each trial that the units of `chunk` need to its id in the store."""
        class_names = self._plan.dataset_configs[chunk.dataset_config_index].source.class_names
        return {
            trial.id: trial.get_stored_id(class_names) for trial in chunk.unit_group.required_trials
        }

    def _iterate_dataset_ids(self, chunk: WorkChunk) -> Iterator[str]:
        repeat_ids = self._plan.dataset_configs[chunk.dataset_config_index].repeat_ids
        return map(repeat_ids.compute_dataset_id, chunk.repeat_indices)
