"""The retry policy in commands that run without Ray."""

import pytest

from dmrun.runner.execution.retry_policy import (
    MAX_ATTEMPTS,
    FailureCause,
    format_attempts_exhausted,
)
from tests.support.helpers import run_dmrun

# The log file has one byte for each kill.
PLUGIN_SOURCE = """
import os, signal
from pathlib import Path
from sklearn.naive_bayes import GaussianNB

class KilledClassifier(GaussianNB):
    def fit(self, X, y):
        with Path(os.environ["KILL_LOG_PATH"]).open("a+") as log_file:
            if log_file.tell() < int(os.environ["KILL_COUNT"]):
                print(file=log_file, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(X, y)
"""


@pytest.mark.extended
@pytest.mark.parametrize(
    ("kill_count", "is_failure_expected"), [(MAX_ATTEMPTS, False), (MAX_ATTEMPTS + 1, True)]
)
def test_local_executor_counts_only_isolated_attempts(kill_count, is_failure_expected, tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGIN_SOURCE)
    log_path = tmp_path / "kills.log"
    process = run_dmrun(
        *("evaluate", "iris", "--classifiers", "nb,plugins:KilledClassifier"),
        *("--time-limit", 60, "--format", "csv"),
        cwd=tmp_path,
        env={"KILL_LOG_PATH": str(log_path), "KILL_COUNT": str(kill_count)},
        expected_returncode=int(is_failure_expected),
    )
    assert log_path.read_text() == "\n" * kill_count
    assert "KilledClassifier" in process.stdout
    failure_reason = format_attempts_exhausted(FailureCause.PROCESS_KILLED.value)
    assert (failure_reason in process.stdout + process.stderr) == is_failure_expected
