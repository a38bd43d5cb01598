"""The random streams that the property tests draw from."""

from enum import IntEnum


class DiagnosticStream(IntEnum):
    """Keys for `CrossValidationProblem.create_rng`. Changing one changes results."""

    PERMUTATION_IMPORTANCE = 8
    LEARNING_CURVE = 9
    CLUSTERING = 10
    LABEL_NOISE = 11
    PARTIAL_DEPENDENCE = 12
