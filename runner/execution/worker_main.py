"""The entry point of a `WorkerProcess`: read jobs from stdin, and write their results to stdout."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dmrun.runner.execution.worker_process import ControlMessage, WorkerMessage
from dmrun.runner.plugins.code_bundle import enable_working_directory_switching

if TYPE_CHECKING:
    from dmrun.runner.jobs.job import Job

PR_SET_PDEATHSIG = 1
MAX_OOM_SCORE_ADJUSTMENT = 1000
PARENT_POLL_INTERVAL_SECONDS = 1
STDIN_FD = 0
STDOUT_FD = 1
STDERR_FD = 2


def serve_jobs(parent_pid: int) -> None:
    """Compute jobs until stdin is closed or the process `parent_pid` exits."""
    _exit_with_parent(parent_pid)
    request_stream, response_stream = _detach_standard_streams()
    response_lock = threading.Lock()
    enable_working_directory_switching()

    def send_message(message: WorkerMessage) -> None:
        with response_lock:
            response_stream.write(pickle.dumps(message))
            response_stream.flush()

    try:
        from dmrun.runner.execution.computation import compute_job
        from dmrun.runner.execution.jit_warmup import install_compile_listener
    except ImportError as error:
        send_message(ImportError(str(error)))
        return

    pause_timer = partial(send_message, ControlMessage.PAUSE_TIMER)
    resume_timer = partial(send_message, ControlMessage.RESUME_TIMER)
    with install_compile_listener(pause_timer, resume_timer), suppress(EOFError):
        while True:
            job = pickle.load(request_stream)
            if any(unit.time_limit for unit in job.units):
                _preload_libraries()
                _preload_trial_plugins(job)
            resume_timer()
            for result in compute_job(job):
                send_message(result)


def _exit_with_parent(parent_pid: int) -> None:
    if sys.platform == "linux":
        # The kernel delivers this signal even while compiled code holds the GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        # Make the OOM killer select this process first.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(str(MAX_OOM_SCORE_ADJUSTMENT))

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_INTERVAL_SECONDS)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _detach_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipes to new descriptors, because plugin code may read stdin or write to stdout."""
    request_stream = os.fdopen(os.dup(STDIN_FD), "rb")
    response_stream = os.fdopen(os.dup(STDOUT_FD), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN_FD)
    os.dup2(STDERR_FD, STDOUT_FD)
    return request_stream, response_stream


def _preload_libraries() -> None:
    """Initialize scikit-learn and numba, so that this does not count towards a time limit."""
    import sklearn.ensemble  # noqa: F401

    from dmrun.learning.numerics.kernel_cache import initialize_compiler

    initialize_compiler()


def _preload_trial_plugins(job: "Job") -> None:
    """Import the estimators, or a slow import would exclude a process's first candidate."""
    for unit in job.units:
        if unit.kind == "trial" and unit.plugin:
            # The trial reports the error.
            with suppress(Exception, SystemExit):
                unit.plugin.load_object()


if __name__ == "__main__":
    serve_jobs(int(sys.argv[1]))
