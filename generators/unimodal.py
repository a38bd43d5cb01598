"""One Gaussian, uniform or Cauchy cluster per class (thesis 2.2.1, datasets 1, 2, 5 and 6)."""

import numpy as np

from dmrun.generators.distributions import (
    Distribution,
    SdType,
    StandardDeviation,
    sample_cluster,
    sample_separated_means,
)
from dmrun.generators.registry import register_generator


def _register_unimodal_generator(distribution: Distribution) -> None:
    """Register a generator named `distribution` that samples one cluster per class."""

    def sample_features(
        rng: np.random.Generator,
        class_counts: np.ndarray,
        feature_count: int,
        *,
        sd: StandardDeviation = 1.0,
        sd_type: SdType = "constant",
        correlated: bool = False,
    ) -> np.ndarray:
        class_means = sample_separated_means(rng, len(class_counts), feature_count)
        clusters = [
            sample_cluster(rng, distribution, class_size, class_mean, sd, sd_type, correlated)
            for class_size, class_mean in zip(class_counts, class_means)
        ]
        return np.vstack(clusters)

    sample_features.__name__ = distribution
    sample_features.__doc__ = f"One {distribution.title()} cluster per class."
    register_generator()(sample_features)


_register_unimodal_generator("gaussian")
_register_unimodal_generator("uniform")
_register_unimodal_generator("cauchy")
