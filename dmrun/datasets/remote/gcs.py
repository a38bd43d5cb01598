"""Google Cloud Storage, with google-cloud-storage."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from dmrun.datasets.remote.download import LimitedWriter, RemoteContent
from dmrun.datasets.remote.errors import (
    CONNECT_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    IncompleteDownloadError,
    UnavailableError,
    build_status_error,
    require_extra,
)
from dmrun.utils.exceptions import InputError

with require_extra("gs"):
    import google.auth.exceptions
    import urllib3.exceptions
    from google.api_core.exceptions import GoogleAPICallError
    from google.cloud.storage import Client  # type: ignore[import-untyped]
    from google.cloud.storage.exceptions import DataCorruption  # type: ignore[import-untyped]

    from dmrun.datasets.remote.https import translate_request_errors

CREDENTIALS_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_LOGIN_HINT = f"Run `gcloud auth application-default login`, or set {CREDENTIALS_VARIABLE}."
_SIGNED_HINT = "Check the key, and that the Google credentials permit reading it."
# The default is to retry for two minutes, which would delay the fallback to a cached copy.
_REQUEST_OPTIONS = {"timeout": (CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS), "retry": None}


class GcsStore:
    """An `ObjectStore` with Google's default credentials, which is anonymous without any."""

    def __init__(self) -> None:
        try:
            credentials, _ = google.auth.default(scopes=Client.SCOPE)
        except google.auth.exceptions.DefaultCredentialsError:
            if os.environ.get(CREDENTIALS_VARIABLE):
                raise InputError(
                    f"{CREDENTIALS_VARIABLE} must be the path of a valid credentials file."
                ) from None
            self._client = Client.create_anonymous_client()
            self._credentials_hint = f"No Google credentials were found. {_LOGIN_HINT}"
        else:
            self._client = Client(project=None, credentials=credentials)
            self._credentials_hint = _SIGNED_HINT

    @contextmanager
    def open_object(
        self, bucket: str, key: str, cached_version: str | None
    ) -> Iterator[RemoteContent]:
        """Request the metadata of an object, whose generation is its version."""
        blob = self._client.bucket(bucket).blob(key)

        def copy_body(writer: LimitedWriter) -> None:
            # This requests the generation from `reload`. The raw bytes match its size and hash.
            try:
                blob.download_to_file(writer, raw_download=True, **_REQUEST_OPTIONS)
            except (DataCorruption, ConnectionError, urllib3.exceptions.HTTPError):
                raise IncompleteDownloadError("the download was truncated or corrupt") from None

        with self._translate_errors():
            blob.reload(**_REQUEST_OPTIONS)
            yield RemoteContent(str(blob.generation), blob.size, copy_body)

    def list_keys(self, bucket: str, prefix: str, is_recursive: bool) -> list[str]:
        """List the keys with `prefix`; those with a later slash only if `is_recursive`."""
        delimiter = None if is_recursive else "/"
        with self._translate_errors():
            blobs = self._client.list_blobs(
                bucket, prefix=prefix, delimiter=delimiter, **_REQUEST_OPTIONS
            )
            return [blob.name for blob in blobs]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_request_errors():
                yield
        except GoogleAPICallError as error:
            status = int(error.code or HTTPStatus.INTERNAL_SERVER_ERROR)
            raise build_status_error(status, self._credentials_hint) from None
        except google.auth.exceptions.TransportError:
            raise UnavailableError from None
        except google.auth.exceptions.InvalidOperation:
            # After a 401, the client tries to refresh even anonymous credentials.
            raise build_status_error(HTTPStatus.UNAUTHORIZED, self._credentials_hint) from None
        except google.auth.exceptions.GoogleAuthError:
            raise InputError(f"the Google credentials are not valid. {_LOGIN_HINT}") from None
