"""Simulated studies in which one planted measure predicts the errors, and 20 placebos do not."""

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import inverse_sqrt_transform
from tests.support.meta_datasets import make_meta_dataset

FAMILY_COUNT = 40
CLASSIFIER_COUNT = 5
# The fraction of each variable's variance that the datasets of a family share.
FAMILY_VARIANCE_FRACTION = 0.7
# A fifth of the families have 25 datasets, and the others 1.
UNEQUAL_FAMILY_SIZES = np.where(np.arange(FAMILY_COUNT) % 5, 1, 25)
PLACEBOS_PER_KIND = 5
PLACEBO_CORRELATION = 0.8
MISSING_FRACTION = 0.2
# The spread of the square-root errors between datasets, and between the classifiers of one.
LEVEL_SCALE = 0.08
DIFFERENCE_SCALE = 0.03


def draw_clustered_normal(families, column_count, rng, shared_fraction=FAMILY_VARIANCE_FRACTION):
    """Return standard normal columns, whose correlation within a family is `shared_fraction`."""
    shared = rng.normal(size=(families.max() + 1, column_count))[families]
    individual = rng.normal(size=shared.shape)
    return shared_fraction**0.5 * shared + (1 - shared_fraction) ** 0.5 * individual


def draw_placebos(families, rng):
    """Return five placebos of each kind: independent, constant in a family, correlated, skewed."""
    shape = (len(families), PLACEBOS_PER_KIND)
    factors = draw_clustered_normal(families, 1 + PLACEBOS_PER_KIND, rng)
    counts = np.floor(np.exp(1.5 * draw_clustered_normal(families, PLACEBOS_PER_KIND, rng)))
    values_by_kind = {
        "independent": rng.random(shape),
        "constant": draw_clustered_normal(families, PLACEBOS_PER_KIND, rng, shared_fraction=1),
        "correlated": PLACEBO_CORRELATION**0.5 * factors[:, :1]
        + (1 - PLACEBO_CORRELATION) ** 0.5 * factors[:, 1:],
        "skewed": np.where(rng.random(shape) < MISSING_FRACTION, np.nan, counts),
    }
    frames = [
        pd.DataFrame(values).add_prefix(f"{kind}_") for kind, values in values_by_kind.items()
    ]
    return pd.concat(frames, axis=1)


def simulate_study(rng, effect, *, target="ranking", is_u_shaped=False, family_sizes=None):
    """Return a `MetaDataset` whose measure ``planted`` explains the fraction `effect` of `target`.

    For "ranking", that is the variance of the differences between the classifiers. By default, a
    family has 1 to 8 datasets.
    """
    if family_sizes is None:
        family_sizes = rng.integers(1, 9, FAMILY_COUNT)
    families = np.repeat(np.arange(len(family_sizes)), family_sizes)
    latent = draw_clustered_normal(families, 1, rng)
    signal = (latent**2 - 1) / 2**0.5 if is_u_shaped else latent
    levels = draw_clustered_normal(families, 1, rng)
    differences = draw_clustered_normal(families, CLASSIFIER_COUNT, rng)
    differences -= differences.mean(axis=1, keepdims=True)
    if target == "ranking":
        loadings = np.linspace(-1, 1, CLASSIFIER_COUNT)
        loadings *= (CLASSIFIER_COUNT - 1) ** 0.5 / np.linalg.norm(loadings)
        differences = effect**0.5 * signal * loadings + (1 - effect) ** 0.5 * differences
    else:
        levels = effect**0.5 * signal + (1 - effect) ** 0.5 * levels
    errors = inverse_sqrt_transform(0.45 + LEVEL_SCALE * levels + DIFFERENCE_SCALE * differences)
    measures = draw_placebos(families, rng).assign(planted=np.exp(latent[:, 0]))
    return make_meta_dataset(measures, errors, family=families)
