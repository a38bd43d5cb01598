"""Duration estimates of work units, corrected by the durations measured during the sweep."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dmrun.runner.cluster.scheduling.batches import Batch, WorkChunk
from dmrun.runner.cluster.scheduling.ready_units import iterate_computable_units
from dmrun.runner.sweep.plan import SweepPlan

# A plugin can take arbitrarily long. This factor gives it a separate task until it is timed.
UNTIMED_PLUGIN_COST_FACTOR = 1000.0
# Likewise for the trials on each dataset configuration, or one task could take a whole slow search.
UNTIMED_TRIAL_SECONDS = 1000.0

# A dataset configuration's index, and a unit group's `timing_index_set` and `is_trial_group`.
_TimingKey = tuple[int, frozenset[int], bool]


class _GroupTiming(NamedTuple):
    """The measured `total_seconds` of one unit group on `dataset_count` datasets, or trials."""

    total_seconds: float = 0
    dataset_count: int = 0


_NO_TIMING = _GroupTiming()


class DurationModel:
    """Corrects the units' static duration estimates with measurements.

    Each unit name has a correction factor: its measured seconds divided by its estimated seconds.
    Once a unit group has been timed on a dataset configuration with several repeats, its estimates
    for that configuration are also scaled to the measured mean. A trial is estimated by the mean of
    its classifier's trials on the same configuration.

    Parameters
    ----------
    plan : SweepPlan
        The plan whose units are estimated.
    """

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        units_by_name = {unit.name: unit for unit in iterate_computable_units(plan)}
        self._index_by_name = {name: index for index, name in enumerate(units_by_name)}
        self._measured_seconds = np.zeros(len(units_by_name))
        self._estimated_seconds = np.zeros(len(units_by_name))
        self._correction_factors = np.array(
            [UNTIMED_PLUGIN_COST_FACTOR if unit.plugin else 1.0 for unit in units_by_name.values()]
        )
        self._group_timings: dict[_TimingKey, _GroupTiming] = {}

    @property
    def unit_name_count(self) -> int:
        """The number of distinct timing indices."""
        return len(self._index_by_name)

    def get_timing_indices(self, unit_names: Iterable[str]) -> np.ndarray:
        """Return the timing index of each of the `unit_names`."""
        return np.array([self._index_by_name[name] for name in unit_names], int)

    def is_timed(self, chunk: WorkChunk) -> bool:
        """Return whether the unit group of `chunk` has been timed on its dataset configuration."""
        return _get_timing_key(chunk) in self._group_timings

    def estimate_unit_seconds(self, chunk: WorkChunk) -> np.ndarray:
        """Return the corrected duration of each unit of `chunk` on one dataset."""
        unit_group = chunk.unit_group
        timing = self._group_timings.get(_get_timing_key(chunk), _NO_TIMING)
        if unit_group.is_trial_group:
            mean_seconds = timing.total_seconds / max(timing.dataset_count, 1)
            return np.full(len(unit_group), mean_seconds or UNTIMED_TRIAL_SECONDS)
        correction_factors = self._correction_factors[unit_group.timing_indices]
        unit_seconds = unit_group.estimated_seconds * correction_factors
        if not timing.total_seconds:
            return unit_seconds
        return unit_seconds * (timing.total_seconds / timing.dataset_count / unit_seconds.sum())

    def correct_total_seconds(self, estimated_seconds: np.ndarray) -> float:
        """Sum `estimated_seconds`, given by timing index, correcting only the timed units."""
        is_unit_timed = self._estimated_seconds > 0
        return float(estimated_seconds @ np.where(is_unit_timed, self._correction_factors, 1))

    def record_durations(self, batch: Batch, result_seconds: np.ndarray) -> float:
        """Update the corrections with the durations of a completed batch.

        Parameters
        ----------
        batch : Batch
            The completed work.
        result_seconds : ndarray of shape (batch.result_count,)
            The measured duration of each result.

        Returns
        -------
        float
            The uncorrected estimate for `batch`, in seconds.
        """
        batch_estimated_seconds = 0.0
        offset = 0
        for chunk in batch.chunks:
            chunk_seconds = result_seconds[offset : offset + chunk.result_count]
            batch_estimated_seconds += self._record_chunk(chunk, chunk_seconds)
            offset += chunk.result_count
        np.divide(
            self._measured_seconds,
            self._estimated_seconds,
            out=self._correction_factors,
            where=self._estimated_seconds > 0,
        )
        return batch_estimated_seconds

    def _record_chunk(self, chunk: WorkChunk, result_seconds: np.ndarray) -> float:
        """Accumulate the `result_seconds` of `chunk`, and return its uncorrected estimate."""
        repeat_count = len(chunk.repeat_indices)
        measured_seconds = result_seconds.reshape(repeat_count, -1).sum(axis=0)
        estimated_seconds = repeat_count * chunk.unit_group.estimated_seconds
        np.add.at(self._measured_seconds, chunk.unit_group.timing_indices, measured_seconds)
        np.add.at(self._estimated_seconds, chunk.unit_group.timing_indices, estimated_seconds)
        is_trial_group = chunk.unit_group.is_trial_group
        if (
            is_trial_group
            or self._plan.dataset_configs[chunk.dataset_config_index].repeat_count > 1
        ):
            timing_key = _get_timing_key(chunk)
            timing = self._group_timings.get(timing_key, _NO_TIMING)
            self._group_timings[timing_key] = _GroupTiming(
                timing.total_seconds + float(measured_seconds.sum()),
                timing.dataset_count + (chunk.result_count if is_trial_group else repeat_count),
            )
        return float(estimated_seconds.sum())


def _get_timing_key(chunk: WorkChunk) -> _TimingKey:
    group = chunk.unit_group
    return chunk.dataset_config_index, group.timing_index_set, group.is_trial_group
