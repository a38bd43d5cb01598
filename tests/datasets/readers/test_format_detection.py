"""Equivalence of one table across file formats, encodings and layouts."""

import csv
import gzip
from functools import partial

import numpy as np
import pandas as pd
import pytest

from dmrun.datasets.loading import load_dataset
from tests.support.file_writers import WRITER_BY_FORMAT, write_table
from tests.support.reference_tables import REFERENCE_FINGERPRINT, REFERENCE_FRAME

MISSING_TOKENS = ["?", "NA", "n/a", "NaN", "null", "#N/A", ""]


def make_frame(seed):
    """Return 40 rows with non-ASCII text, a missing value, and classes that resemble tokens."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "größe": rng.normal(0, 2000, 40).round(2),
            "count": rng.integers(0, 9, 40),
            "town": rng.choice(["Zürich", "São Paulo", "a,b", "Oslo"], 40),
            "dose": rng.random(40).round(3),
            "Class": rng.permutation(["NA", "None", "01", "1"] * 10),
        }
    )
    frame.loc[rng.integers(40), "dose"] = np.nan
    return frame


def format_csv(frame, index=False, **options):
    return frame.to_csv(index=index, **options)


def format_arff_value(value):
    if isinstance(value, str):
        return f"'{value}'"
    return "?" if pd.isna(value) else str(value)


def format_arff(frame, *, is_keel=False, is_sparse=False):
    attribute_types = [
        "real [0, 1]" if is_keel else "NUMERIC % a comment",
        "integer",
        "{Oslo, 'Zürich', 'São Paulo', 'a,b'}",
        "real",
        "{NA,None,01,1}",
    ]
    lines = ["% about", "@RELATION a table"]
    for name, attribute_type in zip(frame.columns, attribute_types):
        lines.append(f"@attribute '{name}' {attribute_type}")
    if is_keel:
        lines += ["@inputs größe, count", "@outputs Class"]
    lines.append("@data")
    # A sparse row omits zeros, and the first level of each nominal attribute.
    default_cells = ("0", "'Oslo'", "'NA'")
    for row in frame.itertuples(index=False):
        cells = list(map(format_arff_value, row))
        pairs = [f"{index} {cell}" for index, cell in enumerate(cells) if cell not in default_cells]
        lines.append("{" + ", ".join(pairs) + "}" if is_sparse else ", ".join(cells))
    return "\n".join(lines)


SERIALIZER_BY_VARIANT = {
    "tabs": partial(format_csv, sep="\t"),
    "semicolons, decimal commas": partial(format_csv, sep=";", decimal=","),
    "tabs, decimal commas": partial(format_csv, sep="\t", decimal=","),
    "multiple spaces": lambda frame: format_csv(frame, sep=" ", na_rep="?").replace(" ", "   "),
    "no header": partial(format_csv, header=False),
    "byte-order mark": lambda frame: format_csv(frame).encode("utf-8-sig"),
    "utf-16": lambda frame: format_csv(frame, sep="\t").encode("utf-16"),
    "cp1252": lambda frame: format_csv(frame, sep=";", decimal=",").encode("cp1252"),
    "CRLF": partial(format_csv, lineterminator="\r\n"),
    "CR": partial(format_csv, lineterminator="\r"),
    "gzip": lambda frame: gzip.compress(format_csv(frame).encode()),
    "title": lambda frame: "Survey of 2020, second wave\n\n" + format_csv(frame),
    "padded title": lambda frame: "Survey,,,,\n,,,,\n" + format_csv(frame),
    "Excel sep= line": lambda frame: "sep=;\n" + format_csv(frame, sep=";"),
    "empty rows": lambda frame: format_csv(frame).replace("\n", "\n,,,,\n\n", 3) + ",,,,\n  \n",
    "trailing delimiters": lambda frame: format_csv(frame).replace("\n", ",,\n"),
    "saved index": partial(format_csv, index=True),
    "filtered index": lambda frame: format_csv(frame.set_axis(np.arange(40)[::-1] * 7), index=True),
    "R row names": lambda frame: format_csv(frame, index=True)[1:],
    "padded cells": lambda frame: format_csv(frame, sep="|").replace("|", " | "),
    "padded quotes": lambda frame: format_csv(frame, sep=";", quoting=csv.QUOTE_ALL).replace(
        ";", "; "
    ),
    "upper-case header": lambda frame: format_csv(frame.rename(columns=str.upper)),
    "mixed-case levels": lambda frame: format_csv(frame).replace("Oslo", "OSLO", 2),
    "thousands separators": lambda frame: format_csv(
        frame.assign(größe=frame["größe"].map("{:,.2f}".format))
    ),
    "units row": lambda frame: format_csv(frame).replace("\n", "\nmm,n,,mg,\n", 1),
    "summary row": lambda frame: format_csv(frame) + "Total,9,,3,\n",
    "arff": format_arff,
    "sparse arff": partial(format_arff, is_sparse=True),
    "keel": partial(format_arff, is_keel=True),
    **{f"missing as {token!r}": partial(format_csv, na_rep=token) for token in MISSING_TOKENS},
}


def assert_file_matches_frame(path, frame):
    actual = load_dataset(path)
    expected = load_dataset(frame)
    np.testing.assert_array_equal(actual.values, expected.values)
    assert actual.class_names == expected.class_names
    assert actual.fingerprint == expected.fingerprint


def test_dataframe_preserves_classes_feature_kinds_and_values():
    frame = make_frame(0)
    dataset = load_dataset(frame)
    assert sorted(dataset.class_names) == ["01", "1", "NA", "None"]
    feature_kinds = [feature.kind for feature in dataset.features]
    assert feature_kinds == ["number", "number", "category", "number"]
    np.testing.assert_array_equal(dataset.values[:, [0, 1, 3]], frame.iloc[:, [0, 1, 3]])


@pytest.mark.parametrize("file_format", WRITER_BY_FORMAT)
def test_fingerprint_is_independent_of_file_format(file_format, tmp_path):
    path = write_table(REFERENCE_FRAME, tmp_path, "a", file_format)
    assert load_dataset(path).fingerprint == REFERENCE_FINGERPRINT


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("variant", SERIALIZER_BY_VARIANT)
def test_text_file_variant_matches_dataframe(variant, seed, tmp_path):
    frame = make_frame(seed)
    content = SERIALIZER_BY_VARIANT[variant](frame)
    path = tmp_path / "DATA.TXT"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert_file_matches_frame(path, frame)


@pytest.mark.parametrize("seed", range(2))
def test_parquet_with_shuffled_index_matches_dataframe(seed, tmp_path):
    frame = make_frame(seed)
    index = np.random.default_rng(0).permutation(400)[:40]
    frame.set_axis(index).to_parquet(tmp_path / "a.parquet")
    assert_file_matches_frame(tmp_path / "a.parquet", frame)


@pytest.mark.parametrize("seed", range(2))
def test_xlsx_with_offset_and_index_matches_dataframe(seed, tmp_path):
    frame = make_frame(seed)
    frame.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert_file_matches_frame(tmp_path / "a.xlsx", frame)
