"""The type of one row of an output table."""

from typing import Any

# A value for each column name.
Record = dict[str, Any]
