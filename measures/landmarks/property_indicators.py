"""Fast indicators of the properties that ``dmrun explain`` tests, for ``predict``'s explanations.

They use score tests and small models, and tune no classifier. Each result lists the indices of the
relevant features in ``details["concerned"]``.
"""

from collections.abc import Sequence

import numpy as np

from dmrun.measures.context import MeasureContext
from dmrun.measures.landmarks.indicator_models import INDICATOR_OPTIONS, get_indicator_models
from dmrun.measures.registry import register_measure
from dmrun.measures.results import MeasureResult
from dmrun.measures.statistics.association import find_correlated_pairs
from dmrun.measures.statistics.distribution import find_class_clusters
from dmrun.measures.statistics.label_noise import estimate_label_noise
from dmrun.measures.statistics.score_tests import SCORE_THRESHOLD, get_features_in_pairs

MAX_CLUSTERING_FEATURE_COUNT = 10


def _build_indicator_result(
    value: float, feature_indices: Sequence[int] | np.ndarray
) -> MeasureResult:
    return MeasureResult(float(value), {"concerned": np.asarray(feature_indices, int)})


@register_measure("signs", "gain of non-linear over linear models", **INDICATOR_OPTIONS)
def curvature(context: MeasureContext) -> MeasureResult:
    """The reduction in Brier score from logistic regression to the best of several fast non-linear
    models, minus two standard errors, as a fraction of the baseline's Brier score."""
    models = get_indicator_models(context)
    feature_indices = models.score_tests.find_nonlinear_or_interacting_features(
        models.informative_feature_indices, models.interaction_pairs
    )
    gain = models.compute_relative_gain(models.linear_probabilities, models.best_probabilities)
    return _build_indicator_result(gain, feature_indices or models.informative_feature_indices)


@register_measure("signs", "gain of interactions over an additive model", **INDICATOR_OPTIONS)
def interaction_strength(context: MeasureContext) -> MeasureResult:
    """As curvature, but relative to an additive model; 0 if no product of two columns is
    significant."""
    models = get_indicator_models(context)
    if not models.interaction_pairs:
        return _build_indicator_result(0, [])
    gain = models.compute_relative_gain(models.additive_probabilities, models.best_probabilities)
    return _build_indicator_result(gain, get_features_in_pairs(models.interaction_pairs))


@register_measure(
    "signs", "maximum number of clusters in a class", value_range="1 to ∞", **INDICATOR_OPTIONS
)
def cluster_count(context: MeasureContext) -> MeasureResult:
    """Each class is partitioned by k-means on the informative features. Cells are merged into one
    cluster unless a low-density region separates them."""
    models = get_indicator_models(context)
    X, source_indices = models.score_tests.get_feature_columns(
        models.informative_feature_indices[:MAX_CLUSTERING_FEATURE_COUNT]
    )
    correct_mask = models.best_probabilities.argmax(axis=1) == context.y
    clusters = find_class_clusters(
        X[correct_mask], source_indices, context.y[correct_mask], context.create_rng()
    )
    max_cluster_count = max(clusters.cluster_count_by_class.values(), default=1)
    return _build_indicator_result(max_cluster_count, clusters.feature_indices)


@register_measure(
    "signs",
    "maximum correlation of informative features",
    harder_direction=None,
    version=2,
    **INDICATOR_OPTIONS,
)
def strongest_correlation(context: MeasureContext) -> MeasureResult:
    """The maximum absolute within-class correlation, among feature pairs that are also correlated
    across all rows. It is Cramér's V for two categorical features, and the correlation ratio for
    one. Each pair uses the rows that have both values."""
    models = get_indicator_models(context)
    pairs = find_correlated_pairs(
        models.X, models.source_feature_indices, context.y, context.dataset.missing_mask
    )
    if not pairs:
        return _build_indicator_result(0, [])
    first_feature, second_feature, coefficient = pairs[0]
    return _build_indicator_result(abs(coefficient), [first_feature, second_feature])


@register_measure("signs", "fraction of informative features that are skewed", **INDICATOR_OPTIONS)
def skewed_share(context: MeasureContext) -> MeasureResult:
    """A feature is skewed if its absolute skewness exceeds 1 or its excess kurtosis exceeds 2.5."""
    models = get_indicator_models(context)
    informative_indices = models.informative_feature_indices
    is_skewed = np.isin(informative_indices, models.skewed_feature_indices)
    skewed_indices = informative_indices[is_skewed]
    return _build_indicator_result(len(skewed_indices) / len(informative_indices), skewed_indices)


@register_measure("signs", "fraction of uninformative features", **INDICATOR_OPTIONS)
def idle_share(context: MeasureContext) -> MeasureResult:
    """A feature is uninformative if no score test against the class is significant: marginally,
    conditionally on the other features, or in a product term."""
    non_constant_indices = np.unique(context.dataset.source_feature_indices)
    feature_scores = get_indicator_models(context).feature_scores[non_constant_indices]
    uninformative_indices = non_constant_indices[feature_scores <= SCORE_THRESHOLD]
    fraction = len(uninformative_indices) / len(non_constant_indices)
    return _build_indicator_result(fraction, uninformative_indices)


@register_measure(
    "signs", "estimated label noise rate", value_range="0 to 0.4", **INDICATOR_OPTIONS
)
def flipped_labels(context: MeasureContext) -> MeasureResult:
    """The error rate that remains among a fast model's most confident predictions; 0 if class
    overlap explains the errors."""
    models = get_indicator_models(context)
    estimate = estimate_label_noise(
        models.best_probabilities,
        context.y,
        effective_sample_fraction=1.0,
        rng=context.create_rng(),
    )
    has_signal = models.compute_relative_gain(models.class_priors, models.best_probabilities) > 0
    noise_rate = estimate.noise_rate if estimate.is_significant and has_signal else 0
    return _build_indicator_result(noise_rate, [])
