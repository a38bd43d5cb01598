"""A reusable child process that computes jobs, so that a timeout or a crash fails only one unit."""

import os
import pickle
import queue
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dmrun.runner.execution.retry_policy import (
    MAX_ATTEMPTS,
    FailureCause,
    format_attempts_exhausted,
)
from dmrun.runner.plugins.code_bundle import SCRATCH_DIRECTORY_VARIABLE
from dmrun.runner.result import Result, build_failure_result

if TYPE_CHECKING:
    from dmrun.runner.jobs.job import Job

EXIT_TIMEOUT_SECONDS = 5.0
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
SINGLE_THREAD_ENV = dict.fromkeys(THREAD_COUNT_VARIABLES, "1")


class ControlMessage(Enum):
    """A message other than a result. The time limit is paused during start-up and compilation."""

    PAUSE_TIMER = auto()
    RESUME_TIMER = auto()
    PIPE_CLOSED = auto()


WorkerMessage = Result | ControlMessage | ImportError


class KilledResult(Result):
    """The result of a unit whose process received SIGKILL, as it does when memory runs out."""


class WorkerProcess:
    """A `JobRunner` that computes in a child process, which it starts and restarts on demand.

    Parameters
    ----------
    on_compile : callable, optional
        Called without arguments whenever the child process starts to compile a kernel.
    """

    is_in_process = False

    def __init__(self, on_compile: Callable[[], None] = lambda: None) -> None:
        self._on_compile = on_compile
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: queue.SimpleQueue[WorkerMessage] = queue.SimpleQueue()
        self._is_closed = False
        self._variables: dict[str, str] = {}
        # The child extracts plugin code here. It ends by SIGKILL, so the parent removes it.
        scratch_root = os.environ.get(SCRATCH_DIRECTORY_VARIABLE) or tempfile.gettempdir()
        self._scratch_directory = Path(scratch_root, f"dmrun-{secrets.token_hex(8)}")

    def set_environment(self, variables: dict[str, str]) -> None:
        """Override environment `variables` for later jobs.

        Libraries read them only once, so a child process that has other values is killed.
        """
        if variables != self._variables:
            self.kill()
            self._variables = variables

    def run_job(self, job: "Job") -> Iterator[Result]:
        """Compute a job in the child process.

        Parameters
        ----------
        job : Job
            The job. It must be picklable.

        Yields
        ------
        Result
            One result for each unit, in order. A unit fails if it exceeds its time limit or
            crashes `MAX_ATTEMPTS` times. A killed unit yields a `KilledResult` without a retry,
            because only the caller can retry it with fewer concurrent tasks.

        Raises
        ------
        ImportError
            If the child process cannot import a dependency.
        """
        unit_index = 0
        crash_count = 0
        while unit_index < len(job.units) and not self._is_closed:
            try:
                for result in self._request_results(replace(job, units=job.units[unit_index:])):
                    unit_index += 1
                    crash_count = 0
                    yield result
                return
            except queue.Empty:
                self.kill()
                time_limit = job.units[unit_index].time_limit
                reason = f"stopped at its time limit of {time_limit:g} s"
                failure = build_failure_result(reason, seconds=time_limit)
            except ChildProcessError:
                exit_status = self._wait_for_exit()
                self.kill()
                crash_count += 1
                if exit_status == -signal.SIGKILL:
                    failure = KilledResult(failure=FailureCause.PROCESS_KILLED.value)
                elif crash_count < MAX_ATTEMPTS:
                    continue
                else:
                    reason = format_attempts_exhausted(_describe_exit_status(exit_status))
                    failure = build_failure_result(reason)
            unit_index += 1
            crash_count = 0
            yield failure

    def get_resident_bytes(self) -> int:
        """Return the resident set size of the child process, or 0 if it is not running."""
        import psutil

        process = self._process
        with suppress(psutil.Error):
            if process:
                return psutil.Process(process.pid).memory_info().rss
        return 0

    def kill_out_of_memory(self) -> None:
        """Send SIGKILL, like the kernel's OOM killer. Another thread may be in `run_job`."""
        process = self._process
        if process:
            process.kill()

    def kill(self) -> None:
        """Kill the child process, if it is running. The next job starts a new one."""
        process = self._process
        self._process = None
        if process is None:
            return
        with suppress(OSError):
            # Kill the process group, because an estimator may have started subprocesses.
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(OSError):
            assert process.stdin
            process.stdin.close()
        process.wait()
        shutil.rmtree(self._scratch_directory, ignore_errors=True)

    def close(self) -> None:
        """Kill the child process and start no other. Another thread may be in `run_job`."""
        self._is_closed = True
        self.kill()

    def _wait_for_exit(self) -> int | None:
        """Return the exit status, or None if there is none within `EXIT_TIMEOUT_SECONDS`."""
        # A process closes its pipe before it exits. Killing it in between would replace its exit
        # status with SIGKILL, which is interpreted as out of memory.
        process = self._process
        with suppress(subprocess.TimeoutExpired):
            if process:
                return process.wait(EXIT_TIMEOUT_SECONDS)
        return None

    def _request_results(self, job: "Job") -> Iterator[Result]:
        """Yield results; raise `queue.Empty` on a timeout and `ChildProcessError` on an exit."""
        process = self._process or self._start_process()
        assert process.stdin
        # If the child has exited, the reader thread sends PIPE_CLOSED.
        with suppress(OSError, ValueError):
            pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
        is_timer_paused = True
        for unit in job.units:
            while True:
                message = self._messages.get(timeout=None if is_timer_paused else unit.time_limit)
                if not isinstance(message, ControlMessage):
                    break
                if message is ControlMessage.PIPE_CLOSED:
                    raise ChildProcessError
                is_timer_paused = message is ControlMessage.PAUSE_TIMER
                if is_timer_paused:
                    self._on_compile()
            if isinstance(message, ImportError):
                self.kill()
                raise message
            yield message

    def _start_process(self) -> "subprocess.Popen[bytes]":
        self._messages = queue.SimpleQueue()
        scratch_env = {SCRATCH_DIRECTORY_VARIABLE: str(self._scratch_directory)}
        # -P omits the working directory from sys.path, where a user's statistics.py would shadow
        # the standard module.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker_main", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | SINGLE_THREAD_ENV | self._variables | scratch_env,
            start_new_session=True,
        )
        self._process = process
        reader_args = (process.stdout, self._messages)
        threading.Thread(target=_read_messages, args=reader_args, daemon=True).start()
        return process


def _read_messages(stream: IO[bytes], messages: "queue.SimpleQueue[WorkerMessage]") -> None:
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(stream))
    messages.put(ControlMessage.PIPE_CLOSED)


def _describe_exit_status(exit_status: int | None) -> str:
    if exit_status is None:
        return "its process stopped responding"
    if exit_status < 0:
        return f"its process crashed with {signal.Signals(-exit_status).name}"
    return f"its process exited with status {exit_status}"
