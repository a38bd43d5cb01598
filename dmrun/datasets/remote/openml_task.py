"""The description of an OpenML task."""

import re
from dataclasses import dataclass

from dmrun.utils.notices import Notice, NoticeCode


@dataclass(frozen=True)
class OpenMLTask:
    """A classification task.

    Attributes
    ----------
    task_id, dataset_id : int
    dataset_name : str
    target : str
        The name of the target column.
    excluded_attributes : list of str
        The dataset's ignored attributes and row id attribute.
    data_url : str
        The dataset's ARFF file.
    data_md5 : str or None
        Its checksum.
    splits_url : str
        The ARFF file that lists the rows of each split.
    split_count : int or None
        The number of splits in all the repeats, if the task states it.
    licence, citation, creator : str or None
        The dataset's credits.
    """

    task_id: int
    dataset_id: int
    dataset_name: str
    target: str
    excluded_attributes: list[str]
    data_url: str
    data_md5: str | None
    splits_url: str
    split_count: int | None
    licence: str | None
    citation: str | None
    creator: str | None

    def build_credit_notice(self) -> Notice:
        """Return the notice of the dataset's origin, licence and citation."""
        credits = {"creator": self.creator, "licence": self.licence, "citation": self.citation}
        details = "".join(f"; {label}: {text}" for label, text in credits.items() if text)
        message = f"OpenML task {self.task_id}, https://www.openml.org/d/{self.dataset_id}{details}"
        # The text is the uploader's, and must not control the terminal.
        printable_message = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", message).rstrip(". ")
        return Notice.info(
            NoticeCode.REMOTE_DATASET_CREDIT, printable_message, task_id=self.task_id, **credits
        )
