"""Expansion of an experiment's ``grid`` and ``cases`` into grid points."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from dmrun.runner.sweep.spec import ExperimentSpec
from dmrun.runner.sweep.tables.base import wrap_in_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit


def iterate_grid_points(
    experiment: ExperimentSpec, file_count: int = 1
) -> Iterator[dict[str, Any]]:
    """Yield every combination of the grid's values, for each case.

    Parameters
    ----------
    experiment : ExperimentSpec
        The experiment to expand.
    file_count : int, default=1
        The number of datasets for each grid point, which counts towards the limit on datasets.

    Yields
    ------
    dict
        The value of each parameter in ``grid`` or in the case. ``params`` is not included.
    """
    duplicate_names = experiment.params.keys() & experiment.grid.keys()
    if duplicate_names:
        raise InputError(f"{min(duplicate_names)} is set in both params and grid. Remove one.")
    grids = [
        experiment.grid | {name: wrap_in_list(value) for name, value in case.items()}
        for case in experiment.cases or [{}]
    ]
    point_count = sum(math.prod(map(len, grid.values())) for grid in grids)
    check_limit("datasets in a sweep", file_count * point_count, "Use a smaller grid.")
    for grid in grids:
        for values in itertools.product(*grid.values()):
            yield dict(zip(grid, values))


def format_params(params: dict[str, Any]) -> str:
    """Format `params` as the suffix of a dataset name, such as ``(correlated=true, sd=1)``."""
    assignments = (
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in sorted(params.items())
    )
    return f"({', '.join(assignments)})"
