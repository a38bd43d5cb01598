import numpy as np
import pytest
from scipy.special import softmax

from dmrun.measures.statistics.label_noise import estimate_label_noise

ROW_COUNT = 3000


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("noise_rate", [0, 0.1])
def test_estimate_label_noise_distinguishes_noise_from_class_overlap(class_count, noise_rate):
    rng = np.random.default_rng(0)
    probabilities = softmax(3 * rng.normal(size=(ROW_COUNT, class_count)), axis=1)
    true_labels = (probabilities.cumsum(axis=1) < rng.random((ROW_COUNT, 1))).sum(axis=1)
    is_flipped = rng.random(ROW_COUNT) < noise_rate
    y = (true_labels + is_flipped * rng.integers(1, class_count, ROW_COUNT)) % class_count

    estimate = estimate_label_noise(probabilities, y, 1.0, rng)
    assert estimate.is_significant == (noise_rate > 0)
    assert estimate.noise_rate == pytest.approx(noise_rate, abs=0.025)
