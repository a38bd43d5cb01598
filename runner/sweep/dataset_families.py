"""Assignment of a sweep's files to families. Files that have rows in common are not independent."""

from typing import NamedTuple

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.minhash import compute_sketch, has_row_overlap
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress


class SourceFile(NamedTuple):
    """A dataset file of a sweep, before any transforms.

    Attributes
    ----------
    name : str
        The name of the dataset.
    family : str
        The name of its family.
    shape : dict of str to int
        ``n_samples``, ``n_features`` and ``n_classes``.
    sketch : frozenset of int
        The MinHash sketch of its rows.
    """

    name: str
    family: str
    shape: dict[str, int]
    sketch: frozenset[int]


class FamilyResolver:
    """Assigns families to datasets in the order in which they are read.

    Parameters
    ----------
    progress : Progress
        Receives a warning when two datasets are merged into one family.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._source_files: dict[tuple[str, str, str | None], SourceFile] = {}

    @property
    def source_files(self) -> list[SourceFile]:
        """The distinct files that were passed to `resolve_family`."""
        return list(self._source_files.values())

    def resolve_family(self, dataset: Dataset, explicit_family: str | None) -> str:
        """Record a dataset, and return its family.

        Parameters
        ----------
        dataset : Dataset
            The untransformed dataset.
        explicit_family : str or None
            The family that the sweep file sets.

        Returns
        -------
        str
            `explicit_family` if it is set; otherwise the family of the first earlier dataset with
            overlapping rows; otherwise the name of `dataset`.
        """
        key = (dataset.name, dataset.fingerprint, explicit_family)
        if key not in self._source_files:
            sketch = frozenset(compute_sketch(dataset))
            family = explicit_family or self._infer_family(dataset.name, sketch)
            self._source_files[key] = SourceFile(dataset.name, family, dataset.shape, sketch)
        return self._source_files[key].family

    def _infer_family(self, dataset_name: str, sketch: frozenset[int]) -> str:
        for source_file in self._source_files.values():
            if not has_row_overlap(source_file.sketch, sketch):
                continue
            if source_file.name != dataset_name:
                notice = Notice.warning(
                    NoticeCode.FAMILIES_MERGED,
                    f"{dataset_name} has rows in common with {source_file.name}, so both are in "
                    f"the family {source_file.family!r}",
                    dataset_name=dataset_name,
                    family=source_file.family,
                )
                self._progress.report_notice(notice)
            return source_file.family
        return dataset_name
