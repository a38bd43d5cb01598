"""Correction factors for the dependence among cross-validated rows.

Each row is in the training data of the models that score the other rows, so the losses are not
independent, and no unbiased estimator of their variance exists (Bengio and Grandvalet, JMLR 5,
2004). The constants were therefore fitted to the output of ``python -m benchmarks.estimate_bias``
with ``--first-seed 1000``.
"""

from dmrun.learning.metrics.registry import Metric
from dmrun.learning.model_selection.labelled_data import LabelledData

# The variance of a cross-validated estimate, relative to that of a test set of the same size, is
# BASE_VARIANCE_FACTOR + SMALL_SAMPLE_VARIANCE_COEFFICIENT / sqrt(sample_size).
BASE_VARIANCE_FACTOR = 1.3
SMALL_SAMPLE_VARIANCE_COEFFICIENT = 1.75
# Drift in the next period adds variance that the variation among the test rows does not show.
# These apply if the features of a class drift, and if at most the class priors do.
FEATURE_DRIFT_VARIANCE_FACTOR = 7.0
PRIOR_DRIFT_VARIANCE_FACTOR = 3.5
# The optimism correction is itself an estimate, so the better bound of the confidence interval
# is extended by this fraction of the correction.
CORRECTION_UNCERTAINTY_FRACTION = 0.25
# Values of `residual_optimism`: for selection among classifiers, and for a search over many
# hyperparameter values that fit the noise differently.
CLASSIFIER_SELECTION_HIDDEN_OPTIMISM = 0.7
LARGE_SEARCH_HIDDEN_OPTIMISM = 0.3
RESIDUAL_OPTIMISM_DECAY_EXPONENT = 4


def compute_variance_factor(
    metric: Metric, sample_size: float, *, labelled_data: LabelledData, extra_factor: float = 1.0
) -> float:
    """Return the variance of a cross-validated estimate, relative to that of a test set.

    Parameters
    ----------
    metric : Metric
        The estimated metric.
    sample_size : float
        The effective number of independent rows.
    labelled_data : LabelledData
        The rows that were split.
    extra_factor : float, default 1
        A further multiplier.
    """
    factor = BASE_VARIANCE_FACTOR + SMALL_SAMPLE_VARIANCE_COEFFICIENT / sample_size**0.5
    if labelled_data.times is not None and not labelled_data.predefined_splits:
        if labelled_data.has_feature_drift:
            factor *= FEATURE_DRIFT_VARIANCE_FACTOR
        elif metric.column != "auc":  # AUC does not depend on the class priors.
            factor *= PRIOR_DRIFT_VARIANCE_FACTOR
    return factor * extra_factor


def compute_optimism_factor(residual_optimism: float, loss: float, baseline_loss: float) -> float:
    """Return the multiplier on the bootstrap estimate of optimism.

    The bootstrap cannot detect sampling noise that is common to the in-bag and out-of-bag rows.
    That component is largest if the labels are random, and decays quickly with any signal.

    Parameters
    ----------
    residual_optimism : float
        The undetected optimism on random labels, as a fraction of the detected optimism.
    loss, baseline_loss : float
        The losses of the classifier and of the baseline.
    """
    relative_loss = min(loss / baseline_loss, 1) if baseline_loss > 0 else 1
    return 1 + residual_optimism * relative_loss**RESIDUAL_OPTIMISM_DECAY_EXPONENT
