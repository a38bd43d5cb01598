"""Synthetic datasets on which a cross-validated estimate is prone to bias.

Each ``make_*`` function takes a random generator and `row_count`, draws a new problem, and returns
a training DataFrame of about `row_count` rows and a test DataFrame. Groups and times are ordinary
columns, so dmrun must detect them.
"""

import math

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

TEST_ROW_COUNT = 2000
FIRST_DATE = np.datetime64("2020-01-01")
# Functions of the dates and the number of training rows, by column name.
NUMERIC_TIME_ENCODERS = {
    "recorded": lambda dates, _: dates.dt.strftime("%Y%m%d").astype(int),
    "ts": lambda dates, _: dates.astype("datetime64[s]").astype(int),
    "year": lambda dates, row_count: 2010 + (dates - FIRST_DATE).dt.days * 10 // row_count,
    "elapsed": lambda dates, _: (dates - FIRST_DATE).dt.days * 0.25,
}


def _build_frame(X, y, **extra_columns):
    frame = pd.DataFrame(X).add_prefix("f")
    return frame.assign(**extra_columns, label=np.where(y, "yes", "no"))


def _split_frame(frame, train_row_count):
    return frame[:train_row_count], frame[train_row_count:]


def _sample_two_gaussians(rng, row_count, feature_count, informative_count, distance, prior=0.5):
    """Sample two classes whose means are `distance` apart; `prior` is that of the positive one."""
    y = rng.random(row_count) < prior
    X = rng.normal(size=(row_count, feature_count))
    X[:, :informative_count] += distance / informative_count**0.5 * y[:, None]
    return X, y


def _sample_subjects(rng, row_count, rows_per_subject, noise_std):
    """Return ``X, y, subject_ids`` for at least `row_count` rows, with one label per subject."""
    subject_count = math.ceil(row_count / rows_per_subject)
    centres, y = _sample_two_gaussians(rng, subject_count, 5, 3, rng.uniform(0.5, 2.5))
    subject_ids = np.arange(subject_count * rows_per_subject) // rows_per_subject
    X = centres[subject_ids] + rng.normal(0, noise_std, (len(subject_ids), 5))
    return X, y[subject_ids], subject_ids


def make_heavy_tailed_dataset(rng, row_count):
    """Draw 30 log-normal features."""
    X, y = _sample_two_gaussians(rng, row_count + TEST_ROW_COUNT, 30, 10, rng.uniform(1.5, 3))
    return _split_frame(_build_frame(np.exp(2 * X), y), row_count)


def make_wide_dataset(rng, row_count):
    """Draw 300 features, of which 30 are informative."""
    X, y = _sample_two_gaussians(rng, row_count + TEST_ROW_COUNT, 300, 30, rng.uniform(2, 4))
    return _split_frame(_build_frame(X, y), row_count)


def make_drifting_dataset(rng, row_count):
    """Draw one row per day, with a boundary whose angle is a random walk.

    The test rows are from the following ``row_count // 4`` days.
    """
    test_day_count = row_count // 4
    test_days = row_count + rng.integers(test_day_count, size=TEST_ROW_COUNT)
    days = np.r_[np.arange(row_count), test_days]
    angles = np.cumsum(rng.normal(0, 2 / row_count**0.5, row_count + test_day_count))[days]
    X = rng.normal(size=(len(days), 4))
    y = X[:, 0] * np.cos(angles) + X[:, 1] * np.sin(angles) + rng.normal(0, 0.3, len(days)) > 0
    return _split_frame(_build_frame(X, y, date=FIRST_DATE + days), row_count)


