import base64
import gzip
import threading
import traceback
from dataclasses import replace

import pytest

from dmrun import InputError
from dmrun.datasets.remote import https
from dmrun.utils.errors import prefix_errors
from dmrun.utils.limits import LIMITS
from dmrun.utils.notices import NoticeCode
from tests.support.loopback_servers import Response, truncate_response
from tests.support.remote_files import SECRET, fetch_content, find_text, make_csv

CONTENT = make_csv()
NEW_CONTENT = CONTENT.replace(b"1", b"2")
OLD_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
NEW_DATE = "Tue, 02 Jan 2024 00:00:00 GMT"


def serve_response(server, response):
    server.faults["a.csv"] = lambda default_response: response
    return server.get_file_url("a.csv")


def build_redirect(location, status=302):
    return Response(status, headers={"Location": location})


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirect_is_followed(https_server, status):
    https_server.files["b.csv"] = CONTENT

    assert (
        fetch_content(serve_response(https_server, build_redirect("/b.csv", status)))[0] == CONTENT
    )


def test_changed_redirect_is_detected(https_server):
    https_server.files = {"b.csv": CONTENT, "c.csv": NEW_CONTENT}
    fetch_content(serve_response(https_server, build_redirect("/b.csv")))

    assert fetch_content(serve_response(https_server, build_redirect("/c.csv")))[0] == NEW_CONTENT


def test_redirect_loop_raises(http_server):
    with pytest.raises(InputError, match="loop"):
        fetch_content(serve_response(http_server, build_redirect("/a.csv")))


def test_redirect_to_http_is_not_followed(https_server, http_server):
    http_server.files["b.csv"] = CONTENT
    http_url = http_server.get_file_url("b.csv")
    fetch_content(http_url)

    with pytest.raises(InputError, match="not encrypted"):
        fetch_content(serve_response(https_server, build_redirect(http_url)))
    assert len(http_server.requests) == 1


def test_redirect_to_other_server_drops_password(http_server, https_server):
    https_server.files["b.csv"] = CONTENT
    url = serve_response(http_server, build_redirect(https_server.get_file_url("b.csv")))

    fetch_content(url.replace("//", f"//ann:{SECRET}@"))

    token = base64.b64encode(f"ann:{SECRET}".encode()).decode()
    assert http_server.requests[0].headers["Authorization"] == f"Basic {token}"
    assert "Authorization" not in https_server.requests[0].headers


def test_check_encryption_allows_plain_http_only_on_loopback():
    for url in ("https://host.invalid/a", "http://localhost:80/a", "http://[::1]/a"):
        https.check_encryption(url)
    for url in ("http://host.invalid/a", "http://127.0.0.1.invalid/a"):
        with pytest.raises(InputError, match="Use https"):
            https.check_encryption(url)


def test_untrusted_certificate_raises_despite_cached_copy(https_server, monkeypatch):
    url = serve_response(https_server, Response(200, CONTENT))
    fetch_content(url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", https.requests.certs.where())

    with pytest.raises(InputError, match="REQUESTS_CA_BUNDLE"):
        fetch_content(url)


@pytest.mark.parametrize(
    ("old_headers", "new_headers", "expected_content"),
    [
        ({}, {}, NEW_CONTENT),
        ({"Last-Modified": OLD_DATE}, {"Last-Modified": OLD_DATE}, CONTENT),
        ({"Last-Modified": OLD_DATE}, {"Last-Modified": NEW_DATE}, NEW_CONTENT),
        ({"Last-Modified": NEW_DATE}, {"Last-Modified": OLD_DATE}, NEW_CONTENT),
        ({"Last-Modified": OLD_DATE, "Date": OLD_DATE}, {"Last-Modified": OLD_DATE}, NEW_CONTENT),
    ],
    ids=["no validator", "same date", "later date", "earlier date", "modified while sent"],
)
def test_revalidation_without_etag(http_server, old_headers, new_headers, expected_content):
    fetch_content(serve_response(http_server, Response(200, CONTENT, old_headers)))
    url = serve_response(http_server, Response(200, NEW_CONTENT, new_headers))

    assert fetch_content(url) == (expected_content, [])


@pytest.mark.parametrize(
    "response",
    [
        Response(200, CONTENT, framing="chunked"),
        Response(200, gzip.compress(CONTENT), {"Content-Encoding": "gzip"}),
    ],
    ids=["chunked", "gzip"],
)
def test_encoded_body_is_decoded_and_checked(https_server, monkeypatch, response):
    with pytest.raises(InputError, match="truncated"):
        fetch_content(serve_response(https_server, truncate_response(response)))

    url = serve_response(https_server, response)
    assert fetch_content(url)[0] == CONTENT

    monkeypatch.setitem(LIMITS, "uncompressed bytes", len(CONTENT) - 1)
    with pytest.raises(InputError, match="exceeds the limit"):
        fetch_content(url)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(200, CONTENT, framing="close"), "where the file ends"),
        (Response(206, b"x"), "206"),
    ],
)
def test_possibly_partial_body_is_rejected(http_server, response, message):
    with pytest.raises(InputError, match=message):
        fetch_content(serve_response(http_server, response))


def test_unresponsive_server_uses_cached_copy(http_server, monkeypatch):
    http_server.files["a.csv"] = CONTENT
    url = http_server.get_file_url("a.csv")
    fetch_content(url)
    monkeypatch.setattr(https, "READ_TIMEOUT_SECONDS", 0.02)
    test_finished = threading.Event()
    http_server.faults["a.csv"] = lambda response: test_finished.wait(10) and response

    assert fetch_content(url) == (CONTENT, [NoticeCode.REMOTE_COPY_USED])
    test_finished.set()


def test_urls_that_differ_in_query_are_cached_separately(http_server):
    url = serve_response(http_server, Response(200, CONTENT))
    fetch_content(f"{url}?id=1")
    serve_response(http_server, Response(200, NEW_CONTENT))
    fetch_content(f"{url}?id=2")
    http_server.close()

    assert fetch_content(f"{url}?id=1")[0] == CONTENT


def test_credentials_reach_only_the_server(https_server, cache_directory):
    response = Response(200, CONTENT)
    url = serve_response(https_server, response).replace("//", f"//ann:{SECRET}@")
    url += f"?X-Amz-Signature={SECRET}"
    fetch_content(url)
    assert https_server.requests[0].query == {"X-Amz-Signature": SECRET}
    assert find_text(cache_directory, "a.csv")
    assert not find_text(cache_directory, SECRET)

    for failure in (replace(response, status=403), truncate_response(response), None):
        if failure is None:
            https_server.close()
            url += "&new=1"
        serve_response(https_server, failure)
        with pytest.raises(InputError) as error_info, prefix_errors(url):
            fetch_content(url)
        traceback_text = "".join(traceback.format_exception(error_info.value))
        assert f"{https_server.url}/a.csv?***: " in traceback_text
        assert SECRET not in traceback_text
