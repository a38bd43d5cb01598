"""Rough run times of measures, which are used only for ordering and batching work."""

from dmrun.measures import MEASURES
from dmrun.runner.jobs.detail_tables import MAX_HARDNESS_ROWS

# A cell is one feature value of one row.
METADATA_MEASURE_SECONDS = 2e-5
MEASURE_BASE_SECONDS = 2e-4
MEASURE_SECONDS_PER_CELL = 1e-8
LANDMARK_SECONDS_PER_CELL = 1e-6
COVARIANCE_SECONDS_PER_PRODUCT = 1e-10
MEASURE_SECONDS_PER_PAIR_FEATURE = 1e-11
HARDNESS_BASE_SECONDS = 1e-3
HARDNESS_SECONDS_PER_PAIR_FEATURE = 3e-11
# The fixed cost of a pair of rows, as an equivalent number of features.
PAIR_OVERHEAD_FEATURE_COUNT = 20


def estimate_measure_seconds(name: str, n_samples: int, n_features: int, n_classes: int) -> float:
    """Estimate the run time of the built-in measure `name` on a dataset of this shape."""
    measure = MEASURES[name]
    if not measure.uses_feature_values:
        return METADATA_MEASURE_SECONDS
    row_count = min(n_samples, measure.max_rows or n_samples)
    cell_count = row_count * n_features
    fits_models = "landmarks" in measure.groups or "signs" in measure.groups
    seconds_per_cell = LANDMARK_SECONDS_PER_CELL if fits_models else MEASURE_SECONDS_PER_CELL
    seconds = MEASURE_BASE_SECONDS + cell_count * seconds_per_cell
    if measure.is_pairwise:
        pair_cost = n_features + PAIR_OVERHEAD_FEATURE_COUNT
        seconds += MEASURE_SECONDS_PER_PAIR_FEATURE * row_count * row_count * pair_cost
    if measure.cost.column_exponent > 1:
        rank = min(n_features, row_count)
        seconds += COVARIANCE_SECONDS_PER_PRODUCT * row_count * n_features * rank * n_classes
    return seconds


def estimate_hardness_seconds(n_samples: int, n_features: int) -> float:
    """Estimate the run time of instance hardness on a dataset of this shape."""
    pair_count = min(n_samples, MAX_HARDNESS_ROWS) ** 2
    pair_cost = n_features + PAIR_OVERHEAD_FEATURE_COUNT
    return HARDNESS_BASE_SECONDS + HARDNESS_SECONDS_PER_PAIR_FEATURE * pair_count * pair_cost
