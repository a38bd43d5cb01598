"""Encoding of a dataset as the input matrix of the measures."""

import numpy as np
import pandas as pd

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from tests.support.reference_tables import SORTED_FRAME, SORTED_ROW_COUNT


def test_encode_features_imputes_the_median_of_all_classes():
    dataset = load_dataset([[1.0], [2], [np.nan], [10]], [0, 0, 1, 1])
    encoded, _ = dataset.encode_features("none")
    assert encoded.X[2, 0] == 2


def test_encode_features_limits_columns_of_high_cardinality_feature():
    rng = np.random.default_rng(0)
    row_count = 50_000
    zip_codes = [f"z{code}" for code in rng.zipf(1.2, row_count) % 5000]
    frame = pd.DataFrame({"zip": zip_codes, "label": rng.integers(2, size=row_count)})
    encoded, _ = load_dataset(frame).encode_features()
    assert 20 < encoded.X.shape[1] <= 40
    assert encoded.feature_count == 1


def test_category_option_one_hot_encodes_a_numeric_column():
    frame = SORTED_FRAME.assign(region=np.resize([30, 10, 20], SORTED_ROW_COUNT))
    _, column_names = load_dataset(frame).encode_features()
    assert column_names == ["width", "region"]
    dataset = load_dataset(frame, column_options=ColumnOptions(category=["region"]))
    _, column_names = dataset.encode_features()
    assert column_names == ["width", "region=30", "region=10", "region=20"]
