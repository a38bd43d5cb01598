"""The documented limits on input. Input that exceeds one is rejected before it is loaded."""

from typing import Literal

from dmrun.utils.exceptions import InputError

# Each name is also the unit in the error message.
LimitName = Literal[
    "rows",
    "columns",
    "cells",
    "classes",
    "uncompressed bytes",
    "datasets in a sweep",
    "results in a sweep",
]

LIMITS: dict[LimitName, int] = {
    "rows": 10_000_000,
    "columns": 100_000,
    "cells": 200_000_000,
    "classes": 1_000,
    "uncompressed bytes": 2**30,
    "datasets in a sweep": 2_000_000,
    "results in a sweep": 50_000_000,
}


def check_limit(name: LimitName, count: int, hint: str = "Use a subset of the data.") -> None:
    """Raise `InputError`, ending with `hint`, if `count` exceeds the limit `name`."""
    if count > LIMITS[name]:
        raise InputError(f"the input exceeds the limit of {LIMITS[name]:,} {name}. {hint}")


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table exceeds the limit on rows, columns or cells."""
    check_limit("rows", row_count)
    check_limit("columns", column_count)
    check_limit("cells", row_count * column_count)
