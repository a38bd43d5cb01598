"""The disk cache of compiled kernels, which processes and hosts may share.

numba's ``cache=True`` checks only the file that defines a kernel, although the machine code
includes kernels and constants from other files. Here, the name of the cache directory is a digest
of all the files that define kernels in the kernel's subpackage and in `dmrun.learning`. A kernel
must therefore use kernels and constants only from those files.

numba also numbers its files through an index, which concurrent writers corrupt. Here, a file's name
is a digest of the argument types, the CPU and the compiler, and the file starts with a checksum. A
file that cannot be read or written is a cache miss.

This module is the only one that imports numba's private modules, and is the reason for the upper
bound on numba's version. numba has no public interface for a cache, or hook around compilation.
"""

import fcntl
import functools
import hashlib
import os
import pickle
import platform
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import llvmlite
import numba
import numpy as np
from numba.core import caching, event, serialize, sigutils
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from dmrun.utils.atomic_files import open_replacement
from dmrun.utils.environment import get_user_cache_directory

COMPILE_EVENT = "numba:compile"
# This spans the first call of a kernel in a process, whether it is compiled or read from disk.
LOAD_EVENT = "dmrun:load_kernel"

# A process that holds a kernel's lock for longer than this is compiling the kernel, not loading it.
MAX_CACHE_LOAD_SECONDS = 0.25
# After this long, the process that holds the lock is assumed to be suspended.
LOCK_TIMEOUT_SECONDS = 120.0
LOCK_POLL_INTERVAL_SECONDS = 0.005

# Ray installs uploaded code under a directory with this name, which lasts for only one session.
RAY_RESOURCE_DIRECTORY_NAME = "runtime_resources"

_KERNEL_DECORATOR_PATTERN = re.compile(rb"^@jit_(exact_|inner_)?kernel", re.MULTILINE)
_DIGEST_LENGTH = 12
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LEARNING_DIRECTORY = Path(__file__).parents[1]
_PACKAGE_CACHE_PATH = Path("dmrun", "learning", "numerics", "__pycache__")
# The attributes of `numba.config` that change the machine code.
_CODE_GENERATION_OPTIONS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "USING_SVML")


class _KernelCache(caching.NullCache):
    """An implementation of numba's cache interface, with one file for each specialization.

    The paths do not depend on the package's location, so every copy of dmrun shares the files.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._kernel_name = function.__name__
        self._relative_directory = Path(_get_digest_directory_name(function), function.__module__)

    @property
    def cache_path(self) -> str | None:
        cache_directory = get_cache_directory()
        return str(cache_directory / self._relative_directory) if cache_directory else None

    def load_overload(self, signature: object, target_context: Any) -> Any:
        file_name = self._get_file_name(signature, target_context.codegen())
        for directory in list_cache_directories():
            try:
                contents = (directory / self._relative_directory / file_name).read_bytes()
            except OSError:
                continue
            payload = contents[_CHECKSUM_BYTES:]
            if contents[:_CHECKSUM_BYTES] == _compute_checksum(file_name, payload):
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: object, compile_result: Any) -> None:
        # Dynamic globals are addresses in this process.
        if self.cache_path is None or compile_result.library.has_dynamic_globals:
            return
        path = Path(self.cache_path, self._get_file_name(signature, compile_result.codegen))
        payload = serialize.dumps(compile_result._reduce())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_replacement(path, path.with_name(f".{secrets.token_hex(8)}")) as file:
                file.write(_compute_checksum(path.name, payload) + payload)

    def _get_file_name(self, signature: object, codegen: Any) -> str:
        argument_types, _ = sigutils.normalize_signature(signature)
        key = {
            "arguments": list(map(_describe_type, argument_types)),
            "cpu": codegen.magic_tuple(),
            "python": sys.implementation.cache_tag + sys.abiflags,
            "libraries": (numba.__version__, llvmlite.__version__, np.__version__),
            "options": [getattr(numba.config, name, None) for name in _CODE_GENERATION_OPTIONS],
        }
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:_DIGEST_LENGTH]
        return f"{self._kernel_name}-{digest}.kernel"


def enable_disk_cache(dispatcher: Any) -> None:
    """Make a kernel load its machine code from disk, and store it there.

    Parameters
    ----------
    dispatcher : numba Dispatcher
        The result of `numba.njit` for a function in a subpackage of dmrun. It is modified in place.
    """
    if numba.config.DISABLE_JIT:
        return
    cache = _KernelCache(dispatcher.py_func)
    dispatcher._cache = cache
    lock_name = f"{dispatcher.py_func.__name__}.{platform.node()}.lock"
    lock_path = Path(cache.cache_path, lock_name) if cache.cache_path else None
    dispatcher.compile = functools.partial(_compile_with_lock, dispatcher.compile, lock_path)


def initialize_compiler() -> None:
    """Load numba's implementations, which is otherwise a slow step of the first kernel call."""
    cpu_target.target_context.refresh()


