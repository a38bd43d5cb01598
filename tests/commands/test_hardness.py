import pytest

from dmrun.commands.hardness import compute_hardness_columns
from dmrun.datasets.loading import load_dataset
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs


class RecordingProgress(Progress):
    def __init__(self):
        self.total_count = 0
        self.increments = []

    def start(self, result_count, estimated_cost):
        self.total_count = result_count

    def advance(self, result_count, estimated_cost):
        self.increments.append(result_count)


@pytest.mark.slow
def test_hardness_reports_progress_in_small_increments():
    progress = RecordingProgress()
    compute_hardness_columns(load_dataset(*make_blobs(7000)), EvaluationOptions(), progress)
    assert sum(progress.increments) == pytest.approx(progress.total_count, abs=1)
    # The two largest increments count all rows that their neighbour lists resolve immediately.
    assert sorted(progress.increments)[-3] < progress.total_count / 50
