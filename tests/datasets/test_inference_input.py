"""Parsing of new rows by the training schema, for every pair of file formats."""

import re

import numpy as np
import pandas as pd
import pytest

from dmrun import InputError
from dmrun.datasets.inference_input import parse_inference_rows
from dmrun.datasets.loading import load_dataset, load_inference_table
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.parsing.numbers import AMBIGUOUS_NUMBER_PATTERN
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from tests.support.file_writers import WRITER_BY_FORMAT, write_table

FILE_FORMATS = list(WRITER_BY_FORMAT)
THOUSANDS = ["78.612", "1.200.500", "69.995"]
DURATIONS = pd.to_timedelta([7, 29, 3], "h")
DURATION_DAYS = [7 / 24, 29 / 24, 3 / 24]
DAY_FIRST_DATES = ["16/01/2024", "08/08/2024"]
ISO_DATES = ["2024-01-16", "2024-08-08"]
AMBIGUOUS_DATE_PATTERN = r"(0\d|1[012])[/.](0\d|1[012])[/.]"
YEAR_LAST_PATTERN = r"\d\d[/.]"


def convert_to_days(*dates):
    return [(pd.Timestamp(date) - pd.Timestamp(0)).days for date in dates]


def parse_new_rows(source, dataset):
    table = load_inference_table(source, dataset.input_schema)
    return parse_inference_rows(table, dataset.input_schema)


@pytest.fixture
def parse_new_column(tmp_path):
    """Return a function that parses `new_cells` by the schema of a column of `training_cells`."""

    def write_and_parse(training_cells, new_cells, file_formats="csv csv", **column_options):
        training_format, new_format = file_formats.split()
        training_frame = pd.DataFrame({"a": training_cells})
        training_frame["label"] = training_frame.index % 2
        training_path = write_table(training_frame, tmp_path, "train", training_format)
        dataset = load_dataset(training_path, column_options=ColumnOptions(**column_options))
        new_frame = pd.DataFrame({"a": new_cells, "truth": "x"})
        new_path = write_table(new_frame, tmp_path, "new", new_format)
        return parse_new_rows(new_path, dataset).values[:, 0].tolist()

    return write_and_parse


@pytest.fixture
def classify_text(cli, tmp_path):
    """Return a function that trains on `training_text`, and returns the labels of a new file."""

    def write_and_classify(training_text, new_text=None):
        (tmp_path / "train").write_text(training_text)
        if new_text is not None:
            (tmp_path / "new").write_text(new_text)
        result = cli("classify", "train", "new", "--classifier", "tree", "--format", "csv")
        return list(result.frame().label)

    return write_and_classify


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "file_formats", "expected"),
    [
        (THOUSANDS, ["45.250", "650.750"], "semicolons semicolons", [45_250, 650_750]),
        (THOUSANDS, ["650.750"], "csv csv", [650_750]),
        (THOUSANDS, ["650,750"], "semicolons csv", [650_750]),
        (THOUSANDS, [650_750.5], "semicolons csv", [650_750.5]),
        ([1.5, 2.25], ["1,445"], "csv semicolons", [1.445]),
        ([1.5, 2.25], ["1,445"], "parquet tsv", [1.445]),
        ([1.5, 2.25], ["1.445"], "semicolons semicolons", [1.445]),
        ([18, 45, 90], ["2.125"], "csv csv", [2.125]),
        ([12, 3, 2000], ["1,445"], "parquet semicolons", [1445]),
        (["14.0%", "66.8%"], [10, 80], "csv csv", [10, 80]),
        (["75.2 kg", "61.7 kg"], ["70kg", "66"], "csv csv", [70, 66]),
        (["$1,200.50", "$3"], [7.5], "csv parquet", [7.5]),
        (DURATIONS.as_unit("ns"), DURATIONS.as_unit("us"), "parquet parquet", DURATION_DAYS),
        (DURATIONS, DURATIONS, "parquet csv", DURATION_DAYS),
        ([True, False], [False, True], "parquet csv", [0, 1]),
        (["TRUE", "FALSE"], [0, 1], "csv feather", [0, 1]),
        (["07", "2A", "03"], [3, 7], "csv xlsx", [2, 0]),
    ],
)
def test_new_values_are_parsed_by_the_training_format(
    training_cells, new_cells, file_formats, expected, parse_new_column
):
    assert parse_new_column(training_cells, new_cells, file_formats) == expected


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "expected_dates"),
    [
        (["28/03/2024", "05/04/2024"], ["02/11/2024"], ["2024-11-02"]),
        (ISO_DATES, ["25/01/2024", "10.02.2024"], ["2024-01-25", "2024-02-10"]),
        (DAY_FIRST_DATES, ["2024/02/10"], ["2024-02-10"]),
        (DAY_FIRST_DATES, ["2024-02-10", "11/03/24"], ["2024-02-10", "2024-03-11"]),
    ],
)
def test_new_dates_use_the_training_order_only_if_ambiguous(
    training_cells, new_cells, expected_dates, parse_new_column
):
    assert parse_new_column(training_cells, new_cells) == convert_to_days(*expected_dates)


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "pattern"),
    [
        (["14.0%", "66.8%"], [0.1, 0.8], "no unit.*training.*'%'"),
        ([0.14, 0.67], ["10%", "80%"], "'%'.*training.*no unit"),
        (["14.0%", "66.8%"], ["10%", "0.8"], "row 2 .*'0.8'"),
        (["75.2 kg", "61.7 kg"], ["66 lb"], "'lb'.*training.*'kg'"),
        (["$5", "$7"], ["€6"], "'€'"),
        (["07:00", "09:30"], [25_200], "no unit.*training.*time format"),
        (ISO_DATES, ["10/02/2024"], "'10/02/2024' in row 1 is ambiguous"),
        (DAY_FIRST_DATES, ["25/01/2024", "01/25/2024"], "'01/25/2024' in row 2"),
        (["03/28/2024", "05/04/2024"], ["02.11.2024"], "'02.11.2024' in row 1"),
        (ISO_DATES, ["2024-13-02"], "row 1 .*'2024-13-02'"),
        (["1.445", "1.981"], [980, 850], "1.445 to 1.981 .*decimal mark"),
    ],
)
def test_new_values_that_conflict_with_the_training_format_are_rejected(
    training_cells, new_cells, pattern, parse_new_column
):
    with pytest.raises(InputError, match=f"column 'a': .*{pattern}"):
        parse_new_column(training_cells, new_cells)


