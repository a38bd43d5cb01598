"""A directory of real datasets, and the fixed partition of its families for tuning and reporting.

The directory contains one Parquet file per dataset, and an ``index.csv`` with the columns ``name``,
``family``, ``rows`` and ``thesis`` (whether the dataset is one of the thesis's ten). A directory of
hard datasets has ``kind`` (large, wide or levels) instead of ``thesis``.

`automl_baselines` imports this module in environments that do not have dmrun.
"""

import argparse
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from sklearn.model_selection import train_test_split

if TYPE_CHECKING:
    from dmrun.datasets.dataset import Dataset

TARGET_COLUMN = "class"
MAX_TRAIN_ROW_COUNT = 2000


class HoldoutSplit(NamedTuple):
    """The features and labels of a dataset's training rows and test rows."""

    X_train: pd.DataFrame
    y_train: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series


def hash_family(family: str) -> int:
    """Return a hash of `family` that is equal in all processes. Its bit 0 selects the partition."""
    return int(hashlib.sha256(family.encode()).hexdigest(), 16)


def add_partition_option(parser: argparse.ArgumentParser) -> None:
    """Add the option ``--half`` to `parser`, with the destination ``partition``."""
    parser.add_argument(
        "--half",
        dest="partition",
        choices=["tune", "report"],
        default="report",
        help="the partition to run on (default: %(default)s)",
    )


def read_partition_index(directory: Path, partition: str) -> pd.DataFrame:
    """Read the rows of ``index.csv`` that belong to one partition.

    Parameters
    ----------
    directory : Path
        The corpus.
    partition : {"tune", "report"}
        The datasets that were used for tuning, or the others, which include the thesis's ten.

    Returns
    -------
    DataFrame
        One dataset per family, in ascending order of row count.
    """
    index = pd.read_csv(directory / "index.csv")
    report_mask = index.family.map(lambda family: hash_family(family) % 2 == 1)
    report_mask |= index.get("thesis", False)
    partition_mask = report_mask if partition == "report" else ~report_mask
    return index[partition_mask].drop_duplicates("family").sort_values(["rows", "name"])


def select_evenly_spaced(index: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return `count` evenly spaced rows of `index`, including the first and the last."""
    positions = [round(i * (len(index) - 1) / max(count - 1, 1)) for i in range(count)]
    return index.iloc[positions]


def load_corpus_dataset(directory: Path, name: str) -> "Dataset":
    """Load the dataset `name` of the corpus in `directory`, with dmrun's default options."""
    from dmrun.datasets.loading import load_dataset

    return load_dataset(directory / f"{name}.parquet")


def load_holdout_split(
    directory: Path, name: str, *, ignore_row_limit: bool = False
) -> HoldoutSplit:
    """Load a dataset, and split it with stratification and a fixed seed.

    Parameters
    ----------
    directory : Path
        The corpus.
    name : str
        The name of the dataset.
    ignore_row_limit : bool, default=False
        If true, three quarters of the rows are for training. Otherwise two thirds are, up to
        `MAX_TRAIN_ROW_COUNT`.

    Returns
    -------
    HoldoutSplit
        The test rows are all the remaining rows.
    """
    X = pd.read_parquet(directory / f"{name}.parquet")
    y = X.pop(TARGET_COLUMN)
    train_size = None if ignore_row_limit else min(MAX_TRAIN_ROW_COUNT, 2 * len(X) // 3)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=train_size, stratify=y, random_state=0
    )
    return HoldoutSplit(X_train, y_train, X_test, y_test)


def get_non_numeric_columns(X: pd.DataFrame) -> list[str]:
    """Return the names of the columns of `X` that a baseline must treat as categories or text."""
    return [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
