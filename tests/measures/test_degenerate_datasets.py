import numpy as np
import pytest

import dmrun
from tests.support.helpers import make_blobs

INFORMATION_RATIO_MEASURES = {"noise_to_signal", "equivalent_features"}


def make_degenerate_datasets():
    X, y = make_blobs(60, 3, 3)
    return {
        "one_feature": (X[:, :1], y),
        "column_constant_within_pair": (np.c_[X, y == 2], y),
        "duplicates_with_conflicting_labels": (np.r_[X, X], np.r_[y, (y + 1) % 3]),
        "single_row_class": (X, np.r_[y[:-1], 3]),
        "wide": make_blobs(40, 300, 2),
        "extreme_scales": (X * [1e25, 1, 1e-60], y),
        "large_offset": (X + 1e9, y),
    }


DEGENERATE_DATASETS = make_degenerate_datasets()


def get_undefined_notes(result):
    """Return the note of each measure whose value is missing."""
    return result[result.value.isna()].set_index("measure").note.to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", DEGENERATE_DATASETS)
@pytest.mark.parametrize("scale", ["standard", "none"])
def test_measures_are_finite_on_degenerate_dataset(dataset_name, scale):
    notes = get_undefined_notes(dmrun.measure(*DEGENERATE_DATASETS[dataset_name], scale=scale))
    assert set(notes) <= INFORMATION_RATIO_MEASURES, notes
    assert all("zero mutual information" in note for note in notes.values())


def test_information_ratios_are_undefined_without_mutual_information():
    X, _ = make_blobs(30)
    result = dmrun.measure(np.r_[X, X], np.repeat([0, 1], 30), only=INFORMATION_RATIO_MEASURES)
    notes = get_undefined_notes(result)
    assert set(notes) == INFORMATION_RATIO_MEASURES
    assert all("zero mutual information" in note for note in notes.values())
