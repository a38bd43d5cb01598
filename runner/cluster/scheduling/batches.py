"""Batches: the work of one task, as chunks that describe many results without enumerating them."""

import functools
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrun.runner.jobs.execution_options import ResourceRequest
from dmrun.runner.jobs.work_units import WorkUnit

# Each split in the search for a failing unit can kill a worker or a node, so the factor is large.
BATCH_SPLIT_COUNT = 8


@dataclass(frozen=True, eq=False)
class UnitGroup:
    """Units that are computed together on each dataset of a chunk.

    Attributes
    ----------
    units : tuple of WorkUnit
        The units, in order of computation. They have the same resource request.
    estimated_seconds : ndarray of shape (unit_count,)
        The uncorrected duration estimate of each unit on one dataset.
    timing_indices : ndarray of shape (unit_count,)
        The index of each unit in the arrays of the `DurationModel`.
    """

    units: tuple[WorkUnit, ...]
    estimated_seconds: np.ndarray
    timing_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, indices: slice) -> "UnitGroup":
        return UnitGroup(
            self.units[indices], self.estimated_seconds[indices], self.timing_indices[indices]
        )

    @property
    def request(self) -> ResourceRequest:
        """The resource request of every unit."""
        return self.units[0].execution.request

    @property
    def is_trial_group(self) -> bool:
        """Whether the units are trials, which share a group only with those of their classifier."""
        return self.units[0].kind == "trial"

    @functools.cached_property
    def required_trials(self) -> list[WorkUnit]:
        """The trials from whose stored results the units are assembled."""
        return [trial for unit in self.units for trial in unit.execution.trials]

    @functools.cached_property
    def timing_index_set(self) -> frozenset[int]:
        """The `timing_indices`, as a key that is independent of the order of the units."""
        return frozenset(self.timing_indices.tolist())

    @functools.cached_property
    def pickled_units(self) -> bytes:
        """The pickled `units`."""
        return pickle.dumps(self.units)


class WorkChunk(NamedTuple):
    """One unit group on some repeats of one dataset configuration.

    Its results are ordered by repeat, and then by unit.

    Attributes
    ----------
    dataset_config_index : int
        The index into the plan's ``dataset_configs``.
    repeat_indices : sequence of int
        The repeats to compute.
    unit_group : UnitGroup
        The units to compute on each repeat.
    """

    dataset_config_index: int
    repeat_indices: Sequence[int]
    unit_group: UnitGroup

    @property
    def result_count(self) -> int:
        """The number of repeats times the number of units."""
        return len(self.repeat_indices) * len(self.unit_group)

    def slice_results(self, start: int, stop: int) -> Iterator["WorkChunk"]:
        """Yield the chunks that compute the results in ``[start, stop)``, clipped to this chunk."""
        start = max(start, 0)
        stop = min(stop, self.result_count)
        unit_count = len(self.unit_group)
        while start < stop:
            repeat_offset, unit_offset = divmod(start, unit_count)
            repeat_count = (stop - start) // unit_count
            if unit_offset == 0 and repeat_count:
                unit_group = self.unit_group
            else:
                repeat_count = 1
                unit_group = self.unit_group[unit_offset : unit_offset + stop - start]
            repeat_indices = self.repeat_indices[repeat_offset : repeat_offset + repeat_count]
            chunk = WorkChunk(self.dataset_config_index, repeat_indices, unit_group)
            yield chunk
            start += chunk.result_count


@dataclass(frozen=True, eq=False)
class Batch:
    """The `chunks` that one task computes, in order. They have the same resource request."""

    chunks: tuple[WorkChunk, ...]

    @functools.cached_property
    def request(self) -> ResourceRequest:
        """The resource request of every chunk."""
        return self.chunks[0].unit_group.request

    @functools.cached_property
    def result_count(self) -> int:
        """The number of results in all chunks."""
        return sum(chunk.result_count for chunk in self.chunks)

    def slice_results(self, start: int, stop: int) -> "Batch":
        """Return the batch that computes the results in ``[start, stop)``."""
        sliced_chunks: list[WorkChunk] = []
        offset = 0
        for chunk in self.chunks:
            sliced_chunks += chunk.slice_results(start - offset, stop - offset)
            offset += chunk.result_count
        return Batch(tuple(sliced_chunks))

    def split_evenly(self) -> list["Batch"]:
        """Partition the results into at most `BATCH_SPLIT_COUNT` consecutive batches."""
        step = math.ceil(self.result_count / BATCH_SPLIT_COUNT)
        starts = range(0, self.result_count, step)
        return [self.slice_results(start, start + step) for start in starts]
