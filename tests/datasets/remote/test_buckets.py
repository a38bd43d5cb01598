"""Patterns and credentials on S3 and Google Cloud Storage."""

import json

import pytest

from dmrun import InputError
from dmrun.datasets.paths import expand_glob_pattern
from dmrun.datasets.remote.session import use_download_session
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.loopback_servers import build_json_response, build_s3_error
from tests.support.remote_files import SECRET, fetch_content, make_csv

CONTENT = make_csv()
KEYS = ["a.csv", "b.csv", "c.tsv", "d e+é.csv", "f[1].csv", ".hidden.csv", "g.csv/h.csv"]
KEYS += ["sub/a.csv", "sub/deep/b.csv", "sub/.cache/c.csv", "year=2024/a.csv"]
PATTERNS = ["*", "*.csv", "?.?sv", "[ab].csv", "[!a].csv", "f[1].csv", ".*", "*/*.csv", "**"]
PATTERNS += ["**/*.csv", "sub/**", "sub/**/b.csv", "s*/d*/*", "year=*/a.csv"]


def set_aws_key(monkeypatch, access_key):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


def test_patterns_match_as_local_patterns_do(bucket_server, tmp_path):
    local_directory = tmp_path / "local"
    for key in KEYS:
        (local_directory / key).parent.mkdir(parents=True, exist_ok=True)
        (local_directory / key).touch()
    bucket_server.files = dict.fromkeys([*KEYS, "sub/"], CONTENT)

    with use_download_session():
        for pattern in PATTERNS:
            local_names = expand_glob_pattern(pattern, local_directory)
            urls = expand_glob_pattern(bucket_server.get_file_url(pattern))
            assert urls == list(map(bucket_server.get_file_url, local_names)), pattern
        with pytest.raises(InputError, match="no file matches"):
            expand_glob_pattern(bucket_server.get_file_url("*.parquet"))


def test_matched_keys_with_special_characters_are_fetched(bucket_server):
    bucket_server.files = {key: key.encode() for key in ("a b+é.csv", "c#1.csv", "d%20.csv")}

    urls = expand_glob_pattern(bucket_server.get_file_url("*.csv"))

    assert [fetch_content(url)[0] for url in urls] == list(bucket_server.files.values())


def test_listing_is_revalidated_and_cached(bucket_server):
    pattern = bucket_server.get_file_url("*.csv")
    bucket_server.files["a.csv"] = CONTENT
    assert len(expand_glob_pattern(pattern)) == 1
    bucket_server.files["b.csv"] = CONTENT
    assert len(expand_glob_pattern(pattern)) == 2
    bucket_server.close()

    listener = NoticeCollector()
    with use_download_session(listener):
        assert len(expand_glob_pattern(pattern)) == 2
    assert [notice.code for notice in listener.notices] == [NoticeCode.REMOTE_COPY_USED]


def test_private_s3_bucket_requires_valid_credentials(s3_server, monkeypatch):
    s3_server.files["a.csv"] = CONTENT
    s3_server.access_key = "right"

    with pytest.raises(InputError, match="No AWS credentials were found"):
        fetch_content("s3://data/a.csv")
    set_aws_key(monkeypatch, "wrong")
    with pytest.raises(InputError, match="credentials are valid"):
        expand_glob_pattern("s3://data/*.csv")
    set_aws_key(monkeypatch, "right")
    assert fetch_content("s3://data/a.csv") == (CONTENT, [])


def test_s3_profile_is_used(s3_server, monkeypatch, tmp_path):
    s3_server.files["a.csv"] = CONTENT
    s3_server.access_key = "right"
    monkeypatch.setenv("AWS_PROFILE", "lab")
    with pytest.raises(InputError, match=r"profile \(lab\) could not be found"):
        fetch_content("s3://data/a.csv")

    (tmp_path / "home/.aws").mkdir(parents=True)
    (tmp_path / "home/.aws/credentials").write_text(
        f"[lab]\naws_access_key_id = right\naws_secret_access_key = {SECRET}\n"
    )
    assert fetch_content("s3://data/a.csv") == (CONTENT, [])


def test_s3_region_redirect_is_followed(s3_server, monkeypatch):
    s3_server.files["a.csv"] = CONTENT
    s3_server.region = "eu-west-1"
    set_aws_key(monkeypatch, "right")

    assert fetch_content("s3://data/a.csv") == (CONTENT, [])
    assert s3_server.list_statuses() == [301, 200]


def test_s3_error_codes_are_explained(s3_server):
    s3_server.faults["a.csv"] = lambda response: build_s3_error(400, "ExpiredToken")

    with pytest.raises(InputError, match="no such bucket"):
        fetch_content("s3://other/b.csv")
    with pytest.raises(InputError, match="ExpiredToken"):
        fetch_content("s3://data/a.csv")


def test_cached_copy_belongs_to_one_endpoint(s3_server, http_server, monkeypatch):
    s3_server.files["a.csv"] = CONTENT
    fetch_content("s3://data/a.csv")
    monkeypatch.setenv("DMRUN_OFFLINE", "1")
    assert fetch_content("s3://data/a.csv")[0] == CONTENT

    monkeypatch.setenv("AWS_ENDPOINT_URL", http_server.url)
    with pytest.raises(InputError, match="no cached copy"):
        fetch_content("s3://data/a.csv")


def test_private_gcs_bucket_requires_valid_credentials(gs_server, monkeypatch, tmp_path):
    gs_server.files["a.csv"] = CONTENT
    gs_server.access_token = "right"
    with pytest.raises(InputError, match="No Google credentials were found"):
        fetch_content("gs://data/a.csv")

    credentials_path = tmp_path / "credentials.json"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(credentials_path))
    with pytest.raises(InputError, match="valid credentials file"):
        fetch_content("gs://data/a.csv")

    # This is the file that `gcloud auth application-default login` writes.
    fields = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "dummy")
    credentials_path.write_text(json.dumps({"type": "authorized_user", **fields}))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "dummy")
    monkeypatch.setattr(
        "google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{gs_server.url}/token"
    )
    assert fetch_content("gs://data/a.csv") == (CONTENT, [])

    gs_server.faults["token"] = lambda response: build_json_response(
        {"error": "invalid_grant"}, 400
    )
    with pytest.raises(InputError, match="credentials are not valid"):
        fetch_content("gs://data/a.csv")

    gs_server.close()
    assert fetch_content("gs://data/a.csv") == (CONTENT, [NoticeCode.REMOTE_COPY_USED])
