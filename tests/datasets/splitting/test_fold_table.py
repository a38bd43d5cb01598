"""Validation of fold tables, and their alignment with a dataset's rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.readers.format_detection import read_table
from dmrun.datasets.readers.in_memory import read_in_memory_table
from dmrun.datasets.splitting.fold_table import build_fold_assignments
from dmrun.utils.exceptions import InputError

ROW_COUNT = 24
FOLDS = np.arange(ROW_COUNT) % 3
LABELS = ["p", "q"] * (ROW_COUNT // 2)


def build_assignments(folds, labels=LABELS):
    values = np.random.default_rng(0).normal(size=ROW_COUNT)
    dataset = load_dataset(pd.DataFrame({"x": values, "label": labels}), detect_leakage=False)
    table = read_in_memory_table(pd.DataFrame(folds)) if isinstance(folds, dict) else folds
    return dataset, build_fold_assignments(table, dataset, ROW_COUNT)


@pytest.mark.parametrize("folds", [FOLDS, 10 - 4 * FOLDS, FOLDS - 1, FOLDS.astype(float)])
def test_splits_equal_predefined_split(folds):
    dataset, [assignment] = build_assignments({"repeat0": folds})

    splits = assignment.split_dataset(dataset).predefined_splits

    np.testing.assert_equal(list(splits), list(PredefinedSplit(folds).split()))


def test_train_and_test_values_define_one_split():
    _, [assignment] = build_assignments({"split": np.where(FOLDS == 0, "Test", "train")})

    np.testing.assert_array_equal(assignment.test_folds, np.where(FOLDS == 0, 0, -1))


def test_unlabelled_rows_do_not_shift_folds():
    folds = [None, *FOLDS[1:]]

    _, [assignment] = build_assignments({"repeat0": folds}, [None, *LABELS[1:-1], None])

    np.testing.assert_array_equal(assignment.test_folds, FOLDS[1:-1])


def test_digest_depends_on_splits_and_not_on_first_fold_number():
    columns = {"a": FOLDS, "b": FOLDS + 1, "c": FOLDS - 1, "d": np.roll(FOLDS, 1)}

    digests = [assignment.digest for assignment in build_assignments(columns)[1]]

    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize(
    "options", [{}, {"index": False}, {"index": False, "header": False, "float_format": "%e"}]
)
def test_saved_index_and_header_are_not_folds(tmp_path, options):
    pd.DataFrame({"a": FOLDS, "b": FOLDS[::-1] * 1.0}).to_csv(tmp_path / "folds.csv", **options)

    _, assignments = build_assignments(read_table(tmp_path / "folds.csv"))

    np.testing.assert_array_equal([item.test_folds for item in assignments], [FOLDS, FOLDS[::-1]])


def test_divides_groups_detects_group_in_two_folds():
    _, [assignment] = build_assignments({"repeat0": FOLDS})

    assert assignment.divides_groups(np.arange(ROW_COUNT) // 2)
    assert not assignment.divides_groups(np.arange(ROW_COUNT) % 6)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": FOLDS[1:]}, "has 23 rows, but data has 24"),
        ({"a": [0, None, *FOLDS[2:]]}, "'a' is empty in row 2"),
        ({"a": FOLDS / 2}, "'a' contains '0.5' in row 2"),
        ({"a": FOLDS - 2}, "'a' contains '-2' in row 1"),
        ({"a": FOLDS, "b": FOLDS * 0 - 1}, "'b' has 0 test folds"),
        ({"a": FOLDS * 0}, "fewer than 2 classes"),
        ({"row": np.arange(ROW_COUNT)[::-1], "a": FOLDS}, "does not number the rows in order"),
    ],
)
def test_invalid_table_is_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        build_assignments(columns)
