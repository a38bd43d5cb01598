"""The cores, GPUs and memory that this process may use.

In a container or under a scheduler, Linux control groups (v1 or v2) set lower limits than the
machine's.
"""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

VISIBLE_GPUS_VARIABLE = "CUDA_VISIBLE_DEVICES"
# A device is an index or a UUID. CUDA ignores an invalid entry, such as -1, and all that follow it.
_GPU_ID_PATTERN = re.compile(r"\s*(\d+|(GPU|MIG)-.+)\s*")
NVML_LIBRARY_NAME = "libnvidia-ml.so.1"
NVML_SUCCESS = 0
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# For cgroup v2 and v1: the files that hold the CPU quota and its period.
_CGROUP_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
# For cgroup v2 and v1: the limit file, the usage file, and the prefix of keys in memory.stat.
_CGROUP_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class MemoryUsage(NamedTuple):
    """The used and total bytes of the machine or of one control group."""

    used_bytes: float
    total_bytes: float


def get_core_count() -> int:
    """Return the number of usable cores, given the CPU affinity and the container's quota."""
    # Importing joblib for its cpu_count would slow every command, and it misses nested quotas.
    if hasattr(os, "sched_getaffinity"):
        return min([len(os.sched_getaffinity(0)), *_read_core_quotas()])
    return os.cpu_count() or 1


@functools.cache
def _read_core_quotas() -> list[int]:
    """Return the CPU quota of each control group that has one, rounded up to whole cores."""
    core_counts = []
    for directory in _find_cgroup_directories("cpu"):
        for file_names in _CGROUP_CPU_FILES:
            # A group without a quota has no such files, or has "max" or -1 in them.
            with suppress(OSError, ValueError):
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    core_counts.append(math.ceil(quota / period))
    return core_counts


def get_thread_count() -> int:
    """Return the thread limit of one computation.

    It is `get_core_count`, capped by ``OMP_NUM_THREADS``, which sweep workers and joblib set.
    """
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    if not thread_limit.isdecimal():
        return get_core_count()
    return max(1, min(get_core_count(), int(thread_limit)))


def get_gpu_count() -> int:
    """Return the number of GPUs in ``CUDA_VISIBLE_DEVICES``, or if it is unset, in the machine."""
    visible_devices = os.environ.get(VISIBLE_GPUS_VARIABLE)
    if visible_devices is None:
        return _query_nvml_gpu_count()
    return len(list(itertools.takewhile(_GPU_ID_PATTERN.fullmatch, visible_devices.split(","))))


def _query_nvml_gpu_count() -> int:
    """Return the device count of NVIDIA's driver, or 0 if there is no working driver."""
    import ctypes

    try:
        nvml = ctypes.CDLL(NVML_LIBRARY_NAME)
    except OSError:
        return 0
    if nvml.nvmlInit_v2() != NVML_SUCCESS:
        return 0
    gpu_count = ctypes.c_uint(0)
    nvml.nvmlDeviceGetCount_v2(ctypes.pointer(gpu_count))
    nvml.nvmlShutdown()
    return gpu_count.value


def iterate_memory_usage() -> Iterator[MemoryUsage]:
    """Yield the memory usage of the machine, then of each control group with a lower limit."""
    import psutil

    machine_memory = psutil.virtual_memory()
    yield MemoryUsage(machine_memory.total - machine_memory.available, machine_memory.total)
    for directory in _find_cgroup_directories("memory"):
        for limit_name, usage_name, key_prefix in _CGROUP_MEMORY_FILES:
            # A group without a limit has no limit file, or has "max" in it.
            with suppress(OSError, ValueError, KeyError):
                limit_bytes = int((directory / limit_name).read_text())
                if limit_bytes < machine_memory.total:
                    usage_bytes = int((directory / usage_name).read_text())
                    # The kernel evicts the page cache before it kills a process.
                    cache_bytes = _read_page_cache_bytes(directory, key_prefix)
                    yield MemoryUsage(usage_bytes - cache_bytes, limit_bytes)


def _read_page_cache_bytes(directory: Path, key_prefix: str) -> int:
    lines = (directory / "memory.stat").read_text().splitlines()
    counters = dict(line.split() for line in lines)
    return int(counters[f"{key_prefix}active_file"]) + int(counters[f"{key_prefix}inactive_file"])


@functools.cache
def _find_cgroup_directories(controller: str) -> list[Path]:
    """Return the directories of this process's groups for `controller`, and their ancestors."""
    if not CGROUP_MEMBERSHIP_PATH.exists():
        return []
    directories = []
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, group_name = line.split(":", 2)
        if not controllers:
            mount_directory = CGROUP_ROOT
        elif controller in controllers.split(","):
            mount_directory = CGROUP_ROOT / controller
        else:
            continue
        group_path = Path(group_name.lstrip("/"))
        directories += [mount_directory / path for path in (group_path, *group_path.parents)]
    return [directory for directory in directories if directory.is_dir()]
