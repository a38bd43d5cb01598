"""Subheaders, repeated headers and summary rows."""

import numpy as np
import pandas as pd
import pytest

from dmrun.utils.notices import NoticeCode
from tests.support.raw_tables import get_rows


def make_answers(row_count=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "rating": rng.choice(["good", "poor"], row_count),
            "score": rng.normal(50, 10, row_count).round(1).astype(str),
            "cooks": rng.choice(["Never", "Daily", "Weekly"], row_count),
            "pet": rng.choice(["Yes", "No"], row_count),
        }
    )


def format_csv(frame, subheader=""):
    return frame.to_csv(index=False).replace("\n", f"\n{subheader}\n", 1)


def assert_table_equals(table, frame):
    assert table.column_names == list(frame.columns)
    assert get_rows(table) == frame.to_numpy().tolist()


@pytest.mark.parametrize(
    ("column_names", "subheader"),
    [
        (["rating", "score", "cooks", "pet"], "Response,,Response,Response"),
        (["score", "pet"], ",Response"),
        (["rating", "cooks", "pet"], "How was it?,Do you cook?,Any pets?\nQID1,QID2,QID3"),
    ],
)
@pytest.mark.parametrize("copy_count", [1, 2])
def test_survey_subheader_is_skipped(column_names, subheader, copy_count, read_text):
    frame = make_answers()[column_names]
    table = read_text(format_csv(frame, subheader) * copy_count)
    assert_table_equals(table, pd.concat([frame] * copy_count))


def test_multiple_choice_options_are_named_by_the_subheader(read_text):
    frame = make_answers().assign(
        fruit=["Apples", ""] * 30, Pears=["", "", "Pears"] * 20, Figs=["Figs", "", ""] * 20
    )
    text = format_csv(frame, "Response,,Response,Response,Apples,Pears,Figs")
    assert_table_equals(read_text(text.replace("Pears,Figs", ",", 1), ["pet"]), frame)


@pytest.mark.parametrize(
    "first_row", [["rare", "", "Never", "Yes"], ["rare", "1.5", "Hourly", "Maybe"]]
)
def test_first_row_with_rare_levels_is_data(first_row, read_text):
    frame = make_answers()
    frame.iloc[0] = first_row
    assert_table_equals(read_text(format_csv(frame)), frame)


FORMATTER_BY_LAYOUT = {
    "identical": lambda frame, index: format_csv(frame),
    "byte-order mark": lambda frame, index: "\ufeff" + format_csv(frame),
    "upper case": lambda frame, index: format_csv(
        frame.rename(columns=str.upper if index else str)
    ),
    "padded": lambda frame, index: format_csv(frame.add_prefix(" " * bool(index))),
    "renamed": lambda frame, index: format_csv(frame).replace("cooks", "cooks" + "?" * index),
    "reordered": lambda frame, index: format_csv(frame.iloc[:, :: -1 if index % 2 else 1]),
    "title": lambda frame, index: f"Page {index},,,\n" + format_csv(frame),
    "units": lambda frame, index: format_csv(frame, ",kg,,"),
    "total": lambda frame, index: format_csv(frame) + "Total,12.5,,\n",
}


@pytest.mark.parametrize("layout", FORMATTER_BY_LAYOUT)
@pytest.mark.parametrize("rows_per_file", [20, 250])
def test_concatenated_files_equal_one_file(layout, rows_per_file, read_text):
    frame = make_answers(3 * rows_per_file)
    chunks = frame.groupby(frame.index // rows_per_file)
    table = read_text("".join(FORMATTER_BY_LAYOUT[layout](chunk, index) for index, chunk in chunks))
    assert_table_equals(table, frame)
    assert NoticeCode.REPEATED_HEADERS_SKIPPED in [notice.code for notice in table.notices]


def test_header_above_every_row_is_skipped(read_text):
    frame = make_answers()
    text = "".join(format_csv(frame[index : index + 1]) for index in frame.index)
    assert_table_equals(read_text(text), frame)


def test_row_of_levels_that_equal_the_column_names_is_data(read_text):
    frame = pd.DataFrame(np.random.default_rng(0).choice(["A", "B"], (40, 2)), columns=["A", "B"])
    assert_table_equals(read_text(format_csv(frame), ["B"]), frame)


def test_multiple_choice_rows_that_repeat_most_names_are_data(read_text):
    options = ["Apples", "Pears", "Figs"]
    is_selected = np.random.default_rng(0).random((60, 3)) < 0.7
    frame = pd.DataFrame(np.where(is_selected, options, ""), columns=options)
    frame.insert(0, "pet", make_answers().pet)
    assert_table_equals(read_text(format_csv(frame), ["pet"]), frame)


def test_row_numbers_count_empty_rows_but_not_repeated_headers(read_text):
    table = read_text("x,kind\n1,a\nx,kind\n2,b\n,\n3,a\n")
    assert [table.get_row_number(index) for index in range(3)] == [1, 2, 4]


@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize("average_rows", [[-1], [-2, -1], [-3, -1]])
@pytest.mark.parametrize("column_names", [["rating", "score"], ["rating", "score", "pet"]])
def test_last_row_with_the_level_average_is_data(row_count, average_rows, column_names, read_text):
    frame = make_answers(row_count)[column_names]
    frame.iloc[average_rows, 0] = "average"
    frame.iloc[-1, 1] = "70.5"
    assert_table_equals(read_text(format_csv(frame)), frame)


def test_last_row_with_the_level_average_and_a_sentinel_is_data(read_text):
    frame = make_answers()[["rating", "score"]]
    frame.iloc[-1] = ["average", "-99999"]
    assert_table_equals(read_text(format_csv(frame)), frame)


@pytest.mark.parametrize(
    ("column_names", "summary"),
    [
        (["rating", "score"], "Average,{mean:.2f}"),
        (["rating", "score"], "Total,{total:.1f}\nMean:,{mean:.1f}"),
        (["rating", "score", "pet"], "Average,1,"),
        (["score", "pet"], "Mean,0.5"),
    ],
)
def test_summary_rows_are_skipped(column_names, summary, read_text):
    frame = make_answers()[column_names]
    scores = frame.score.astype(float)
    table = read_text(format_csv(frame) + summary.format(mean=scores.mean(), total=scores.sum()))
    assert_table_equals(table, frame)
    assert {notice.code for notice in table.notices} == {NoticeCode.SUMMARY_ROW_SKIPPED}
