import ast
import errno
import functools
import importlib
import inspect
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numba
import pytest
from numba.core.codegen import JITCPUCodegen
from numba.extending import is_jitted

import dmrun
from dmrun.commands import compile as compile_command
from dmrun.learning.numerics import kernel_cache
from dmrun.learning.numerics.kernel_cache import compute_source_digest, list_kernel_files
from tests.support.bit_flips import flip_bit
from tests.support.helpers import copy_package

PACKAGE_DIRECTORY = Path(dmrun.__path__[0])

# Prints exp(0) and the number of times that the kernel was compiled.
KERNEL_SCRIPT = """
import numpy as np
from numba.core import event
from dmrun.learning.models.svm.rbf_svm import fill_rbf_kernel_block

out = np.empty((1, 1), np.float32)
with event.install_recorder("numba:compile") as recorder:
    fill_rbf_kernel_block(np.zeros((1, 1), np.float32), 0, 1.0, out)
dispatchers = [
    compile_event.data["dispatcher"]
    for _, compile_event in recorder.buffer
    if compile_event.is_start and compile_event.data
]
print(out[0, 0], dispatchers.count(fill_rbf_kernel_block))
"""
KERNEL_COMMAND = [sys.executable, "-P", "-c", KERNEL_SCRIPT]


def run_kernel_script(package_directory, **environment_overrides):
    """Run `KERNEL_SCRIPT` on a copy of dmrun, and return its value and its compilation count."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(package_directory.parent), **environment_overrides}
    value, compilation_count = subprocess.check_output(KERNEL_COMMAND, env=environment).split()
    return float(value), int(compilation_count)


def has_jit_decorator(node):
    decorators = getattr(node, "decorator_list", [])
    return any("jit" in ast.unparse(decorator) for decorator in decorators)


@functools.cache
def find_kernel_modules():
    """Return the modules that define kernels, by name, without using the code under test."""
    modules = {}
    for directory, _, file_names in os.walk(PACKAGE_DIRECTORY, followlinks=True):
        for path in (Path(directory, name) for name in file_names if name.endswith(".py")):
            source = path.read_text()
            if "jit" in source and any(map(has_jit_decorator, ast.walk(ast.parse(source)))):
                relative_path = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("")
                module_name = ".".join(relative_path.parts).removesuffix(".__init__")
                modules[module_name] = importlib.import_module(module_name)
    return modules


def list_kernels(module):
    return [
        value
        for value in vars(module).values()
        if is_jitted(value) and value.__module__ == module.__name__
    ]


def get_subpackage_name(module_name):
    return module_name.split(".")[1]


def find_kernel_dependencies(module):
    """Return the dmrun modules from which the kernels of `module` use imported names."""
    source_module_by_name = {
        alias.asname or alias.name: node.module
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dmrun")
        for alias in node.names
    }
    return {
        source_module_by_name[name]
        for kernel in list_kernels(module)
        for name in kernel.py_func.__code__.co_names
        if name in source_module_by_name
    }


def test_digest_covers_every_kernel_module():
    modules = find_kernel_modules()
    # dmrun/measures is a symbolic link in a checkout.
    assert {"learning", "measures", "selection"} <= set(map(get_subpackage_name, modules))
    for module_name, module in modules.items():
        subpackage_directory = PACKAGE_DIRECTORY / get_subpackage_name(module_name)
        assert Path(module.__file__) in list_kernel_files(subpackage_directory)
        kernels = list_kernels(module)
        assert kernels, module_name
        for kernel in kernels:
            digests = Path(kernel.stats.cache_path).parent.name.split("-")
            assert compute_source_digest(subpackage_directory) in digests
            assert compute_source_digest(PACKAGE_DIRECTORY / "learning") in digests


@pytest.mark.parametrize(
    ("decorator", "is_digest_changed"),
    [
        ("jit_kernel", True),
        ("jit_inner_kernel", True),
        ("jit_exact_kernel", True),
        ("cache", False),
    ],
)
def test_digest_of_linked_package_depends_only_on_kernel_files(
    decorator, is_digest_changed, tmp_path
):
    digests = []
    for return_value in (1, 2):
        source_directory = tmp_path / f"source_{return_value}"
        (source_directory / "nested").mkdir(parents=True)
        source = f"@{decorator}\ndef get_value():\n    return {return_value}\n"
        (source_directory / "nested" / "module.py").write_text(source)
        link = tmp_path / f"link_{return_value}"
        link.symlink_to(source_directory)
        digests.append(compute_source_digest(link))
    assert (digests[0] != digests[1]) == is_digest_changed


def test_kernels_use_imports_only_from_files_in_their_digest():
    # This includes constants, because numba compiles their values into the machine code.
    modules = find_kernel_modules()
    dependency_count = 0
    for module_name, module in modules.items():
        for dependency_name in find_kernel_dependencies(module):
            assert dependency_name in modules, module_name
            allowed_subpackages = ("learning", get_subpackage_name(module_name))
            assert get_subpackage_name(dependency_name) in allowed_subpackages, module_name
            dependency_count += 1
    assert dependency_count > 10


def increment(value):
    return value + 1


def get_low_field(bounds):
    return bounds.low


def call_new_kernel(function=increment, argument=1):
    """Call `function` as a new process would, and return its value and its compilation count."""
    kernel = numba.njit(function)
    kernel_cache.enable_disk_cache(kernel)
    return kernel(argument), sum(kernel.stats.cache_misses.values())


@pytest.fixture
def set_cache_location(monkeypatch, tmp_path):
    """Return a function that simulates dmrun in a directory, with the default cache directories."""

    def set_location(package_root):
        learning_directory = package_root / "dmrun" / "learning"
        monkeypatch.setattr(kernel_cache, "_LEARNING_DIRECTORY", learning_directory)
        for function in (
            kernel_cache._list_candidate_directories,
            kernel_cache.get_cache_directory,
        ):
            monkeypatch.setattr(
                kernel_cache, function.__name__, functools.cache(function.__wrapped__)
            )

    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    library_entries = [entry for entry in sys.path if not Path(entry, "dmrun").exists()]
    monkeypatch.setattr(sys, "path", [str(tmp_path / "installed"), *library_entries])
    set_location(tmp_path / "installed")
    return set_location


def raise_os_error(error_number):
    raise OSError(error_number, os.strerror(error_number))


@pytest.mark.usefixtures("set_cache_location")
@pytest.mark.parametrize("damage", ["emptied", "truncated", "flipped", "swapped"])
def test_corrupt_file_is_a_miss_and_is_replaced(damage, tmp_path):
    assert call_new_kernel() == (2, 1)
    [path] = tmp_path.rglob("*.kernel")
    if damage == "flipped":
        flip_bit(path, 1000, 0)
    elif damage == "swapped":
        assert call_new_kernel(argument=0.5) == (1.5, 1)
        [other_path] = set(tmp_path.rglob("*.kernel")) - {path}
        other_path.replace(path)
    else:
        os.truncate(path, 0 if damage == "emptied" else 1000)
    assert call_new_kernel() == (2, 1)
    assert call_new_kernel() == (2, 0)


@pytest.mark.usefixtures("set_cache_location")
def test_each_cpu_has_its_own_file(monkeypatch, tmp_path):
    compilation_counts = []
    for cpu_name in ("first", "second", "first", "second"):
        monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _, name=cpu_name: (name,))
        compilation_counts.append(call_new_kernel()[1])
    assert compilation_counts == [1, 1, 0, 0]
    # There is no index or other file that both hosts write.
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]
    assert len(files) == 2


@pytest.mark.usefixtures("set_cache_location")
def test_reordered_named_tuple_fields_are_a_miss():
    for field_names in ("low high", "high low"):
        bounds = namedtuple("Bounds", field_names)(low=1, high=2)
        assert call_new_kernel(get_low_field, bounds) == (1, 1)


@pytest.mark.usefixtures("set_cache_location")
def test_full_disk_is_a_miss(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "fsync", lambda _: raise_os_error(errno.ENOSPC))
    assert [call_new_kernel(), call_new_kernel()] == [(2, 1), (2, 1)]
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".lock"}


def test_compile_command_reports_full_disk(cli, monkeypatch):
    cache_directory = kernel_cache.get_cache_directory()
    monkeypatch.setattr(
        compile_command.tempfile, "TemporaryFile", lambda **_: raise_os_error(errno.ENOSPC)
    )
    assert str(cache_directory) in cli("compile", status=3).err


@pytest.mark.parametrize("is_user_directory_writable", [True, False])
def test_read_only_installation_uses_its_kernels(
    is_user_directory_writable, set_cache_location, monkeypatch, tmp_path
):
    assert call_new_kernel() == (2, 1)
    create_file = kernel_cache.tempfile.TemporaryFile

    # Permissions do not apply to root.
    def create_file_if_writable(dir):
        if is_user_directory_writable and dir.is_relative_to(tmp_path / "user"):
            return create_file(dir=dir)
        return raise_os_error(errno.EROFS)

    monkeypatch.setattr(kernel_cache.tempfile, "TemporaryFile", create_file_if_writable)
    set_cache_location(tmp_path / "installed")
    assert call_new_kernel() == (2, 0)
    assert call_new_kernel(argument=0.5) == (1.5, 1)
    assert len(list((tmp_path / "user").rglob("*.kernel"))) == is_user_directory_writable


@pytest.mark.parametrize("is_installed_on_node", [True, False])
def test_kernels_outlive_ray_session(is_installed_on_node, set_cache_location, tmp_path):
    if is_installed_on_node:
        call_new_kernel()
    compilation_counts = []
    for session_name in ("session_1", "session_2"):
        set_cache_location(tmp_path / session_name / "runtime_resources" / "py_modules_files")
        compilation_counts.append(call_new_kernel()[1])
    assert compilation_counts == [0 if is_installed_on_node else 1, 0]


@pytest.mark.slow
def test_editing_callee_recompiles_calling_kernel(tmp_path):
    package_directory = copy_package(tmp_path)
    assert run_kernel_script(package_directory) == (1.0, 1)
    assert list(package_directory.rglob("*.kernel"))

    callee_path = package_directory / "learning" / "numerics" / "jit.py"
    source = callee_path.read_text()
    callee_path.write_text(source.replace("series = f32(1) + ", "series = f32(2) + "))
    assert run_kernel_script(package_directory) == (2.0, 1)


@pytest.mark.slow
def test_kernel_runs_without_writable_cache_directory(tmp_path):
    package_directory = copy_package(tmp_path)
    for directory in {path.parent for path in package_directory.rglob("*.py")}:
        # A file blocks the directory name, because permissions do not apply to root.
        (directory / "__pycache__").touch()
    result = run_kernel_script(package_directory, XDG_CACHE_HOME=os.devnull, HOME=os.devnull)
    assert result == (1.0, 1)


@pytest.mark.slow
def test_concurrent_processes_compile_kernel_once(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.Popen(KERNEL_COMMAND, env=environment, stdout=subprocess.PIPE) for _ in range(3)
    ]
    outputs = sorted(process.communicate()[0].split() for process in processes)
    assert outputs == [[b"1.0", b"0"], [b"1.0", b"0"], [b"1.0", b"1"]]


@pytest.mark.slow
def test_package_copies_reuse_compiled_kernels(tmp_path):
    results = [
        run_kernel_script(copy_package(tmp_path / name), NUMBA_CACHE_DIR=str(tmp_path))
        for name in ("first", "second")
    ]
    assert results == [(1.0, 1), (1.0, 0)]


@pytest.mark.slow
def test_compile_command_caches_every_kernel(cli):
    cache_directory = Path(cli("compile").out.strip())
    kernels = [
        kernel for module in find_kernel_modules().values() for kernel in list_kernels(module)
    ]
    assert len(kernels) > 50
    for kernel in kernels:
        kernel_directory = Path(kernel.stats.cache_path)
        assert kernel_directory.is_relative_to(cache_directory)
        assert list(kernel_directory.glob(f"{kernel.__name__}-*.kernel")), kernel.__name__
