"""Unsupervised encoding of a feature table as a dense, scaled matrix."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from dmrun.learning.numerics.column_blocks import iterate_column_blocks
from dmrun.learning.preprocessing.feature_table import (
    MAX_ONE_HOT_LEVEL_COUNT,
    Feature,
    FeatureTable,
)
from dmrun.learning.preprocessing.scaling import (
    InternalScalingMethod,
    Scaler,
    compute_column_statistics,
)

# The treatment of a missing number.
# impute:   replace it with the median.
# indicate: replace it with the median, and add a missing-value indicator column.
# keep:     leave it as NaN.
MissingValueStrategy = Literal["impute", "indicate", "keep"]
# The encoding of a categorical feature.
# top_levels:      indicators of its most frequent levels.
# frequent_levels: the same, but with high cardinality only the levels above a minimum frequency,
#                  because target encoding represents the others.
# ordinal:         one column of level codes; with high cardinality, as for frequent_levels.
CategoryEncoding = Literal["top_levels", "frequent_levels", "ordinal"]

# The values of `DenseEncoder.column_codes` other than level codes. They are stored in models.
NUMERIC_COLUMN = np.nan
MISSING_INDICATOR_COLUMN = -2.0
ORDINAL_COLUMN = -3.0
# An indicator that is set in fewer rows is too sparse to learn from.
MIN_INDICATOR_ROW_COUNT = 5
MAX_TIED_LEVEL_COUNT = 4 * MAX_ONE_HOT_LEVEL_COUNT


class DenseEncoder:
    """Encode a feature table as a scaled matrix with no constant column.

    A feature with two levels becomes one column, which is scaled like a number. A feature with
    more levels becomes indicators, which are not scaled, so that a rare level is no farther from
    the others than a frequent one. A missing category is treated as an additional level.

    Parameters
    ----------
    table : FeatureTable
        The rows to which the encoder is fitted.
    scale : InternalScalingMethod
        The scaling method.
    missing_value_strategy : MissingValueStrategy, default "impute"
        The treatment of missing numbers.
    category_encoding : CategoryEncoding, default "top_levels"
        The encoding of categorical features.

    Attributes
    ----------
    features : tuple of Feature
        The input features.
    fill_values : ndarray of shape (feature_count,)
        The replacement for a missing value of each feature, or NaN for none.
    source_feature_indices : ndarray of shape (column_count,)
        The feature from which each output column is derived.
    column_codes : ndarray of shape (column_count,)
        The level that each column indicates, or `NUMERIC_COLUMN`, `MISSING_INDICATOR_COLUMN` or
        `ORDINAL_COLUMN`.
    scaler : Scaler
        The scaling of the output columns.
    """

    features: tuple[Feature, ...]
    fill_values: np.ndarray
    source_feature_indices: np.ndarray
    column_codes: np.ndarray
    scaler: Scaler

    def __init__(
        self,
        table: FeatureTable,
        scale: InternalScalingMethod,
        missing_value_strategy: MissingValueStrategy = "impute",
        category_encoding: CategoryEncoding = "top_levels",
    ) -> None:
        self.features = table.features
        self._select_columns(table.values, missing_value_strategy, category_encoding)
        self._fit_scaler(table.values, scale)
        if missing_value_strategy != "keep":
            self._fit_default_fill_values(table.values)

    @property
    def indicator_mask(self) -> np.ndarray:
        """Whether each output column is an unscaled indicator."""
        return ~self.scaler.scaled_mask

    @property
    def column_names(self) -> list[str]:
        """The name of each output column: ``feature``, or ``feature=level`` for an indicator."""

        def format_name(feature_index: int, column_code: float, is_scaled: bool) -> str:
            feature = self.features[feature_index]
            if is_scaled or column_code == ORDINAL_COLUMN:
                return feature.name
            if column_code == MISSING_INDICATOR_COLUMN:
                return f"{feature.name}=missing"
            return f"{feature.name}={feature.levels[int(column_code)]}"

        scaled_mask = self.scaler.scaled_mask
        return list(map(format_name, self.source_feature_indices, self.column_codes, scaled_mask))

    def transform(self, table: FeatureTable) -> np.ndarray:
        """Encode `table` as a matrix of shape (row_count, column_count)."""
        X = np.empty((len(table.values), len(self.source_feature_indices)))
        for column_slice, block in self._iterate_unscaled_blocks(table.values):
            X[:, column_slice] = self.scaler.transform_block(block, column_slice).T
        return X

    def _select_columns(
        self,
        values: np.ndarray,
        missing_value_strategy: MissingValueStrategy,
        category_encoding: CategoryEncoding,
    ) -> None:
        """Set the candidate output columns, and the medians of features with missing values."""
        self.fill_values = np.full(len(self.features), np.nan)
        missing_counts = np.isnan(values).sum(axis=0)
        source_feature_indices: list[int] = []
        column_codes: list[float] = []
        for feature_index in np.flatnonzero(missing_counts < len(values)).tolist():
            feature = self.features[feature_index]
            column = values[:, feature_index]
            missing_count = missing_counts[feature_index]
            if feature.has_levels:
                codes = list(_select_level_codes(feature, column, category_encoding))
            elif missing_count and np.nanmin(column) == np.nanmax(column):
                # The feature is constant where present, so only its missingness is informative.
                codes = [MISSING_INDICATOR_COLUMN]
            else:
                codes = [NUMERIC_COLUMN]
                has_enough_missing = missing_count >= MIN_INDICATOR_ROW_COUNT
                if missing_value_strategy == "indicate" and has_enough_missing:
                    codes.append(MISSING_INDICATOR_COLUMN)
                if missing_value_strategy != "keep" and missing_count:
                    self.fill_values[feature_index] = np.nanmedian(column)
            source_feature_indices += [feature_index] * len(codes)
            column_codes += codes
        self.source_feature_indices = np.array(source_feature_indices, int)
        self.column_codes = np.array(column_codes)

    def _fit_scaler(self, values: np.ndarray, scale: InternalScalingMethod) -> None:
        """Fit `scaler` to `values`, and remove the constant output columns."""
        column_counts = np.bincount(self.source_feature_indices)
        is_only_column = column_counts[self.source_feature_indices] == 1
        ordinal_mask = self.column_codes == ORDINAL_COLUMN
        scaled_mask = np.isnan(self.column_codes) | (is_only_column & ~ordinal_mask)
        statistics = np.empty((4, len(self.column_codes)))
        for column_slice, block in self._iterate_unscaled_blocks(values):
            statistics[:, column_slice] = compute_column_statistics(
                block, scaled_mask[column_slice], scale
            )
        offsets, _, min_values, max_values = statistics
        offsets[ordinal_mask] = 0
        varying_mask = max_values > min_values
        self.source_feature_indices = self.source_feature_indices[varying_mask]
        self.column_codes = self.column_codes[varying_mask]
        self.scaler = Scaler(
            scale, statistics[:, varying_mask], scaled_mask[varying_mask], len(values)
        )

    def _fit_default_fill_values(self, values: np.ndarray) -> None:
        """Set the fill values of complete numeric features, which new rows may still need."""
        has_no_fill_value = np.isnan(self.fill_values[self.source_feature_indices])
        column_mask = np.isnan(self.column_codes) & has_no_fill_value
        feature_indices = self.source_feature_indices[column_mask]
        # The offset is a central value, except with these two methods.
        if self.scaler.method in ("minmax", "none"):
            self.fill_values[feature_indices] = np.median(values[:, feature_indices], axis=0)
        else:
            self.fill_values[feature_indices] = self.scaler.column_statistics[0, column_mask]

    def _iterate_unscaled_blocks(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the output columns before scaling, in blocks of shape (column_count, row_count)."""
        for column_slice, block in iterate_column_blocks(values, self.source_feature_indices):
            codes = self.column_codes[column_slice]
            missing_mask = np.isnan(block)
            fill_values = self.fill_values[self.source_feature_indices[column_slice], None]
            np.copyto(block, fill_values, where=missing_mask)
            if not np.isnan(codes).all():
                is_missing_indicator = codes == MISSING_INDICATOR_COLUMN
                block[is_missing_indicator] = missing_mask[is_missing_indicator]
                is_level_indicator = codes >= 0
                indicated_levels = codes[is_level_indicator, None]
                block[is_level_indicator] = block[is_level_indicator] == indicated_levels
                # Ordinal codes start at 1, because 0 represents a missing value.
                is_ordinal = codes == ORDINAL_COLUMN
                block[is_ordinal] = np.nan_to_num(block[is_ordinal] + 1)
            yield column_slice, block


