"""The JSON reader."""

import numpy as np
import pytest

from dmrun import InputError
from tests.support.raw_tables import get_rows

RECORDS = ['{"a": 1.5, "y": 0}', '{"a": NaN, "y": 1}', '{"a": "n/a", "y": 1}', '{"y": 0, "a": 2}']


@pytest.mark.parametrize(
    "text", ["\n".join(RECORDS), f"[{','.join(RECORDS)}]"], ids=["lines", "array"]
)
def test_records_with_missing_values_and_reordered_keys_are_read(text, load_text):
    np.testing.assert_array_equal(load_text(text).values[:, 0], [1.5, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ('{"a": {"0": 1}, "y": {"0": 0}}', "one object per row"),
        ('{"a": 1, "y": 0}\n{"a": 2, "y"', "line 2 is not valid JSON"),
    ],
)
def test_column_oriented_or_truncated_json_is_rejected(text, pattern, load_text):
    with pytest.raises(InputError, match=pattern):
        load_text(text)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("comment", ["", "# exported, today", "// exported"])
def test_comment_lines_and_line_endings_are_accepted(comment, line_ending, read_text):
    lines = [comment, '{"a": "#1", "b": 2}', comment, '{"a": "//", "b": 3}']
    assert get_rows(read_text(line_ending.join(lines))) == [["#1", 2], ["//", 3]]
