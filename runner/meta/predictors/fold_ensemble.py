"""The default meta-learner: an ensemble of kernel ridge predictors, one per held-out fold."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.predictors.cross_validation import FOLD_COUNT, cross_fit_kernel_ridge
from dmrun.runner.meta.predictors.kernel_ridge import KernelRidgePredictor, PredictorCoefficients
from dmrun.runner.meta.predictors.prediction_intervals import IntervalCovariates, IntervalModel


class FoldEnsemble:
    """One `KernelRidgePredictor` fitted without each fold of families, and an interval model.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets.
    input_names : list of str
        The measures to predict from.
    fold_indices : ndarray of shape (dataset_count,)
        Each training dataset's fold.
    fold_coefficients : list of PredictorCoefficients
        The coefficients fitted without each fold.
    interval_model : IntervalModel
        The model of the out-of-fold residuals.
    """

    def __init__(
        self,
        meta_dataset: MetaDataset,
        input_names: list[str],
        fold_indices: np.ndarray,
        fold_coefficients: list[PredictorCoefficients],
        interval_model: IntervalModel,
    ) -> None:
        self.meta_dataset = meta_dataset
        self.input_names = input_names
        self.fold_indices = fold_indices
        self.fold_coefficients = fold_coefficients
        self.interval_model = interval_model
        self._fold_by_family = dict(zip(meta_dataset.metadata.family, fold_indices))
        self._predictor_by_fold: dict[int, KernelRidgePredictor] = {}

    @classmethod
    def fit(cls, meta_dataset: MetaDataset, input_names: list[str]) -> tuple[Self, np.ndarray]:
        """Return the fitted ensemble, and its out-of-fold predictions for `meta_dataset`."""
        fold_coefficients, errors = cross_fit_kernel_ridge(meta_dataset, input_names)
        covariates = IntervalCovariates.from_metadata(meta_dataset.metadata, meta_dataset.measures)
        interval_model = IntervalModel.fit(meta_dataset, errors, covariates)
        fold_indices = meta_dataset.assign_family_folds(FOLD_COUNT)
        ensemble = cls(meta_dataset, input_names, fold_indices, fold_coefficients, interval_model)
        return ensemble, errors

    def predict_errors(
        self, measures: pd.DataFrame, excluded_families: Sequence[str] = ()
    ) -> np.ndarray:
        """Predict each classifier's error, using no dataset of `excluded_families`.

        With no excluded training family, this is the mean over the folds. If they lie in one fold,
        it uses the predictor fitted without that fold. Otherwise it fits a new predictor.
        """
        excluded_folds = {
            self._fold_by_family[family]
            for family in excluded_families
            if family in self._fold_by_family
        }
        if len(excluded_folds) > 1:
            train = self.meta_dataset.exclude_families(excluded_families)
            return KernelRidgePredictor(train, self.input_names).predict_errors(measures)
        predictors = map(self._get_fold_predictor, excluded_folds or range(FOLD_COUNT))
        return np.mean([predictor.predict_errors(measures) for predictor in predictors], axis=0)

    def _get_fold_predictor(self, fold: int) -> KernelRidgePredictor:
        if fold not in self._predictor_by_fold:
            train = self.meta_dataset.select_by_mask(self.fold_indices != fold)
            self._predictor_by_fold[fold] = KernelRidgePredictor(
                train, self.input_names, self.fold_coefficients[fold]
            )
        return self._predictor_by_fold[fold]
