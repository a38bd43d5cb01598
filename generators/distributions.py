"""Sampling of one cluster, ``A x + mean``, as in section 2.2.1 of the thesis."""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Gt, Le

Distribution = Literal["gaussian", "uniform", "cauchy"]
SdType = Literal["constant", "varying"]
StandardDeviation = Annotated[float, Gt(0), Le(1e12)]


def sample_standardized(
    rng: np.random.Generator, distribution: Distribution, shape: tuple[int, int]
) -> np.ndarray:
    """Sample independent values with location 0 and standard deviation 1.

    Parameters
    ----------
    rng : Generator
        The source of randomness.
    distribution : {"gaussian", "uniform", "cauchy"}
        The Cauchy distribution has no standard deviation, so its scale is 1 instead.
    shape : tuple of int
        The shape of the result.

    Returns
    -------
    ndarray
    """
    if distribution == "uniform":
        return rng.uniform(-np.sqrt(3), np.sqrt(3), shape)
    if distribution == "cauchy":
        return rng.standard_cauchy(shape)
    return rng.standard_normal(shape)


def sample_cluster(
    rng: np.random.Generator,
    distribution: Distribution,
    row_count: int,
    mean: np.ndarray,
    sd: float,
    sd_type: SdType,
    correlated: bool,
) -> np.ndarray:
    """Sample a cluster with a newly drawn covariance matrix.

    Parameters
    ----------
    rng : Generator
        The source of randomness.
    distribution : {"gaussian", "uniform", "cauchy"}
        The distribution along each axis.
    row_count : int
        The number of points.
    mean : ndarray of shape (feature_count,)
        The centre of the cluster.
    sd : float
        The standard deviation, or its upper bound if `sd_type` is "varying".
    sd_type : {"constant", "varying"}
        "varying" multiplies each axis by a uniform factor in [0, 1).
    correlated : bool
        Whether to correlate the features by a random rotation.

    Returns
    -------
    ndarray of shape (row_count, feature_count)
    """
    feature_count = len(mean)
    points = sample_standardized(rng, distribution, (row_count, feature_count))
    axis_scales = rng.uniform(0, 1, feature_count)
    if not correlated:
        return mean + points * sd * (axis_scales if sd_type == "varying" else 1)

    rotation, _ = np.linalg.qr(rng.standard_normal((feature_count, feature_count)))
    mixing_matrix = rotation * axis_scales
    if sd_type == "constant":
        # Rotating equally scaled axes would give no correlation. Normalizing the rows instead
        # makes the covariance a random correlation matrix.
        mixing_matrix /= np.linalg.norm(mixing_matrix, axis=1, keepdims=True)
    return mean + sd * points @ mixing_matrix.T


def sample_separated_means(
    rng: np.random.Generator, class_count: int, feature_count: int
) -> np.ndarray:
    """Sample class means in [-1, 1], each from a different cell of a regular grid.

    Parameters
    ----------
    rng : Generator
        The source of randomness.
    class_count : int
        The number of means.
    feature_count : int
        The dimension of the grid.

    Returns
    -------
    ndarray of shape (class_count, feature_count)
    """
    cells_per_axis = 2
    while cells_per_axis**feature_count < class_count:
        cells_per_axis += 1
    # The keys are a set that preserves insertion order.
    selected_cells: dict[tuple[int, ...], None] = {}
    while len(selected_cells) < class_count:
        selected_cells[tuple(rng.integers(cells_per_axis, size=feature_count))] = None
    offsets_in_cell = rng.uniform(size=(class_count, feature_count))
    grid_coordinates = np.array(list(selected_cells)) + offsets_in_cell
    return 2 * grid_coordinates / cells_per_axis - 1
