"""Perturbations that each plant one more property in a `SyntheticTable`.

Each function takes a random generator and a table, and returns a new table.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr

from tests.support.synthetic_tables import set_seed_key, to_category_levels


def _add_property(table, property_name, column_names, **changed_fields):
    property_columns = table.property_columns | {property_name: list(column_names)}
    return replace(table, property_columns=property_columns, **changed_fields)


def _apply_skew_transform(table, transform):
    """Apply `transform` to the z-scores of the numeric features that the boundary created."""
    column_names = [name for name in table.X.select_dtypes("number") if name.startswith("c")]
    X = table.X[column_names]
    z_scores = (X - X.mean()) / X.std()
    return _add_property(table, "skew", column_names, X=table.X.assign(**transform(z_scores)))


@set_seed_key("log_normal")
def apply_log_normal_skew(rng, table):
    return _apply_skew_transform(table, lambda z: np.exp(1.8 * z))


@set_seed_key("wild_cells")
def add_outliers(rng, table):
    def insert_outliers(z_scores):
        is_outlier = rng.random(z_scores.shape) < 0.02
        return z_scores.mask(is_outlier, 60 * rng.standard_normal(z_scores.shape))

    return replace(_apply_skew_transform(table, insert_outliers), has_exact_probabilities=False)


@set_seed_key("pareto")
def apply_pareto_skew(rng, table):
    return _apply_skew_transform(table, lambda z: ndtr(-z) ** (-1 / 1.2))


@set_seed_key("two_tailed")
def apply_sinh_tails(rng, table):
    return _apply_skew_transform(table, lambda z: np.sinh(2.2 * z))


@set_seed_key("cubed_tail")
def apply_power_tail(rng, table):
    return _apply_skew_transform(table, lambda z: np.log1p(np.exp(z)) ** 4)


def _append_nuisance_features(table, values):
    features = pd.DataFrame(values).add_prefix("idle")
    X = pd.concat([table.X, features], axis=1)
    return _add_property(table, "nuisance", features.columns, X=X)


@set_seed_key("normal_idle")
def add_normal_nuisance_features(rng, table):
    feature_count = rng.integers(20, 60)
    return _append_nuisance_features(table, rng.standard_normal((len(table.X), feature_count)))


@set_seed_key("mixed_idle")
def add_mixed_nuisance_features(rng, table):
    row_count = len(table.X)
    features = {}
    for index in range(rng.integers(15, 40)):
        if index % 3 == 0:
            features[index] = to_category_levels(rng.integers(3, size=row_count))
        else:
            features[index] = rng.uniform(0, 9, row_count)
    return _append_nuisance_features(table, features)


@set_seed_key("skewed_idle")
def add_skewed_nuisance_features(rng, table):
    row_count = len(table.X)
    skewed_features = rng.exponential(size=(row_count, rng.integers(12, 30)))
    binary_features = rng.integers(2, size=(row_count, 8))
    return _append_nuisance_features(table, np.c_[skewed_features, binary_features])


@set_seed_key("copies")
def add_correlated_features(rng, table):
    column = table.X.c0
    noise_columns = 0.15 * column.std() * rng.standard_normal((6, len(column)))
    features = {f"c0_{index}": column + noise for index, noise in enumerate(noise_columns)}
    return _add_property(table, "correlation", ["c0", *features], X=table.X.assign(**features))


def _apply_label_transitions(table, transition_matrix):
    """Change label ``i`` to ``j`` with probability ``transition_matrix[i, j]``."""
    priors = table.class_probabilities.mean(axis=0)
    return _add_property(
        table,
        "label_noise",
        [],
        class_probabilities=table.class_probabilities @ transition_matrix,
        label_noise_fraction=priors @ (1 - transition_matrix.diagonal()),
    )


@set_seed_key("random_flips")
def add_uniform_label_noise(rng, table):
    class_count = table.class_probabilities.shape[1]
    noise_rate = rng.uniform(0.08, 0.2)
    transitions = np.where(np.eye(class_count), 1 - noise_rate, noise_rate / (class_count - 1))
    return _apply_label_transitions(table, transitions)


@set_seed_key("next_class_flips")
def add_next_class_label_noise(rng, table):
    identity = np.eye(table.class_probabilities.shape[1])
    noise_rate = rng.uniform(0.06, 0.2)
    transitions = (1 - noise_rate) * identity + noise_rate * np.roll(identity, 1, axis=1)
    return _apply_label_transitions(table, transitions)


@set_seed_key("redrawn_labels")
def add_prior_label_noise(rng, table):
    """Resample a fraction of the labels from the class priors."""
    priors = table.class_probabilities.mean(axis=0)
    resampled_fraction = rng.uniform(0.15, 0.3)
    transitions = (1 - resampled_fraction) * np.eye(len(priors)) + resampled_fraction * priors
    return _apply_label_transitions(table, transitions)
