"""The reader for Stata, SPSS and SAS files, and the conversion of their codes to value labels."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.readers.in_memory import read_in_memory_table
from dmrun.datasets.table import RawTable, ValueLabels
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_shape
from dmrun.utils.option_names import format_option


class Package(NamedTuple):
    """A file format: its `title`, its `signature` pattern and the name of pyreadstat's reader."""

    title: str
    signature: bytes
    reader_name: str


SAS_TRANSPORT = Package("SAS transport", rb"HEADER RECORD\*{7}LIB", "read_xport")
SAS_TRANSPORT_RECORD_BYTES = 80
SAS = Package("SAS", rb"\0{12}\xc2\xea\x81\x60", "read_sas7bdat")
PACKAGES = (
    # Before version 13, a Stata file starts with its version, byte order and file type.
    Package("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta"),
    Package("SPSS", rb"\$FL[23]@", "read_sav"),
    SAS_TRANSPORT,
    SAS,
)


def detect_package(signature: bytes) -> Package | None:
    """Return the format of a file that starts with `signature`, if it is in `PACKAGES`."""
    return next((package for package in PACKAGES if re.match(package.signature, signature)), None)


def read_package_file(path: Path, package: Package, encoding: str | None) -> RawTable:
    """Read a file of a statistics package.

    Parameters
    ----------
    path : Path
        The file.
    package : Package
        The output of `detect_package`.
    encoding : str or None
        The encoding of its strings. By default, the one that the file declares.

    Returns
    -------
    RawTable
        A typed table of codes, with `value_labels`. Every code that the file declares as a
        missing value is null.
    """
    import pyreadstat

    # This format does not declare its row count, so the library cannot detect truncation.
    if package is SAS_TRANSPORT and path.stat().st_size % SAS_TRANSPORT_RECORD_BYTES:
        raise InputError(f"the {package.title} file is truncated. Copy it again.")
    read_file = getattr(pyreadstat, package.reader_name)
    # iconv lacks many of Python's aliases.
    encoding = encoding and codecs.lookup(encoding).name
    try:
        _, metadata = read_file(path, metadataonly=True, encoding=encoding)
        check_shape(metadata.number_rows or 0, metadata.number_columns)
        frame, metadata = read_file(path, dates_as_pandas_datetime=True, encoding=encoding)
        labels_by_format = metadata.value_labels
        if package is SAS and (catalog_path := _find_sas_catalog(path)):
            labels_by_format = pyreadstat.read_sas7bcat(catalog_path, encoding)[1].value_labels
    except InputError:
        raise
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OverflowError,
        ValueError,
    ) as error:
        raise InputError(
            f"the {package.title} file is truncated, corrupt or in another encoding ({error}). "
            f"Copy it again, or specify {format_option('encoding')}."
        ) from error
    value_labels = {
        index: labels
        for index, name in enumerate(frame.columns)
        if (labels := labels_by_format.get(metadata.variable_to_label.get(name)))
    }
    return replace(read_in_memory_table(frame), value_labels=value_labels)


def apply_value_labels(table: RawTable, training_features: Sequence[Feature] = ()) -> RawTable:
    """Convert the labelled columns of a table to categories.

    Parameters
    ----------
    table : RawTable
        A column is converted if most of its distinct codes have a label. Otherwise it is a
        measurement, whose labels only annotate values such as the ends of its scale.
    training_features : sequence of Feature, default=()
        A column with the name of one is converted if that feature has its labels as levels, so
        that the reading of a new row does not depend on the other rows.

    Returns
    -------
    RawTable
        A table without `value_labels`. A code without a label is a level of its own.
    """
    if not table.value_labels:
        return table
    feature_by_name = {feature.name.casefold(): feature for feature in training_features}
    columns = list(table.columns)
    for index, labels in table.value_labels.items():
        codes = pc.unique(columns[index]).drop_null()
        code_list = codes.to_pylist()
        level_by_code = _build_distinct_levels(labels)
        feature = feature_by_name.get(table.column_names[index].casefold())
        if feature is None:
            is_categorical = sum(code in labels for code in code_list) > len(code_list) / 2
        else:
            is_categorical = not set(feature.levels).isdisjoint(level_by_code.values())
        if is_categorical:
            levels = [level_by_code.get(code) or _format_code(code) for code in code_list]
            cells = pa.array(levels, pa.string()).take(pc.index_in(columns[index], codes))
            columns[index] = cells.dictionary_encode()
    return replace(table, columns=columns, value_labels={}, has_declared_levels=True)


def _find_sas_catalog(path: Path) -> Path | None:
    """Return the catalog next to `path`, since SAS stores value labels in a separate file."""
    candidates = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next(filter(Path.is_file, candidates), None)


def _build_distinct_levels(labels: ValueLabels) -> ValueLabels:
    """Append the code to each of `labels` that several codes share."""
    label_counts = Counter(labels.values())
    return {
        code: label.strip() if label_counts[label] == 1 else f"{label} ({_format_code(code)})"
        for code, label in labels.items()
    }


def _format_code(code: Any) -> str:
    return str(int(code)) if isinstance(code, float) and code.is_integer() else str(code)
