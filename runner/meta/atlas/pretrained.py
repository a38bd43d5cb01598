"""The meta-learners that are pretrained on the atlas, and their files."""

import functools
import itertools
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import pandas as pd

from dmrun.datasets.option_types import PredictedMetric
from dmrun.learning.classifiers import list_base_classifiers
from dmrun.measures import MEASURES
from dmrun.runner.meta.atlas.tables import (
    ATLAS_DIRECTORY,
    BENCHMARK_EXPERIMENTS,
    is_landmark,
    load_atlas,
    load_atlas_files,
    select_measured_datasets,
)
from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.overlap_detection import find_overlapping_families
from dmrun.runner.meta.predictors.extrapolation import SampleSizeExtrapolator, build_nested_samples
from dmrun.runner.meta.predictors.fold_ensemble import FoldEnsemble
from dmrun.runner.meta.predictors.kernel_ridge import PredictorCoefficients
from dmrun.runner.meta.predictors.knn import DistanceWeights, DistanceWeightSearch, KnnPredictor
from dmrun.runner.meta.predictors.prediction_intervals import IntervalModel

RecordT = TypeVar("RecordT", IntervalModel, PredictorCoefficients, SampleSizeExtrapolator)

EXTRAPOLATOR_PATH = ATLAS_DIRECTORY / "more_rows.npz"
KNN_WEIGHTS_PATH = ATLAS_DIRECTORY / "neighbours.json"
# The .npz key of each field of a stored record, in field order.
STORED_KEYS: dict[type, tuple[str, ...]] = {
    IntervalModel: ("slopes", "offsets", "tails", "patterns", "luck", "overrated"),
    PredictorCoefficients: ("error_like", "mix", "duals"),
    SampleSizeExtrapolator: ("rates", "diminishing"),
}
# Larger arrays are stored as float16, which changes each prediction by less than 0.001.
MAX_FULL_PRECISION_ARRAY_SIZE = 2000

# These classifiers are fast, and no measure predicts their errors well, so their cross-validated
# errors are additional landmarks.
LANDMARK_CLASSIFIERS = ("nb", "gauss")
# These are slow, and do not improve a prediction that has the other landmarks.
_REDUNDANT_MEASURES = {
    "landmark_stump",
    "collective_overlap",
    "sparseness_ratio",
    "svm_error_distance",
    "svm_error_rate",
    "svm_nonlinearity",
}
# These are slow to compile. On the design families they help only metrics other than the error.
_SLOW_TO_COMPILE_MEASURES = {"landmark_mixture", "landmark_boosting", "landmark_boosting_ranking"}
# These pairwise measures are cheap, because one pass over the distances computes them all.
_SINGLE_PASS_MEASURES = {"output_noise", "neighbour_distance_ratio", "loo_1nn_error"}


def get_predictor_input_names(metric: str, *, use_landmarks: bool) -> list[str]:
    """Return a predictor's inputs: the landmarks and cheap measures, or all but the landmarks."""
    measure_names = [name for name in load_atlas().measures if name in MEASURES]
    if not use_landmarks:
        return [name for name in measure_names if not is_landmark(name)]
    input_names = [name for name in measure_names if _is_default_input(name, metric)]
    # Most of the training datasets for AUC were tuned for the error, so they lack these landmarks.
    return input_names if metric == "auc" else [*input_names, *LANDMARK_CLASSIFIERS]


def _is_default_input(name: str, metric: str) -> bool:
    measure = MEASURES[name]
    if "contrasts" in measure.groups or name in _REDUNDANT_MEASURES:
        return False
    if metric == "error" and name in _SLOW_TO_COMPILE_MEASURES:
        return False
    is_cheap = not measure.is_pairwise or name in _SINGLE_PASS_MEASURES
    return is_cheap or "landmarks" in measure.groups or "extra" in measure.groups


def add_landmark_classifier_errors(meta_dataset: MetaDataset) -> MetaDataset:
    """Return a copy whose measures include the estimates for `LANDMARK_CLASSIFIERS`."""
    assert meta_dataset.cv_estimates is not None
    landmark_errors = meta_dataset.cv_estimates.filter(LANDMARK_CLASSIFIERS)
    return replace(meta_dataset, measures=meta_dataset.measures.join(landmark_errors))


@functools.cache
def load_training_meta_dataset(metric: str) -> MetaDataset:
    """Return the datasets that the predictors of `metric` are trained on."""
    return add_landmark_classifier_errors(select_measured_datasets(load_atlas(metric)))


@functools.cache
def load_pretrained_ensemble(metric: str, *, use_landmarks: bool) -> FoldEnsemble:
    """Load the kernel ridge ensemble for `metric`."""
    method_name = _get_method_name("learned", use_landmarks)
    with np.load(_get_model_path(metric, method_name)) as arrays:
        fold_indices = arrays["folds"]
        fold_coefficients = [
            _deserialize_record(PredictorCoefficients, arrays, str(fold))
            for fold in range(fold_indices.max() + 1)
        ]
        input_names = arrays["names"].tolist()
        interval_model = _deserialize_record(IntervalModel, arrays)
    meta_dataset = load_training_meta_dataset(metric)
    return FoldEnsemble(meta_dataset, input_names, fold_indices, fold_coefficients, interval_model)


