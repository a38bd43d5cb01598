"""Several Gaussian clusters per class (thesis experiment 5, datasets 3, 4, 7 and 8)."""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from dmrun.generators.distributions import (
    SdType,
    StandardDeviation,
    sample_cluster,
    sample_separated_means,
)
from dmrun.generators.registry import register_generator, split_evenly

# With group_means="near", the maximum offset of a cluster from its class mean in each feature.
MAX_CLUSTER_MEAN_OFFSET = 0.25


@register_generator()
def mixture(
    rng: np.random.Generator,
    class_counts: np.ndarray,
    feature_count: int,
    *,
    groups_per_class: Annotated[int, Ge(1), Le(10_000)] = 10,
    group_means: Literal["random", "near"] = "random",
    sd: StandardDeviation = 0.1,
    sd_type: SdType = "constant",
    correlated: bool = False,
) -> np.ndarray:
    """Gaussian clusters whose means are uniform in [-1, 1] or near their class mean."""
    class_means = sample_separated_means(rng, len(class_counts), feature_count)
    clusters = []
    for class_size, class_mean in zip(class_counts, class_means):
        for cluster_size in split_evenly(class_size, groups_per_class):
            cluster_mean = rng.uniform(-1, 1, feature_count)
            if group_means == "near":
                cluster_mean = class_mean + MAX_CLUSTER_MEAN_OFFSET * cluster_mean
            clusters.append(
                sample_cluster(rng, "gaussian", cluster_size, cluster_mean, sd, sd_type, correlated)
            )
    return np.vstack(clusters)
