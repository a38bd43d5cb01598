"""The dataset id and seed of each repeat, which the driver and the workers compute separately."""

from typing import NamedTuple

from dmrun.runner.ids import compute_text_digest, derive_file_seed, derive_seed


class RepeatIds(NamedTuple):
    """The inputs of the ids and seeds of one dataset source's repeats.

    Attributes
    ----------
    source_digest : str
        A digest of the file contents or generator parameters, and of the transforms.
    seed : int
        The seed of the experiment.
    is_generated : bool
        Whether each repeat generates new rows.
    library_digest : str or None
        A digest of a custom generator's libraries. It changes the ids but not the seeds, so that
        an upgrade recomputes the results on the same rows, unless the library generates others.
    """

    source_digest: str
    seed: int
    is_generated: bool
    library_digest: str | None = None

    def compute_dataset_id(self, repeat: int) -> str:
        """Return the dataset id for the zero-based index `repeat`."""
        digest = self._compute_repeat_digest(repeat)
        if self.library_digest:
            return compute_text_digest(f"{digest} {self.library_digest}")
        return digest

    def compute_seed(self, repeat: int) -> int:
        """Return the job seed for the zero-based index `repeat`."""
        if self.is_generated:
            return derive_seed(self._compute_repeat_digest(repeat))
        return derive_file_seed(self.seed, repeat)

    def _compute_repeat_digest(self, repeat: int) -> str:
        return compute_text_digest(f"{self.source_digest} {self.seed} {repeat}")
