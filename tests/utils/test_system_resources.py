import os
from unittest import mock

import pytest

from dmrun.utils import system_resources

# The files under /sys/fs/cgroup, by the contents of /proc/self/cgroup, for cgroup v2 and v1.
CGROUP_FILES = {
    "0::/job/step": {
        "job/step/memory.max": "max",
        "job/step/cpu.max": "max 100000",
        "job/cpu.max": "250000 100000",
        "job/memory.max": "1000",
        "job/memory.current": "700",
        "job/memory.stat": "active_file 100\ninactive_file 200",
    },
    "3:cpu,cpuacct:/outside\n2:memory:/outside": {
        "cpu/outside/cpu.cfs_quota_us": "-1",
        "cpu/outside/cpu.cfs_period_us": "100000",
        "cpu/cpu.cfs_quota_us": "250000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "1000",
        "memory/memory.usage_in_bytes": "700",
        "memory/memory.stat": "total_active_file 100\ntotal_inactive_file 200",
    },
}


@pytest.fixture(params=CGROUP_FILES)
def limited_cgroup(request, monkeypatch, tmp_path):
    membership = request.param
    for name, text in (CGROUP_FILES[membership] | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system_resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system_resources, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    for function in (system_resources._find_cgroup_directories, system_resources._read_core_quotas):
        monkeypatch.setattr(system_resources, function.__name__, function.__wrapped__)


@pytest.mark.usefixtures("limited_cgroup")
def test_iterate_memory_usage_reads_cgroup_limit_without_page_cache():
    assert list(system_resources.iterate_memory_usage())[1:] == [(400, 1000)]


@pytest.mark.usefixtures("limited_cgroup")
def test_get_core_count_respects_quota_of_parent_cgroup(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    assert system_resources.get_core_count() == 3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="requires CPU affinity")
def test_get_core_count_respects_cpu_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    assert system_resources.get_core_count() == 1


@pytest.mark.parametrize(
    ("visible_devices", "expected_gpu_count"),
    [(None, 8), ("", 0), ("-1", 0), ("NoDevFiles", 0), ("2,0", 2), ("GPU-8f6d,1,-1,2", 2)],
)
def test_gpu_count_follows_visible_devices_or_else_nvml(
    visible_devices, expected_gpu_count, monkeypatch
):
    def get_device_count(pointer):
        pointer.contents.value = 8

    nvml = mock.Mock(nvmlInit_v2=lambda: 0, nvmlDeviceGetCount_v2=get_device_count)
    monkeypatch.setattr("ctypes.CDLL", lambda _: nvml)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert system_resources.get_gpu_count() == expected_gpu_count
