import resource
import signal
import subprocess
import sys

import pytest

from tests.support.helpers import DMRUN_COMMAND

MAX_FILE_BYTES = 1000
SLOW_LIBRARIES = {"numpy", "duckdb", "ray", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["measure", "iris", "--ignore", "petal"], "Did you mean 'petalwidth'"),
        (["evaluate", "iris", "--classifiers", "forrest"], "Did you mean 'forest'"),
        (["evaluate", "iris", "--metric", "AUK"], "--metric value 'auk'. Did you mean 'auc'"),
        (["evaluate", "iris", "--folds", "1"], "--folds must be from 2 to 1,000, but got 1"),
        (["generate", "gaussian", "sdd=2"], "Did you mean 'sd'"),
        (["generate", "gaussian", "sd=-1"], "greater than 0"),
    ],
)
def test_invalid_argument_exits_with_status_2(arguments, expected_text, cli):
    assert expected_text in cli(*arguments, status=2).err


def test_list_prints_every_kind_of_component(cli):
    components = cli("list", "--format", "csv").frame()
    assert {"svm", "mixture", "iris", "sphere_size", "thesis"} <= set(components.name)
    expected_kinds = ["measure", "property", "classifier", "generator", "dataset", "sweep"]
    assert list(components.kind.unique()) == expected_kinds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("import_list", "expected_libraries"),
    [("dmrun.cli", set()), ("dmrun.commands.sweep, pandas, ray", SLOW_LIBRARIES)],
    ids=["cli", "positive_control"],
)
def test_cli_import_defers_slow_libraries(import_list, expected_libraries):
    code = f"import sys, {import_list}; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert SLOW_LIBRARIES.intersection(module_names) == expected_libraries


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))


def prints_traceback(process):
    return "Traceback" in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        (["generate", "gaussian"], "a.csv"),
        (["generate", "gaussian"], "a.parquet"),
        (["train", "iris", "--classifier", "nb"], "a.dmrun"),
    ],
)
def test_failed_write_preserves_existing_output_file(arguments, file_name, tmp_path):
    command = [*DMRUN_COMMAND, *arguments, "--output", file_name]
    run_options = {"cwd": tmp_path, "capture_output": True, "text": True}
    output_path = tmp_path / file_name
    subprocess.run(command, check=True, **run_options)
    original_content = output_path.read_bytes()

    process = subprocess.run(command, preexec_fn=limit_file_size, **run_options)
    assert process.returncode == 3
    assert f"{file_name}: cannot be written" in process.stderr
    assert list(tmp_path.iterdir()) == [output_path]
    assert output_path.read_bytes() == original_content
    assert not prints_traceback(process)
    assert prints_traceback(subprocess.run([sys.executable, "-c", "raise OSError"], **run_options))
