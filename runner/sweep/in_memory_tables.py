"""The datasets, fold tables and column values of a sweep that are in memory instead of in files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dmrun.datasets.loading import load_table
from dmrun.datasets.option_types import ColumnOptions, TableLike
from dmrun.datasets.paths import is_path
from dmrun.datasets.readers.in_memory import align_to_rows, read_in_memory_table
from dmrun.datasets.table import RawTable
from dmrun.runner.plugins.object_reference import ObjectReference
from dmrun.runner.sweep.dataset_locations import Location, resolve_location


@dataclass(frozen=True)
class NamedTable:
    """A table that a dict names. Two are equal if they have the same name and the same object.

    Attributes
    ----------
    name : str
        The name of a dataset, or a description of another table.
    object_id : int
        The identity of `data`.
    data : table or path
        The table. A dataset may also be a file.
    """

    name: str
    object_id: int
    data: TableLike = field(compare=False, repr=False)

    @classmethod
    def from_reference(cls, reference: ObjectReference) -> "NamedTable":
        """Return the table that `reference` carries."""
        return cls(str(reference), id(reference.value), reference.value)

    def __str__(self) -> str:
        return self.name

    def resolve_file(self, base_directory: Path) -> Location:
        """Return the table's file, or for one in memory the path that a file of its name has."""
        if is_path(self.data):
            return resolve_location(str(self.data), base_directory)
        return base_directory / f"{self.name}.data"


def load_source_table(
    source: Location | NamedTable, column_options: ColumnOptions
) -> tuple[RawTable, ColumnOptions]:
    """Call `load_table` with the object of each `ObjectReference` in `column_options`."""
    objects = {
        name: reference.value for name, reference in _find_references(column_options).items()
    }
    y = objects.pop("target", None)
    column_options = replace(column_options, **objects)
    if y is not None:
        column_options = replace(column_options, target=None)
    data = source.data if isinstance(source, NamedTable) else source
    return load_table(data, y, column_options, use_task_splits=False)


def build_options_key(column_options: ColumnOptions) -> tuple[object, ...]:
    """Return a cache key for `column_options`, which is valid while its objects exist."""
    references = _find_references(column_options).values()
    return repr(column_options), *(id(reference.value) for reference in references)


def read_fold_table(fold_table: NamedTable, source: Location | NamedTable) -> RawTable:
    """Read `fold_table`, in the row order of `source` if both have a pandas index."""
    import pandas as pd

    folds = fold_table.data
    if isinstance(folds, pd.DataFrame | pd.Series):
        positions = pd.Series(np.arange(len(folds)), folds.index)
        if isinstance(source, NamedTable):
            positions = align_to_rows(positions, source.data, "splits")
        folds = pd.DataFrame(folds).iloc[positions.to_numpy()].reset_index(drop=True)
    return read_in_memory_table(folds)


def read_family_table(families: object) -> RawTable:
    """Read a table with the columns ``name`` and ``family``, or a mapping from name to family."""
    if isinstance(families, Mapping):
        families = {"name": list(families), "family": list(families.values())}
    return read_in_memory_table(families)


def _find_references(column_options: ColumnOptions) -> dict[str, ObjectReference]:
    options = vars(column_options).items()
    return {name: value for name, value in options if isinstance(value, ObjectReference)}
