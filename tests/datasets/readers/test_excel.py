"""The Excel reader."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dmrun import InputError
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from tests.support.reference_tables import (
    REFERENCE_FINGERPRINT,
    REFERENCE_FRAME,
    SORTED_FRAME,
    SORTED_ROW_COUNT,
)

OTHER_FRAME = pd.DataFrame(
    {"k": np.random.default_rng(0).random(90), "v": np.resize(["p", "q"], 90)}
)


def write_workbook(path, **frame_by_sheet):
    """Write and return a workbook with one sheet per frame. A sheet named "hidden" is hidden."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, frame in frame_by_sheet.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in [frame.columns, *frame.values]:
            sheet.append(list(row))
    workbook.active = len(frame_by_sheet) - 1
    workbook.save(path)
    return workbook


@pytest.fixture
def workbook_path(tmp_path):
    return tmp_path / "book.xlsx"


@pytest.fixture
def two_sheet_path(workbook_path):
    summary = SORTED_FRAME[:3].set_axis(["a", "b"], axis=1)
    write_workbook(workbook_path, **{"Summary": summary, "All rows": SORTED_FRAME})
    return workbook_path


def test_merged_cell_value_fills_all_its_rows(workbook_path):
    workbook = write_workbook(workbook_path, data=REFERENCE_FRAME)
    for first_row in range(2, 62, 10):
        workbook["data"].merge_cells(f"C{first_row}:C{first_row + 9}")
    workbook.save(workbook_path)
    assert load_dataset(workbook_path).fingerprint == REFERENCE_FINGERPRINT


def test_sheet_selection_skips_hidden_sheet_and_notes(workbook_path):
    column_names = [f"c{index}" for index in range(40)]
    notes = pd.DataFrame({"column": column_names, "about": column_names})
    write_workbook(workbook_path, hidden=OTHER_FRAME, notes=notes, data=REFERENCE_FRAME)
    assert load_dataset(workbook_path).fingerprint == REFERENCE_FINGERPRINT
    assert len(load_dataset(f"{workbook_path}#hidden").labels) == 90


def test_sheet_selection_prefers_sheet_with_the_target(workbook_path):
    write_workbook(workbook_path, other=OTHER_FRAME, data=REFERENCE_FRAME)
    assert load_dataset(workbook_path, "kind").fingerprint == REFERENCE_FINGERPRINT


def test_path_suffix_selects_sheet_case_insensitively(two_sheet_path):
    dataset = load_dataset(f"{two_sheet_path}#all rows")
    assert dataset.name == "book#all rows"
    assert len(dataset.labels) == SORTED_ROW_COUNT


def test_unknown_column_error_names_the_other_sheet(two_sheet_path):
    with pytest.raises(InputError, match=r"sheet 'All rows'.*book\.xlsx#Summary"):
        load_dataset(two_sheet_path, column_options=ColumnOptions(target="lable"))


def test_unknown_sheet_error_suggests_the_closest_name(two_sheet_path):
    with pytest.raises(InputError, match=r"'Sumary'.*'Summary'"):
        load_dataset(f"{two_sheet_path}#Sumary")


def test_csv_name_can_contain_hash_but_not_a_sheet_suffix(tmp_path):
    path = tmp_path / "a#1.csv"
    SORTED_FRAME.to_csv(path)
    assert load_dataset(path).name == "a#1"
    with pytest.raises(InputError, match=r"workbook.*#Summary"):
        load_dataset(f"{path}#Summary")


def test_cell_limit_uses_non_empty_cells_instead_of_declared_dimension(workbook_path, tmp_path):
    workbook = write_workbook(workbook_path, data=REFERENCE_FRAME)
    enlarged_path = tmp_path / "enlarged.xlsx"
    with zipfile.ZipFile(workbook_path) as source, zipfile.ZipFile(enlarged_path, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b'ref="A1:C61"', b'ref="A1:XFD1048576"'))
    assert load_dataset(enlarged_path).fingerprint == REFERENCE_FINGERPRINT

    workbook["data"]["XFD100000"] = 1
    workbook.save(workbook_path)
    with pytest.raises(InputError, match="200,000,000 cells"):
        load_dataset(workbook_path)
