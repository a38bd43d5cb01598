import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import compute_measure_values
from tests.support.measure_references import ROW_COUNT, X, assert_matches_reference


@pytest.mark.parametrize(
    ("measure_name", "expected"),
    [
        ("n_features", 4),
        ("n_samples", 150),
        ("n_classes", 3),
        ("sparseness", 150**0.25),
        ("samples_per_feature", 37.5),
    ],
)
def test_size_measure_matches_reference(measure_name, expected):
    assert_matches_reference(measure_name, expected)


def test_log_density_matches_reference():
    assert_matches_reference("log_density", np.log(ROW_COUNT / np.ptp(X, axis=0).prod()))


def test_measures_count_feature_types_missing_values_and_duplicates():
    frame = pd.DataFrame(
        {"size": [1.5, None, 2.5, 2.5, 4], "on": [0, 1, 1, 1, 0], "kind": list("abccb")}
    )
    expected = {
        "binary_features": 1,
        "categorical_share": 1 / 3,
        "missing_share": 1 / 15,
        "duplicate_share": 1 / 5,
    }
    values = compute_measure_values(frame, list("xyxyx"), list(expected))
    assert values.to_dict() == pytest.approx(expected)
