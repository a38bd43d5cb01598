"""Reduction of a query's effects to independent samples, one for each dataset family."""

from collections.abc import Callable, Iterator

import numpy as np

# Returns a query's sorted effects, with the given dataset families excluded from the store's views.
EffectsQuery = Callable[[tuple[str, ...]], np.ndarray]

# Aggregates can differ in their last digits between runs, because the summation order varies.
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-12


def compute_independent_effects(
    query_effects: EffectsQuery, families: tuple[str, ...]
) -> np.ndarray:
    """Return one effect for each dataset family that a query uses, and one for each other row.

    The repeats and transforms of a file share its rows, so they are not independent samples. A
    query need not return each row's family, so it is rerun with each family excluded. If exclusion
    only removes rows, those rows belong to that family and are averaged. Otherwise each row
    aggregates several families, and their jackknife pseudo-values are used (Tukey, 1958).

    Parameters
    ----------
    query_effects : callable
        Runs the query without some families. It is called repeatedly, so it should be cached.
    families : tuple of str
        All dataset families of the sweep.

    Returns
    -------
    ndarray of shape (sample_count,)
        Only the overall mean, if the effects cannot be attributed to families.
    """
    effects = query_effects(())
    if not (len(effects) and families and _depends_on_families(query_effects, families)):
        return effects
    used_families = tuple(_find_used_families(query_effects, families))
    if not used_families:
        return np.array([effects.mean()])

    leave_one_out_effects = [query_effects((family,)) for family in used_families]
    unattributed_effects = query_effects(used_families)
    row_counts = np.array([len(effects) - len(remainder) for remainder in leave_one_out_effects])
    is_partition = (
        row_counts.min() > 0
        and row_counts.sum() + len(unattributed_effects) == len(effects)
        and all(_is_subset(remainder, effects) for remainder in leave_one_out_effects)
    )
    if is_partition:
        remainder_sums = np.array([remainder.sum() for remainder in leave_one_out_effects])
        family_means = (effects.sum() - remainder_sums) / row_counts
        return np.r_[family_means, unattributed_effects]

    if len(used_families) < 2 or not all(map(len, leave_one_out_effects)):
        return np.array([effects.mean()])
    jackknife_means = np.array([remainder.mean() for remainder in leave_one_out_effects])
    return effects.mean() + (len(jackknife_means) - 1) * (jackknife_means.mean() - jackknife_means)


def _is_subset(values: np.ndarray, sorted_effects: np.ndarray) -> bool:
    """Return whether each of `values` equals one of `sorted_effects`, within the tolerances."""
    tolerances = RELATIVE_TOLERANCE * np.abs(values) + ABSOLUTE_TOLERANCE
    start_indices = np.searchsorted(sorted_effects, values - tolerances)
    stop_indices = np.searchsorted(sorted_effects, values + tolerances)
    return bool((stop_indices > start_indices).all())


def _depends_on_families(query_effects: EffectsQuery, families: tuple[str, ...]) -> bool:
    """Return whether excluding `families` changes the effects."""
    all_effects = query_effects(())
    remaining_effects = query_effects(families)
    if all_effects.shape != remaining_effects.shape:
        return True
    return not np.allclose(all_effects, remaining_effects, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)


def _find_used_families(query_effects: EffectsQuery, families: tuple[str, ...]) -> Iterator[str]:
    """Yield those of `families` whose exclusion changes the effects, by bisection."""
    if not _depends_on_families(query_effects, families):
        return
    if len(families) == 1:
        yield families[0]
        return
    midpoint = len(families) // 2
    yield from _find_used_families(query_effects, families[:midpoint])
    yield from _find_used_families(query_effects, families[midpoint:])
