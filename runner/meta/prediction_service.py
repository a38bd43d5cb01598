"""Prediction of one dataset's errors from its measures, using the atlas or a user's store."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrun.datasets.option_types import PredictionMethod
from dmrun.learning.options import EvaluationOptions, MetricName
from dmrun.runner.meta.atlas import pretrained
from dmrun.runner.meta.atlas.tables import is_landmark, load_atlas, load_atlas_files
from dmrun.runner.meta.baseline_comparison import compare_predictions_with_baseline
from dmrun.runner.meta.meta_dataset import (
    MIN_FAMILY_COUNT,
    MetaDataset,
    inverse_sqrt_transform,
    sqrt_transform,
)
from dmrun.runner.meta.predictors.cross_validation import (
    check_family_count,
    cross_val_predict,
    cross_val_predict_knn,
    subsample_training_datasets,
)
from dmrun.runner.meta.predictors.extrapolation import build_learning_curve_features
from dmrun.runner.meta.predictors.fold_ensemble import FoldEnsemble
from dmrun.runner.meta.predictors.knn import DistanceWeightSearch, KnnPredictor
from dmrun.runner.meta.predictors.prediction_intervals import (
    IntervalCovariates,
    IntervalModel,
    PredictionInterval,
)
from dmrun.runner.meta.predictors.regressor import RegressorPredictor
from dmrun.runner.meta.stored_plugins import resolve_estimator
from dmrun.runner.meta.training_sets import (
    StoreSelection,
    read_store_contents,
    select_training_sets,
)
from dmrun.runner.plugins.plugin import Plugin
from dmrun.utils.errors import format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress

FittedPredictor = FoldEnsemble | KnnPredictor | RegressorPredictor


class PredictorOutput(NamedTuple):
    """A meta-learner's prediction.

    Attributes
    ----------
    errors : ndarray of shape (dataset_count, classifier_count)
        The predicted errors.
    interval_model : IntervalModel
        The model of their residuals.
    meta_dataset : MetaDataset
        The training datasets.
    distances : ndarray, optional
        The first dataset's distance to each training dataset, if the method defines one.
    """

    errors: np.ndarray
    interval_model: IntervalModel
    meta_dataset: MetaDataset
    distances: np.ndarray | None = None


class AtlasPredictor:
    """Predicts with the models that are pretrained on the atlas.

    Parameters
    ----------
    metric : str
        The metric to predict.
    use_knn : bool
        Use the nearest-neighbour predictor instead of kernel ridge regression.
    use_landmarks : bool
        Include landmarks among the inputs.

    Attributes
    ----------
    input_names : list of str
        The measures, and the classifiers whose errors are landmarks, that the caller must compute.
    source_files : DataFrame
        The files of the training datasets, for `find_overlapping_families`.
    """

    def __init__(self, metric: MetricName, *, use_knn: bool, use_landmarks: bool) -> None:
        self._metric = metric
        self._use_knn = use_knn
        self._use_landmarks = use_landmarks
        self._ensemble = pretrained.load_pretrained_ensemble(metric, use_landmarks=use_landmarks)
        self.input_names = self._ensemble.input_names
        self.source_files = load_atlas_files()

    def get_predictors(self, excluded_families: Sequence[str]) -> list[Self]:
        """Return this predictor, which covers every classifier of the atlas."""
        return [self]

    def predict_errors(
        self, measures: pd.DataFrame, excluded_families: Sequence[str]
    ) -> PredictorOutput:
        """Predict from `measures`, without the training datasets of `excluded_families`."""
        meta_dataset = self._ensemble.meta_dataset.exclude_families(excluded_families)
        if not self._use_knn:
            errors = self._ensemble.predict_errors(measures, excluded_families)
            return PredictorOutput(errors, self._ensemble.interval_model, meta_dataset)
        distance_weights, interval_model = pretrained.load_pretrained_knn(
            self._metric, use_landmarks=self._use_landmarks
        )
        return _build_output(KnnPredictor(meta_dataset, distance_weights), interval_model, measures)


class StorePredictor:
    """Predicts with a model that is fitted to datasets from a user's store.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets. All their measures are inputs.
    use_knn : bool
        Use the nearest-neighbour predictor instead of kernel ridge regression.
    regressor : Plugin, optional
        A scikit-learn regressor to use instead of either.
    seed : int, default=0
        Its seed.

    Attributes
    ----------
    input_names : list of str
        The measures that the caller must compute.
    baseline_comparison : BaselineComparison
        Its accuracy on held-out families.
    """

    def __init__(
        self,
        meta_dataset: MetaDataset,
        *,
        use_knn: bool,
        regressor: Plugin | None = None,
        seed: int = 0,
    ) -> None:
        self.input_names = list(meta_dataset.measures)
        training_data = subsample_training_datasets(meta_dataset)
        test_mask = np.ones(len(training_data), bool)
        self._predictor: FittedPredictor
        if regressor:
            fit_predictor = partial(
                RegressorPredictor, input_names=self.input_names, plugin=regressor, seed=seed
            )
            self._predictor = fit_predictor(training_data)
            held_out_errors = cross_val_predict(training_data, fit_predictor, test_mask)
            covariates = IntervalCovariates.from_metadata(
                training_data.metadata, training_data.measures
            )
            self._interval_model = IntervalModel.fit(training_data, held_out_errors, covariates)
        elif use_knn:
            search = DistanceWeightSearch(training_data, self.input_names, ())
            self._predictor = KnnPredictor(training_data, search.tune_weights_and_power())
            self._interval_model = self._predictor.fit_interval_model()
            # The tuned weights have seen every family, so the score needs nested tuning.
            knn_outputs = cross_val_predict_knn(training_data, self.input_names, test_mask)
            held_out_errors, _ = knn_outputs["neighbours"]
        else:
            self._predictor, held_out_errors = FoldEnsemble.fit(training_data, self.input_names)
            self._interval_model = self._predictor.interval_model
        self.baseline_comparison = compare_predictions_with_baseline(training_data, held_out_errors)

    def predict_errors(
        self, measures: pd.DataFrame, excluded_families: Sequence[str]
    ) -> PredictorOutput:
        """Predict from `measures`. The training datasets already lack `excluded_families`."""
        return _build_output(self._predictor, self._interval_model, measures)


class StorePredictorFactory:
    """Fits as many predictors to a store as are needed to cover its classifiers.

    Parameters
    ----------
    store : StoreSelection
    options : EvaluationOptions
        Provides the metric and the seed.
    progress : Progress
        Receives notices and stages.
    method : {"learned", "neighbours", "estimator"}
    use_landmarks : bool
        Include landmarks among the inputs.
    estimator : regressor or str, optional
        For the method "estimator", a replacement for the sweep's ``[meta] estimator``.

    Attributes
    ----------
    measure_plugins : dict of str to Plugin
        The code of the inputs that are custom measures.
    source_files : DataFrame
        As for `AtlasPredictor`.
    """

    def __init__(
        self,
        store: StoreSelection,
        options: EvaluationOptions,
        progress: Progress,
        *,
        method: PredictionMethod,
        use_landmarks: bool,
        estimator: object = None,
    ) -> None:
        contents = read_store_contents(store, options.metric, progress)
        self.measure_plugins = contents.measure_plugins
        self.source_files = contents.source_files
        self._candidates = contents.candidates
        if not use_landmarks:
            self._candidates = list(map(_exclude_landmarks, self._candidates))
        if not any(candidate.measures.shape[1] for candidate in self._candidates):
            raise InputError(
                "the store has no measure to predict from. Add built-in measures to the sweep, or "
                "pass the code of its custom ones."
            )
        self._regressor = None
        if method == "estimator":
            self._regressor = resolve_estimator(contents.estimators, estimator, progress)
        self._seed = options.seed
        self._classifier_names = contents.classifier_names
        self._progress = progress
        self._use_knn = method == "neighbours"
        self._predictor_cache: dict[frozenset[str], list[StorePredictor]] = {}

    def get_predictors(self, excluded_families: Sequence[str]) -> list[StorePredictor]:
        """Return predictors that were fitted without `excluded_families`, the broadest first."""
        cache_key = frozenset(excluded_families)
        if cache_key not in self._predictor_cache:
            training_sets = self._select_training_sets(excluded_families)
            self._progress.set_stage("Fitting the predictor to the store's datasets")
            self._predictor_cache[cache_key] = [
                StorePredictor(
                    training_set, use_knn=self._use_knn, regressor=self._regressor, seed=self._seed
                )
                for training_set in training_sets
            ]
        return self._predictor_cache[cache_key]

    def _select_training_sets(self, excluded_families: Sequence[str]) -> list[MetaDataset]:
        """Select the training sets, and report the classifiers and families that they omit."""
        candidates = [
            candidate.exclude_families(excluded_families) for candidate in self._candidates
        ]
        training_sets = select_training_sets(candidates)
        if not training_sets:
            check_family_count(max(candidates, key=lambda candidate: candidate.family_count))
            raise InputError(
                f"no {MIN_FAMILY_COUNT} files or generator configurations of the store have two "
                "classifiers and a usable measure in common. Add datasets to a sweep."
            )

        predicted_names = {name for training_set in training_sets for name in training_set.errors}
        omitted_names = [name for name in self._classifier_names if name not in predicted_names]
        if omitted_names:
            message = (
                f"these classifiers have results on fewer than {MIN_FAMILY_COUNT} other files or "
                f"generator configurations, so they are not predicted: {format_list(omitted_names)}"
            )
            self._progress.report_notice(
                Notice.warning(NoticeCode.CLASSIFIERS_NOT_PREDICTED, message, names=omitted_names)
            )
        if len(training_sets) > 1 or training_sets[0] is not candidates[0]:
            descriptions = [
                f"{format_list(training_set.errors)} from {training_set.family_count:,} families"
                for training_set in training_sets
            ]
            message = (
                "the store's experiments differ in their classifiers or measures, so each "
                f"prediction uses only some of them: {'; '.join(descriptions)}"
            )
            self._progress.report_notice(Notice.info(NoticeCode.STORE_PARTLY_USED, message))
        return training_sets


def _exclude_landmarks(meta_dataset: MetaDataset) -> MetaDataset:
    names = [name for name in meta_dataset.measures if not is_landmark(name)]
    return replace(meta_dataset, measures=meta_dataset.measures[names])


def _build_output(
    predictor: FittedPredictor, interval_model: IntervalModel, measures: pd.DataFrame
) -> PredictorOutput:
    distances = None
    if isinstance(predictor, KnnPredictor):
        distances = predictor.compute_distances(measures)[0]
    errors = predictor.predict_errors(measures)
    return PredictorOutput(errors, interval_model, predictor.meta_dataset, distances)


def extrapolate_to_full_dataset(
    sample_prediction: PredictionInterval,
    quarter_sample_errors: np.ndarray,
    classifier_names: list[str],
    covariates: IntervalCovariates,
    full_shape: dict[str, int],
) -> PredictionInterval:
    """Extrapolate a prediction from a sample of the rows to all of them.

    Parameters
    ----------
    sample_prediction : PredictionInterval
        The prediction for the measured sample.
    quarter_sample_errors : ndarray of shape (1, classifier_count)
        The predicted errors for a quarter of that sample.
    classifier_names : list of str
        The columns of both. The error of a custom classifier is not extrapolated.
    covariates : IntervalCovariates
        Those of the measured sample.
    full_shape : dict
        ``n_samples``, ``n_features`` and ``n_classes`` of the full dataset.

    Returns
    -------
    PredictionInterval
        Each bound is the wider of the sample's, shifted, and that of the atlas's larger datasets.
    """
    extrapolator, interval_model = pretrained.load_pretrained_extrapolator()
    atlas_names = list(load_atlas().errors)

    def to_atlas_columns(errors: np.ndarray) -> np.ndarray:
        frame = pd.DataFrame(errors, columns=classifier_names)
        return frame.reindex(columns=atlas_names, fill_value=errors.mean()).to_numpy()

    def to_requested_columns(values: np.ndarray, default_values: np.ndarray) -> np.ndarray:
        frame = pd.DataFrame(values, columns=atlas_names).reindex(columns=classifier_names)
        return frame.fillna(pd.DataFrame(default_values, columns=classifier_names)).to_numpy()

    curve_features = build_learning_curve_features(
        [to_atlas_columns(quarter_sample_errors), to_atlas_columns(sample_prediction.errors)],
        [covariates.row_counts / 4, covariates.row_counts],
        pd.DataFrame([full_shape]),
        atlas_names,
    )
    extrapolated_errors = extrapolator.predict_errors(curve_features)
    full_prediction = interval_model.predict_interval(extrapolated_errors, covariates)
    errors = to_requested_columns(full_prediction.errors, sample_prediction.errors)
    low = to_requested_columns(full_prediction.low, sample_prediction.low)
    high = to_requested_columns(full_prediction.high, sample_prediction.high)
    shift = sqrt_transform(errors) - sqrt_transform(sample_prediction.errors)
    low = np.minimum(low, inverse_sqrt_transform(sqrt_transform(sample_prediction.low) + shift))
    high = np.maximum(high, inverse_sqrt_transform(sqrt_transform(sample_prediction.high) + shift))
    return PredictionInterval(errors, low, high, sample_prediction.residual_scale)
