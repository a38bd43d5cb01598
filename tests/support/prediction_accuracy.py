"""Scoring of predicted errors against the holdout errors of the atlas's public datasets."""

import numpy as np
import pandas as pd

from dmrun.learning.classifiers import list_base_classifiers
from dmrun.runner.meta.atlas.tables import BENCHMARK_EXPERIMENTS
from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.metrics import compute_pearson_correlation, score_predictions

# In a table of errors, the columns of the base classifiers precede that of the blend.
BASE_CLASSIFIER_COUNT = len(list_base_classifiers())


def get_scored_dataset_mask(meta_dataset: MetaDataset, metric: str) -> np.ndarray:
    """Return a mask of the public datasets for `metric`, excluding their smaller samples."""
    metadata = meta_dataset.metadata
    is_benchmark = metadata.experiment.isin(BENCHMARK_EXPERIMENTS[metric])
    is_largest_sample = metadata.dataset.str.contains("most_rows")
    return (is_benchmark & is_largest_sample).to_numpy()


def compute_scores_by_file(
    test_datasets: MetaDataset, predicted_errors: np.ndarray | pd.DataFrame
) -> pd.DataFrame:
    """Score the predictions for the base classifiers, and average over each file's splits.

    Regret is relative to the classifier with the lowest mean error over the file's splits, because
    the minimum of a single split's noisy errors is biased downwards.

    Parameters
    ----------
    test_datasets : MetaDataset
        The splits, with their holdout errors.
    predicted_errors : ndarray or DataFrame of shape (split_count, classifier_count)
        The predictions for those errors.

    Returns
    -------
    DataFrame
        One column per score, indexed by family and file.
    """
    metadata = test_datasets.metadata
    true_errors = test_datasets.errors.to_numpy()[:, :BASE_CLASSIFIER_COUNT]
    predicted_errors = np.asarray(predicted_errors)[:, :BASE_CLASSIFIER_COUNT]
    mean_errors = pd.DataFrame(true_errors).groupby(metadata.file).transform("mean").to_numpy()
    scores = score_predictions(true_errors, predicted_errors).drop(columns="spearman")
    scores["regret"] += true_errors.min(axis=1) - mean_errors.min(axis=1)
    scores["pearson with mean errors"] = compute_pearson_correlation(mean_errors, predicted_errors)
    return scores.groupby([metadata.family, metadata.file]).mean()
