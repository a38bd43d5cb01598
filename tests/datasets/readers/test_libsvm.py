"""The LIBSVM reader."""

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from dmrun import InputError
from dmrun.datasets.inference_input import parse_inference_rows
from dmrun.datasets.loading import load_dataset, load_inference_table
from dmrun.utils.notices import NoticeCode


def test_scikit_learn_svmlight_file_round_trips(tmp_path):
    X = np.array([[0, 1.5, 0], [2, 0, 0.25], [0, 0, 3]])
    path = tmp_path / "data"
    dump_svmlight_file(X, [1, -1, 1], str(path), zero_based=False)
    dataset = load_dataset(path)
    np.testing.assert_array_equal(dataset.values, X)
    assert dataset.class_names == ("1", "-1")


@pytest.mark.parametrize("label_template", ["{} qid:3", "{:.1e}", "{:+}"])
def test_label_notations_query_ids_and_comments_are_accepted(label_template, load_text):
    lines = [f"{label_template.format(index % 2)} 1:{index} 3:1e-2 # note\n" for index in range(4)]
    dataset = load_text("".join(lines))
    assert dataset.class_names == ("0", "1")
    assert dataset.values[2].tolist() == [2, 0, 0.01]


@pytest.mark.parametrize("token", ["nan", "NaN"])
def test_nan_is_a_missing_value(token, load_text):
    dataset = load_text(f"0 1:{token} 2:1\n1 1:2 2:3\n0 1:4\n")
    np.testing.assert_array_equal(dataset.values, [[np.nan, 1], [2, 3], [4, 0]])


ZERO_BASED_TEXT = "0 0:1 2:1\n1 1:1\n"
ONE_BASED_TEXT = "0 1:1 3:1\n1 2:1\n"
CSV_TEXT = "a,b,c,label\n1,0,1,0\n0,1,0,1\n"


@pytest.fixture
def parse_new_rows(load_text, tmp_path):
    def write_and_parse(training_text, new_text):
        schema = load_text(training_text * 3).input_schema
        (tmp_path / "new").write_text(new_text)
        table = load_inference_table(tmp_path / "new", schema)
        return parse_inference_rows(table, schema).values.tolist()

    return write_and_parse


@pytest.mark.parametrize(
    ("training_text", "other_line", "expected"),
    [
        (ZERO_BASED_TEXT, "0 0:7\n", [0, 5, 6]),
        (ONE_BASED_TEXT, "0 3:7\n", [5, 6, 0]),
        (ONE_BASED_TEXT, "0 0:7 3:7\n", [5, 6, 0]),
    ],
)
def test_row_has_training_index_base_in_any_batch(
    training_text, other_line, expected, parse_new_rows
):
    line = "1 1:5 2:6\n"
    assert parse_new_rows(training_text, line) == [expected]
    assert parse_new_rows(training_text, line + other_line)[0] == expected


@pytest.mark.parametrize(
    ("training_text", "new_text"),
    [
        (ONE_BASED_TEXT, ZERO_BASED_TEXT),
        (ZERO_BASED_TEXT, ONE_BASED_TEXT),
        (ONE_BASED_TEXT, "0 0:1\n"),
        (CSV_TEXT.replace("a,b,c,label\n", ""), "1 1:5 2:6\n"),
    ],
)
def test_ambiguous_index_base_is_rejected(training_text, new_text, parse_new_rows):
    with pytest.raises(InputError, match="ambiguous"):
        parse_new_rows(training_text, new_text)


@pytest.mark.parametrize("new_text", [ZERO_BASED_TEXT, ONE_BASED_TEXT])
def test_either_index_base_matches_a_training_csv_file(new_text, parse_new_rows):
    assert parse_new_rows(CSV_TEXT, new_text) == [[1, 0, 1], [0, 1, 0]]


def test_index_zero_that_training_lacks_is_reported(load_text, tmp_path):
    (tmp_path / "test").write_text("0 0:7 3:7\n1 1:1\n")
    dataset = load_text(ONE_BASED_TEXT, test=tmp_path / "test")
    assert NoticeCode.INDEX_BASE_INFERRED in [notice.code for notice in dataset.notices]
