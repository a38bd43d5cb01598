"""A likelihood ratio test that distinguishes label noise from class overlap.

With class overlap alone, the error rate tends to zero as the model's confidence increases. With
label noise, it tends to the noise rate. The errors are binned by confidence and fitted with error
curves from simulated overlap, with and without a fraction of randomly flipped labels.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.base import convert_to_probabilities

CONFIDENCE_BIN_COUNT = 16
SIMULATED_PROBABILITY_COUNT = 4000
MIN_SIMULATED_ROW_COUNT = 10 * CONFIDENCE_BIN_COUNT
LOGIT_SCALE_GRID = np.geomspace(0.02, 60, 48)
# In the simulated logistic model, the intercepts grow with the logit scale at this rate, which
# keeps the class proportions near the priors.
INTERCEPT_SCALE_FACTOR = 0.8
NOISE_RATE_GRID = np.linspace(0, 0.4, 81)
# Critical values of twice the log likelihood ratio: for significance, and for a 95% interval.
SIGNIFICANCE_CRITICAL_VALUE = 10.0
INTERVAL_CRITICAL_VALUE = 3.84
# The penalty, on the same scale, for the extra parameter of class-dependent noise rates.
ASYMMETRIC_NOISE_PENALTY = 4.0
# Any misspecified model makes a few confident errors, so the lower confidence limit must reach
# MIN_NOISE_RATE.
MIN_NOISE_RATE = 0.02
# These bounds keep the error curves and the log likelihood finite.
MIN_TRIAL_COUNT = 1e-9
MIN_ERROR_PROBABILITY = 1e-4
MAX_ERROR_PROBABILITY = 0.9999


class LabelNoiseEstimate(NamedTuple):
    """An estimate of the fraction of incorrect labels.

    Attributes
    ----------
    likelihood_ratio_statistic : float
        Twice the log likelihood ratio of `noise_rate` against a rate of 0.
    noise_rate : float
        The maximum likelihood estimate.
    low, high : float
        The limits of its 95% profile likelihood interval.
    """

    likelihood_ratio_statistic: float
    noise_rate: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the test rejects a rate of 0 and the interval excludes negligible rates."""
        return (
            self.likelihood_ratio_statistic >= SIGNIFICANCE_CRITICAL_VALUE
            and self.low >= MIN_NOISE_RATE
        )


class _BinnedErrors(NamedTuple):
    """Binomial counts of shape (2, CONFIDENCE_BIN_COUNT). Each of two strata has a noise rate."""

    trial_counts: np.ndarray
    error_counts: np.ndarray


# The arguments are predicted probabilities and label distributions, which are one-hot for observed
# labels. Both have shape (row_count, class_count).
_BinningFunction = Callable[[np.ndarray, np.ndarray], _BinnedErrors]


def estimate_label_noise(
    probabilities: np.ndarray,
    y: np.ndarray,
    effective_sample_fraction: float,
    rng: np.random.Generator,
) -> LabelNoiseEstimate:
    """Estimate the fraction of labels that are flipped at random.

    Parameters
    ----------
    probabilities : ndarray of shape (row_count, class_count)
        Out-of-fold class probabilities.
    y : ndarray of shape (row_count,)
        The observed class indices.
    effective_sample_fraction : float
        The effective sample size divided by the row count; below 1 if rows are dependent.
    rng : numpy.random.Generator
        Simulates the error curves of class overlap.

    Returns
    -------
    LabelNoiseEstimate
    """
    class_count = probabilities.shape[1]
    y_one_hot = np.eye(class_count)[y]
    binning_functions: list[_BinningFunction] = [_bin_predicted_class_errors]
    if class_count > 2:
        binning_functions.append(_bin_other_class_errors)

    overlap_curves: list[list[_BinnedErrors]] = [[] for _ in binning_functions]
    smoothed_class_counts = np.bincount(y, minlength=class_count) + 1.0
    for true_probabilities in _simulate_class_overlap(smoothed_class_counts, rng):
        for curves, bin_errors in zip(overlap_curves, binning_functions):
            curves.append(bin_errors(true_probabilities, true_probabilities))

    estimate = _fit_noise_rate(
        _bin_predicted_class_errors(probabilities, y_one_hot),
        overlap_curves[0],
        class_count,
        detection_probability=1,
        effective_sample_fraction=effective_sample_fraction,
    )
    if class_count <= 2:
        return estimate
    other_class_estimate = _fit_noise_rate(
        _bin_other_class_errors(probabilities, y_one_hot),
        overlap_curves[1],
        class_count,
        detection_probability=1 / (class_count - 1),
        effective_sample_fraction=effective_sample_fraction,
    )
    # The second test has more power, but detects only noise that is uniform over the classes.
    if other_class_estimate.high >= estimate.low:
        return max(estimate, other_class_estimate)
    return estimate


