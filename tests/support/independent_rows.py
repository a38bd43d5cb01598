"""Datasets of independent rows, whose splits leakage detection should not change."""

import numpy as np
import pandas as pd

from dmrun.datasets.loading import load_dataset

ROW_ORDERS = ("shuffled", "by class", "by feature", "by class and feature")
FEATURE_KINDS = (
    "normal",
    "correlated",
    "uniform",
    "skewed",
    "clustered",
    "integer",
    "mixed",
    "dated",
)


def make_independent_frame(rng, feature_kind, row_order):
    """Draw 100 to 1,500 rows, 2 to 12 features and 2 to 4 classes, with a non-linear boundary."""
    row_count = round(np.exp(rng.uniform(np.log(100), np.log(1500))))
    feature_count = rng.integers(2, 13)
    X = _draw_features(rng, feature_kind, (row_count, feature_count))
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    scores = Z @ rng.normal(size=feature_count) + rng.uniform(0, 3) * Z[:, 0] * Z[:, 1]
    frame = pd.DataFrame(X).add_prefix("f")
    if feature_kind == "mixed":
        stores = rng.integers(25, size=row_count)
        scores += rng.normal(0, 2, 25)[stores]
        frame["store"] = [f"s{store}" for store in stores]
        frame["built"] = (2020 - rng.gamma(2, 12, row_count).clip(max=110)).round()
        scores += (frame.built - frame.built.mean()).to_numpy() / 15
    scores += rng.logistic(0, 0.5, row_count)
    quantiles = np.sort(rng.uniform(0.1, 0.9, rng.integers(1, 4)))
    frame["label"] = np.searchsorted(np.quantile(scores, quantiles), scores)
    sort_key = rng.choice(frame.columns[:-1])
    if feature_kind == "dated":
        frame.insert(0, "date", np.datetime64("2020-01-01") + np.arange(row_count))
    sort_keys = {
        "shuffled": [],
        "by class": ["label"],
        "by feature": [sort_key],
        "by class and feature": ["label", sort_key],
    }[row_order]
    return frame.sort_values(sort_keys, kind="stable", ignore_index=True)


def has_changed_splits(frame):
    """Return whether leakage detection changes the splits or the rows of `frame`."""
    dataset = load_dataset(frame, "label")
    return (
        dataset.groups is not None or dataset.times is not None or len(dataset.labels) < len(frame)
    )


def _draw_features(rng, feature_kind, shape):
    X = rng.normal(size=shape)
    match feature_kind:
        case "correlated":
            return 0.3 * X + rng.normal(size=(shape[0], 1))
        case "uniform":
            return rng.random(shape)
        case "skewed":
            return np.exp(X + rng.normal(size=(shape[0], 1))).round(2)
        case "clustered":
            return X + rng.normal(0, 3, (6, shape[1]))[rng.integers(6, size=shape[0])]
        case "integer":
            return ((X + rng.normal(size=(shape[0], 1))) * rng.uniform(1, 8, shape[1])).round()
    return X
