from dataclasses import replace

import numpy as np
import pytest

from dmrun.datasets.loading import load_dataset
from dmrun.runner.meta.atlas.pretrained import load_pretrained_ensemble
from dmrun.runner.meta.atlas.tables import load_atlas_files
from dmrun.runner.meta.overlap_detection import build_dataset_signature, find_overlapping_families
from dmrun.runner.meta.predictors.kernel_ridge import KernelRidgePredictor
from tests.support.helpers import make_blobs


def find_atlas_families(dataset):
    return find_overlapping_families(load_atlas_files(), [build_dataset_signature(dataset)])


@pytest.mark.slow
def test_find_overlapping_families_matches_modified_copies_only():
    vehicle = load_dataset("vehicle")
    modified_copies = [
        vehicle,
        vehicle.draw_stratified_sample(843),
        vehicle.draw_stratified_sample(150),
        vehicle.draw_stratified_sample(400).drop_feature(2),
        replace(vehicle, values=2 * vehicle.values).draw_stratified_sample(840),
    ]
    for dataset in modified_copies:
        assert find_atlas_families(dataset)[:1] == ["vehicle"]
    assert find_atlas_families(load_dataset(*make_blobs(777, 23, 5))) == []


@pytest.mark.slow
def test_dataset_of_duplicate_rows_excludes_every_possible_source_family():
    rng = np.random.default_rng(0)
    binary_dataset = load_dataset(rng.integers(2, size=(300, 3)), rng.integers(2, size=300))
    families = find_atlas_families(binary_dataset)
    assert "titanic" in families

    ensemble = load_pretrained_ensemble("error", use_landmarks=True)
    measures = ensemble.meta_dataset.measures[:1]
    train = ensemble.meta_dataset.exclude_families(families)
    expected_errors = KernelRidgePredictor(train, ensemble.input_names).predict_errors(measures)
    assert ensemble.predict_errors(measures, families) == pytest.approx(expected_errors, abs=1e-3)
