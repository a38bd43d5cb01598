"""Extrapolation of predicted errors to more rows, learned from nested samples of the atlas.

One step is a fourfold increase in the row count.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.runner.meta.meta_dataset import MetaDataset, inverse_sqrt_transform, sqrt_transform
from dmrun.runner.meta.predictors.kernel_ridge import fit_robust_nnls
from dmrun.runner.meta.predictors.prediction_intervals import IntervalCovariates, IntervalModel

# The experiments of atlas.toml in which each sample of a file is a subset of the next larger one.
NESTED_SAMPLE_EXPERIMENTS = ["real", "sizes", "hard", "hard_sizes", "large"]
# Smaller samples are not representative of the large datasets that are extrapolated.
MIN_SAMPLE_ROW_COUNT = 400
# Candidates for the ratio between the error reductions of consecutive steps.
DECAY_FACTOR_GRID = (0.4, 0.55, 0.7, 0.85)
FOLD_COUNT = 5


def compute_extrapolation_steps(
    start_row_counts: np.ndarray | int, end_row_counts: np.ndarray | int
) -> np.ndarray:
    """Return the base-4 logarithm of ``end_row_counts / start_row_counts``."""
    return np.log(end_row_counts / start_row_counts) / np.log(4)


class LearningCurveFeatures(NamedTuple):
    """The inputs of the extrapolator, each of shape (dataset_count, classifier_count).

    Attributes
    ----------
    errors : ndarray
        The errors that were predicted from a sample.
    decreases_per_step : ndarray
        Their decrease per step from a smaller sample, after `sqrt_transform`.
    remaining_steps : ndarray
        The steps from the sample to the rows that the classifier will train on.
    """

    errors: np.ndarray
    decreases_per_step: np.ndarray
    remaining_steps: np.ndarray


def build_learning_curve_features(
    sample_errors: list[np.ndarray],
    sample_row_counts: list[np.ndarray],
    full_shapes: pd.DataFrame,
    classifier_names: Iterable[str],
) -> LearningCurveFeatures:
    """Build the extrapolator's inputs from predictions at two sample sizes.

    Parameters
    ----------
    sample_errors : list of two ndarrays of shape (dataset_count, classifier_count)
        The predictions for the smaller sample, then for the larger one.
    sample_row_counts : list of two ndarrays of shape (dataset_count,)
        The sizes of those samples.
    full_shapes : DataFrame
        ``n_samples``, ``n_features`` and ``n_classes`` of the full datasets.
    classifier_names : iterable of str
        The columns of `sample_errors`. No classifier is extrapolated beyond its row limit.

    Returns
    -------
    LearningCurveFeatures
    """
    small_errors, large_errors = sample_errors
    small_row_counts, large_row_counts = sample_row_counts
    classifiers = [CLASSIFIERS[name] for name in classifier_names]
    row_limits = [
        [spec.compute_row_limit(shape.n_features, shape.n_classes) for spec in classifiers]
        for shape in full_shapes.itertuples()
    ]
    training_row_counts = np.minimum(row_limits, full_shapes[["n_samples"]].to_numpy())
    decreases = sqrt_transform(small_errors) - sqrt_transform(large_errors)
    observed_steps = compute_extrapolation_steps(small_row_counts, large_row_counts)
    remaining_steps = compute_extrapolation_steps(large_row_counts[:, None], training_row_counts)
    return LearningCurveFeatures(
        large_errors, decreases / observed_steps[:, None], remaining_steps.clip(0)
    )


class NestedSamples(NamedTuple):
    """The extrapolator's training data: one row per pair of a sample and a larger dataset.

    Attributes
    ----------
    full_datasets : MetaDataset
        The larger datasets, whose errors are the targets.
    curve_features : LearningCurveFeatures
        Built from the sample and the next smaller one.
    sample_errors : ndarray of shape (pair_count, classifier_count)
        The sample's true errors.
    covariates : IntervalCovariates
        The sample's covariates, with the steps to the larger dataset.
    """

    full_datasets: MetaDataset
    curve_features: LearningCurveFeatures
    sample_errors: np.ndarray
    covariates: IntervalCovariates


def build_nested_samples(
    atlas: MetaDataset, measured_datasets: MetaDataset, predicted_errors: np.ndarray
) -> NestedSamples:
    """Pair each sample in `measured_datasets` with each larger sample of its file in `atlas`.

    `predicted_errors` are the out-of-fold predictions for `measured_datasets`.
    """
    samples = _select_nested_samples(measured_datasets)
    previous_samples = samples.groupby("file")[["position", "n_samples"]].shift()
    samples = samples.join(previous_samples.add_prefix("previous_"))
    samples = samples.query(f"n_samples >= {MIN_SAMPLE_ROW_COUNT} and previous_n_samples > 0")
    pairs = samples.merge(_select_nested_samples(atlas), on="file", suffixes=("", "_full"))
    pairs = pairs[pairs.n_samples_full > pairs.n_samples]

    full_datasets = atlas.select_by_indices(pairs.position_full.to_numpy())
    previous_indices = pairs.previous_position.to_numpy(int)
    sample_indices = pairs.position.to_numpy(int)
    sample_row_counts = pairs.n_samples.to_numpy(float)
    curve_features = build_learning_curve_features(
        [predicted_errors[previous_indices], predicted_errors[sample_indices]],
        [pairs.previous_n_samples.to_numpy(float), sample_row_counts],
        full_datasets.metadata,
        full_datasets.errors,
    )
    sample_measures = measured_datasets.measures.iloc[sample_indices]
    covariates = IntervalCovariates.from_metadata(pairs, sample_measures)
    full_row_counts = full_datasets.metadata.n_samples.to_numpy()
    steps = compute_extrapolation_steps(sample_row_counts, full_row_counts)
    return NestedSamples(
        full_datasets,
        curve_features,
        measured_datasets.errors.to_numpy()[sample_indices],
        covariates._replace(extrapolation_steps=steps),
    )


def _select_nested_samples(meta_dataset: MetaDataset) -> pd.DataFrame:
    metadata = meta_dataset.metadata.reset_index(names="position").sort_values("n_samples")
    return metadata[metadata.experiment.isin(NESTED_SAMPLE_EXPERIMENTS) & (metadata.repeat == 0)]


class SampleSizeExtrapolator(NamedTuple):
    """A model of the decrease of each error, after `sqrt_transform`, over the remaining steps.

    Attributes
    ----------
    coefficients : ndarray of shape (classifier_count, term_count)
        Non-negative coefficients of the decrease in the first step.
    decay_factor : ndarray of shape ()
        The ratio between the decreases of consecutive steps.
    """

    coefficients: np.ndarray
    decay_factor: np.ndarray

    @classmethod
    def fit(cls, samples: NestedSamples) -> tuple[Self, IntervalModel, np.ndarray]:
        """Fit to `samples`, choosing `decay_factor` by cross-validation over families.

        Returns
        -------
        extrapolator : SampleSizeExtrapolator
        interval_model : IntervalModel
            The model of its out-of-fold residuals.
        errors : ndarray of shape (pair_count, classifier_count)
            Its out-of-fold predictions.
        """
        full_datasets = samples.full_datasets
        folds = full_datasets.assign_family_folds(FOLD_COUNT)
        errors_by_decay = {
            decay_factor: cls._cross_val_predict(samples, decay_factor, folds)
            for decay_factor in DECAY_FACTOR_GRID
        }

        def compute_loss(decay_factor: float) -> float:
            predictions = sqrt_transform(errors_by_decay[decay_factor])
            residuals = predictions - sqrt_transform(full_datasets.errors)
            return full_datasets.sample_weights @ np.abs(residuals).mean(axis=1)

        best_decay_factor = min(DECAY_FACTOR_GRID, key=compute_loss)
        errors = errors_by_decay[best_decay_factor]
        interval_model = IntervalModel.fit(full_datasets, errors, samples.covariates)
        extrapolator = cls._fit_coefficients(samples, best_decay_factor, np.ones(len(folds), bool))
        return extrapolator, interval_model, errors

    def predict_errors(self, curve_features: LearningCurveFeatures) -> np.ndarray:
        """Return the errors after the remaining steps."""
        terms = _build_regression_terms(curve_features, float(self.decay_factor))
        decreases = np.einsum("sct,ct->sc", terms, self.coefficients)
        return inverse_sqrt_transform(sqrt_transform(curve_features.errors) - decreases)

    @classmethod
    def _cross_val_predict(
        cls, samples: NestedSamples, decay_factor: float, folds: np.ndarray
    ) -> np.ndarray:
        errors = np.empty(samples.sample_errors.shape)
        for fold in range(FOLD_COUNT):
            test_mask = folds == fold
            extrapolator = cls._fit_coefficients(samples, decay_factor, ~test_mask)
            errors[test_mask] = extrapolator.predict_errors(samples.curve_features)[test_mask]
        return errors

    @classmethod
    def _fit_coefficients(
        cls, samples: NestedSamples, decay_factor: float, train_mask: np.ndarray
    ) -> Self:
        terms = _build_regression_terms(samples.curve_features, decay_factor)[train_mask]
        weights = samples.full_datasets.sample_weights[train_mask]
        full_errors = samples.full_datasets.errors
        decreases = sqrt_transform(samples.sample_errors) - sqrt_transform(full_errors)
        decreases = decreases[train_mask]
        coefficients = [
            fit_robust_nnls(terms[:, index], decreases[:, [index]], weights)[:, 0]
            for index in range(decreases.shape[1])
        ]
        return cls(np.array(coefficients), np.array(decay_factor))


def _build_regression_terms(
    curve_features: LearningCurveFeatures, decay_factor: float
) -> np.ndarray:
    """Return terms of shape (dataset_count, classifier_count, term_count)."""
    sqrt_errors = sqrt_transform(curve_features.errors)
    decreases = curve_features.decreases_per_step
    terms = (
        decreases,
        # One classifier's decrease is mostly sampling noise, so include the median too.
        np.median(decreases, axis=1, keepdims=True),
        # The errors differ most where the decision boundary is hard to learn.
        sqrt_errors.std(axis=1, keepdims=True),
        sqrt_errors,
    )
    geometric_sums = (1 - decay_factor**curve_features.remaining_steps) / (1 - decay_factor)
    return np.stack([geometric_sums * np.maximum(term, 0) for term in terms], axis=-1)
