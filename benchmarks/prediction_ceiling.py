"""Estimate the correlation with holdout errors that a predictor of the true errors would reach.

    python -m benchmarks.prediction_ceiling CORPUS

Each dataset of the test families is split as in the atlas. Let r be the correlation of the errors
on two halves of its test rows. By the Spearman-Brown formula, the reliability of the full test set
is 2r / (1 + r). Its square root is the correlation of the true errors with the holdout errors.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.corpus import load_corpus_dataset
from benchmarks.prediction import get_test_family_mask
from dmrun.datasets.transforms.builtin import TransformConfig
from dmrun.learning.classifiers import CLASSIFIERS, list_base_classifiers
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.native_threads import limit_native_threads
from dmrun.runner.meta.metrics import compute_bootstrap_interval, compute_pearson_correlation

ATLAS_TRANSFORM = TransformConfig(holdout=0.33, most_rows=1500)
SPLIT_HALF_COUNT = 200


def compute_misclassification_mask(directory: Path, name: str) -> np.ndarray:
    """Return a mask of shape (test_row_count, classifier_count) for the dataset `name`."""
    dataset = ATLAS_TRANSFORM.transform_dataset(load_corpus_dataset(directory, name), 0)
    problem = build_problem(dataset, EvaluationOptions())
    test_data = dataset.test_data
    assert test_data is not None
    with limit_native_threads():
        models = [
            SearchResult(CLASSIFIERS[classifier_name], problem).final_model
            for classifier_name in list_base_classifiers()
        ]
        masks = [model.predict(test_data).labels != test_data.labels for model in models]
    return np.transpose(masks)


def estimate_max_correlation(directory: Path, name: str) -> float:
    """Return the square root of the split-half reliability of the errors on the dataset `name`."""
    misclassified_mask = compute_misclassification_mask(directory, name)
    rng = np.random.default_rng(0)
    half_indicators = np.array(
        [rng.permutation(len(misclassified_mask)) % 2 for _ in range(SPLIT_HALF_COUNT)], float
    )
    correlations = compute_pearson_correlation(
        half_indicators @ misclassified_mask, (1 - half_indicators) @ misclassified_mask
    )
    mean_correlation = max(np.nan_to_num(correlations).mean(), 0)
    reliability = 2 * mean_correlation / (1 + mean_correlation)
    return reliability**0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus_directory = parser.parse_args().corpus
    index = pd.read_csv(corpus_directory / "index.csv")
    index = index[get_test_family_mask(index.family)]
    with ProcessPoolExecutor() as pool:
        estimates = pool.map(partial(estimate_max_correlation, corpus_directory), index.name)
        max_correlations = np.array(list(estimates))
    low, high = compute_bootstrap_interval(max_correlations, index.family.to_numpy(str))
    print(f"{len(index)} datasets: {max_correlations.mean():.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
