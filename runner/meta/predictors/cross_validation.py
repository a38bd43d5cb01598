"""Cross-validation of meta-learners, in which each dataset's whole family is held out."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dmrun.runner.meta.meta_dataset import MIN_FAMILY_COUNT, MetaDataset
from dmrun.runner.meta.predictors.kernel_ridge import KernelRidgePredictor, PredictorCoefficients
from dmrun.runner.meta.predictors.knn import DistanceWeightSearch, KnnPredictor
from dmrun.runner.meta.predictors.regressor import RegressorPredictor
from dmrun.utils.exceptions import InputError

FOLD_COUNT = 5
# Kernel ridge regression takes cubic time, so a larger meta-dataset is subsampled.
MAX_TRAINING_DATASET_COUNT = 6000


def check_family_count(meta_dataset: MetaDataset) -> None:
    """Raise `InputError` if `meta_dataset` has fewer than `MIN_FAMILY_COUNT` families."""
    family_count = meta_dataset.family_count
    if family_count < MIN_FAMILY_COUNT:
        raise InputError(
            f"meta-learning requires finished datasets from at least {MIN_FAMILY_COUNT} files or "
            f"generator configurations, but got {family_count}. Add datasets to the sweep."
        )


def subsample_training_datasets(meta_dataset: MetaDataset) -> MetaDataset:
    """Return at most `MAX_TRAINING_DATASET_COUNT` datasets, preferring real ones."""
    is_real = meta_dataset.metadata.real.to_numpy(float)
    sort_keys = np.random.default_rng(0).random(len(meta_dataset)) - is_real
    ranks = sort_keys.argsort().argsort()
    return meta_dataset.select_by_mask(ranks < MAX_TRAINING_DATASET_COUNT)


def cross_fit_kernel_ridge(
    meta_dataset: MetaDataset, input_names: list[str]
) -> tuple[list[PredictorCoefficients], np.ndarray]:
    """Fit a `KernelRidgePredictor` without each fold of families.

    Returns
    -------
    fold_coefficients : list of PredictorCoefficients
        One for each of the `FOLD_COUNT` folds.
    errors : ndarray of shape (dataset_count, classifier_count)
        The out-of-fold predictions.
    """
    folds = meta_dataset.assign_family_folds(FOLD_COUNT)
    fold_coefficients = []
    errors = np.empty(meta_dataset.errors.shape)
    for fold in range(FOLD_COUNT):
        test_mask = folds == fold
        predictor = KernelRidgePredictor(meta_dataset.select_by_mask(~test_mask), input_names)
        errors[test_mask] = predictor.predict_errors(meta_dataset.measures[test_mask])
        fold_coefficients.append(predictor.coefficients)
    return fold_coefficients, errors


def cross_val_predict_kernel_ridge(
    meta_dataset: MetaDataset, input_names: list[str], test_mask: np.ndarray
) -> np.ndarray:
    """Return the out-of-fold errors of the datasets in `test_mask`, by kernel ridge regression."""
    return cross_val_predict(
        meta_dataset, partial(KernelRidgePredictor, input_names=input_names), test_mask
    )


def cross_val_predict(
    meta_dataset: MetaDataset,
    fit_predictor: Callable[[MetaDataset], KernelRidgePredictor | RegressorPredictor],
    test_mask: np.ndarray,
) -> np.ndarray:
    """Return the out-of-fold errors of the datasets in `test_mask`, from `fit_predictor`."""
    check_family_count(meta_dataset)
    test = meta_dataset.select_by_mask(test_mask)
    errors = np.empty(test.errors.shape)
    for train, fold_mask in _iterate_family_splits(meta_dataset, test):
        errors[fold_mask] = fit_predictor(train).predict_errors(test.measures[fold_mask])
    return errors


def cross_val_predict_knn(
    meta_dataset: MetaDataset, input_names: list[str], test_mask: np.ndarray
) -> dict[str, tuple[np.ndarray, list[str]]]:
    """Predict the datasets in `test_mask` by nearest neighbours, tuning within each fold.

    Returns
    -------
    dict
        For the methods "neighbours" and "neighbours_unweighted", the out-of-fold errors and the
        name of each dataset's nearest neighbour.
    """
    tuning_functions = {
        "neighbours": DistanceWeightSearch.tune_weights_and_power,
        "neighbours_unweighted": DistanceWeightSearch.tune_power,
    }
    test = meta_dataset.select_by_mask(test_mask)
    errors = {method: np.empty(test.errors.shape) for method in tuning_functions}
    nearest_names = {method: np.empty(len(test), object) for method in tuning_functions}
    for train, fold_mask in _iterate_family_splits(meta_dataset, test):
        measures = test.measures[fold_mask]
        search = DistanceWeightSearch(train, input_names, test.metadata.experiment)
        for method, tune_weights in tuning_functions.items():
            predictor = KnnPredictor(train, tune_weights(search))
            errors[method][fold_mask] = predictor.predict_errors(measures)
            nearest_indices = predictor.compute_distances(measures).argmin(axis=1)
            nearest_names[method][fold_mask] = train.metadata.dataset.to_numpy()[nearest_indices]
    return {method: (errors[method], list(nearest_names[method])) for method in tuning_functions}


def _iterate_family_splits(
    meta_dataset: MetaDataset, test: MetaDataset
) -> Iterator[tuple[MetaDataset, np.ndarray]]:
    """For each fold of `test`, yield the other families' datasets and the fold's mask."""
    folds = test.assign_family_folds(FOLD_COUNT)
    for fold in np.unique(folds):
        fold_mask = folds == fold
        train = meta_dataset.exclude_families(test.metadata.family[fold_mask])
        yield subsample_training_datasets(train), fold_mask
