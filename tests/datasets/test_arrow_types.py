"""Handling of every pandas and Arrow column type, in every column role."""

import datetime
import decimal
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import dmrun
from tests.support.helpers import make_blobs

ROW_COUNT = 60
VALUES, CLASS_CODES = make_blobs(ROW_COUNT, 2, 2, class_separation=4)
X = pd.DataFrame(VALUES, columns=["a", "b"])
Y = pd.Series(np.array(["no", "yes"])[CLASS_CODES])

PANDAS_DTYPES = [
    *("int8", "uint64", "float16", "float32", "longdouble", "complex128", "bool", "object"),
    *("str", "string", "category", "Int64", "UInt8", "Float32", "Sparse[float]", "Sparse[int]"),
    *("int32[pyarrow]", "S3"),
]
# Each function converts an integer to an element of an object column.
OBJECT_FACTORIES = [
    decimal.Decimal,
    bytes,
    range,
    lambda value: [value],
    lambda value: {"a": value},
    lambda value: (value, "a"),
    lambda value: {value},
    lambda value: value or "none",
    lambda value: value * 10**25,
    lambda value: np.ones((value, 2)),
    lambda value: datetime.date(value + 1, 1, 1),
    lambda value: object(),
    pd.DateOffset,
    lambda value: "\ud800" * value,
    lambda value: None,
]
ARROW_TYPES_FROM_INT64 = [
    pa.int8(),
    pa.uint64(),
    pa.float16(),
    pa.bool_(),
    pa.decimal128(30, 2),
    pa.decimal256(50, 2),
    pa.timestamp("s", "+02:00"),
    pa.timestamp("ns"),
    pa.time64("ns"),
    pa.duration("s"),
    pa.date64(),
]
ARROW_TYPES_FROM_INT32 = [pa.date32(), pa.time32("ms")]
ARROW_TYPES_FROM_STRING = [
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.binary(1),
]
ARROW_LIST_TYPES = [
    pa.list_(pa.int64()),
    pa.large_list(pa.int64()),
    pa.list_(pa.int64(), 1),
    pa.list_view(pa.int64()),
]


def iterate_pandas_columns(integers):
    """Yield a Series of every pandas type, derived from `integers`."""
    series = pd.Series(integers)
    for dtype in PANDAS_DTYPES:
        yield series.astype(dtype)
    yield pd.cut(series, 3)
    yield pd.cut(series, 3).astype("interval")
    yield (series > 2).astype("boolean")
    yield pd.Series(pd.Categorical(integers > 2))

    timestamps = pd.Timestamp("2024") + pd.to_timedelta(integers, "D")
    yield pd.Series(timestamps)
    yield pd.Series(timestamps.tz_localize("Asia/Tokyo"))
    yield pd.Series(timestamps.to_period("D"))
    yield pd.Series(timestamps.date)
    yield pd.Series(timestamps.time)
    yield pd.Series(timestamps - timestamps[0])
    yield pd.Series(pd.Categorical(timestamps))
    for create_object in OBJECT_FACTORIES:
        yield pd.Series([create_object(int(value)) for value in integers], dtype=object)


def iterate_arrow_columns(integers):
    """Yield an array of every Arrow type, derived from `integers`."""
    null_mask = integers == 1
    integer_array = pa.array(integers, pa.int64(), mask=null_mask)
    string_array = pa.array(integers.astype(str), mask=null_mask)
    yield from map(integer_array.cast, ARROW_TYPES_FROM_INT64)
    yield from map(integer_array.cast(pa.int32()).cast, ARROW_TYPES_FROM_INT32)
    yield from map(string_array.cast, ARROW_TYPES_FROM_STRING)
    binary_array = string_array.cast(pa.binary())
    decimal_array = integer_array.cast(pa.decimal128(30, 2))
    for array in (integer_array, string_array, binary_array, decimal_array):
        yield array.dictionary_encode()
        yield pc.run_end_encode(array)
    for list_type in ARROW_LIST_TYPES:
        yield pa.array(integers[:, None].tolist(), list_type)
    yield pa.array([[("k", value)] for value in integers], pa.map_(pa.string(), pa.int64()))
    yield pa.array([pa.MonthDayNano([value, 0, 0]) for value in integers])
    yield pa.array([bytes([value]) * 16 for value in integers], pa.uuid())
    yield pa.UnionArray.from_sparse(
        pa.array(integers % 2, pa.int8()), [integer_array, string_array]
    )
    yield pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((len(integers), 2, 2)))
    yield pa.ExtensionArray.from_storage(pa.bool8(), integer_array.cast(pa.int8()))
    yield pa.StructArray.from_arrays([integer_array], "a")
    yield string_array.cast(pa.json_())
    yield pa.nulls(len(integers))


def iterate_tables(seed):
    """Yield `X` with a column "extra" of each type. A non-zero `seed` adds missing values."""
    rng = np.random.default_rng(seed)
    integers = rng.integers(5, size=ROW_COUNT)
    for column in iterate_pandas_columns(integers):
        if seed and column.dtype.kind in "OMm":
            column = column.where(rng.random(ROW_COUNT) < 0.9)
        yield X.assign(extra=column)
    for array in iterate_arrow_columns(integers):
        yield pa.table(X).append_column("extra", pa.chunked_array([array[:20], array[20:]]))


def fit_classifier(table, labels):
    return dmrun.Classifier("nb").fit(table, labels)


def evaluate_or_reject(*data, **options):
    with suppress(dmrun.InputError):
        dmrun.evaluate(*data, classifiers="nb", **options)


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(2))
def test_every_column_type_is_accepted_or_raises_input_error(seed, tmp_path):
    numeric_model = fit_classifier(X.assign(extra=np.arange(ROW_COUNT) % 7.0), Y)
    categorical_model = fit_classifier(X.assign(extra=np.resize(["p", "q"], ROW_COUNT)), Y)
    parquet_path = tmp_path / "data"
    for table in iterate_tables(seed):
        # As a feature, the column is used or excluded. In other roles it may also be rejected.
        assert len(fit_classifier(table, Y).predict(table)) == ROW_COUNT
        evaluate_or_reject(table, target="extra")
        with suppress(dmrun.InputError):
            fit_classifier(X, table["extra"]).predict(X)
        for option_name in ("group", "time", "split", "category", "keep", "ignore"):
            evaluate_or_reject(table, Y, **{option_name: "extra"})
        for model in (numeric_model, categorical_model):
            with suppress(dmrun.InputError):
                model.predict(table)
        try:
            pq.write_table(table if isinstance(table, pa.Table) else pa.table(table), parquet_path)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            continue  # Parquet does not support this type.
        evaluate_or_reject(parquet_path, Y)
