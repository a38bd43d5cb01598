"""Downloads over HTTPS, with requests."""

import ipaddress
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

from dmrun.datasets.remote.download import CHUNK_BYTES, LimitedWriter, RemoteContent
from dmrun.datasets.remote.errors import (
    CONNECT_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    IncompleteDownloadError,
    UnavailableError,
    build_certificate_error,
    build_status_error,
    require_extra,
)
from dmrun.utils.exceptions import InputError

with require_extra("https"):
    import requests

_CREDENTIALS_HINT = "Put the credentials in ~/.netrc, or renew the URL if it is signed."


@contextmanager
def open_url(
    url: str, cached_version: str | None, *, is_verified_by_caller: bool = False
) -> Iterator[RemoteContent | None]:
    """Request a URL, and follow its redirects.

    Parameters
    ----------
    url : str
        An https URL, or an http URL on this machine.
    cached_version : str or None
        The version of an earlier response, which makes the request conditional.
    is_verified_by_caller : bool, default=False
        Whether the caller detects truncation. If not, the response must delimit its body.

    Yields
    ------
    RemoteContent or None
        None if `cached_version` is current.
    """
    check_encryption(url)
    etag = json.loads(cached_version)[0] if cached_version else None
    with (
        translate_request_errors(),
        requests.get(
            url,
            headers={"If-None-Match": etag} if etag else {},
            hooks={"response": _check_redirect},
            stream=True,
            timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
        ) as response,
    ):
        if etag and response.status_code == HTTPStatus.NOT_MODIFIED:
            yield None
            return
        if response.status_code != HTTPStatus.OK:
            raise build_status_error(response.status_code, _CREDENTIALS_HINT)
        size = response.raw.length_remaining
        if size is None and not (response.raw.chunked or is_verified_by_caller):
            raise InputError(
                "the server does not state where the file ends, so a truncated download cannot "
                "be detected. Download the file, and use its path."
            )

        def copy_body(writer: LimitedWriter) -> None:
            try:
                for chunk in response.iter_content(CHUNK_BYTES):
                    writer.write(chunk)
            except requests.RequestException:
                raise IncompleteDownloadError from None

        # urllib3 checks the length of a compressed body before it decodes it.
        decoded_size = None if "Content-Encoding" in response.headers else size
        yield RemoteContent(_get_version(response.headers), decoded_size, copy_body)


def check_encryption(url: str) -> None:
    """Raise `InputError` if a request for `url` would leave this machine unencrypted."""
    parts = urlsplit(url)
    if parts.scheme == "https" or parts.hostname == "localhost":
        return
    try:
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback:
        raise InputError(
            "plain http is supported only on localhost, because the data could be altered in "
            "transit. Use https, or download the file and use its path."
        )


@contextmanager
def translate_request_errors() -> Iterator[None]:
    """Raise each exception of requests in this context as an `InputError` without the URL."""
    try:
        yield
    except requests.exceptions.SSLError:
        raise build_certificate_error("REQUESTS_CA_BUNDLE") from None
    except (requests.ConnectionError, requests.Timeout):
        raise UnavailableError from None
    except (requests.exceptions.ChunkedEncodingError, requests.exceptions.ContentDecodingError):
        raise IncompleteDownloadError from None
    except requests.TooManyRedirects:
        raise InputError("the server redirects in a loop. Check the URL.") from None
    except requests.RequestException as error:
        raise InputError(f"the request failed ({type(error).__name__}). Check the URL.") from None


def _check_redirect(response: requests.Response, **request_options: object) -> None:
    if not response.is_redirect:
        return
    target_url = urljoin(response.url, response.headers["Location"])
    scheme = urlsplit(target_url).scheme
    if scheme not in ("https", urlsplit(response.url).scheme):
        response.close()
        raise InputError(
            f"the server redirects to {scheme}, which is not encrypted. Download the file, and "
            "use its path."
        )
    check_encryption(target_url)


def _get_version(headers: Mapping[str, str]) -> str | None:
    """Return the validators in `headers` as a JSON list that starts with the ETag, or None."""
    etag = headers.get("ETag")
    modification_time = headers.get("Last-Modified")
    # A file that was sent in the second of its modification can change without a new timestamp.
    if modification_time and modification_time == headers.get("Date"):
        return None
    if not (etag or modification_time):
        return None
    return json.dumps([etag, modification_time, headers.get("Content-Length")])
