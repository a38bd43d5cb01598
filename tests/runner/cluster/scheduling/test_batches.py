"""Slicing and splitting of batches."""

import pickle
from types import SimpleNamespace

import numpy as np

from dmrun.runner.cluster.scheduling.batches import Batch, UnitGroup, WorkChunk
from tests.support.fake_executor import list_result_keys

UNITS = tuple(SimpleNamespace(name=name) for name in "abc")
UNIT_GROUP = UnitGroup(UNITS, np.ones(3), np.arange(3))
BATCH = Batch(
    (
        WorkChunk(0, [4, 5, 9], UNIT_GROUP),
        WorkChunk(1, [0], UNIT_GROUP[1:]),
        WorkChunk(2, [1, 2], UNIT_GROUP),
    )
)


def test_slice_results_matches_list_slicing():
    result_keys = list_result_keys(BATCH)
    for start in range(BATCH.result_count + 1):
        for stop in range(start, BATCH.result_count + 2):
            assert list_result_keys(BATCH.slice_results(start, stop)) == result_keys[start:stop]


def test_split_evenly_partitions_results_in_order():
    result_keys = [key for batch in BATCH.split_evenly() for key in list_result_keys(batch)]
    assert result_keys == list_result_keys(BATCH)


def test_reversed_unit_group_pickles_units_in_reverse_order():
    assert pickle.loads(UNIT_GROUP[::-1].pickled_units) == UNITS[::-1]
