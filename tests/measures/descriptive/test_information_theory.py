import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

from tests.support.measure_references import (
    CLASS_COUNT,
    FEATURE_COUNT,
    ROW_COUNT,
    X,
    Y,
    assert_matches_reference,
)

# round(sqrt(ROW_COUNT / CLASS_COUNT))
BIN_COUNT = 7


def compute_information_references():
    bin_indices = ((stats.rankdata(X, axis=0) - 0.5) * BIN_COUNT // ROW_COUNT).astype(int)
    information_nats = np.array([mutual_info_score(column, Y) for column in bin_indices.T])
    degrees_of_freedom = (BIN_COUNT - 1) * (CLASS_COUNT - 1)
    bias_nats = degrees_of_freedom / (2 * ROW_COUNT)
    information = np.maximum(information_nats - bias_nats, 0) / np.log(2)
    is_significant = stats.chi2.sf(2 * ROW_COUNT * information_nats, degrees_of_freedom) < 0.05
    sorted_information = np.sort(information * is_significant)[::-1]
    intrinsic_dimension = next(
        k
        for k in range(1, FEATURE_COUNT + 1)
        if sorted_information[:k].sum() >= 0.9 * sorted_information.sum()
    )
    mean_entropy = np.mean([stats.entropy(np.bincount(column), base=2) for column in bin_indices.T])
    return {
        "intrinsic_dim": intrinsic_dimension,
        "intrinsic_dim_ratio": intrinsic_dimension / FEATURE_COUNT,
        "feature_noise": 1 - intrinsic_dimension / FEATURE_COUNT,
        "class_entropy": np.log2(CLASS_COUNT),
        "feature_entropy": mean_entropy,
        "mutual_information": information.mean(),
        "noise_to_signal": (mean_entropy - information.mean()) / information.mean(),
        "equivalent_features": np.log2(CLASS_COUNT) / information.mean(),
    }


REFERENCES = compute_information_references()


@pytest.mark.parametrize("measure_name", REFERENCES)
def test_information_measure_matches_reference(measure_name):
    assert_matches_reference(measure_name, REFERENCES[measure_name])