def make_grouped_dataset(rng, row_count, test_row_count=TEST_ROW_COUNT):
    """Draw at most about 30 training subjects, identified by the column ``patient_id``."""
    rows_per_subject = max(3, round(row_count / 30))
    X, y, subject_ids = _sample_subjects(rng, row_count + test_row_count, rows_per_subject, 0.6)
    frame = _build_frame(X, y, patient_id=[f"P{subject_id}" for subject_id in subject_ids])
    return _split_frame(frame, row_count // rows_per_subject * rows_per_subject)


def make_near_duplicate_dataset(rng, row_count):
    """Draw 3 near-duplicate rows per subject, identified by a prefix, a number, or no column."""
    X, y, subject_ids = _sample_subjects(rng, row_count + TEST_ROW_COUNT, 3, 0.08)
    scan_ids = [f"s{subject_id}_{i % 3}" for i, subject_id in enumerate(subject_ids)]
    identifier_variants = [{"scan": scan_ids}, {"cage": subject_ids}, {}]
    frame = _build_frame(X, y, **identifier_variants[rng.integers(3)])
    return _split_frame(frame, row_count // 3 * 3)


def make_rare_class_dataset(rng, row_count):
    """Draw about 8 training rows of the minority class, and at least 3."""
    total_row_count = row_count + 2 * TEST_ROW_COUNT
    while True:
        distance = rng.uniform(1, 3)
        X, y = _sample_two_gaussians(rng, total_row_count, 5, 3, distance, prior=8 / row_count)
        if y[:row_count].sum() >= 3:
            return _split_frame(_build_frame(X, y), row_count)


def make_high_cardinality_dataset(rng, row_count):
    """Draw an informative categorical feature with 150 levels of Zipf-like frequency."""
    level_weights = 1 / (np.arange(150) + 5)
    levels = rng.choice(150, row_count + TEST_ROW_COUNT, p=level_weights / level_weights.sum())
    X = rng.normal(size=(row_count + TEST_ROW_COUNT, 3))
    level_effects = 2 * rng.normal(size=150)
    y = X[:, 0] + level_effects[levels] + rng.logistic(0, 0.5, len(X)) > 0
    frame = _build_frame(X, y, product=[f"p{level}" for level in levels])
    return _split_frame(frame, row_count)


def make_random_label_dataset(rng, row_count):
    """Draw labels that are independent of the 10 features."""
    X, y = _sample_two_gaussians(rng, row_count + TEST_ROW_COUNT, 10, 1, distance=0)
    return _split_frame(_build_frame(X, y), row_count)


def make_autocorrelated_dataset(rng, row_count):
    """Draw AR(1) features and AR(1) label noise, with no time column. The test rows follow."""
    coefficient = rng.uniform(0.8, 0.99)
    innovations = rng.normal(size=(row_count + TEST_ROW_COUNT, 7))
    innovations[1:] *= (1 - coefficient**2) ** 0.5
    series = lfilter([1], [1, -coefficient], innovations, axis=0)
    y = rng.uniform(0, 1.5) * series[:, 0] + series[:, 6] > 0
    if min(y[:row_count].mean(), 1 - y[:row_count].mean()) < 0.1:
        return make_autocorrelated_dataset(rng, row_count)
    return _split_frame(_build_frame(series[:, :6], y), row_count)


def make_coded_subject_dataset(rng, row_count):
    """Draw noisy measurements of subjects, whose column has an arbitrary name and type."""
    rows_per_subject = rng.integers(4, max(row_count // 20, 5) + 1)
    total_row_count = row_count + TEST_ROW_COUNT
    X, y, subject_ids = _sample_subjects(
        rng, total_row_count, rows_per_subject, rng.uniform(0.4, 1.5)
    )
    codes = rng.permutation(subject_ids.max() + 1)[subject_ids] + 100
    name = rng.choice(["subj", "mrn", "pid", "tag"])
    frame = _build_frame(
        X, y, **{name: codes if rng.random() < 0.5 else [f"k{code}" for code in codes]}
    )
    train_frame, test_frame = _split_frame(frame, row_count // rows_per_subject * rows_per_subject)
    return (
        train_frame.sample(frac=1, random_state=rng) if rng.random() < 0.5 else train_frame
    ), test_frame


def make_oversampled_dataset(rng, row_count):
    """Draw a minority class that is oversampled to half of the rows, by copying or interpolation.

    The test rows are independent, and have the same class proportions as the training file.
    """
    X, y = _sample_two_gaussians(rng, 3 * row_count + TEST_ROW_COUNT, 6, 3, rng.uniform(0, 2.5))
    X_pool, y_pool = X[TEST_ROW_COUNT:], y[TEST_ROW_COUNT:]
    class_size = row_count // 2
    X_minority = X_pool[y_pool][: max(round(rng.uniform(0.1, 0.5) * class_size), 6)]
    start_indices = rng.integers(len(X_minority), size=class_size - len(X_minority))
    neighbour_indices = cdist(X_minority, X_minority).argsort(axis=1)
    end_indices = neighbour_indices[start_indices, rng.integers(1, 6, len(start_indices))]
    fractions = rng.random((len(start_indices), 1)) * (rng.random() < 2 / 3)
    X_added = (1 - fractions) * X_minority[start_indices] + fractions * X_minority[end_indices]
    X_train = np.vstack([X_pool[~y_pool][:class_size], X_minority, X_added]).round(
        rng.integers(2, 7)
    )
    train_frame = _build_frame(X_train, np.arange(len(X_train)) >= class_size)
    test_frame = _build_frame(X[:TEST_ROW_COUNT], y[:TEST_ROW_COUNT])
    return train_frame.sample(frac=1, random_state=rng), test_frame


def make_numeric_time_dataset(rng, row_count):
    """Draw the rows of `make_drifting_dataset`, with the date as one of four kinds of number."""
    frames = make_drifting_dataset(rng, row_count)
    name = rng.choice(list(NUMERIC_TIME_ENCODERS))
    for frame in frames:
        frame.insert(0, name, NUMERIC_TIME_ENCODERS[name](frame.pop("date"), row_count))
    return frames


def make_rate_shift_dataset(rng, row_count):
    """Draw daily rows whose positive class becomes frequent late, and remains frequent."""
    days = np.r_[
        np.arange(row_count), row_count + rng.integers(row_count // 4, size=TEST_ROW_COUNT)
    ]
    priors = np.where(days < rng.uniform(0.6, 0.9) * row_count, rng.uniform(0.1, 0.2), 0.55)
    X, y = _sample_two_gaussians(rng, len(days), 4, 2, rng.uniform(0.5, 2), priors)
    return _split_frame(_build_frame(X, y, date=FIRST_DATE + days), row_count)


# The dataset function and the metric of each case. A case's index is part of its seed, so the
# order must not change.
EDGE_CASES = {
    "heavy tails": (make_heavy_tailed_dataset, "error"),
    "wide": (make_wide_dataset, "error"),
    "drift": (make_drifting_dataset, "error"),
    "groups": (make_grouped_dataset, "error"),
    "near duplicates": (make_near_duplicate_dataset, "error"),
    "rare class": (make_rare_class_dataset, "error"),
    "rare class, balanced": (make_rare_class_dataset, "balanced"),
    "high cardinality": (make_high_cardinality_dataset, "error"),
    "random labels": (make_random_label_dataset, "error"),
    "autocorrelated": (make_autocorrelated_dataset, "error"),
    "coded subjects": (make_coded_subject_dataset, "error"),
    "oversampled": (make_oversampled_dataset, "error"),
    "numeric time": (make_numeric_time_dataset, "error"),
    "rate shift, AUC": (make_rate_shift_dataset, "auc"),
    "drift, AUC": (make_drifting_dataset, "auc"),
}
