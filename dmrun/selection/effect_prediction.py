"""Prediction of the effect of instance selection, from measures and the atlas (review 3.2)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.measures import MEASURES, MeasureContext
from dmrun.runner.meta.atlas.tables import (
    MAX_MEASURED_ROW_COUNT,
    load_atlas_files,
    load_original_datasets,
)
from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.overlap_detection import build_dataset_signature, find_overlapping_families

PREDICTOR_MEASURES = [
    "output_noise",
    "neighbourhood_impurity",
    "neighbourhood_brier",
    "largest_class_error",
    "linear_error",
]
# An effect is present if the 1-NN error changes by more than MIN_ERROR_CHANGE.
MIN_ERROR_CHANGE = 0.01
# The selection method and the direction of the error change, for each of the atlas's effects.
EFFECT_WORDING = {
    "editing_gain": ("Editing", "decrease"),
    "condensing_loss": ("Condensing", "increase"),
}
FOLD_COUNT = 10
LOGISTIC_C = 3
# Scaling up the meta-features weakens the L2 penalty on their coefficients.
META_FEATURE_SCALE = 10


class SelectionEffectPrediction(NamedTuple):
    """A prediction of whether instance selection changes the 1-NN error.

    Attributes
    ----------
    effect_name : {"editing_gain", "condensing_loss"}
        The atlas measure that is predicted.
    is_effect_expected : bool
        Whether that measure is predicted to exceed `MIN_ERROR_CHANGE`.
    accuracy : float
        The predictor's accuracy on held-out dataset families.
    baseline_accuracy : float
        The accuracy of the majority-class baseline on the same families.
    """

    effect_name: str
    is_effect_expected: bool
    accuracy: float
    baseline_accuracy: float

    @property
    def description(self) -> str:
        """The prediction and its accuracy, as sentences for the user."""
        method, direction = EFFECT_WORDING[self.effect_name]
        expectation = "is predicted to" if self.is_effect_expected else "is predicted not to"
        return (
            f"{method} {expectation} {direction} the 1-NN error by more than {MIN_ERROR_CHANGE}. "
            f"This prediction was correct for {self.accuracy:.0%} of held-out datasets, against "
            f"{self.baseline_accuracy:.0%} for the majority-class baseline."
        )


def predict_selection_effects(dataset: Dataset, seed: int) -> list[SelectionEffectPrediction]:
    """Predict the effects of editing and of condensing on a dataset.

    Parameters
    ----------
    dataset : Dataset
        Atlas families that overlap it are excluded from training.
    seed : int
        The seed of the measures.

    Returns
    -------
    list of SelectionEffectPrediction
        One per effect. A prediction is useful only if its accuracy exceeds the baseline's.
    """
    encoded_dataset = dataset.encode_features()[0]
    context = MeasureContext(encoded_dataset, seed=seed).subsample_rows(MAX_MEASURED_ROW_COUNT)
    measure_values = pd.DataFrame(
        [{name: MEASURES[name](context).value for name in PREDICTOR_MEASURES}]
    )
    overlapping_families = find_overlapping_families(
        load_atlas_files(), [build_dataset_signature(dataset)]
    )
    meta_dataset = load_original_datasets().exclude_families(overlapping_families)
    fold_ids = meta_dataset.assign_family_folds(FOLD_COUNT)

    predictions = []
    for effect_name in EFFECT_WORDING:
        accuracy, baseline_accuracy = _cross_validate_predictor(meta_dataset, effect_name, fold_ids)
        is_effect_expected = bool(_predict_effect(meta_dataset, effect_name, measure_values)[0])
        predictions.append(
            SelectionEffectPrediction(effect_name, is_effect_expected, accuracy, baseline_accuracy)
        )
    return predictions


def _cross_validate_predictor(
    meta_dataset: MetaDataset, effect_name: str, fold_ids: np.ndarray
) -> tuple[float, float]:
    """Return the accuracies of `_predict_effect` and of the majority-class baseline."""
    y = (meta_dataset.measures[effect_name] > MIN_ERROR_CHANGE).to_numpy()
    correct_count = 0
    baseline_correct_count = 0
    for fold_id in np.unique(fold_ids):
        test_mask = fold_ids == fold_id
        y_predicted = _predict_effect(
            meta_dataset.select_by_mask(~test_mask), effect_name, meta_dataset.measures[test_mask]
        )
        majority_class = y[~test_mask].mean() > 0.5
        correct_count += (y_predicted == y[test_mask]).sum()
        baseline_correct_count += (majority_class == y[test_mask]).sum()
    return correct_count / len(meta_dataset), baseline_correct_count / len(meta_dataset)


def _predict_effect(
    training_data: MetaDataset, effect_name: str, measure_values: pd.DataFrame
) -> np.ndarray:
    """Fit logistic regression on `training_data`, and predict each row of `measure_values`."""
    from sklearn.linear_model import LogisticRegression

    X_train = _build_meta_features(training_data.measures)
    y_train = training_data.measures[effect_name] > MIN_ERROR_CHANGE
    model = LogisticRegression(C=LOGISTIC_C, solver="newton-cholesky").fit(X_train, y_train)
    return model.predict(_build_meta_features(measure_values))


def _build_meta_features(measure_values: pd.DataFrame) -> np.ndarray:
    X = measure_values[PREDICTOR_MEASURES].to_numpy()
    return META_FEATURE_SCALE * np.hstack([X, np.sqrt(X)])
