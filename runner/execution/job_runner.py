"""The interface through which every execution path computes a job.

The calling thread, a thread pool, a process pool and a Ray task all use a `JobRunner`. They differ
only in how many runners they use, and in whether a runner computes in this process.
"""

from collections.abc import Iterator
from typing import Protocol

from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.result import Result


class JobRunner(Protocol):
    """Computes one job at a time.

    Attributes
    ----------
    is_in_process : bool
        Whether the thread that calls `run_job` does the computation.
    """

    is_in_process: bool

    def run_job(self, job: Job) -> Iterator[Result]:
        """Yield one result for each unit of `job`, in order."""


class InProcessRunner:
    """A `JobRunner` that computes in the calling thread, and so cannot enforce a time limit."""

    is_in_process = True

    def run_job(self, job: Job) -> Iterator[Result]:
        """Yield one result for each unit of `job`, in order."""
        return compute_job(job)
