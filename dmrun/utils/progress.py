"""The interface through which long computations report progress and notices."""

from typing import Self

from dmrun.utils.notices import Notice


class Progress:
    """A progress listener that ignores every event. Subclasses override what they need."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        pass

    def start(self, result_count: int, estimated_cost: float) -> None:
        """Begin a computation of `result_count` results, with this total `estimated_cost`."""

    def advance(self, result_count: int, estimated_cost: float) -> None:
        """Record that `result_count` more results, with this `estimated_cost`, are complete."""

    def add_compute_time(self, seconds: float) -> None:
        """Record the wall time of completed work, without start-up and compilation.

        Once this is called, the remaining time is estimated from these `seconds` only.
        """

    def set_stage(self, description: str) -> None:
        """Set the description of the current stage."""

    def report_notice(self, notice: Notice) -> None:
        """Report a notice to the user."""

    def report_compilation(self) -> None:
        """Report that a kernel is being compiled for the first time."""

    def report_result(self, description: str) -> None:
        """Report one result before the others are complete."""


class NoticeCollector(Progress):
    """A progress listener that stores the notices in ``notices`` and prints nothing."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []

    def report_notice(self, notice: Notice) -> None:
        self.notices.append(notice)

    def build_frame_attrs(self) -> dict[str, list[str]]:
        """Return the notices' messages and codes, for the ``attrs`` of a DataFrame."""
        return {
            "notices": [notice.message for notice in self.notices],
            "notice_codes": [notice.code.value for notice in self.notices],
        }
