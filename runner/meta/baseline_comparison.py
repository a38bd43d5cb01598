"""Whether a meta-learner beats the mean profile, which ignores the dataset."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.metrics import (
    compute_pearson_correlation,
    predict_mean_profile,
    score_families,
)
from dmrun.utils.intervals import compute_t_interval_half_width

if TYPE_CHECKING:
    from dmrun.runner.store.reader import StoreSnapshot

BASELINE_METHOD = "mean_profile"
# The families are those of `read_meta_dataset`, whose dataset names may omit the repeat.
HELD_OUT_PREDICTIONS_SQL = """
SELECT family, method, list(error ORDER BY classifier) AS errors,
       list(predicted ORDER BY classifier) AS predictions
FROM predictions JOIN (
    SELECT DISTINCT sweep, experiment, unnest([source, dataset]) AS dataset,
           coalesce(family, source) AS family
    FROM datasets
) USING (sweep, experiment, dataset)
WHERE split = 'held_out' AND method IN (?, ?) GROUP BY sweep, experiment, dataset, family, method
"""


class BaselineComparison(NamedTuple):
    """The held-out correlations of predicted with observed errors, averaged over families.

    Attributes
    ----------
    pearson, baseline_pearson : float
        Those of the meta-learner and of the mean profile.
    family_count : int
        The number of families on which both are defined.
    is_significant : bool
        Whether the 95% paired t interval of the difference excludes 0.
    """

    pearson: float
    baseline_pearson: float
    family_count: int
    is_significant: bool

    @property
    def is_better(self) -> bool:
        """Whether the meta-learner is significantly better than the mean profile."""
        return self.is_significant and self.pearson > self.baseline_pearson


def compare_predictions_with_baseline(
    meta_dataset: MetaDataset, held_out_errors: np.ndarray
) -> BaselineComparison:
    """Compare `held_out_errors`, the predictions for `meta_dataset`, with the mean profile."""
    baseline_errors = predict_mean_profile(
        meta_dataset.errors.to_numpy(), meta_dataset.family_codes
    )
    return _compare_correlations(
        score_families(meta_dataset, held_out_errors).pearson,
        score_families(meta_dataset, baseline_errors).pearson,
    )


def compare_stored_method_with_baseline(
    snapshot: "StoreSnapshot", method: str
) -> BaselineComparison:
    """Compare the rows of `method` in the view ``predictions`` with those of the mean profile."""
    table = snapshot.fetch_dataframe(HELD_OUT_PREDICTIONS_SQL, [method, BASELINE_METHOD])
    correlations = list(map(compute_pearson_correlation, table.errors, table.predictions))
    table["pearson"] = np.array(correlations, float)
    family_means = table.pivot_table("pearson", "family", "method")
    family_means = family_means.reindex(columns=[method, BASELINE_METHOD])
    return _compare_correlations(family_means[method], family_means[BASELINE_METHOD])


def _compare_correlations(values: pd.Series, baseline_values: pd.Series) -> BaselineComparison:
    differences = (values - baseline_values).dropna()
    half_width = compute_t_interval_half_width(differences.std(), len(differences))
    is_significant = bool(abs(differences.mean()) > half_width)
    return BaselineComparison(
        values.mean(), baseline_values.mean(), len(differences), is_significant
    )
