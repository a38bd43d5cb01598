import numpy as np

from tests.support.measure_references import (
    CLASS_COUNT,
    CLASS_PAIRS,
    X_BY_CLASS,
    X,
    Y,
    assert_matches_reference,
)


def compute_overlap_mask(points):
    """Return whether each value is within the range of another class in its column."""
    overlap_mask = np.zeros(points.shape, bool)
    for (row_index, column_index), value in np.ndenumerate(points):
        for label in set(range(CLASS_COUNT)) - {Y[row_index]}:
            class_values = points[label == Y, column_index]
            if class_values.min() <= value <= class_values.max():
                overlap_mask[row_index, column_index] = True
    return overlap_mask


def compute_overlap_volume(pair):
    minima = [X_BY_CLASS[label].min(axis=0) for label in pair]
    maxima = [X_BY_CLASS[label].max(axis=0) for label in pair]
    overlap_widths = np.maximum(np.minimum(*maxima) - np.maximum(*minima), 0)
    joint_ranges = np.maximum(*maxima) - np.minimum(*minima)
    return (overlap_widths / joint_ranges).prod()


def test_fisher_ratio_multiclass_matches_reference():
    means = np.array([X_class.mean(axis=0) for X_class in X_BY_CLASS])
    between_class_distance = np.linalg.norm(means[Y], axis=1).sum()
    within_class_distance = np.linalg.norm(X - means[Y], axis=1).sum()
    expected = between_class_distance / within_class_distance
    assert_matches_reference("fisher_ratio_multiclass", expected)


def test_overlap_volume_sum_matches_reference():
    assert_matches_reference("overlap_volume_sum", sum(map(compute_overlap_volume, CLASS_PAIRS)))


def test_overlap_fraction_matches_reference():
    assert_matches_reference("overlap_fraction", compute_overlap_mask(X).any(axis=1).mean())


def test_input_noise_matches_reference():
    X_rotated = X @ np.linalg.eigh(np.cov(X.T)).eigenvectors
    assert_matches_reference("input_noise", compute_overlap_mask(X_rotated).mean())