def test_float_codes_match_integer_training_levels(parse_new_column):
    assert parse_new_column([2, 4, 1], [1.0, 4.0, np.nan], category=["a"])[:2] == [2, 1]


def test_classify_ignores_column_that_was_empty_in_training(classify_text):
    labels = classify_text("b,a,label\n" + "1,,low\n5,,high\n" * 9, "b,a\n0,u\n6,v\n")
    assert labels == ["low", "high"]


@pytest.mark.parametrize(
    ("low_value", "high_value", "new_text"),
    [
        ("1", "5", "a\n1.5\n3.5"),
        ("1", "5", "A\n1,5\n3,5"),
        ("Le Mans", "New York", "a\nLe Mans\nNew York"),
    ],
)
def test_classify_reads_single_column_file(low_value, high_value, new_text, classify_text):
    training_text = "a,label\n" + f"{low_value},low\n{high_value},high\n" * 9
    assert classify_text(training_text, new_text) == ["low", "high"]


def test_empty_column_keeps_its_position_without_a_header(classify_text):
    training_text = "0,3,1,low\n0,4,5,high\n1,4,1,low\n1,3,5,high\n" * 9
    assert classify_text(training_text, "1,,1,low\n1,,5,high\n") == ["low", "high"]


def test_pandas_index_is_skipped_when_matching_by_position(classify_text, tmp_path):
    pd.DataFrame({"a": [1, 5]}, index=[9, 0]).to_parquet(tmp_path / "new")
    assert classify_text("1,low\n5,high\n" * 9) == ["low", "high"]


@pytest.mark.parametrize(
    ("training_text", "new_text"),
    [
        ("0 1:1 3:1\n1 2:1 3:1\n", "0 1:1\n1 2:1\n"),
        ("0 0:1 1:1\n1 0:1 2:1\n", "0 1:1\n1 2:1\n"),
        ("0 1:1\n1 2:1\n", "0 0:1 1:1\n1 2:1 9:4\n"),
        ("1,0,0\n0,1,1\n", "0 1:1\n1 2:1\n"),
        ("0 1:1\n1 2:1\n", "p,q,label\n1,0,0\n0,1,1\n"),
    ],
)
def test_libsvm_columns_are_matched_by_index(training_text, new_text, classify_text):
    assert classify_text(training_text * 9, new_text) == [0, 1]


def test_name_with_spaces_matches_name_with_underscores(classify_text):
    training_text = "unit_price,size,label\n" + "1,0,0\n0,1,1\n" * 9
    assert classify_text(training_text, "Size,Unit Price\n0,1\n1,0\n") == [0, 1]


