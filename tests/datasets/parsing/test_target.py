"""Selection and parsing of the target column."""

import numpy as np
import pandas as pd
import pytest

from dmrun import InputError
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.parsing.target import TargetSelection
from dmrun.utils.notices import NoticeCode
from tests.support.reference_tables import (
    REFERENCE_FINGERPRINT,
    REFERENCE_FRAME,
    SORTED_FRAME,
    get_notice_params,
)


@pytest.mark.parametrize(
    ("first_column_name", "target", "expected_classes", "expected_selection"),
    [
        ("TARGET", None, ("0", "1"), TargetSelection.NAME),
        ("TARGET", "LAST", ("a", "b", "c"), TargetSelection.EXPLICIT),
        ("TARGET", 3, ("a", "b", "c"), TargetSelection.EXPLICIT),
        ("y", None, ("a", "b", "c"), TargetSelection.LAST_COLUMN),
    ],
)
def test_target_is_selected_by_option_then_name_then_position(
    first_column_name, target, expected_classes, expected_selection
):
    frame = pd.DataFrame(
        {
            first_column_name: [0, 1] * 5,
            "x": np.random.default_rng(0).random(10),
            "last": list("aabbccaabb"),
        }
    )
    dataset = load_dataset(frame, column_options=ColumnOptions(target=target))
    assert dataset.class_names == expected_classes
    [params] = get_notice_params(dataset.notices, NoticeCode.TARGET_SELECTED)
    assert params["selection"] is expected_selection


def test_target_selection_skips_empty_last_column(load_text):
    dataset = load_text(REFERENCE_FRAME.assign(comment="").to_csv(index=False))
    assert dataset.fingerprint == REFERENCE_FINGERPRINT


@pytest.mark.parametrize(
    ("labels", "expected_classes"),
    [
        (["Yes", "no", "yes", "Yes"], ("Yes", "no")),
        (["sick", "well", "sick.", "\uff57ell"], ("sick", "well")),
        (["AA", "Aa", "aa", "hid", "hId"], ("AA", "Aa", "aa", "hid", "hId")),
    ],
)
def test_spelling_variants_are_merged_for_words_but_not_codes(labels, expected_classes):
    assert load_dataset(np.arange(len(labels)), labels).class_names == expected_classes


def test_equal_numeric_labels_are_merged_unless_zero_padded(load_text):
    dataset = load_text("a,label\n" + "1,0\n2,1\n3,0.0\n4,1.0\n5,01\n6,+1\n" * 3)
    assert dataset.class_names == ("0", "1", "01")
    assert get_notice_params(dataset.notices, NoticeCode.LEVELS_MERGED) == [
        {"column_name": "label", "value": "0.0", "level": "0"}
    ]


def test_infinite_label_is_rejected(load_text):
    with pytest.raises(InputError, match="'label' is infinite in row 3"):
        load_text("a,label\n1,0.0\n2,1.0\n3,inf\n")


def test_unlabelled_rows_are_excluded_with_a_warning():
    dataset = load_dataset(SORTED_FRAME.assign(label=[None, "?", "", *SORTED_FRAME.label[3:]]))
    assert dataset.source_row_indices[0] == 3
    [params] = get_notice_params(dataset.notices, NoticeCode.UNLABELLED_ROWS_EXCLUDED)
    assert params["row_count"] == 3


def make_labelled_text(labels):
    return pd.DataFrame({"a": np.arange(len(labels)) / 7, "label": labels}).to_csv(index=False)


@pytest.mark.parametrize("marker", [".", ".b", "#NULL!", "#N/A", "#DIV/0!", "<NA>", "NaN"])
def test_missing_value_marker_is_not_a_class(marker, load_text):
    dataset = load_text(make_labelled_text(["0", "1", marker] * 10))
    assert dataset.class_names == ("0", "1")
    assert len(dataset.labels) == 20


@pytest.mark.parametrize(
    "labels",
    [
        ("0", "1", "NA", "None"),
        ("eng", "nan"),
        ("+", "-"),
        ("NN", ".", ","),
        ("1.1", "1.10", "1.2"),
    ],
)
def test_labels_that_resemble_markers_or_equal_numbers_are_classes(labels, load_text):
    assert load_text(make_labelled_text(labels * 10)).class_names == labels


@pytest.mark.parametrize(
    ("classes", "counts"),
    [
        (np.arange(25), [20] * 22 + [1] * 3),
        (np.arange(25) * 10 + 100, [20] * 22 + [1] * 3),
        (np.arange(1, 61), 60 // np.arange(1, 61)),
        ([f"species {index}" for index in range(60)], 60 // np.arange(1, 61)),
    ],
)
def test_long_tail_of_classes_is_accepted(classes, counts, load_text):
    dataset = load_text(make_labelled_text(np.repeat(classes, counts)))
    assert dataset.class_names == tuple(map(str, classes))


@pytest.mark.parametrize(
    "labels",
    [
        np.random.default_rng(0).normal(size=300).round(1),
        np.random.default_rng(0).integers(100, 900, 300),
        np.random.default_rng(0).normal(50, 15, 150).round(),
        np.arange(300),
    ],
)
def test_continuous_target_is_rejected(labels, load_text):
    with pytest.raises(InputError, match="continuous"):
        load_text(make_labelled_text(labels), target="label")


def test_categorical_target_is_not_tested_for_continuity(load_text):
    labels = np.repeat(np.arange(25) / 2, 5)
    assert len(load_dataset(np.arange(125) / 7, pd.Categorical(labels)).class_names) == 25
    assert len(load_text(make_labelled_text(labels), category=("label",)).class_names) == 25
