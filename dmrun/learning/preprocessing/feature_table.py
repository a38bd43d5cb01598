"""A numeric table whose columns retain their types, missing values and levels."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd

# A categorical feature with more levels has high cardinality, and is not fully one-hot encoded.
MAX_ONE_HOT_LEVEL_COUNT = 32
SECONDS_PER_DAY = 86_400
MILLISECONDS_PER_DAY = 86_400e3


class ColumnFormat(NamedTuple):
    """The text format of a numeric or date column, and the range of its parsed values.

    Attributes
    ----------
    decimal_mark : str, optional
        None if no cell depends on it.
    is_decimal_mark_ambiguous : bool
        Whether every cell could also be parsed with the other decimal mark.
    unit : str
        The unit or currency symbol that accompanies the numbers.
    is_day_first : bool, optional
        Whether dates have the day before the month. None if no cell depends on it.
    min_value, max_value : float
        The range of the parsed values.
    is_integer : bool
        Whether all the values are integers.
    sentinel_values : tuple of float, optional
        The numbers, such as -999, that denote a missing value.
    date_notation : str, optional
        How the dates are written: "text", "dotted", "year range", or a numeric notation.
    time_zone : str, optional
        The name or the most frequent UTC offset of the time zone, if all timestamps have one, and
        the empty string if none has.
    """

    decimal_mark: str | None = None
    is_decimal_mark_ambiguous: bool = False
    unit: str = ""
    is_day_first: bool | None = None
    min_value: float = np.nan
    max_value: float = np.nan
    is_integer: bool = False
    sentinel_values: tuple[float, ...] | None = None
    date_notation: str | None = None
    time_zone: str | None = None

    @property
    def max_abs_value(self) -> float:
        """The largest magnitude of the parsed values."""
        return max(abs(self.min_value), abs(self.max_value))


@dataclass(frozen=True)
class Feature:
    """The description of a column, with which new rows are parsed consistently.

    Attributes
    ----------
    name : str
        The column name.
    kind : {"number", "date", "category", "text"}
        A text feature is a categorical feature whose levels are also tokenized.
    levels : tuple of str
        The level for each code. For new rows, unseen levels are appended.
    column_format : ColumnFormat
        The text format of a number or date.
    calendar_cycle : {"hour", "weekday", "month"}, optional
        Set for a category that is derived from a date column, whose `column_format` it has.
    """

    name: str
    kind: Literal["number", "date", "category", "text"]
    levels: tuple[str, ...] = ()
    # The repr is hashed into result ids, which must not depend on the file's formatting.
    column_format: ColumnFormat = field(default=ColumnFormat(), repr=False)
    calendar_cycle: str | None = field(default=None, repr=False)

    @property
    def source_name(self) -> str:
        """The name of the column from which the feature is parsed."""
        if self.calendar_cycle is None:
            return self.name
        return self.name.removesuffix(f" ({self.calendar_cycle})")

    @property
    def has_levels(self) -> bool:
        """Whether the values are level codes."""
        return self.kind in ("category", "text")

    @property
    def is_high_cardinality(self) -> bool:
        """Whether the feature is text, or has too many levels for one-hot encoding."""
        return self.kind == "text" or len(self.levels) > MAX_ONE_HOT_LEVEL_COUNT

    def format_value(self, value: float) -> str:
        """Format `value` for display. A missing value becomes the empty string."""
        if np.isnan(value):
            return ""
        if self.has_levels:
            return self.levels[int(value)]
        if self.kind == "date":
            timestamp = np.datetime64(round(value * SECONDS_PER_DAY), "s")
            return str(timestamp).removesuffix("T00:00:00").replace("T", " ")
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"


@dataclass(frozen=True)
class FeatureTable:
    """Rows of typed features.

    Attributes
    ----------
    values : ndarray of shape (row_count, feature_count)
        Numbers, dates as days since 1970, and level codes. A missing value is NaN.
    features : tuple of Feature
        The description of each column.
    """

    values: np.ndarray
    features: tuple[Feature, ...]

    def get_level_codes(self, feature_index: int, level_count: int) -> np.ndarray:
        """Return the integer level codes of one feature.

        Parameters
        ----------
        feature_index : int
            The feature.
        level_count : int
            The number of levels in the training rows.

        Returns
        -------
        ndarray of shape (row_count,)
            A missing value has the code `level_count`, and an unseen level ``level_count + 1``.
        """
        column = self.values[:, feature_index]
        codes = np.where(column >= level_count, level_count + 1, column)
        return np.nan_to_num(codes, nan=level_count).astype(int)

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the source columns as numbers, timestamps and strings, with no derived feature."""
        import pandas as pd

        def decode_column(feature: Feature, column: np.ndarray) -> ArrayLike:
            if feature.has_levels:
                codes = np.nan_to_num(column, nan=-1).astype(int)
                return np.array([*feature.levels, np.nan], object)[codes]
            if feature.kind == "date":
                return pd.to_datetime(np.round(column * MILLISECONDS_PER_DAY), unit="ms")
            return column

        return pd.DataFrame(
            {
                feature.name: decode_column(feature, column)
                for feature, column in zip(self.features, self.values.T)
                if feature.calendar_cycle is None
            }
        )
