"""Clusters at fixed positions in the plane (thesis experiments 3 and 4)."""

from typing import Literal, NamedTuple

import numpy as np

from dmrun.generators.distributions import Distribution, sample_standardized
from dmrun.generators.registry import register_generator, split_evenly

# The distance from a cluster's centre to its boundary, in standard deviations.
CLUSTER_RADIUS_SDS = 4


class ClusterSpec(NamedTuple):
    """The position and shape of one cluster.

    Attributes
    ----------
    x, y : float
        The centre, in the first two features.
    sd : float
        The standard deviation, or the scale of a Cauchy distribution.
    distribution : {"gaussian", "uniform", "cauchy"}, default="gaussian"
        The distribution along each axis.
    x_scale : float, default=1.0
        The multiplier of `sd` in the first feature.
    """

    x: float
    y: float
    sd: float
    distribution: Distribution = "gaussian"
    x_scale: float = 1.0


class LayoutSpec(NamedTuple):
    """The clusters of one thesis dataset. Cluster ``i`` belongs to class ``i % class_count``."""

    clusters: list[ClusterSpec]
    class_count: int


_TWO_SCALE_CLUSTERS = [
    ClusterSpec(-50, 0.1, 0.1),
    ClusterSpec(-50, -0.1, 0.1),
    ClusterSpec(50, 20, 20),
    ClusterSpec(50, -20, 20),
]
_CAUCHY_CLUSTERS = [ClusterSpec(100, y, 10, "cauchy") for y in (-100, 100)]
_EVENLY_SPACED_CLUSTERS = [
    *(ClusterSpec(-90, y, 0.3) for y in (25, 24, 23, 22)),
    *_CAUCHY_CLUSTERS,
]
_UNEVENLY_SPACED_CLUSTERS = [
    *(ClusterSpec(-90, y, 0.3) for y in (25, 24, 23, 22.5)),
    *_CAUCHY_CLUSTERS,
]
_SINGLE_SCALE_CLUSTERS = [
    *(ClusterSpec(-1, y, 0.3) for y in (25, 24, 23, 22.5)),
    ClusterSpec(0, 24.5, 0.3),
    ClusterSpec(1, 22.5, 0.3),
]
_MIXED_DENSITY_CLUSTERS = [
    *(ClusterSpec(-50, y, 5) for y in (12, -12)),
    *(ClusterSpec(50, y, 0.1) for y in (-0.2, 0, 0.2)),
]

LAYOUTS = {
    "4.1": LayoutSpec(_TWO_SCALE_CLUSTERS, class_count=4),
    "4.2": LayoutSpec(_EVENLY_SPACED_CLUSTERS, class_count=6),
    "4.3": LayoutSpec(_UNEVENLY_SPACED_CLUSTERS, class_count=6),
    "4.4": LayoutSpec(_SINGLE_SCALE_CLUSTERS, class_count=6),
    "4.4-two": LayoutSpec(_SINGLE_SCALE_CLUSTERS, class_count=2),
    "4.5": LayoutSpec(_TWO_SCALE_CLUSTERS, class_count=2),
    "4.6": LayoutSpec(_UNEVENLY_SPACED_CLUSTERS, class_count=2),
    "4.7": LayoutSpec(_MIXED_DENSITY_CLUSTERS, class_count=5),
    "4.8": LayoutSpec(_MIXED_DENSITY_CLUSTERS, class_count=2),
}
LayoutName = Literal["4.1", "4.2", "4.3", "4.4", "4.4-two", "4.5", "4.6", "4.7", "4.8"]

# Thesis section 2.4.3: one class with high variance in x and low variance in y, and three classes
# with equal variance in y and different variances in x.
ANISOTROPIC_CLUSTERS = [
    ClusterSpec(0, 0, 0.05, x_scale=200),
    ClusterSpec(0, 2, 1, x_scale=0.05),
    ClusterSpec(0.5, 2, 1, x_scale=0.15),
    ClusterSpec(2, 2, 1, x_scale=0.4),
]


@register_generator(get_default_class_count=lambda options: LAYOUTS[options["name"]].class_count)
def layout(
    rng: np.random.Generator,
    class_counts: np.ndarray,
    feature_count: int,
    *,
    name: LayoutName = "4.1",
) -> np.ndarray:
    """The thesis's datasets 4.1 to 4.8, which vary in scale and in boundary complexity."""
    return _sample_clusters(rng, class_counts, feature_count, LAYOUTS[name].clusters)


@register_generator(get_default_class_count=lambda _: len(ANISOTROPIC_CLUSTERS))
def anisotropic(
    rng: np.random.Generator, class_counts: np.ndarray, feature_count: int
) -> np.ndarray:
    """Classes elongated along different axes, so that no single distance metric fits them all."""
    clusters = ANISOTROPIC_CLUSTERS[: len(class_counts)]
    return _sample_clusters(rng, class_counts, feature_count, clusters)


def _sample_clusters(
    rng: np.random.Generator,
    class_counts: np.ndarray,
    feature_count: int,
    clusters: list[ClusterSpec],
) -> np.ndarray:
    """Sample `clusters`, with copies translated along x if there are more classes than clusters.

    Features after the second have mean 0 and the cluster's standard deviation.
    """
    class_count = len(class_counts)
    copy_spacing = 2 * max(
        abs(cluster.x) + CLUSTER_RADIUS_SDS * cluster.sd * cluster.x_scale for cluster in clusters
    )
    samples = []
    for label, class_size in enumerate(class_counts):
        cluster_ids = range(label, max(len(clusters), class_count), class_count)
        cluster_sizes = split_evenly(class_size, len(cluster_ids))
        for cluster_id, cluster_size in zip(cluster_ids, cluster_sizes):
            copy_index, cluster_index = divmod(cluster_id, len(clusters))
            cluster = clusters[cluster_index]
            shape = (cluster_size, max(feature_count, 2))
            points = cluster.sd * sample_standardized(rng, cluster.distribution, shape)
            points[:, 0] = points[:, 0] * cluster.x_scale + cluster.x + copy_index * copy_spacing
            points[:, 1] += cluster.y
            samples.append(points)
    X = np.vstack(samples)
    # For a single feature use y, which separates more of the clusters than x.
    return X if feature_count > 1 else X[:, 1:]
