"""Partial dependence of the predicted probabilities on one or two features (Friedman, 2001)."""

from typing import NamedTuple

import numpy as np

from dmrun.diagnostics.models.surrogate import SurrogateBlend
from dmrun.diagnostics.random_streams import DiagnosticStream
from dmrun.diagnostics.statistics.permutation_importance import PermutationImportance
from dmrun.learning.preprocessing.feature_table import Feature

GRID_SIZE = 11
SECOND_FEATURE_GRID_SIZE = 3
MIN_SAMPLE_ROW_COUNT = 20
MAX_SAMPLE_ROW_COUNT = 200
MAX_SAMPLE_CELL_COUNT = 100_000
# Donor rows lie within row_count // DONOR_QUANTILE_COUNT ranks of the grid value.
DONOR_QUANTILE_COUNT = 50
MISSING_VALUE_LABEL = "(missing)"

# A number, or the text of a category or a date.
GridValue = float | str


class PartialDependence(NamedTuple):
    """The mean predicted probabilities on a grid of feature values.

    Attributes
    ----------
    feature_index : int
        The feature that varies along the grid.
    grid_values : list of float or str
        Its values.
    second_feature_index : int or None
        The second feature, if there is one.
    second_feature_values : list of float or str
        Its values; empty if there is no second feature.
    probabilities : ndarray of shape (second_value_count, grid_size, class_count)
        The first axis has length 1 if there is no second feature.
    """

    feature_index: int
    grid_values: list[GridValue]
    second_feature_index: int | None
    second_feature_values: list[GridValue]
    probabilities: np.ndarray


def compute_partial_dependence(
    surrogate: SurrogateBlend,
    importance: PermutationImportance,
    feature_index: int,
    second_feature_index: int | None = None,
) -> PartialDependence:
    """Average a model's probabilities over sampled rows, with features set to grid values.

    Features that are highly correlated with a varied feature are copied from donor rows that have
    about the same value, so that the modified rows stay in the data distribution.

    Parameters
    ----------
    surrogate : SurrogateBlend
        Provides the data.
    importance : PermutationImportance
        Provides the trained model, and the groups of correlated features.
    feature_index : int
        The feature to vary.
    second_feature_index : int, optional
        A second feature to vary, on a coarser grid.

    Returns
    -------
    PartialDependence
    """
    data = surrogate.problem.labelled_data
    rng = surrogate.problem.create_rng(DiagnosticStream.PARTIAL_DEPENDENCE)

    def repeat_over_grid(
        rows: np.ndarray, varied_index: int, grid_size: int
    ) -> tuple[np.ndarray, list[GridValue]]:
        """Return a copy of `rows` for each grid value on a new first axis, and the grid."""
        column = data.values[:, varied_index]
        group_indices = importance.get_group_feature_indices(varied_index)
        grid, display_values = _build_grid(data.features[varied_index], column, grid_size)
        order = np.argsort(column)
        batches = np.repeat(rows[None], len(grid), axis=0)
        for batch, value in zip(batches, grid):
            start, stop = _find_donor_range(column[order], value)
            donor_indices = order[rng.integers(start, stop, rows.shape[-2])]
            batch[..., group_indices] = data.values[np.ix_(donor_indices, group_indices)]
            batch[..., varied_index] = value
        return batches, display_values

    row_count = max(MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_CELL_COUNT // len(data.features))
    row_count = min(row_count, MAX_SAMPLE_ROW_COUNT)
    sample_rows = data.values[rng.permutation(len(data.values))[:row_count]]
    grid_rows, grid_values = repeat_over_grid(sample_rows, feature_index, GRID_SIZE)
    second_values: list[GridValue] = []
    if second_feature_index is None:
        grid_rows = grid_rows[None]
    else:
        grid_rows, second_values = repeat_over_grid(
            grid_rows, second_feature_index, SECOND_FEATURE_GRID_SIZE
        )

    flat_rows = grid_rows.reshape(-1, grid_rows.shape[-1])
    probabilities = surrogate.predict_probabilities(importance.first_split_model, flat_rows)
    mean_probabilities = probabilities.reshape(*grid_rows.shape[:3], -1).mean(axis=2)
    return PartialDependence(
        feature_index, grid_values, second_feature_index, second_values, mean_probabilities
    )


def _find_donor_range(sorted_column: np.ndarray, value: float) -> tuple[int, int]:
    """Return the index range of `value` in `sorted_column`, widened if `value` is unique."""
    start = int(np.searchsorted(sorted_column, value, "left"))
    stop = int(np.searchsorted(sorted_column, value, "right"))
    radius = 0 if stop - start > 1 else len(sorted_column) // DONOR_QUANTILE_COUNT
    return max(start - radius, 0), min(stop + radius, len(sorted_column))


def _build_grid(
    feature: Feature, column: np.ndarray, grid_size: int
) -> tuple[np.ndarray, list[GridValue]]:
    """Return the most frequent levels or evenly spaced quantiles, and their display values."""
    observed_values = column[~np.isnan(column)]
    if feature.has_levels or len(np.unique(observed_values)) < 2:
        unique_values, counts = np.unique(column, return_counts=True)
        grid = unique_values[np.argsort(-counts, kind="stable")[:grid_size]]
        return grid, [feature.format_value(value) or MISSING_VALUE_LABEL for value in grid]

    quantile_levels = (np.arange(grid_size) + 0.5) / grid_size
    grid = np.unique(np.quantile(observed_values, quantile_levels, method="nearest"))
    if len(grid) < 2:
        grid = np.array([observed_values.min(), observed_values.max()])
    if feature.kind == "date":
        return grid, [feature.format_value(value) for value in grid]
    if grid_size < GRID_SIZE:
        # The values of the second feature are legend labels, so round them.
        return grid, [float(f"{value:.3g}") for value in grid.tolist()]
    return grid, grid.tolist()