def _fit_noise_rate(
    observed: _BinnedErrors,
    overlap_curves: list[_BinnedErrors],
    class_count: int,
    *,
    detection_probability: float,
    effective_sample_fraction: float,
) -> LabelNoiseEstimate:
    """Maximise the binomial likelihood of `observed` over `overlap_curves` and `NOISE_RATE_GRID`.

    `detection_probability` is the probability that a flipped label is an error in a given trial.
    """
    trial_counts, error_counts = observed
    simulated_counts = np.array(overlap_curves)
    overlap_rates = simulated_counts[:, 1] / np.maximum(simulated_counts[:, 0], MIN_TRIAL_COUNT)

    # The axes are curve, noise rate, stratum and bin. overlap_weights accounts for flips that
    # turn an error into a correct prediction.
    noise_rates = NOISE_RATE_GRID[:, None, None]
    overlap_weights = 1 - noise_rates * class_count / (class_count - 1)
    error_probabilities = np.clip(
        detection_probability * noise_rates + overlap_rates[:, None] * overlap_weights,
        MIN_ERROR_PROBABILITY * detection_probability,
        MAX_ERROR_PROBABILITY,
    )
    error_terms = error_counts * np.log(error_probabilities)
    correct_terms = (trial_counts - error_counts) * np.log1p(-error_probabilities)
    log_likelihoods = 2 * effective_sample_fraction * (error_terms + correct_terms).sum(axis=-1)

    # The axes of the profile likelihood are the noise rates of the two strata.
    profile = (log_likelihoods[:, :, 0, None] + log_likelihoods[:, None, :, 1]).max(axis=0)
    profile -= ASYMMETRIC_NOISE_PENALTY * (NOISE_RATE_GRID[:, None] != NOISE_RATE_GRID)
    first_weight, second_weight = trial_counts.sum(axis=1) / trial_counts.sum()
    overall_rates = np.add.outer(first_weight * NOISE_RATE_GRID, second_weight * NOISE_RATE_GRID)
    interval_rates = overall_rates[profile >= profile.max() - INTERVAL_CRITICAL_VALUE]
    return LabelNoiseEstimate(
        likelihood_ratio_statistic=float(profile.max() - profile[0, 0]),
        noise_rate=float(overall_rates.flat[profile.argmax()]),
        low=float(interval_rates.min()),
        high=float(interval_rates.max()),
    )


def _bin_predicted_class_errors(
    probabilities: np.ndarray, label_distributions: np.ndarray
) -> _BinnedErrors:
    """Bin one trial per row, which is an error if the label is not the predicted class.

    With two classes, each predicted class is a stratum, because the noise can affect only one. With
    more there is one stratum, because a class between others is never predicted confidently.
    """
    row_count, class_count = label_distributions.shape
    row_indices = np.arange(row_count)
    y_predicted = probabilities.argmax(axis=1)
    confidences = probabilities[row_indices, y_predicted]
    errors = 1 - label_distributions[row_indices, y_predicted]
    strata = y_predicted if class_count == 2 else np.zeros(row_count, int)
    return _bin_by_confidence(confidences, errors, strata)


def _bin_other_class_errors(
    probabilities: np.ndarray, label_distributions: np.ndarray
) -> _BinnedErrors:
    """Bin one trial per row and non-predicted class, which is an error if that is the label.

    Overlap produces the labels of adjacent classes, whereas noise can produce any label.
    """
    class_indices = np.arange(label_distributions.shape[1])
    other_class_mask = probabilities.argmax(axis=1)[:, None] != class_indices
    errors = label_distributions[other_class_mask]
    return _bin_by_confidence(-probabilities[other_class_mask], errors, np.zeros(len(errors), int))


def _bin_by_confidence(
    confidences: np.ndarray, errors: np.ndarray, strata: np.ndarray
) -> _BinnedErrors:
    """Sum trials and `errors` in equal-frequency bins of `confidences`, within `strata` 0 and 1."""
    # Confidences span at most 1, so this sorts by stratum first.
    sort_order = np.argsort(confidences + 2 * strata)
    sorted_strata = strata[sort_order]
    stratum_sizes = np.bincount(strata, minlength=2)
    stratum_ranks = np.arange(len(sort_order)) - sorted_strata * stratum_sizes[0]
    bin_indices = stratum_ranks * CONFIDENCE_BIN_COUNT // stratum_sizes[sorted_strata]
    flat_indices = sorted_strata * CONFIDENCE_BIN_COUNT + bin_indices
    trial_counts = np.bincount(flat_indices, minlength=2 * CONFIDENCE_BIN_COUNT)
    error_counts = np.bincount(flat_indices, errors[sort_order], minlength=2 * CONFIDENCE_BIN_COUNT)
    return _BinnedErrors(trial_counts.reshape(2, -1), error_counts.reshape(2, -1))


def _simulate_class_overlap(
    class_counts: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the true class probabilities of two models for each scale in `LOGIT_SCALE_GRID`.

    In the first, the logits are normal within each class, as with Gaussian classes. In the second,
    they are normal across all rows, as in logistic regression.
    """
    class_count = len(class_counts)
    priors = class_counts / class_counts.sum()
    log_priors = np.log(priors)
    row_count = max(SIMULATED_PROBABILITY_COUNT // class_count, MIN_SIMULATED_ROW_COUNT)
    normal_draws = rng.standard_normal((row_count, class_count))
    y_one_hot = np.eye(class_count)[rng.choice(class_count, row_count, p=priors)]
    for scale in LOGIT_SCALE_GRID:
        gaussian_logits = scale * normal_draws + scale**2 * y_one_hot + log_priors
        yield convert_to_probabilities(gaussian_logits, "logits")
        intercepts = log_priors * np.hypot(1, INTERCEPT_SCALE_FACTOR * scale)
        yield convert_to_probabilities(scale * normal_draws + intercepts, "logits")
