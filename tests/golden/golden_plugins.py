"""Plugins of golden_sweep.toml. Their ids hash this file, so any edit to it changes the ids."""

import numpy as np
from sklearn.linear_model import RidgeClassifier


def build_ridge():
    return RidgeClassifier()


def compute_centroid_distance(X, y):
    return np.linalg.norm(X[y == 0].mean(axis=0) - X[y != 0].mean(axis=0))


def generate_rings(seed, row_count):
    X = np.random.default_rng(seed).normal(size=(row_count, 2))
    return X, np.linalg.norm(X, axis=1) > 1.2


def clip_features(X, quantile):
    numeric = X.select_dtypes("number")
    lower = numeric.quantile(quantile)
    upper = numeric.quantile(1 - quantile)
    return X.assign(**numeric.clip(lower, upper, axis=1))


def duplicate_first_rows(X, y, row_count):
    return np.vstack([X, X[:row_count]]), np.concatenate([y, y[:row_count]])
