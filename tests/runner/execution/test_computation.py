import time
from unittest import mock

from numba.core import event

from dmrun.datasets.dataset import Dataset
from dmrun.learning.numerics.clock import get_clock_seconds
from dmrun.learning.numerics.kernel_cache import COMPILE_EVENT
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import MeasureUnit
from dmrun.runner.plugins.plugin import Plugin
from tests.support.helpers import make_blobs


def test_result_seconds_exclude_compilation():
    timer = mock.Mock(return_value=time.perf_counter())

    def compile_and_compute(X, y):
        start_seconds = get_clock_seconds()
        with event.trigger_event(COMPILE_EVENT):
            timer.return_value += 90
            # Another thread would see a paused clock, and not one that later jumps back.
            assert get_clock_seconds() == start_seconds
        timer.return_value += 5
        return 0

    unit = MeasureUnit("custom", plugin=Plugin(in_memory_object=compile_and_compute))
    job = Job(None, Dataset.from_arrays("", *make_blobs()), 0, (unit,))
    with mock.patch.object(time, "perf_counter", timer):
        [result] = compute_job(job)
    assert result.failure is None
    assert round(result.seconds, 6) == 5
