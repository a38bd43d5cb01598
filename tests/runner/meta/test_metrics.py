import numpy as np
import pytest
from scipy import stats

from dmrun.runner.meta.metrics import predict_mean_profile, score_predictions

TRUE_ERRORS = np.array([[0.1, 0.2, 0.4], [0.3, 0.3, 0.3], [0.1, 0.2, 0.6]])


def test_score_predictions_matches_reference_values():
    predicted_errors = np.array([[0.3, 0.1, 0.5], [0.1, 0.2, 0.3], [0.2, 0.2, 0.2]])
    scores = score_predictions(TRUE_ERRORS, predicted_errors)
    expected_pearson = stats.pearsonr(TRUE_ERRORS[0], predicted_errors[0]).statistic
    assert scores.pearson[0] == pytest.approx(expected_pearson)
    np.testing.assert_allclose(scores.spearman, [0.5, np.nan, 0])
    assert list(scores.regret) == pytest.approx([0.1, 0, 0.2])
    assert scores.mae[0] == pytest.approx(0.4 / 3)


def test_predict_mean_profile_excludes_same_family():
    predictions = predict_mean_profile(TRUE_ERRORS, np.array(["a", "a", "b"]))
    assert predictions[0] == pytest.approx(TRUE_ERRORS[2])
