"""The transform pipeline of one repeat of a dataset that has a fold table."""

import functools
from dataclasses import dataclass, field

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.splitting.fold_table import FoldAssignment
from dmrun.datasets.transforms.builtin import TransformConfig
from dmrun.runner.ids import compute_digest
from dmrun.runner.jobs.transform_pipeline import TransformPipeline


@dataclass(frozen=True)
class OfficialSplitPipeline(TransformPipeline):
    """Sets a dataset's splits, then applies transforms that retain its rows.

    The splits are applied on the worker, so that all the repeats share one copy of the dataset.

    Attributes
    ----------
    fold_assignment : FoldAssignment
        One column of the fold table.
    """

    fold_assignment: FoldAssignment = field(kw_only=True)

    @functools.cached_property
    def id(self) -> str:
        """A digest of the transforms and the splits."""
        return compute_digest(super().id, {"splits": self.fold_assignment.digest})

    def transform_dataset(self, dataset: Dataset, seed: int) -> Dataset:
        return super().transform_dataset(self.fold_assignment.split_dataset(dataset), seed)


def add_official_splits(
    transforms: TransformPipeline | None, fold_assignment: FoldAssignment
) -> OfficialSplitPipeline:
    """Return a pipeline that applies `fold_assignment` before any `transforms`."""
    transforms = transforms or TransformPipeline({}, TransformConfig())
    return OfficialSplitPipeline(
        transforms.params,
        transforms.builtin_config,
        transforms.plugin_transforms,
        fold_assignment=fold_assignment,
    )
