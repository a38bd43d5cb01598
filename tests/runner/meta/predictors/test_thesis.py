import numpy as np
import pandas as pd
import pytest

from dmrun.runner.meta.predictors.thesis import (
    CandidatePool,
    build_candidate_pool,
    tune_thesis_weights,
)
from tests.support.meta_datasets import make_meta_dataset


def test_build_candidate_pool_normalizes_measures_and_zeroes_unusable_ones():
    measures = pd.DataFrame(
        {"signed": [-4.0, 2], "non_normality": [0.1, 0.3], "constant": [5.0, 5], "absent": [1.0, 2]}
    )
    candidates = make_meta_dataset(measures, [[0], [0]], dataset=["p", "q"])
    real_measures = pd.Series(
        {"signed": 0.0, "non_normality": 0.2, "constant": 9, "absent": np.nan}
    )
    pool = build_candidate_pool(real_measures, 50, candidates)
    assert pool.squared_differences.ravel() == pytest.approx([1, 25, 0, 0, 0.25, 25, 0, 0])


def test_tune_thesis_weights_selects_weight_that_makes_best_candidate_nearest():
    # The second candidate has the true profile, and is nearest once measure 1 has weight 3.
    pool = CandidatePool(
        squared_differences=np.array([[0.0, 1], [5, 0]]),
        errors=np.array([[0.3, 0.1], [0.1, 0.3]]),
        dataset_names=["wrong", "right"],
    )
    assert list(tune_thesis_weights([pool], np.array([[0.2, 0.4]]), 2)) == [1, 3]
