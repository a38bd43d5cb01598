"""The reader for delimited text."""

import numpy as np
import pandas as pd
import pytest

from dmrun.utils.notices import NoticeCode
from tests.support.raw_tables import get_rows
from tests.support.reference_tables import REFERENCE_FRAME, get_notice_params


@pytest.mark.parametrize("delimiter", ",;\t")
def test_delimiter_is_detected_despite_quoted_line_breaks(delimiter, load_text):
    addresses = [f'{index % 3} "High" St;\nTown,\n\nUK' for index in range(60)]
    dataset = load_text(REFERENCE_FRAME.assign(z=addresses).to_csv(index=False, sep=delimiter))
    assert len(dataset.labels) == 60
    assert len(dataset.features[1].levels) == 3


def test_first_row_is_data_when_target_is_first_and_header_is_absent(load_text):
    dataset = load_text("b,1.5,?\na,2.5,3\nb,0.5,4\n", target="1")
    assert dataset.class_names == ("b", "a")
    assert len(dataset.values) == 3


def make_messages(row_count=80):
    rng = np.random.default_rng(0)
    words = ["the", "box", "came", "late", "fine", "order", "was", "broken"]
    return pd.DataFrame(
        {
            "message": [" ".join(rng.choice(words, 6)) for _ in range(row_count)],
            "size": rng.normal(size=row_count).round(2).astype(str),
            "label": rng.choice(["ok", "bad"], row_count),
        }
    )


def format_unquoted(frame, delimiter):
    return "".join(delimiter.join(row) + "\n" for row in [frame.columns, *frame.to_numpy()])


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("column_names", [["label", "message"], ["message", "size", "label"]])
@pytest.mark.parametrize(
    ("opening_rows", "closing_rows"),
    [([20], [45]), ([20], [21]), ([0], [79]), ([20], []), ([5, 8, 30], []), ([5, 50], [7, 79])],
)
def test_stray_quotes_are_read_as_text(
    delimiter, column_names, opening_rows, closing_rows, read_text
):
    frame = make_messages()[column_names]
    frame.loc[opening_rows, "message"] = '"' + frame.message[opening_rows]
    frame.loc[closing_rows, "message"] += ' 12"'
    table = read_text(format_unquoted(frame, delimiter))
    assert get_rows(table) == frame.to_numpy().tolist()
    [params] = get_notice_params(table.notices, NoticeCode.STRAY_QUOTES_READ)
    assert params["line_numbers"] == [row_index + 2 for row_index in opening_rows]


@pytest.mark.parametrize("column_names", [["label", "message"], ["message", "label"]])
@pytest.mark.parametrize("step", [1, 50])
@pytest.mark.parametrize("message", ["Hi\nThanks, Bob", "Hi,\nthere", "a, b\nc, d\ne, f", "x\n\ny"])
def test_multiline_cell_with_delimiters_is_one_cell(column_names, step, message, read_text):
    frame = make_messages()[column_names]
    frame.loc[::step, "message"] = message
    table = read_text(frame.to_csv(index=False), ["label"])
    assert get_rows(table) == frame.to_numpy().tolist()
    assert not table.notices


@pytest.mark.parametrize("title", ["", "Title\n"])
@pytest.mark.parametrize("cell", ["word " * 30_000 + "end", 'a, "b"\n' * 20_000 + "end"], ids=len)
def test_cell_longer_than_the_csv_module_default_is_read(title, cell, read_text):
    frame = make_messages(20)
    frame.loc[1, "message"] = cell
    assert get_rows(read_text(title + frame.to_csv(index=False))) == frame.to_numpy().tolist()


def test_delimiter_is_detected_after_long_unquoted_cells(read_text):
    frame = make_messages(20)
    frame["message"] *= 60
    assert get_rows(read_text(format_unquoted(frame, "\t"))) == frame.to_numpy().tolist()
