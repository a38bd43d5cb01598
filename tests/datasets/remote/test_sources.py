from pathlib import Path

import pytest

from dmrun import InputError
from dmrun.datasets.remote.sources import RemoteSource, is_remote_source, parse_remote_source
from dmrun.utils.errors import prefix_errors
from tests.support.remote_files import SECRET


@pytest.mark.parametrize(
    ("name", "expected_source"),
    [
        ("OpenML:031", RemoteSource("openml", "31")),
        ("https://host/a.xlsx?v=1#Sales", RemoteSource("https", "host/a.xlsx?v=1", "Sales")),
        ("https://host/export#gid=0", RemoteSource("https", "host/export")),
        (Path("s3://bucket/year=1/a?.csv"), RemoteSource("s3", "bucket/year=1/a?.csv")),
    ],
)
def test_parse_remote_source_splits_name(name, expected_source):
    assert is_remote_source(name)
    assert parse_remote_source(name) == expected_source


@pytest.mark.parametrize("name", ["iris", "./openml:31", "C://data/a.csv", "https.csv", "s3:a.csv"])
def test_local_path_is_not_remote(name):
    assert not is_remote_source(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("openml:credit-g", "must be a number"),
        (f"ftp://ann:{SECRET}@host/a.csv", "'ftp' is not supported"),
        (f"s3://key:{SECRET}/{SECRET}@bucket/a.csv", "cannot contain credentials"),
        (f"gs://bucket/a.csv?token={SECRET}", "cannot contain credentials"),
        ("s3://bucket", r"s3://bucket/\*.csv"),
        ("s3://*/a.csv", "not the name of a bucket"),
        (f"https://ann:{SECRET}/x@host/a.csv", "no valid host"),
        (f"https://ann:{SECRET}#x@host/a.csv", "no valid host"),
        ("https://", "no valid host"),
        ("https://host..invalid/a.csv", "no valid host"),
    ],
)
def test_invalid_source_raises_without_credentials(name, message):
    with pytest.raises(InputError, match=message) as error_info, prefix_errors(name):
        parse_remote_source(name)
    assert SECRET not in str(error_info.value)


@pytest.mark.parametrize(
    ("url", "file_name"),
    [
        ("https://host/my%20data.csv?name=b.zip", "my data.csv"),
        ("https://ann:password@host:8443/?id=1", "host"),
        ("https://host/..%2F..%2Fa.csv", "_._.._a.csv"),
        (f"https://host/{'é' * 300}.csv", f"{'é' * 98}.csv"),
    ],
    ids=["query", "no path", "parent directory", "long"],
)
def test_last_path_segment_is_safe_file_name(url, file_name):
    assert parse_remote_source(url).path_segments[-1] == file_name