def format_with_decimal_comma(value, format_spec=""):
    return f"{value:,{format_spec}}".translate(str.maketrans(",.", ".,"))


DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y")
FORMATTERS_BY_COLUMN = {
    "price": [
        "{:,.2f}".format,
        "${:,.2f}".format,
        lambda value: format_with_decimal_comma(value, ".2f"),
    ],
    "count": ["{:,}".format, format_with_decimal_comma, "{}.0".format],
    "ratio": ["{:.3f}".format, lambda value: f"{value:.3f}".replace(".", ",")],
    "day": [f"{{:{date_format}}}".format for date_format in DATE_FORMATS],
    "paid": [lambda value: str(value).upper()],
    "town": [str.upper, " {} ".format],
}


def make_mixed_frame(rng, row_count):
    return pd.DataFrame(
        {
            "price": rng.lognormal(7, 1, row_count).round(2),
            "count": rng.integers(200, 9000, row_count),
            "ratio": rng.uniform(0.5, 9, row_count).round(3),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(360, size=row_count), "D"),
            "paid": rng.random(row_count) < 0.5,
            "town": rng.choice(["Zürich", "São Paulo", "a,b", "Oslo"], row_count),
            "label": rng.choice(["+ve", "-ve", "1"], row_count),
        }
    )


def format_random_columns(frame, rng, file_format):
    """Convert random columns of `frame` to strings, and shuffle the columns."""
    for name, formatters in FORMATTERS_BY_COLUMN.items():
        # ARFF would declare a column of strings as nominal.
        if rng.random() < 0.6 and file_format != "arff":
            formatter = formatters[rng.integers(len(formatters))]
            frame = frame.assign(**{name: frame[name].map(formatter)})
    return frame[rng.permutation(frame.columns)]


def predict_new_rows(training_source, new_source):
    """Return the parsed new rows, with the label and a probability from naive Bayes."""
    dataset = load_dataset(training_source, detect_leakage=False)
    new_rows = parse_new_rows(new_source, dataset)
    problem = CrossValidationProblem(dataset, EvaluationOptions())
    labels, probabilities = SearchResult(CLASSIFIERS["nb"], problem).final_model.predict(new_rows)
    return new_rows.to_dataframe().assign(
        label=np.array(dataset.class_names)[labels], probability=probabilities[:, 0]
    )


def is_full_column_match(column, pattern):
    return column.astype(str).str.match(pattern).all()


@pytest.mark.slow
@pytest.mark.parametrize("new_format", FILE_FORMATS)
@pytest.mark.parametrize("training_format", FILE_FORMATS)
def test_predictions_are_independent_of_file_and_cell_formats(
    training_format, new_format, tmp_path
):
    format_indices = [FILE_FORMATS.index(training_format), FILE_FORMATS.index(new_format)]
    for seed in range(3):
        rng = np.random.default_rng([seed, *format_indices])
        frame = make_mixed_frame(rng, 70)
        training_frame = frame[:60]
        new_frame = frame[60 : 60 + rng.choice([1, 2, 10])]
        formatted_training = format_random_columns(training_frame, rng, training_format)
        formatted_new = format_random_columns(new_frame, rng, new_format)
        training_path = write_table(formatted_training, tmp_path, "train", training_format)
        new_path = write_table(formatted_new, tmp_path, "new", new_format)
        has_ambiguous_dates = is_full_column_match(formatted_new.day, AMBIGUOUS_DATE_PATTERN)

        try:
            actual = predict_new_rows(training_path, new_path)
        except InputError as error:
            # Only ambiguous numbers, and dates that need an order, may be rejected.
            name = re.match(r"column '(\w+)'", str(error))[1]
            has_ambiguous_numbers = any(
                is_full_column_match(formatted[name], AMBIGUOUS_NUMBER_PATTERN)
                for formatted in (formatted_training, formatted_new)
            )
            has_date_order = is_full_column_match(formatted_new.day, YEAR_LAST_PATTERN)
            assert has_date_order if name == "day" else has_ambiguous_numbers
            continue
        if has_ambiguous_dates and list(actual.day) != list(new_frame.day):
            # Ambiguous dates are parsed in the training order, which swaps the day and the month.
            swapped_dates = [(date.day, date.month) for date in new_frame.day]
            assert [(date.month, date.day) for date in actual.day] == swapped_dates
            continue
        expected = predict_new_rows(training_frame, new_frame)
        assert list(actual.label) == list(expected.label)
        assert list(actual.probability) == pytest.approx(list(expected.probability))
