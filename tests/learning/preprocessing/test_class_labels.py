"""Custom measures and splitters receive the classes in sorted order."""

import numpy as np
import pytest
from sklearn.model_selection import StratifiedShuffleSplit

from dmrun.datasets.dataset import Dataset
from dmrun.learning.model_selection.splits import collect_predefined_splits
from dmrun.learning.preprocessing.class_labels import rank_classes
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import MeasureUnit
from dmrun.runner.plugins.plugin import Plugin

LABELS = np.resize([10, 10, 10, 2, 7, 7], 60)
DATASET = Dataset.from_arrays("test", np.arange(60.0)[:, None], LABELS)


@pytest.mark.parametrize(
    ("class_names", "expected"),
    [
        (("10", "2", "-1"), [2, 1, 0]),
        (("1.10", "1e1", "1.1", ".5"), [2, 3, 1, 0]),
        (("TRUE", "false"), [1, 0]),
        (("b", "10", "B", "2"), [3, 0, 2, 1]),
    ],
)
def test_numbers_are_ranked_by_value_and_other_classes_as_text(class_names, expected):
    assert rank_classes(class_names).tolist() == expected


def test_splitter_yields_splits_of_sklearn():
    splitter = StratifiedShuffleSplit(1, test_size=0.5, random_state=0)
    [(_, test_indices)] = collect_predefined_splits(splitter, DATASET)
    [(_, expected_indices)] = splitter.split(DATASET.values, LABELS)
    assert test_indices.tolist() == sorted(expected_indices)


def test_custom_measure_receives_smallest_label_as_zero():
    plugin = Plugin(in_memory_object=lambda X, y: np.sum(y == 0))
    [result] = compute_job(Job(0, DATASET, 0, (MeasureUnit("count", plugin=plugin),)))
    assert result.value == np.sum(LABELS == 2)
