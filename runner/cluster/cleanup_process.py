"""A subprocess that cleans up after a driver or a heartbeat actor, even one that is killed.

Ray's agents outlive a killed driver by a minute, and Ray never removes its temporary directory. The
subprocess waits until its stdin is closed, then kills the registered processes and removes the
directory. It runs this file as a script, which therefore imports nothing from dmrun.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# Ray creates sockets below its directory, and a socket path is limited to about 100 bytes.
MAX_SOCKET_DIRECTORY_BYTES = 28
SHORT_TEMP_ROOT = "/tmp"
DIRECTORY_PREFIX = "dmrun-"


class ScratchDirectory(NamedTuple):
    """A temporary directory with its cleanup process.

    Attributes
    ----------
    path : Path
        The directory.
    short_path : Path
        A symbolic link to `path` if it was requested and `path` is too long; otherwise `path`.
    register_new_processes : callable
        Registers for cleanup, and returns, the descendant processes started since its creation.
    """

    path: Path
    short_path: Path
    register_new_processes: Callable[[], list[psutil.Process]]


@contextmanager
def create_scratch_directory(*, has_sockets: bool = False) -> Iterator[ScratchDirectory]:
    """Create a directory that is removed when this context exits or this process is killed.

    Parameters
    ----------
    has_sockets : bool, default=False
        Whether the directory needs a path that is short enough for Ray's sockets.

    Yields
    ------
    ScratchDirectory
        A directory in ``RAY_TMPDIR``, or else in ``TMPDIR`` or the system's default.
    """
    temp_root = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    temp_root.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=temp_root))
    created_directories = [directory]
    short_path = directory
    if has_sockets and len(os.fsencode(directory)) > MAX_SOCKET_DIRECTORY_BYTES:
        link_directory = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=SHORT_TEMP_ROOT))
        created_directories.append(link_directory)
        short_path = link_directory / "ray"
        short_path.symlink_to(directory)
    cleanup_process = subprocess.Popen(
        [sys.executable, "-P", __file__, *created_directories],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    initial_processes = set(psutil.Process().children(recursive=True))

    def register_new_processes() -> list[psutil.Process]:
        new_processes = list(set(psutil.Process().children(recursive=True)) - initial_processes)
        print(*(process.pid for process in new_processes), file=cleanup_process.stdin, flush=True)
        return new_processes

    try:
        yield ScratchDirectory(directory, short_path, register_new_processes)
    finally:
        cleanup_process.communicate()


def _clean_up_after_eof(directories: list[str]) -> None:
    """Read process ids from stdin; at EOF, kill those process trees and remove `directories`."""
    processes = []
    for line in sys.stdin:
        for pid in set(map(int, line.split())) - {os.getpid()}:
            with suppress(psutil.Error):
                # A psutil.Process detects the reuse of its pid.
                processes.append(psutil.Process(pid))
    for process in list(processes):
        with suppress(psutil.Error):
            processes += process.children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


# Ray kills the direct children of an actor that exits, so the cleanup runs in a grandchild.
if __name__ == "__main__" and os.fork() == 0:
    _clean_up_after_eof(sys.argv[1:])
