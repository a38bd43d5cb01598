"""The `Dataset` type, and the records that describe its source table."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dmrun.datasets.encoded_dataset import EncodedDataset
from dmrun.datasets.fingerprint import compute_fingerprint
from dmrun.datasets.table import compute_row_numbers, generate_column_names
from dmrun.learning.metrics.registry import Metric
from dmrun.learning.model_selection.labelled_data import LabelledData, get_default_positive_class
from dmrun.learning.model_selection.splits import get_dependence_groups
from dmrun.learning.numerics.sampling import draw_stratified_sample, renumber_codes
from dmrun.learning.options import ScalingMethod
from dmrun.learning.preprocessing.encoding import DenseEncoder
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.learning.preprocessing.text_features import compute_lsa_components
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit
from dmrun.utils.notices import Notice

CONSTANT_FEATURES_MESSAGE = "all features are constant. At least one must vary between rows."


class SourceLayout(NamedTuple):
    """The role of each column of a dataset's source table. Indices are zero-based.

    Attributes
    ----------
    column_names : tuple of str
        The names of all columns of the table.
    feature_indices : tuple of int
        The column of each feature. A date and its calendar features have the same column.
    target_index : int
        The target column.
    identifier_indices : tuple of int
        The columns that identify rows or groups.
    empty_row_offsets : tuple of int
        For each empty row that was dropped, the number of data rows above it.
    split_column_indices : tuple of int
        The time column and the split column, if present.
    has_header : bool
        Whether `column_names` were read from the source, and not generated.
    is_sparse : bool
        Whether the source is a LIBSVM file.
    """

    column_names: tuple[str, ...] = ()
    feature_indices: tuple[int, ...] = ()
    target_index: int = -1
    identifier_indices: tuple[int, ...] = ()
    empty_row_offsets: tuple[int, ...] = ()
    split_column_indices: tuple[int, ...] = ()
    has_header: bool = False
    is_sparse: bool = False


class InputSchema(NamedTuple):
    """The `features` and `source_layout` of the training table, which parse new rows."""

    features: tuple[Feature, ...]
    source_layout: SourceLayout

    @property
    def source_schema(self) -> "InputSchema":
        """The schema with one feature for each source column, and no calendar features."""
        if not any(feature.calendar_cycle for feature in self.features):
            return self
        feature_by_index: dict[int, Feature] = {}
        for index, feature in zip(self.source_layout.feature_indices, self.features):
            if feature.calendar_cycle is None:
                feature_by_index[index] = feature
            elif index not in feature_by_index:
                feature_by_index[index] = Feature(
                    feature.source_name, "date", column_format=feature.column_format
                )
        layout = self.source_layout._replace(feature_indices=tuple(feature_by_index))
        return InputSchema(tuple(feature_by_index.values()), layout)


class AlternativeValidation(NamedTuple):
    """Plausible splits that cross-validation does not use, whose estimate is also reported.

    Attributes
    ----------
    dataset : Dataset
        The rows, or a sample of them, with the groups and times of those splits.
    description : str
        A phrase that starts a sentence, and says which new rows the splits represent.
    """

    dataset: "Dataset"
    description: str


@dataclass(frozen=True, kw_only=True)
class Dataset(LabelledData):
    """Labelled rows with a name and a record of their source.

    Attributes
    ----------
    name : str
        The name in results and messages.
    source_row_indices : ndarray of shape (n_samples,)
        The zero-based index of each row in the source table.
    notices : tuple of Notice
        The notices from reading and parsing the source table.
    source_layout : SourceLayout
        The role of each column of the source table.
    alternative_validation : AlternativeValidation or None
        Set if the splits depend on detected or possible dependence between the rows.
    """

    name: str
    source_row_indices: np.ndarray
    notices: tuple[Notice, ...] = ()
    source_layout: SourceLayout = field(default_factory=SourceLayout)
    alternative_validation: AlternativeValidation | None = None

    @classmethod
    def from_arrays(cls, name: str, X: np.ndarray, y: np.ndarray) -> "Dataset":
        """Create a dataset of numeric features, without type inference or leakage detection.

        Parameters
        ----------
        name : str
            The name of the dataset.
        X : array-like of shape (n_samples, n_features)
            The feature values.
        y : array-like of shape (n_samples,)
            The class labels, which are encoded in order of first appearance.

        Returns
        -------
        Dataset
            A dataset whose features are named ``x1``, ``x2``, and so on.
        """
        X = np.asarray(X, float)
        y = np.asarray(y)
        labels = renumber_codes(y)
        if X.ndim != 2 or len(X) != len(labels):
            raise ValueError(f"X must have shape ({len(labels)}, n_features), but got {X.shape}")
        first_rows = np.unique(labels, return_index=True)[1]
        class_names = tuple(str(label) for label in y[first_rows])
        feature_names = generate_column_names(X.shape[1])
        return cls(
            X,
            tuple(Feature(feature_name, "number") for feature_name in feature_names),
            name=name,
            labels=labels,
            class_names=class_names,
            positive_class_index=get_default_positive_class(labels, class_names),
            source_row_indices=np.arange(len(X)),
        )

    @property
    def shape(self) -> dict[str, int]:
        """The counts ``n_samples``, ``n_features`` and ``n_classes``."""
        return {
            "n_samples": len(self.labels),
            "n_features": len(self.features),
            "n_classes": len(self.class_names),
        }

    @property
    def input_schema(self) -> InputSchema:
        """The schema for parsing new rows."""
        return InputSchema(self.features, self.source_layout)

    @property
    def source_row_numbers(self) -> np.ndarray:
        """The one-based number of each row in the source table, counting empty rows."""
        return compute_row_numbers(self.source_row_indices, self.source_layout.empty_row_offsets)

    @property
    def all_classes(self) -> tuple[str, ...]:
        """`class_names`, followed by the classes that occur only in `test_data`."""
        return (self.test_data or self).class_names

    @property
    def feature_schemas(self) -> list[tuple[Feature, ...]]:
        """The training and test features, whose names and levels only raw estimators receive."""
        return [self.features, self.test_data.features if self.test_data else ()]

    @cached_property
    def row_numbers_hash(self) -> str | None:
        """A hash of the training and test row numbers, or None if both are consecutive from 1."""
        partitions: list[np.ndarray | None] = [self.source_row_numbers]
        if self.test_data:
            partitions.append(self.test_data.test_row_numbers)
        if all(numbers is None or numbers[-1] == len(numbers) for numbers in partitions):
            return None
        serialized = repr([np.asarray(numbers).tolist() for numbers in partitions])
        return hashlib.blake2b(serialized.encode()).hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the parsed values, which is independent of the file format."""
        return compute_fingerprint(self)

    def compute_baseline(self, metric: Metric) -> float:
        """Return the value of `metric` for a classifier that uses only the class priors."""
        if self.positive_class_index is None:
            positive_classes = np.arange(len(self.class_names))
        else:
            positive_classes = np.asarray([self.positive_class_index])
        class_totals = np.bincount(self.labels, self.sample_weights)
        class_priors = class_totals / class_totals.sum()
        return float(metric.compute_baseline(class_priors, positive_classes))

    def take_rows(self, row_indices: np.ndarray) -> Self:
        """Return the rows at `row_indices`, in that order, with `class_names` unchanged."""
        return replace(
            super().take_rows(row_indices),
            source_row_indices=self.source_row_indices[row_indices],
            alternative_validation=None,
        )

    def build_subset(self, row_indices: np.ndarray) -> "Dataset":
        """Return the rows at `row_indices`, without `test_data` and without absent classes."""
        original_labels = self.labels[row_indices]
        labels = renumber_codes(original_labels)
        first_rows = np.unique(labels, return_index=True)[1]
        present_classes = original_labels[first_rows].tolist()
        positive_class_index = None
        if self.positive_class_index in present_classes:
            positive_class_index = present_classes.index(self.positive_class_index)
        return replace(
            self.take_rows(row_indices),
            labels=labels,
            class_names=tuple(self.class_names[label] for label in present_classes),
            positive_class_index=positive_class_index,
            true_labels=None,
            test_data=None,
        )

    def draw_stratified_sample(self, size: int, seed: int = 0) -> "Dataset":
        """Return a stratified sample of `size` rows, or this dataset if it is no larger."""
        if len(self.labels) <= size:
            return self
        return self.build_subset(draw_stratified_sample(self.labels, size, seed))

    def drop_feature(self, feature_index: int) -> Self:
        """Return a copy without the feature at `feature_index`."""
        column_indices = self.source_layout.feature_indices
        remaining_indices = column_indices[:feature_index] + column_indices[feature_index + 1 :]
        return replace(
            self,
            values=np.delete(self.values, feature_index, axis=1),
            features=self.features[:feature_index] + self.features[feature_index + 1 :],
            source_layout=self.source_layout._replace(feature_indices=remaining_indices),
        )

    def append_notice(self, notice: Notice) -> Self:
        """Return a copy with `notice` appended to `notices`."""
        return replace(self, notices=(*self.notices, notice))

    def encode_features(
        self, scale: ScalingMethod = "standard"
    ) -> tuple[EncodedDataset, list[str]]:
        """Encode the features as the numeric input of the measures, without using the labels.

        Parameters
        ----------
        scale : ScalingMethod, default="standard"
            The scaling of numeric features.

        Returns
        -------
        encoded : EncodedDataset
            The imputed, encoded and scaled rows. Text features become LSA components.
        column_names : list of str
            The name of each column of ``encoded.X``.
        """
        encoder = DenseEncoder(self, scale)
        source_indices = encoder.source_feature_indices
        cell_count = len(self.labels) * len(source_indices)
        check_limit("cells", cell_count, "Exclude some categorical features.")
        X = encoder.transform(self)
        column_names = list(encoder.column_names)
        for feature_index, feature in enumerate(self.features):
            if feature.kind == "text":
                components = compute_lsa_components(self, feature_index)
                component_count = components.shape[1]
                X = np.hstack([X, components])
                source_indices = np.r_[source_indices, np.full(component_count, feature_index)]
                column_names += [f"{feature.name} topic {i + 1}" for i in range(component_count)]
        if not len(source_indices):
            raise InputError(CONSTANT_FEATURES_MESSAGE)

        varying_indices = np.unique(source_indices)
        text_column_count = len(source_indices) - len(encoder.source_feature_indices)
        is_categorical = [self.features[index].has_levels for index in varying_indices]
        missing_mask = np.isnan(self.values)
        missing_fractions = missing_mask.mean(axis=0)
        encoded = EncodedDataset(
            X,
            self.labels,
            source_feature_indices=source_indices,
            feature_count=len(self.features),
            is_indicator=np.pad(encoder.indicator_mask, (0, text_column_count)),
            categorical_fraction=float(np.mean(is_categorical)),
            missing_fraction=float(missing_fractions[varying_indices].mean()),
            groups=get_dependence_groups(self),
            missing_mask=missing_mask if missing_mask.any() else None,
        )
        return encoded, column_names
