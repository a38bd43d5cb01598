"""Detection of the delimiter, where spaces are a candidate."""

import pytest

from dmrun.datasets.readers.delimiter_detection import detect_delimiter


@pytest.mark.parametrize(
    ("preamble", "template", "expected"),
    [
        ("when,label\n", "Sat Feb {} 10:00:00 UTC 2023,yes", ","),
        ("", "Sat Feb {} 10:00:00 UTC 2023,1", ","),
        ("when;label\n", "{} February 2023;1", ";"),
        ("Exported by the shop\nPage 1\ntext\tlabel\n", "the box {} came late\tok", "\t"),
        ("", "1|order {} was very late", "|"),
        ("a b c label\n", "1,{} 2,5 7 yes", " "),
        ("a b c d e\n", "red big 1,{} old new", " "),
    ],
)
def test_space_is_the_delimiter_only_between_values(preamble, template, expected):
    text = preamble + "".join(template.format(number) + "\n" for number in range(10, 28))
    assert detect_delimiter(text.encode()) == expected
