"""``[meta] compare``: whether one set of measures predicts the errors better than another.

An interval over the held-out families alone gives false gains, for two reasons. Each family trains
the predictor of the others, so their differences are not independent. And any added measure changes
the kernel, which can improve an overfitted predictor even if the measure is noise. A permutation
test has neither fault, since its refits are subject to both effects.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.metrics import score_families
from dmrun.runner.meta.permutation_tests import iterate_family_permutations
from dmrun.runner.meta.predictors.cross_validation import cross_val_predict_kernel_ridge
from dmrun.utils.intervals import compute_t_interval_half_width

# A difference without information is the largest or the smallest of 40 with probability 0.05.
PERMUTATION_COUNT = 39
# Smaller differences between two scores are rounding errors.
DIFFERENCE_DECIMALS = 12


class MeasureSetComparison(NamedTuple):
    """The result of `compare_measure_sets`.

    Attributes
    ----------
    errors_by_set : dict of str to ndarray
        The held-out predictions from each set, of shape (test_dataset_count, classifier_count).
    table : DataFrame
        The rows of the view ``comparisons``.
    """

    errors_by_set: dict[str, np.ndarray]
    table: pd.DataFrame


def compare_measure_sets(
    meta_dataset: MetaDataset, measure_sets: dict[str, list[str]], test_mask: np.ndarray
) -> MeasureSetComparison:
    """Compare each set of measures with the first, by the scores of held-out predictions.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training and test datasets.
    measure_sets : dict of str to list of str
        The measures of each set. The first set is the baseline.
    test_mask : ndarray of shape (dataset_count,)
        The datasets to score, each with its family held out.

    Returns
    -------
    MeasureSetComparison
        Each difference is a mean over families. Its interval excludes 0 only if the 95% t interval
        does, and the difference is also beyond all those with shuffled measures.

    Raises
    ------
    InputError
        If there are too few families.
    """
    test = meta_dataset.select_by_mask(test_mask)
    errors_by_set = {
        set_name: cross_val_predict_kernel_ridge(meta_dataset, measure_names, test_mask)
        for set_name, measure_names in measure_sets.items()
    }
    scores_by_set = {name: score_families(test, errors) for name, errors in errors_by_set.items()}
    baseline_name, *other_names = measure_sets
    records = []
    for set_name in other_names:
        family_differences = scores_by_set[set_name] - scores_by_set[baseline_name]
        shuffled_differences = _iterate_shuffled_differences(
            meta_dataset,
            test_mask,
            [(measure_sets[name], scores_by_set[name]) for name in (baseline_name, set_name)],
        )
        intervals = _compute_intervals(family_differences, shuffled_differences)
        for record in intervals.reset_index(names="score").to_dict("records"):
            records.append({"measure_set": set_name, "baseline": baseline_name} | record)
    return MeasureSetComparison(errors_by_set, pd.DataFrame(records))


def _iterate_shuffled_differences(
    meta_dataset: MetaDataset,
    test_mask: np.ndarray,
    scored_sets: list[tuple[list[str], pd.DataFrame]],
) -> Iterator[pd.Series]:
    """Yield the second set's scores minus the first's, with their unshared measures shuffled.

    `scored_sets` has the measure names and the unshuffled family scores of both sets.
    """
    (first_names, _), (second_names, _) = scored_sets
    unshared_names = sorted(set(first_names) ^ set(second_names))
    test = meta_dataset.select_by_mask(test_mask)
    used_measures = meta_dataset.measures[sorted({*first_names, *second_names})]
    unshared_values = used_measures[unshared_names].to_numpy()
    for permutation in iterate_family_permutations(meta_dataset.family_codes, PERMUTATION_COUNT):
        measures = used_measures.copy()
        measures[unshared_names] = unshared_values[permutation]
        shuffled_dataset = replace(meta_dataset, measures=measures)
        shuffled_scores = []
        for measure_names, scores in scored_sets:
            if set(measure_names).isdisjoint(unshared_names):
                shuffled_scores.append(scores)
            else:
                errors = cross_val_predict_kernel_ridge(shuffled_dataset, measure_names, test_mask)
                shuffled_scores.append(score_families(test, errors))
        yield (shuffled_scores[1] - shuffled_scores[0]).mean()


def _compute_intervals(
    family_differences: pd.DataFrame, shuffled_differences: Iterator[pd.Series]
) -> pd.DataFrame:
    """Return each score's mean difference, its interval and its family count."""
    differences = family_differences.mean()
    family_counts = family_differences.count()
    half_widths = compute_t_interval_half_width(family_differences.std(), family_counts)
    low = differences - half_widths
    high = differences + half_widths
    # Refits are slow, so they continue only while some interval excludes 0.
    while ((low > 0) | (high < 0)).any():
        chance_differences = next(shuffled_differences, None)
        if chance_differences is None:
            break
        excess_differences = (differences - chance_differences).round(DIFFERENCE_DECIMALS)
        low = low.mask((low > 0) & (excess_differences < low), excess_differences)
        high = high.mask((high < 0) & (excess_differences > high), excess_differences)
    return pd.DataFrame(
        {"difference": differences, "low": low, "high": high, "n_sets": family_counts}
    )
