"""``dmrun.Classifier``: the self-tuning classifiers as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dmrun.commands.common.arguments import (
    ClassifierLike,
    ColumnKeys,
    Folds,
    PathLike,
    Seed,
    parse_shared_options,
)
from dmrun.commands.train import (
    build_custom_estimator_save_error,
    resolve_training_classifier,
    train_model,
)
from dmrun.datasets.option_types import ColumnKey, TableLike
from dmrun.datasets.original_labels import (
    MISSING_LABEL_CODE,
    encode_true_labels,
    get_original_labels,
)
from dmrun.datasets.readers.in_memory import align_to_rows
from dmrun.estimators.input_validation import (
    emit_data_warnings,
    set_input_tags,
    validate_prediction_input,
    validate_training_input,
)
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.models.pipeline import ClassPredictions
from dmrun.learning.options import ClassWeighting, MetricName, ScalingMethod
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.serialization.estimator_params import decode_estimator_params
from dmrun.serialization.model_artifact import ModelArtifact
from dmrun.serialization.model_file import CORRUPT_MODEL_MESSAGE, read_model, write_model
from dmrun.utils.errors import prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress

# Attributes a warning to the caller of `load_model`: helper, `load_model`, caller.
_CALLER_STACK_LEVEL = 3


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier that tunes its hyperparameters by cross-validation.

    It accepts a DataFrame with categories, text, dates, identifiers and missing values, without
    preprocessing. It issues a `DataWarning` when it excludes a column or a row, merges spellings
    of a category, detects groups or drift that change the folds, or predicts on
    out-of-distribution rows.

    Parameters
    ----------
    name : str or estimator, default="blend"
        A name from ``dmrun list classifiers``, a ``"file:name"`` reference or an estimator.
    metric : str, default="error"
        The metric to tune for: "error", "balanced", "auc", "average_precision", "log_loss",
        "brier", "f1" or "mcc"; or scikit-learn's name for one, such as "roc_auc".
    weighting : {"none", "sqrt", "balanced"}, optional
        The class weighting in training. The default depends on `metric`.
    positive : class label, optional
        The positive class for AUC, average precision and F1. By default, the minority class of a
        binary problem.
    scale : {"robust", "standard", "minmax", "none"}, optional
        The scaling of numeric features; by default, "robust".
    folds : int, splitter or iterable of (train_indices, test_indices), optional
        The cross-validation splits. By default 10 folds, or 5 on large datasets.
    stratify : bool, default=False
        Preserve every class's proportion in every fold, even if the largest classes have similar
        sizes.
    raw : bool, default=False
        Pass the features to a custom estimator as a DataFrame instead of an encoded matrix.
    time_limit : float, optional
        The training time limit in seconds. It requires ``name="blend"``.
    ignore : str, int or list of these, default=()
        Columns to exclude from the features. Columns are names or 1-based positions.
    keep : str, int or list of these, default=()
        Columns to use although they are detected as identifiers.
    category : str, int or list of these, default=()
        Numeric columns to read as categorical.
    group : str or int, optional
        Rows with equal values in this column are assigned to one fold. "none" disables group
        detection.
    time : str or int, optional
        Validation follows the order of this column. "none" disables drift detection.
    split : str or int, optional
        A column of predefined splits: "train" or "test", or each row's fold.
    encoding : str, optional
        The encoding of a ``test`` file. ``dmrun classify`` also uses it for the saved model, if
        the new rows are not Unicode.
    random_state : int, RandomState, Generator or None, default=0
        The seed for the folds and for model initialisation.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    best_params_ : dict
        The selected hyperparameters. For the blend, ``members`` lists each member and its weight.
    error_ : float
        The estimated error on new rows: the cross-validated error corrected for the bias of
        tuning, or the error on the test set.
    scores_ : dict
        Every metric, under the column names of `dmrun.evaluate`, and the ``fold_rows`` and
        ``fold_errors`` of each fold.
    rows_used_ : int
        The number of training rows used. Above the classifier's row limit, this is a sample.
    notices_ : tuple of str
        The changes made to the data, such as excluded columns, and warnings about the estimate.
    n_features_in_ : int
        The number of columns of ``X`` in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of ``X`` in `fit`. Defined only if they are all strings.
    """

    def __init__(
        self,
        name: ClassifierLike = "blend",
        *,
        metric: MetricName = "error",
        weighting: ClassWeighting | None = None,
        positive: Hashable | None = None,
        scale: ScalingMethod | None = None,
        folds: Folds | None = None,
        stratify: bool = False,
        raw: bool = False,
        time_limit: float | None = None,
        ignore: ColumnKeys = (),
        keep: ColumnKeys = (),
        category: ColumnKeys = (),
        group: ColumnKey | None = None,
        time: ColumnKey | None = None,
        split: ColumnKey | None = None,
        encoding: str | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.name = name
        self.metric = metric
        self.weighting = weighting
        self.positive = positive
        self.scale = scale
        self.folds = folds
        self.stratify = stratify
        self.raw = raw
        self.time_limit = time_limit
        self.ignore = ignore
        self.keep = keep
        self.category = category
        self.group = group
        self.time = time
        self.split = split
        self.encoding = encoding
        self.random_state = random_state

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
        test: PathLike | TableLike | None = None,
    ) -> Self:
        """Tune the classifier, and train it on all rows.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The training features.
        y : array-like of shape (n_samples,)
            The class labels, which are used as given. Rows with None or NaN are excluded.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, for both training and the metrics.
        groups : array-like of shape (n_samples,), optional
            The group of each row. It overrides the ``group`` parameter.
        time : array-like of shape (n_samples,), optional
            The time of each row. It overrides the ``time`` parameter.
        test : path or tuple (X, y), optional
            A test set on which the metrics are computed.

        Returns
        -------
        self : Classifier
        """
        column_options, evaluation_options = parse_shared_options(
            metric=self.metric,
            weighting=self.weighting,
            positive=self.positive,
            scale=self.scale,
            folds=self.folds,
            stratify=self.stratify,
            time_limit=self.time_limit,
            ignore=self.ignore,
            keep=self.keep,
            category=self.category,
            group=self.group if groups is None else groups,
            time=self.time if time is None else time,
            split=self.split,
            test=test,
            encoding=self.encoding,
            seed=self.random_state,
        )
        dataset = validate_training_input(self, X, y, column_options, sample_weight)
        spec = resolve_training_classifier(self.name, evaluation_options, raw=self.raw)
        params = self.get_params(deep=False)
        if isinstance(self.folds, Iterator):
            params["folds"] = column_options.splitter
        artifact = train_model(spec, dataset, evaluation_options, Progress(), params)
        class_labels = get_original_labels(y, X, dataset)
        self._set_fitted_attributes(replace(artifact, class_labels=class_labels))
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the class of each row.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to classify. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels, from ``classes_``.
        """
        predictions = self._predict_classes(X)
        return self._artifact.class_labels[predictions.labels]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to classify. Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with columns in the order of ``classes_``.
        """
        predictions = self._predict_classes(X)
        return predictions.probabilities[:, self._class_order]

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy on the rows that have a label.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            The true labels. Rows with a missing label are ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The row weights.

        Returns
        -------
        float
            The weighted fraction of correct predictions.
        """
        y_pred = self._predict_classes(X).labels
        y_true = encode_true_labels(
            align_to_rows(y, X, "target"), self._artifact.class_labels, self._artifact.class_names
        )
        if len(y_true) != len(y_pred):
            raise InputError(f"X has {len(y_pred):,} rows, but y has {len(y_true):,}.")
        if sample_weight is None:
            weights = np.ones(len(y_true))
        else:
            weights = np.asarray(align_to_rows(sample_weight, X, "weights"), float)
        has_label = y_true != MISSING_LABEL_CODE
        return float(np.average(y_pred == y_true, weights=weights * has_label))

    def save(self, path: PathLike) -> None:
        """Write the fitted model to a file for `dmrun.load_model` and ``dmrun classify``.

        Parameters
        ----------
        path : str or path-like
            The model file. It contains data only, and no code.

        Raises
        ------
        InputError
            If the classifier is a custom estimator, or the file cannot be written.
        """
        check_is_fitted(self)
        if self._artifact.classifier_name not in CLASSIFIERS:
            raise build_custom_estimator_save_error(self._artifact.classifier_name)
        write_model(self._artifact, Path(path).expanduser())

    def _set_fitted_attributes(self, artifact: ModelArtifact) -> None:
        self._artifact = artifact
        try:
            self._class_order = np.argsort(artifact.class_labels)
        except (TypeError, ValueError):  # Labels of mixed types are not comparable.
            self._class_order = np.argsort(artifact.class_names)
        self.classes_ = artifact.class_labels[self._class_order]
        self.best_params_ = dict(artifact.params)
        self.error_ = artifact.scores.error
        self.scores_ = _build_score_record(artifact.scores)
        self.rows_used_ = artifact.scores.rows_used
        score_notes = [artifact.score_note] if artifact.score_note else []
        self.notices_ = (*artifact.notices, *score_notes)

    def _predict_classes(self, X: TableLike) -> ClassPredictions:
        check_is_fitted(self)
        features = validate_prediction_input(self, X, self._artifact.input_schema)
        with configure_in_process_execution(Progress()):
            return self._artifact.model.predict(features)

    def __sklearn_tags__(self) -> Tags:
        return set_input_tags(super().__sklearn_tags__())


def load_model(path: PathLike) -> Classifier:
    """Load a model that ``dmrun train`` or `Classifier.save` wrote.

    Loading runs no code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    Classifier
        The fitted estimator, with the parameters that it was trained with.

    Warns
    -----
    DataWarning
        For each warning from training about the reliability of ``error_`` and ``scores_``.

    Raises
    ------
    InputError
        If the file is unreadable, is corrupt, or has the format of a newer version of dmrun.
    """
    with prefix_errors(path):
        artifact = read_model(Path(path).expanduser())
        try:
            classifier = Classifier(artifact.classifier_name, **decode_estimator_params(artifact))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(CORRUPT_MODEL_MESSAGE) from error
    layout = artifact.input_schema.source_layout
    classifier.n_features_in_ = len(layout.column_names) - 1
    if layout.has_header:
        column_names = np.array(layout.column_names, object)
        classifier.feature_names_in_ = np.delete(column_names, layout.target_index)
    classifier._set_fitted_attributes(artifact)
    notices = [notice.add_source("in training") for notice in artifact.build_warning_notices()]
    emit_data_warnings(notices, _CALLER_STACK_LEVEL)
    return classifier


def _build_score_record(scores: Scores) -> dict[str, Any]:
    return {
        "error": scores.error,
        "best_cv_error": scores.best_cv_error,
        "balanced_error": scores.balanced_error,
        "low": scores.low,
        "high": scores.high,
        "majority_error": scores.majority_error,
        "baseline": scores.baseline,
        "auc": scores.auc,
        "average_precision": scores.average_precision,
        "log_loss": scores.log_loss,
        "brier": scores.brier,
        "f1": scores.f1,
        "mcc": scores.mcc,
        "rows_used": scores.rows_used,
        "settings": scores.settings,
        "fold_rows": list(scores.fold_rows),
        "fold_errors": list(scores.fold_errors),
        "cv_estimate": scores.cv_estimate,
    }
