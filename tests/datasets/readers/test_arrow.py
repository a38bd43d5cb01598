"""The Parquet and Feather readers."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dmrun import InputError
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.utils.limits import LIMITS
from dmrun.utils.notices import NoticeCode
from tests.support.reference_tables import REFERENCE_FINGERPRINT, REFERENCE_FRAME, get_notice_params

ROW_INDICES = range(len(REFERENCE_FRAME))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([uuid.UUID(int=index**9).bytes for index in ROW_INDICES], pa.uuid()),
        pa.array([np.random.default_rng(index).bytes(9) for index in ROW_INDICES]),
        pa.array([f'{{"n": {index % 2}}}' for index in ROW_INDICES], pa.json_()),
        pa.array([[index] for index in ROW_INDICES]),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.parametrize(("ignore", "expected_names"), [([], [["extra"]]), (["extra"], [])])
def test_unusable_column_is_excluded_with_a_warning_unless_ignored(
    column, ignore, expected_names, tmp_path
):
    path = tmp_path / "data"
    pq.write_table(pa.table(REFERENCE_FRAME).add_column(0, "extra", column), path)
    dataset = load_dataset(path, column_options=ColumnOptions(ignore=ignore))
    assert dataset.fingerprint == REFERENCE_FINGERPRINT
    exclusions = get_notice_params(dataset.notices, NoticeCode.COLUMNS_EXCLUDED)
    assert [params["column_names"] for params in exclusions] == expected_names


def test_decoded_string_size_is_checked_before_reading(tmp_path, monkeypatch):
    path = tmp_path / "data"
    REFERENCE_FRAME.assign(z="long " * 1000).to_parquet(path)
    monkeypatch.setattr(pq.ParquetFile, "read", None)
    # Control: within the limit, the call to `read` raises TypeError.
    with pytest.raises(TypeError):
        load_dataset(path)
    monkeypatch.setitem(LIMITS, "uncompressed bytes", 100_000)
    with pytest.raises(InputError, match="100,000 uncompressed bytes"):
        load_dataset(path)


def test_feather_version_1_is_read(tmp_path):
    REFERENCE_FRAME.to_feather(tmp_path / "data", version=1)
    assert load_dataset(tmp_path / "data").fingerprint == REFERENCE_FINGERPRINT