def load_pretrained_knn(
    metric: str, *, use_landmarks: bool
) -> tuple[DistanceWeights, IntervalModel]:
    """Load the nearest-neighbour predictor's weights and interval model for `metric`."""
    method_name = _get_method_name("neighbours", use_landmarks)
    with np.load(_get_model_path(metric, method_name)) as arrays:
        interval_model = _deserialize_record(IntervalModel, arrays)
    stored_weights = json.loads(KNN_WEIGHTS_PATH.read_text())[metric][method_name]
    return DistanceWeights(stored_weights["weights"], stored_weights["power"]), interval_model


def load_pretrained_extrapolator() -> tuple[SampleSizeExtrapolator, IntervalModel]:
    """Load the sample-size extrapolator and its interval model."""
    with np.load(EXTRAPOLATOR_PATH) as arrays:
        extrapolator = _deserialize_record(SampleSizeExtrapolator, arrays)
        return extrapolator, _deserialize_record(IntervalModel, arrays)


def refit_pretrained_models() -> None:
    """Fit every pretrained model to the bundled atlas, and overwrite its file."""
    knn_weights: dict[str, dict[str, Any]] = {}
    for metric, use_landmarks in itertools.product(get_args(PredictedMetric), (True, False)):
        meta_dataset = load_training_meta_dataset(metric)
        input_names = get_predictor_input_names(metric, use_landmarks=use_landmarks)

        knn_name = _get_method_name("neighbours", use_landmarks)
        search = DistanceWeightSearch(meta_dataset, input_names, BENCHMARK_EXPERIMENTS[metric])
        distance_weights = search.tune_weights_and_power()
        knn_weights.setdefault(metric, {})[knn_name] = {
            "weights": distance_weights.weights,
            "power": distance_weights.power,
        }
        interval_model = KnnPredictor(meta_dataset, distance_weights).fit_interval_model()
        np.savez_compressed(_get_model_path(metric, knn_name), **_serialize_record(interval_model))

        ensemble, out_of_fold_errors = FoldEnsemble.fit(meta_dataset, input_names)
        ensemble_path = _get_model_path(metric, _get_method_name("learned", use_landmarks))
        np.savez_compressed(ensemble_path, **_serialize_ensemble(ensemble))
        if use_landmarks and metric == "error":
            samples = build_nested_samples(load_atlas(), meta_dataset, out_of_fold_errors)
            extrapolator, interval_model, _ = SampleSizeExtrapolator.fit(samples)
            arrays = _serialize_record(extrapolator) | _serialize_record(interval_model)
            np.savez_compressed(EXTRAPOLATOR_PATH, **arrays)
    KNN_WEIGHTS_PATH.write_text(json.dumps(knn_weights, indent=1) + "\n")


def predict_with_pretrained_models(
    test: MetaDataset, source_files: pd.DataFrame, classifier_names: list[str], metric: str
) -> dict[str, np.ndarray]:
    """Predict a sweep's datasets as ``dmrun predict`` would.

    Parameters
    ----------
    test : MetaDataset
        The datasets to predict.
    source_files : DataFrame
        Their files. The atlas's families that overlap a dataset's files are held out.
    classifier_names : list of str
        The columns of the result.
    metric : str

    Returns
    -------
    dict
        The errors by method, for each method whose inputs `test` has. It is empty if the atlas
        lacks one of the classifiers.
    """
    if not set(classifier_names) <= set(list_base_classifiers()):
        return {}
    test = add_landmark_classifier_errors(test)
    errors_by_method = {}
    for use_landmarks in (True, False):
        input_names = get_predictor_input_names(metric, use_landmarks=use_landmarks)
        if not set(input_names) <= set(test.measures):
            continue
        ensemble = load_pretrained_ensemble(metric, use_landmarks=use_landmarks)
        errors = pd.DataFrame(np.nan, test.metadata.index, ensemble.meta_dataset.errors.columns)
        for family, index in test.metadata.groupby("family").groups.items():
            signatures = source_files[source_files.family == family].to_dict("records")
            excluded_families = [family, *find_overlapping_families(load_atlas_files(), signatures)]
            errors.loc[index] = ensemble.predict_errors(test.measures.loc[index], excluded_families)
        method_name = _get_method_name("learned", use_landmarks)
        errors_by_method[method_name] = errors[classifier_names].to_numpy()
    return errors_by_method


def _get_method_name(method: str, use_landmarks: bool) -> str:
    return method if use_landmarks else f"{method}_measures_only"


def _get_model_path(metric: str, method_name: str) -> Path:
    return ATLAS_DIRECTORY / f"{metric}_{method_name}.npz"


def _serialize_ensemble(ensemble: FoldEnsemble) -> dict[str, Any]:
    arrays = _serialize_record(ensemble.interval_model)
    arrays.update(names=ensemble.input_names, folds=ensemble.fold_indices)
    for fold, coefficients in enumerate(ensemble.fold_coefficients):
        arrays |= _serialize_record(coefficients, str(fold))
    return arrays


def _serialize_record(record: RecordT, key_suffix: str = "") -> dict[str, Any]:
    arrays = {}
    for key, array in zip(STORED_KEYS[type(record)], record, strict=True):
        is_large = array.size > MAX_FULL_PRECISION_ARRAY_SIZE
        arrays[key + key_suffix] = array.astype(np.float16) if is_large else array
    return arrays


def _deserialize_record(
    record_type: type[RecordT], arrays: Mapping[str, np.ndarray], key_suffix: str = ""
) -> RecordT:
    return record_type(*(arrays[key + key_suffix] for key in STORED_KEYS[record_type]))
