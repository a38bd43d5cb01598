"""The errors of a download, whose types decide between a retry and the cached copy.

The text of a library's exception can contain a signed URL, so it is neither quoted nor chained.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from dmrun.utils.exceptions import InputError

CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 60
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class UnavailableError(InputError):
    """The server does not say whether the file has changed, so a cached copy is used."""

    def __init__(self, reason: str = "the server cannot be reached") -> None:
        super().__init__(reason)


class ServerFaultError(UnavailableError):
    """The server reports a temporary fault, so the request is retried first."""


class IncompleteDownloadError(InputError):
    """The content is truncated or corrupt, so the request is retried."""

    def __init__(self, reason: str = "the download was truncated") -> None:
        super().__init__(reason)


def build_status_error(status: int, credentials_hint: str) -> InputError:
    """Return the error for the HTTP `status`, with `credentials_hint` if access was denied."""
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_STATUSES:
        return ServerFaultError(f"the server is unavailable (HTTP {status})")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return InputError(f"access is denied (HTTP {status}). {credentials_hint}")
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return InputError(f"no such file (HTTP {status}). Check the URL.")
    return InputError(f"the server did not return the file (HTTP {status}). Check the URL.")


def build_certificate_error(bundle_variable: str) -> InputError:
    """Return the error for a failed TLS handshake, naming the environment's `bundle_variable`."""
    return InputError(
        "the TLS connection failed, or the server's certificate is not trusted. To trust a "
        f"private certificate authority, set {bundle_variable} to its PEM file."
    )


@contextmanager
def require_extra(extra_name: str) -> Iterator[None]:
    """Raise a failed import in this context as an `InputError` naming the extra to install."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"an optional library cannot be imported ({error}). Install it with "
            f'`pip install "dmrun[{extra_name}]"`.'
        ) from error
