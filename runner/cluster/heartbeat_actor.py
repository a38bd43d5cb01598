"""The actor on each node that reports the node's liveness and available memory to the driver."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from dmrun.runner.cluster.cleanup_process import create_scratch_directory
from dmrun.runner.cluster.code_upload import compute_source_digest
from dmrun.runner.cluster.memory import AvailableMemory, get_available_memory
from dmrun.utils.versions import get_library_versions


class Heartbeat(NamedTuple):
    """A node's status report.

    Attributes
    ----------
    available_memory : AvailableMemory
        The node's memory at the time of the report.
    scratch_directory : Path
        The directory for files that the node's workers share.
    source_digest : str
        The digest of dmrun's source files on the node.
    library_versions : dict of str to str
        The versions of the libraries that can change a value.
    """

    available_memory: AvailableMemory
    scratch_directory: Path
    source_digest: str
    library_versions: dict[str, str]


class HeartbeatActor:
    """Reports the status of the node on which it runs.

    Parameters
    ----------
    scratch_directory : Path, optional
        The node's scratch directory; by default, a new one that is removed when this process exits.
    library_names : tuple of str, default=()
        The libraries of the sweep's plugins, whose versions are also reported.
    """

    def __init__(
        self, scratch_directory: Path | None = None, library_names: tuple[str, ...] = ()
    ) -> None:
        self._library_names = library_names
        self._exit_stack = ExitStack()
        if scratch_directory is None:
            scratch_directory = self._exit_stack.enter_context(create_scratch_directory()).path
        self._scratch_directory = scratch_directory

    def get_heartbeat(self) -> Heartbeat:
        """Return the node's current status."""
        return Heartbeat(
            available_memory=get_available_memory(),
            scratch_directory=self._scratch_directory,
            source_digest=compute_source_digest(),
            library_versions=get_library_versions(self._library_names),
        )
