"""Identifiers of the independent random streams that are derived from a problem's seed."""

from enum import IntEnum


class RandomStream(IntEnum):
    """The purpose of a random generator. Changing a value changes results.

    The Gaussian mixtures and the neural network use no member: their stream is the number of
    components or hidden units.
    """

    SVM_DISTANCE_SAMPLE = 0
    BOOTSTRAP = 1
    FOREST_TREES = 2
    FOREST_FOLD_ASSIGNMENT = 3
    BOOSTING = 6
    KERNEL_RIDGE_IMPORTANCE = 7
