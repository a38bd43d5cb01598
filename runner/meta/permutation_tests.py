"""Permutation tests of whether measures carry information about the errors of datasets."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from dmrun.runner.meta.predictors.normal_scores import NormalScoreTransformer

ASSOCIATION_PERMUTATION_COUNT = 999
# Avoids division by zero for a constant measure.
MIN_SCALE = 1e-12


def iterate_family_permutations(family_codes: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Shuffle the families, and the datasets within each, reproducibly.

    The datasets of a family resemble each other, so each family receives the values of exactly one
    other, and some repeatedly if it is the larger. Shuffled values are then at least as dependent
    as the original ones, however much the family sizes differ.

    Parameters
    ----------
    family_codes : ndarray of shape (dataset_count,)
        Consecutive codes from 0.
    count : int
        The number of permutations.

    Yields
    ------
    ndarray of shape (dataset_count,)
        For each dataset, the index of the one whose values it receives.
    """
    sizes = np.bincount(family_codes)
    starts = sizes.cumsum() - sizes
    positions = family_codes.argsort(kind="stable").argsort() - starts[family_codes]
    rng = np.random.default_rng(0)
    for _ in range(count):
        source_families = rng.permutation(len(sizes))[family_codes]
        shuffled_indices = np.argsort(family_codes + rng.random(len(family_codes)))
        yield shuffled_indices[starts[source_families] + positions % sizes[source_families]]


def compute_association_p_values(
    measures: pd.DataFrame, targets: np.ndarray, family_codes: np.ndarray
) -> np.ndarray:
    """Test each measure for association with `targets`, correcting for the number of measures.

    The statistic is the variance of `targets` that a quadratic in the measure's normal score
    explains. The correction is Westfall and Young's: each statistic is compared with the maximum
    over the measures in each permutation.

    Parameters
    ----------
    measures : DataFrame of shape (dataset_count, measure_count)
    targets : ndarray of shape (dataset_count, target_count)
    family_codes : ndarray of shape (dataset_count,)
        Consecutive codes from 0. Different families are independent.

    Returns
    -------
    ndarray of shape (measure_count,)
    """
    linear_terms = _normalize_columns(NormalScoreTransformer.fit(measures)(measures))
    squares = linear_terms**2
    quadratic_terms = _normalize_columns(squares - linear_terms * (squares * linear_terms).sum(0))
    terms = np.stack([linear_terms.T, quadratic_terms.T])

    permutations = iterate_family_permutations(family_codes, ASSOCIATION_PERMUTATION_COUNT)
    statistics = np.array(
        [
            ((terms @ targets[row_indices]) ** 2).sum(axis=(0, 2))
            for row_indices in itertools.chain([np.arange(len(targets))], permutations)
        ]
    )
    return compute_adjusted_p_values(statistics)


def compute_adjusted_p_values(statistics: np.ndarray) -> np.ndarray:
    """Compare each observed statistic with the maximum over the measures in each permutation.

    `statistics` has a column for each measure, and the observed values in row 0.
    """
    # A measure that is constant within families has larger statistics by chance, so standardize.
    z_scores = _normalize_columns(statistics).round(12)
    return (z_scores.max(axis=1, keepdims=True) >= z_scores[0]).mean(axis=0)


def _normalize_columns(values: np.ndarray) -> np.ndarray:
    """Centre each column and scale it to unit length. A constant column becomes zero."""
    deviations = values - values.mean(axis=0)
    norms = np.linalg.norm(deviations, axis=0)
    return deviations / np.where(norms > MIN_SCALE, norms, np.inf)
