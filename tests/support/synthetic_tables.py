"""The record of a synthetic dataset with known properties, and helpers that build one."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

CYCLIC_CLASS_PROBABILITY = 0.998


@dataclass
class SyntheticTable:
    """Features with their class probabilities, and the properties that were planted in them.

    Attributes
    ----------
    X : DataFrame of shape (row_count, feature_count)
        The features.
    class_probabilities : ndarray of shape (row_count, class_count)
        The distribution from which each row's label is drawn.
    property_columns : dict of str to list of str
        The names of the features that show each planted property.
    label_noise_fraction : float
        The expected fraction of flipped labels.
    has_exact_probabilities : bool
        Whether `class_probabilities` is the posterior given `X`, and so gives the Bayes error.
    """

    X: pd.DataFrame
    class_probabilities: np.ndarray
    property_columns: dict[str, list[str]] = field(default_factory=dict)
    label_noise_fraction: float = 0.0
    has_exact_probabilities: bool = True


def set_seed_key(seed_key):
    """Return a decorator that stores `seed_key` on a boundary or perturbation function.

    The keys of a case seed its data, so changing one changes the documented benchmark figures.
    """

    def decorate_function(function):
        function.seed_key = seed_key
        return function

    return decorate_function


def build_table(X, class_probabilities, **feature_indices_by_property):
    """Build a table whose features are named ``c0``, ``c1`` and so on."""
    frame = pd.DataFrame(X).add_prefix("c")
    property_columns = {
        name: [f"c{index}" for index in feature_indices]
        for name, feature_indices in feature_indices_by_property.items()
    }
    return SyntheticTable(frame, class_probabilities, property_columns)


def to_category_levels(codes):
    """Convert integer `codes` below 16 to the levels ``"a"``, ``"b"`` and so on."""
    return np.array(list("abcdefghijklmnop"), object)[codes]


def assign_categorical_features(table, **codes_by_name):
    """Return `table` with a categorical feature added or replaced for each array of codes."""
    features = {name: to_category_levels(codes) for name, codes in codes_by_name.items()}
    return replace(table, X=table.X.assign(**features))


def compute_quantile_thresholds(score, class_count):
    """Return the thresholds that divide `score` into `class_count` bins of equal size."""
    return np.quantile(score, np.arange(1, class_count) / class_count)


def compute_ordinal_probabilities(score, class_count, sharpness):
    """Return class probabilities for equal-sized bins of `score`, with logistic noise."""
    intercepts = np.r_[0, np.cumsum(compute_quantile_thresholds(score, class_count))]
    logits = np.outer(score, np.arange(class_count)) - intercepts
    return softmax(sharpness / score.std() * logits, axis=1)


def compute_cyclic_probabilities(cell_indices, class_count):
    """Return probabilities that almost surely give the class ``cell_indices % class_count``."""
    is_cell_class = cell_indices[:, None] % class_count == np.arange(class_count)
    other_class_probability = (1 - CYCLIC_CLASS_PROBABILITY) / (class_count - 1)
    return np.where(is_cell_class, CYCLIC_CLASS_PROBABILITY, other_class_probability)


def draw_gaussian_mixture(rng, row_count, means, class_count, covariances=None, priors=None):
    """Draw rows from a Gaussian mixture whose components are assigned to the classes in turn.

    The parameters and the result are as for `draw_labelled_mixture`.
    """
    component_labels = np.arange(len(means)) % class_count
    return draw_labelled_mixture(rng, row_count, means, component_labels, covariances, priors)


def draw_labelled_mixture(rng, row_count, means, component_labels, covariances=None, priors=None):
    """Draw rows from a Gaussian mixture in which each component belongs to one class.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of randomness.
    row_count : int
        The number of rows to draw.
    means : ndarray of shape (component_count, feature_count)
        The mean of each component.
    component_labels : ndarray of shape (component_count,)
        The class of each component.
    covariances : ndarray, optional
        One covariance matrix for each component, or one for all; by default, the identity.
    priors : ndarray of shape (component_count,), optional
        The component weights; by default, equal.

    Returns
    -------
    X : ndarray of shape (row_count, feature_count)
    class_probabilities : ndarray of shape (row_count, class_count)
    """
    component_count, feature_count = means.shape
    if covariances is None:
        covariances = np.eye(feature_count)
    if priors is None:
        priors = np.full(component_count, 1 / component_count)
    covariances = np.broadcast_to(covariances, (component_count, feature_count, feature_count))
    cholesky_factors = np.linalg.cholesky(covariances)

    row_components = rng.choice(component_count, row_count, p=priors)
    X = rng.standard_normal((row_count, feature_count))
    for component in range(component_count):
        mask = row_components == component
        X[mask] = means[component] + X[mask] @ cholesky_factors[component].T

    log_densities = []
    for mean, factor, prior in zip(means, cholesky_factors, priors):
        whitened = (X - mean) @ np.linalg.inv(factor).T
        log_densities.append(np.log(prior / np.diag(factor).prod()) - (whitened**2).sum(1) / 2)
    responsibilities = softmax(np.transpose(log_densities), axis=1)
    return X, responsibilities @ np.eye(max(component_labels) + 1)[component_labels]


def draw_class_weights(rng, feature_count, class_count):
    """Draw a unit weight vector for each class, in which no feature's weight is near zero."""
    shape = (feature_count, class_count)
    weights = rng.choice([-1, 1], shape) * rng.uniform(0.6, 1.2, shape)
    weights[:, 1] = -weights[:, 0]
    return weights / np.linalg.norm(weights, axis=0)


def draw_linear_score(rng, X):
    """Return a random linear combination of `X`, with weights of magnitude 0.5 to 1.5."""
    feature_count = X.shape[1]
    return X @ (rng.choice([-1, 1], feature_count) * rng.uniform(0.5, 1.5, feature_count))
