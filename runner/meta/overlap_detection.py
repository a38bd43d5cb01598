"""Detection of training files that share rows with a new dataset, so that they can be held out."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.minhash import compute_sketch, has_row_overlap, has_unique_row_hashes
from dmrun.datasets.leakage.row_hashing import compute_row_hashes

# A file with the same feature and class counts may be a copy if its row count is this close.
ROW_COUNT_RELATIVE_TOLERANCE = 0.1

# A row of the view `files`, optionally with the key "has_duplicate_rows".
DatasetSignature = dict[str, Any]


def build_dataset_signature(dataset: Dataset) -> DatasetSignature:
    """Return the shape and MinHash sketch of `dataset`, and whether it has duplicate rows."""
    distinct_row_count = len(np.unique(compute_row_hashes(dataset.values)))
    return dataset.shape | {
        "sketch": compute_sketch(dataset),
        "has_duplicate_rows": distinct_row_count < len(dataset.labels),
    }


def find_overlapping_families(
    files: pd.DataFrame, signatures: Iterable[DatasetSignature]
) -> list[str]:
    """Return the families of the `files` that any of the new datasets may be a copy of.

    Parameters
    ----------
    files : DataFrame
        The training files, with the columns of the view ``files``.
    signatures : iterable of dict
        The new datasets.

    Returns
    -------
    list of str
        Distinct family names. Sketches are compared first, and shapes if no sketch overlaps.
    """
    families: list[str] = []
    for signature in signatures:
        match_mask = files.sketch.map(partial(has_row_overlap, signature["sketch"])).astype(bool)
        if not match_mask.any():
            match_mask = _match_by_shape(files, signature)
        families += list(files.family[match_mask])
    return list(dict.fromkeys(families))


def _match_by_shape(files: pd.DataFrame, signature: DatasetSignature) -> pd.Series:
    """A similar shape is weak evidence, but holding out an unrelated family costs very little."""
    has_same_columns = files.n_features == signature["n_features"]
    has_same_classes = files.n_classes == signature["n_classes"]
    relative_excess = files.n_samples / signature["n_samples"] - 1
    has_similar_size = relative_excess.abs() <= ROW_COUNT_RELATIVE_TOLERANCE
    # A sketch of mostly duplicate rows is uninformative, so any larger file may be the source.
    has_uninformative_sketch = ~files.sketch.map(has_unique_row_hashes).astype(bool)
    may_be_superset = has_uninformative_sketch & (relative_excess > 0)
    may_be_superset &= signature.get("has_duplicate_rows", False)
    return has_same_columns & has_same_classes & (has_similar_size | may_be_superset)
