"""The columns of a store's files as Python types, from which the Arrow and DuckDB types follow.

The column names are the store format, and must not change.
"""

import datetime
from types import NoneType, UnionType
from typing import Any, get_args

from dmrun.runner.result import COLUMN_TYPES


def _strip_optional(column_type: Any) -> Any:
    """Convert ``float | None`` to ``float``, since every column is nullable."""
    if isinstance(column_type, UnionType):
        return next(member for member in get_args(column_type) if member is not NoneType)
    return column_type


COLUMNS_BY_FILE_KIND: dict[str, dict[str, Any]] = {
    "parts": {"dataset_id": str, "unit_id": str, "run_id": str, "finished": datetime.datetime}
    | {name: _strip_optional(column_type) for name, column_type in COLUMN_TYPES.items()},
    # A plan has one row for the sweep, one for each unit of each experiment, one for each file
    # and one for each dataset. ``method`` and ``params`` are JSON.
    "plans": {
        "entry": str,
        "sweep": str,
        "experiment": str,
        "spec": str,
        "unit_id": str,
        "kind": str,
        "name": str,
        "scale": str,
        "metric": str,
        "dataset": str,
        "dataset_id": str,
        "setting": int,
        "repeat": int,
        "source": str,
        "family": str,
        "label": str,
        "generator": str,
        "params": str,
        "matched_to": str,
        "method": str,
        "cautions": str,
        "class_names": list[str],
        "source_file": str,
        "sketch": list[int],
    },
    "runs": {
        "run_id": str,
        "sweep": str,
        "sweep_text": str,
        "command": str,
        "versions": str,
        "started": datetime.datetime,
        "ended": datetime.datetime,
        "status": str,
        "computed": int,
        "file": str,
        "plugins": str,
    },
}

# A part file has one more column per detail table, which holds a list of each result's rows. These
# can be large, so only the view of the same name reads one. A label is an index into the class
# names: the plan's for a file, since renaming a class changes no id, and otherwise the result's.
DETAIL_TABLE_COLUMNS: dict[str, dict[str, Any]] = {
    "row_predictions": {
        "row": int,
        "fold": int,
        "label": int,
        "predicted": int,
        "probabilities": list[float],
        "weight": float,
    },
    "trials": {
        "settings": str,
        "value": float,
        "chosen": bool,
        "dropped": bool,
        "failure": str,
        "fold": int,
        "number": int,
    },
    "hardness": {
        "row": int,
        "label": int,
        "disagreeing_neighbours": float,
        "on_boundary": bool,
        "distance_ratio": float,
        "local_set_size": int,
    },
}
