"""A broad prior over classification problems, which approximates the variety of real datasets."""

from enum import IntEnum

import numpy as np

from dmrun.generators.registry import register_generator

# The rows are selected from a larger pool of candidates.
CANDIDATES_PER_ROW = 4
MIN_CANDIDATES_PER_CLASS = 50
MAX_INFORMATIVE_FEATURES = 12


class FeatureType(IntEnum):
    """The marginal distribution of a generated feature."""

    GAUSSIAN = 0
    LOG_NORMAL = 1
    BINARY = 2
    ORDINAL = 3


# The Dirichlet prior on the proportion of each `FeatureType` in a dataset.
FEATURE_TYPE_CONCENTRATIONS = (1.0, 0.6, 0.5, 0.5)


@register_generator(get_default_class_count=lambda _: 2)
def broad(rng: np.random.Generator, class_counts: np.ndarray, feature_count: int) -> np.ndarray:
    """A random problem: linear, rule-based or clustered, with skewed and discrete features."""
    class_count = len(class_counts)
    candidate_count = max(
        CANDIDATES_PER_ROW * int(class_counts.sum()), MIN_CANDIDATES_PER_CLASS * class_count
    )
    X_candidates = _sample_factor_model(rng, candidate_count, feature_count)
    scores = _sample_class_scores(rng, X_candidates, class_count)

    # Each class takes the rows where its score is highest, then those with the smallest deficit.
    margins = scores - scores.max(axis=1, keepdims=True)
    selected_indices = [
        np.argsort(-margins[:, label], kind="stable")[:class_size]
        for label, class_size in enumerate(class_counts)
    ]
    return _transform_marginals(rng, X_candidates[np.concatenate(selected_indices)])


def _sample_factor_model(
    rng: np.random.Generator, row_count: int, feature_count: int
) -> np.ndarray:
    """Sample Gaussian features with unit variance that are correlated through latent factors."""
    factor_count = int(rng.integers(1, feature_count + 1))
    factors = rng.standard_normal((row_count, factor_count))
    X = rng.standard_normal((row_count, feature_count))
    loadings = rng.standard_normal((factor_count, feature_count)) / np.sqrt(factor_count)
    factor_scale = rng.uniform(0, 2)
    X += factor_scale * factors @ loadings
    X /= X.std(axis=0)
    return X


def _sample_class_scores(rng: np.random.Generator, X: np.ndarray, class_count: int) -> np.ndarray:
    """Return class scores that are a noisy random function of the first columns of `X`."""
    informative_count = rng.integers(1, min(X.shape[1], MAX_INFORMATIVE_FEATURES) + 1)
    samplers = (
        _sample_linear_scores,
        _sample_rule_scores,
        _sample_network_scores,
        _sample_cluster_scores,
    )
    sample_scores = samplers[rng.integers(len(samplers))]
    scores = sample_scores(rng, X[:, :informative_count], class_count)
    scores = (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-9)

    noise_scale = 10 ** rng.uniform(-1.5, 0.3)
    scores += noise_scale * rng.gumbel(size=scores.shape)
    intercept_scale = rng.uniform(0, 0.8)
    scores += intercept_scale * rng.standard_normal(class_count)
    return scores


def _sample_linear_scores(rng: np.random.Generator, X: np.ndarray, class_count: int) -> np.ndarray:
    """Score `X` by a random linear model."""
    feature_count = X.shape[1]
    coefficients = rng.standard_normal((feature_count, class_count))
    feature_importances = rng.exponential(size=(feature_count, 1))
    return X @ (coefficients * feature_importances)


def _sample_rule_scores(rng: np.random.Generator, X: np.ndarray, class_count: int) -> np.ndarray:
    """Score `X` by a sum of random rules, each a conjunction of one to three thresholds."""
    scores = np.zeros((len(X), class_count))
    rule_count = rng.integers(class_count, 6 * class_count)
    for _ in range(rule_count):
        condition_count = int(rng.integers(1, 4))
        feature_indices = rng.integers(X.shape[1], size=condition_count)
        thresholds = rng.normal(0, 0.6, condition_count)
        signs = rng.choice([-1, 1], condition_count)
        match_mask = ((X[:, feature_indices] - thresholds) * signs > 0).all(axis=1)
        scores += np.outer(match_mask, rng.standard_normal(class_count))
    return scores


def _sample_network_scores(rng: np.random.Generator, X: np.ndarray, class_count: int) -> np.ndarray:
    """Score `X` by a random neural network with one hidden layer."""
    feature_count = X.shape[1]
    hidden_unit_count = rng.integers(3, 20)
    hidden_weights = rng.standard_normal((feature_count, hidden_unit_count))
    hidden_weights = hidden_weights * rng.uniform(1, 4) / np.sqrt(feature_count)
    hidden_biases = rng.standard_normal(hidden_unit_count)
    output_weights = rng.standard_normal((hidden_unit_count, class_count))
    return np.tanh(X @ hidden_weights + hidden_biases) @ output_weights


def _sample_cluster_scores(rng: np.random.Generator, X: np.ndarray, class_count: int) -> np.ndarray:
    """Score `X` by the negative squared distance to the nearest of each class's random centres."""
    centres_per_class = rng.integers(1, 8)
    centres = X[rng.integers(len(X), size=(class_count, centres_per_class))]
    squared_distances = [
        [((X - centre) ** 2).sum(axis=1) for centre in class_centres] for class_centres in centres
    ]
    return -np.min(squared_distances, axis=1).T


def _transform_marginals(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Convert each column of `X` in place to a random `FeatureType`, and shuffle the columns."""
    feature_count = X.shape[1]
    type_proportions = rng.dirichlet(FEATURE_TYPE_CONCENTRATIONS)
    feature_types = rng.choice(np.arange(len(FeatureType)), (feature_count,), p=type_proportions)
    for column, feature_type in zip(X.T, feature_types):
        if feature_type == FeatureType.LOG_NORMAL:
            column[:] = np.exp(rng.uniform(0.3, 1.5) * column)
        elif feature_type != FeatureType.GAUSSIAN:
            threshold_count = 1 if feature_type == FeatureType.BINARY else rng.integers(2, 7)
            # Random quantiles give the levels unequal frequencies.
            thresholds = np.quantile(column, rng.uniform(0.05, 0.95, threshold_count))
            column[:] = np.searchsorted(np.sort(thresholds), column)
    return X[:, rng.permutation(feature_count)]
