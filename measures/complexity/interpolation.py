"""Random points between rows of the same class, for the non-linearity measures (review 2.3.4)."""

from typing import NamedTuple

import numpy as np

from dmrun.measures.context import MeasureContext, cache_in_context


class Interpolation(NamedTuple):
    """One interpolated point per row. Point ``i`` has the class of row ``i``.

    Attributes
    ----------
    start_indices, end_indices : ndarray of shape (row_count,)
        The two rows between which each point lies.
    fractions : ndarray of shape (row_count,)
        The position of each point, from 0 at its start row to 1 at its end row.
    """

    start_indices: np.ndarray
    end_indices: np.ndarray
    fractions: np.ndarray

    def compute_points(
        self, X: np.ndarray, point_indices: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Interpolate the rows of `X` at the points `point_indices`; by default, at all points."""
        start_points = X[self.start_indices[point_indices]]
        differences = X[self.end_indices[point_indices]] - start_points
        return start_points + self.fractions[point_indices, None] * differences


@cache_in_context
def get_interpolation(context: MeasureContext) -> Interpolation:
    """Return the seeded interpolation that all non-linearity measures of `context` use."""
    rng = context.create_rng()
    start_indices = np.empty(context.row_count, int)
    end_indices = np.empty(context.row_count, int)
    for row_indices in context.row_indices_by_class:
        endpoint_indices = rng.choice(row_indices, (2, len(row_indices)))
        start_indices[row_indices] = endpoint_indices[0]
        end_indices[row_indices] = endpoint_indices[1]
    return Interpolation(start_indices, end_indices, rng.uniform(size=context.row_count))
