import numpy as np
import pytest

from dmrun.runner.meta.meta_dataset import inverse_sqrt_transform, sqrt_transform
from dmrun.runner.meta.predictors.prediction_intervals import IntervalCovariates, IntervalModel
from tests.support.meta_datasets import make_meta_dataset


@pytest.mark.parametrize("has_holdout", [True, False])
def test_intervals_cover_true_error_at_nominal_rate(has_holdout):
    rng = np.random.default_rng(0)
    row_counts = np.repeat([100.0, 1600.0], 500)
    predicted_errors = np.full((1000, 4), 0.2)
    covariates = IntervalCovariates(row_counts, np.ones(1000), np.ones(1000), np.zeros(1000))
    standard_errors = 0.4 / row_counts**0.5
    residuals = rng.normal(size=(1000, 4)) * (0.3 / row_counts**0.5)[:, None]
    sampling_noise = rng.normal(size=(1000, 4)) * standard_errors[:, None]
    noise_free_errors = inverse_sqrt_transform(sqrt_transform(predicted_errors) + residuals)
    noisy_errors = inverse_sqrt_transform(
        sqrt_transform(predicted_errors) + residuals + sampling_noise
    )
    # A holdout error adds test noise to the true error. A cross-validated error on the measured
    # rows lacks their sampling noise.
    observed_errors = noisy_errors if has_holdout else noise_free_errors
    true_errors = noise_free_errors if has_holdout else noisy_errors
    meta_dataset = make_meta_dataset(
        row_counts, observed_errors, held_back=has_holdout, noise=standard_errors
    )
    interval_model = IntervalModel.fit(meta_dataset, predicted_errors, covariates)
    if has_holdout:  # These datasets have one distribution, so MIN_SAMPLING_NOISE is not needed.
        interval_model = interval_model._replace(sampling_noise=np.array(0.0))
    interval = interval_model.predict_interval(predicted_errors, covariates)
    covered_mask = (interval.low <= true_errors) & (true_errors <= interval.high)
    coverage_by_size = covered_mask.reshape(2, -1).mean(axis=1)
    assert coverage_by_size == pytest.approx([0.9, 0.9], abs=0.035)
