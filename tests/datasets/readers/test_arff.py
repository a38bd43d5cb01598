"""The ARFF reader."""

import numpy as np
import pytest


def format_arff(attribute_type, rows, class_names="a,b"):
    header = [
        "@relation r",
        f"@attribute v {attribute_type}",
        f"@attribute class {{{class_names}}}",
    ]
    return "\n".join([*header, "@data", *rows])


@pytest.mark.parametrize(
    ("attribute_type", "rows", "expected"),
    [
        ('date "yy-MM-dd"', ["70-01-03,a", "70-02-01,b"], [2, 31]),
        ("date \"d/M/yyyy 'at' H\"", ["'2/1/1970 at 6',a", "'1/2/1970 at 0',b"], [1.25, 31]),
        ("date", ["1970-01-02T12:00:00,a", "?,b"], [1.5, np.nan]),
        ("{NA,EU,eu}", ["NA,a", "?,b", "EU,a", "eu,b"], [0, np.nan, 1, 2]),
        ("{'?',z}", ["?,a", "'?',b", "z,a"], [np.nan, 0, 1]),
        ("numeric", ["1.5\ta", "2\t\tb", "3 a % a comment"], [1.5, 2, 3]),
        ("numeric", ["1.5,a,{2}", "{0 2, 1 b}, {2}"], [1.5, 2]),
    ],
)
def test_values_are_parsed_by_their_declared_type(attribute_type, rows, expected, load_text):
    dataset = load_text(format_arff(attribute_type, rows))
    np.testing.assert_array_equal(dataset.values[:, 0], expected)


def test_row_weights_are_read_and_zero_weight_rows_dropped(load_text):
    dataset = load_text(format_arff("real", ["1,a,{2}", "2,b", "3,b,{0}"]))
    assert list(dataset.sample_weights) == [2, 1]


def test_declared_classes_are_accepted_with_one_row_each(load_text):
    rows = [f"{label / 7},{label}" for label in range(23)]
    dataset = load_text(format_arff("real", rows, class_names=",".join(map(str, range(23)))))
    assert len(dataset.class_names) == 23


def test_integer_attribute_and_quoted_class_are_not_truncated(load_text):
    dataset = load_text(
        "@relation r\n"
        "@attribute n integer\n"
        "@attribute d date 'yyyy-MM-dd'\n"
        "@attribute c {'a,b',c}\n"
        "@data\n"
        "1.5,1970-01-03,'a,b'\n"
        "2,1970-02-01,c\n"
    )
    assert dataset.values.tolist() == [[1.5, 2], [2, 31]]
    assert dataset.class_names == ("a,b", "c")


@pytest.mark.parametrize(
    ("attribute_type", "rows", "expected"),
    [
        ("string", [r"'C:\data',a", r"'C:\\x\'s',b"], (r"C:\data", r"C:\x's")),
        (r"{'C:\data','D:\users'}", [r"'C:\data',a", r"'D:\users',b"], (r"C:\data", r"D:\users")),
        ("{x y 'z z'}", ["x,a", "'z z',b"], ("x", "z z")),
        ("{x,y,}", ["x,a,", "y, b ,"], ("x", "y")),
        ("{x,y}", ["{0 y,}", "{1 b},"], ("y", "x")),
    ],
)
def test_backslashes_and_irregular_separators_are_read(attribute_type, rows, expected, load_text):
    dataset = load_text(format_arff(attribute_type, rows * 3))
    assert dataset.features[0].levels == expected
    assert dataset.class_names == ("a", "b")
