"""Synthetic meta-datasets."""

import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset


def make_meta_dataset(measures, errors, **metadata_columns):
    """Return a `MetaDataset` with one family per row, unless `metadata_columns` override that.

    The columns of an array of `measures` are named m0, m1 and so on.
    """
    default_columns = {
        "family": range(len(errors)),
        "experiment": "a",
        "dataset": "",
        "real": True,
        "held_back": True,
        "noise": 0.0,
    }
    if not isinstance(measures, pd.DataFrame):
        measures = pd.DataFrame(measures).add_prefix("m")
    metadata = pd.DataFrame(default_columns | metadata_columns)
    return MetaDataset(metadata, measures, pd.DataFrame(errors))