def _select_level_codes(
    feature: Feature, column: np.ndarray, category_encoding: CategoryEncoding
) -> np.ndarray:
    """Return the `DenseEncoder.column_codes` of a categorical `feature` with values `column`."""
    if category_encoding == "ordinal" and not feature.is_high_cardinality:
        return np.array([ORDINAL_COLUMN])
    levels, counts = np.unique(column, return_counts=True)
    if feature.is_high_cardinality and category_encoding != "top_levels":
        min_count = max(len(column) / MAX_ONE_HOT_LEVEL_COUNT, MIN_INDICATOR_ROW_COUNT)
        levels = levels[counts >= min_count]
    elif len(levels) == 2:
        levels = levels[1:]
    elif len(levels) > MAX_ONE_HOT_LEVEL_COUNT:
        # Levels that tie at `cutoff_count` are all selected, so that row order has no effect. If
        # that would exceed MAX_TIED_LEVEL_COUNT, they are too rare to matter, and none is.
        cutoff_count = np.sort(counts)[-MAX_ONE_HOT_LEVEL_COUNT]
        selected_mask = counts >= cutoff_count
        if selected_mask.sum() > MAX_TIED_LEVEL_COUNT:
            selected_mask = counts > cutoff_count
        levels = levels[selected_mask]
    return np.nan_to_num(levels, nan=MISSING_INDICATOR_COLUMN)