@functools.cache
def get_cache_directory() -> Path | None:
    """Return the root directory to which kernels are written, and create it if necessary.

    Returns
    -------
    Path or None
        The first writable directory of ``NUMBA_CACHE_DIR``, the installed package's ``__pycache__``
        and the user's cache directory; or None if none is writable.
    """
    for directory in _list_candidate_directories():
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


def list_cache_directories() -> list[Path]:
    """Return the root directories to read: `get_cache_directory` and the read-only ones before."""
    candidates = _list_candidate_directories()
    cache_directory = get_cache_directory()
    return candidates[: candidates.index(cache_directory) + 1] if cache_directory else candidates


def list_kernel_files(package_directory: Path) -> list[Path]:
    """Return the sorted paths of the files under `package_directory` that define kernels.

    `package_directory` may be a symbolic link, but links below it are not followed.
    """
    paths = sorted(package_directory.rglob("*.py"))
    return [path for path in paths if _KERNEL_DECORATOR_PATTERN.search(path.read_bytes())]


@functools.cache
def compute_source_digest(package_directory: Path) -> str:
    """Return a hash of the contents of the files under `package_directory` that define kernels."""
    sources = b"".join(path.read_bytes() for path in list_kernel_files(package_directory))
    return hashlib.sha256(sources).hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def _list_candidate_directories() -> list[Path]:
    configured_directory = os.environ.get("NUMBA_CACHE_DIR")
    candidates = [Path(configured_directory)] if configured_directory else []
    package_root = _LEARNING_DIRECTORY.parents[1]
    if RAY_RESOURCE_DIRECTORY_NAME in package_root.parts:
        # An uploaded copy uses the cache of the node's own installation, if there is one.
        candidates += [
            root / _PACKAGE_CACHE_PATH
            for root in map(Path, sys.path)
            if RAY_RESOURCE_DIRECTORY_NAME not in root.absolute().parts
            and os.access(root / _PACKAGE_CACHE_PATH, os.X_OK)
        ]
    else:
        candidates.append(package_root / _PACKAGE_CACHE_PATH)
    candidates.append(get_user_cache_directory())
    return [directory.absolute() for directory in candidates]


def _get_digest_directory_name(function: Callable[..., object]) -> str:
    """Return the name of the cache directory for the current sources of the kernel `function`."""
    subpackage_name = function.__module__.split(".")[1]
    package_directories = {_LEARNING_DIRECTORY, _LEARNING_DIRECTORY.parent / subpackage_name}
    return "-".join(map(compute_source_digest, sorted(package_directories)))


def _describe_type(numba_type: Any) -> object:
    """Return the name of `numba_type`, with the field names that a named tuple's name omits."""
    if not isinstance(numba_type, numba.types.BaseTuple):
        return str(numba_type)
    field_names = getattr(numba_type, "fields", ())
    return str(numba_type), field_names, list(map(_describe_type, numba_type))


def _compute_checksum(file_name: str, payload: bytes) -> bytes:
    return hashlib.sha256(file_name.encode() + payload).digest()


def _compile_with_lock(
    load_or_compile: Callable[[object], object], lock_path: Path | None, signature: object
) -> object:
    """Call `load_or_compile` under a file lock, so that only one process on a node compiles.

    A kernel waits only for the locks of its callees, so processes cannot deadlock. Threads could,
    unless they acquire `global_compiler_lock` before the file lock.
    """
    with global_compiler_lock, event.trigger_event(LOAD_EVENT), ExitStack() as open_files:
        # The first initialization is slow, and does not need the file lock.
        initialize_compiler()
        # If the file system does not support locks, each process compiles the kernel.
        if lock_path:
            with suppress(OSError):
                lock_path.parent.mkdir(parents=True, exist_ok=True)
                _acquire_file_lock(open_files.enter_context(lock_path.open("ab")))
        return load_or_compile(signature)


def _acquire_file_lock(lock_file: BinaryIO) -> None:
    """Lock `lock_file`, or return without the lock after `LOCK_TIMEOUT_SECONDS`."""
    start_time = time.monotonic()
    if _poll_file_lock(lock_file, deadline=start_time + MAX_CACHE_LOAD_SECONDS):
        return
    # Report the wait as a compilation, so that listeners pause timers and show progress.
    with event.trigger_event(COMPILE_EVENT):
        _poll_file_lock(lock_file, deadline=start_time + LOCK_TIMEOUT_SECONDS)


def _poll_file_lock(lock_file: BinaryIO, deadline: float) -> bool:
    """Try to lock `lock_file` until the monotonic time `deadline`, and return True on success."""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(LOCK_POLL_INTERVAL_SECONDS)
