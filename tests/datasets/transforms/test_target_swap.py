"""The ``relabel`` transform."""

import numpy as np
import pytest

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.transforms.builtin import DatasetTooSmallError
from dmrun.datasets.transforms.target_swap import swap_target


def test_numeric_feature_becomes_target_with_quantile_bins():
    vehicle = load_dataset("vehicle")
    swapped = swap_target(vehicle, feature_position=4, bin_count=3)
    assert np.bincount(swapped.labels) == pytest.approx([282] * 3, abs=10)
    ascending_order = vehicle.values[:, 3].argsort()
    bin_names = [swapped.class_names[label] for label in swapped.labels[ascending_order]]
    assert bin_names == sorted(bin_names)
    assert list(swapped.values[:, 3]) == list(vehicle.labels)


def test_categorical_feature_becomes_target_with_its_levels():
    german = load_dataset("german")
    swapped = swap_target(german, feature_position=1, bin_count=2)
    assert set(swapped.class_names) == set(german.features[0].levels)


def test_position_beyond_last_feature_is_rejected():
    with pytest.raises(DatasetTooSmallError, match="18 features"):
        swap_target(load_dataset("vehicle"), feature_position=19, bin_count=2)
