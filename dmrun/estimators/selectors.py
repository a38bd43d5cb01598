"""Feature selection and instance selection, as scikit-learn and imbalanced-learn estimators."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dmrun.commands.common.arguments import ColumnKeys, Seed, parse_shared_options
from dmrun.datasets.column_matching import find_feature_indices
from dmrun.datasets.dataset import InputSchema
from dmrun.datasets.option_types import RowSelectionMethod, SearchDirection, TableLike, check_choice
from dmrun.datasets.readers.in_memory import align_to_rows, collect_lazy_frame
from dmrun.datasets.table import RawTable
from dmrun.estimators.input_validation import (
    set_input_tags,
    validate_input_table,
    validate_prediction_input,
    validate_training_input,
)
from dmrun.estimators.sklearn_compat import take_indices
from dmrun.learning.options import MetricName, ScalingMethod
from dmrun.learning.preprocessing.encoding import DenseEncoder
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.runner.execution.computation import build_problem
from dmrun.runner.execution.local_executor import configure_in_process_execution
from dmrun.selection.feature_selection import (
    DEFAULT_CRITERION,
    FeatureSearchConfig,
    select_problem_features,
)
from dmrun.selection.instance_selection import select_problem_rows
from dmrun.utils.progress import Progress


class FeatureSelector(SelectorMixin, BaseEstimator):
    """A transformer that greedily selects features to optimise a class separability measure.

    Parameters
    ----------
    n_features : int, optional
        The number of features to select. By default, as many as improve the criterion.
    criterion : str, default="neighbourhood_brier"
        The measure to optimise, such as ``"loo_1nn_error"`` or ``"review.N1"``.
    direction : {"forward", "backward"}, default="forward"
        Forward selection or backward elimination.
    encode : bool, default=True
        One-hot encode the selected categorical features, and convert dates and text to numbers,
        so that any estimator can use the output. Numeric columns are unchanged.
    metric : str, default="error"
        A metric of `dmrun.evaluate`. It determines the class weights.
    scale : {"robust", "standard", "minmax", "none"}, optional
        The scaling of numeric features in the search; by default, "robust".
    keep : str, int or list of these, default=()
        Columns to consider although they are detected as identifiers: names or 1-based positions.
    random_state : int, RandomState, Generator or None, default=0
        The seed for folds and samples.

    Attributes
    ----------
    order_ : list of int
        The 0-based indices of the selected columns, in order of importance.
    values_ : list of float
        The value of the criterion after each feature in ``order_`` is added.
    n_features_in_ : int
        The number of columns of ``X`` in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of ``X`` in `fit`. Defined only if they are all strings.
    """

    def __init__(
        self,
        n_features: int | None = None,
        *,
        criterion: str = DEFAULT_CRITERION,
        direction: SearchDirection = "forward",
        encode: bool = True,
        metric: MetricName = "error",
        scale: ScalingMethod | None = None,
        keep: ColumnKeys = (),
        random_state: Seed = 0,
    ) -> None:
        self.n_features = n_features
        self.criterion = criterion
        self.direction = direction
        self.encode = encode
        self.metric = metric
        self.scale = scale
        self.keep = keep
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Select the features.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The training features.
        y : array-like of shape (n_samples,)
            The class labels.
        groups : array-like of shape (n_samples,), optional
            The group of each row. The rows of a group are assigned to one fold.

        Returns
        -------
        self : FeatureSelector
        """
        column_options, evaluation_options = parse_shared_options(
            metric=self.metric,
            scale=self.scale,
            keep=self.keep,
            group=groups,
            seed=self.random_state,
        )
        dataset = validate_training_input(self, X, y, column_options)
        search_config = FeatureSearchConfig(self.criterion, self.direction, self.n_features)
        with configure_in_process_execution(Progress()):
            problem = build_problem(dataset, evaluation_options)
            steps = select_problem_features(problem, search_config, Progress())

        # `keep` can make a pandas index a feature, but it is not a column that can be returned.
        column_indices = dataset.source_layout.feature_indices
        steps = [step for step in steps if column_indices[step.feature_index] < self.n_features_in_]
        # A date and its calendar features have one column, which is ranked by the first of them.
        value_by_column = {
            column_indices[step.feature_index]: step.criterion_value for step in steps
        }
        self.order_ = list(value_by_column)
        self.values_ = list(value_by_column.values())

        feature_indices = sorted(step.feature_index for step in steps)
        features = tuple(dataset.features[index] for index in feature_indices)
        source_indices = tuple(column_indices[index] for index in feature_indices)
        layout = dataset.source_layout._replace(feature_indices=source_indices)
        self._input_schema = InputSchema(features, layout)
        self._encoder: DenseEncoder | None = None
        has_calendar_features = any(feature.calendar_cycle for feature in features)
        if self.encode and (
            has_calendar_features
            or not _are_columns_numeric(validate_input_table(self, X), self.order_)
        ):
            selected_table = FeatureTable(dataset.values[:, feature_indices], features)
            self._encoder = DenseEncoder(selected_table, "none")
        return self

    def transform(self, X: TableLike) -> TableLike:
        """Reduce `X` to the selected features.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to transform.

        Returns
        -------
        DataFrame, ndarray or sparse matrix of shape (n_samples, n_output_features)
            The selected columns in their original order, encoded if ``encode`` is set and any is
            non-numeric. It is a DataFrame if `X` is one.
        """
        check_is_fitted(self)
        if self._encoder is None:
            column_indices = find_feature_indices(validate_input_table(self, X), self._input_schema)
            return take_indices(X, column_indices, axis=1)
        X_encoded = self._encoder.transform(validate_prediction_input(self, X, self._input_schema))
        if hasattr(X, "iloc"):
            return pd.DataFrame(X_encoded, index=X.index, columns=self._encoder.column_names)
        return X_encoded

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The input column names. They must equal ``feature_names_in_`` if that is defined.

        Returns
        -------
        ndarray of str objects, of shape (n_output_features,)
        """
        # This also checks that the selector is fitted, and validates `input_features`.
        selected_names = super().get_feature_names_out(input_features)
        if self._encoder is None:
            return selected_names
        encoder = self._encoder
        if input_features is not None:
            encoder = copy(encoder)
            name_by_column = dict(zip(sorted(self.order_), selected_names))
            source_indices = self._input_schema.source_layout.feature_indices
            encoder.features = tuple(
                replace(
                    feature,
                    name=feature.name.replace(feature.source_name, str(name_by_column[index]), 1),
                )
                for feature, index in zip(encoder.features, source_indices)
            )
        return np.array(encoder.column_names, object)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_)

    def __sklearn_tags__(self) -> Tags:
        return set_input_tags(super().__sklearn_tags__())


class RowSelector(BaseEstimator):
    """A resampler that removes mislabelled or redundant rows. Every class retains some rows.

    Parameters
    ----------
    method : {"edit", "condense", "both"}, default="edit"
        "edit" removes rows that their nearest neighbours misclassify. "condense" removes rows that
        the 1-NN classifier does not need. "both" edits and then condenses.
    scale : {"robust", "standard", "minmax", "none"}, optional
        The scaling of numeric features for distances; by default, "robust".
    keep : str, int or list of these, default=()
        Columns to use although they are detected as identifiers: names or 1-based positions.
    random_state : int, RandomState, Generator or None, default=0
        The random seed.

    Attributes
    ----------
    sample_indices_ : ndarray of shape (n_selected,)
        The 0-based indices of the selected rows.
    n_features_in_ : int
        The number of columns of ``X`` in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of ``X`` in `fit`. Defined only if they are all strings.
    """

    def __init__(
        self,
        method: RowSelectionMethod = "edit",
        *,
        scale: ScalingMethod | None = None,
        keep: ColumnKeys = (),
        random_state: Seed = 0,
    ) -> None:
        self.method = method
        self.scale = scale
        self.keep = keep
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Select the rows, and store their indices in ``sample_indices_``.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : RowSelector
        """
        check_choice("method", self.method, RowSelectionMethod)
        # There is no cross-validation, so group detection and drift detection are disabled.
        column_options, evaluation_options = parse_shared_options(
            scale=self.scale, keep=self.keep, group="none", time="none", seed=self.random_state
        )
        dataset = validate_training_input(self, X, y, column_options)
        with configure_in_process_execution(Progress()):
            problem = build_problem(dataset, evaluation_options)
            selected_indices = select_problem_rows(problem, self.method, Progress())
        self.sample_indices_ = dataset.source_row_indices[selected_indices]
        return self

    def fit_resample(self, X: TableLike, y: ArrayLike) -> tuple[TableLike, ArrayLike]:
        """Select the rows, and return them with their original values.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        X_resampled : DataFrame, array-like or sparse matrix of shape (n_selected, n_features)
        y_resampled : array-like of shape (n_selected,)
        """
        # A query that runs twice can return its rows in another order.
        X = collect_lazy_frame(X)
        row_indices = self.fit(X, y).sample_indices_
        if hasattr(y, "iloc"):
            y = align_to_rows(y, X, "target")
        return take_indices(X, row_indices), take_indices(y, row_indices)


def _are_columns_numeric(table: RawTable, column_indices: list[int]) -> bool:
    column_types = (table.columns[index].type for index in column_indices)
    return all(
        pa.types.is_integer(column_type)
        or pa.types.is_floating(column_type)
        or pa.types.is_boolean(column_type)
        for column_type in column_types
    )
