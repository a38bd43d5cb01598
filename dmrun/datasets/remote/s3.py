"""Amazon S3 and compatible object stores, with botocore."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus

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

with require_extra("s3"):
    import botocore.config  # type: ignore[import-untyped]
    import botocore.session  # type: ignore[import-untyped]
    from botocore import exceptions

_ANONYMOUS_HINT = (
    "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY."
)
_SIGNED_HINT = "Check the key, and that the AWS credentials are valid and permit reading it."


class S3Store:
    """An `ObjectStore` with the user's AWS configuration, which is anonymous without any."""

    def __init__(self) -> None:
        with self._translate_errors():
            session = botocore.session.get_session()
            self._is_anonymous = session.get_credentials() is None
            config = botocore.config.Config(
                connect_timeout=CONNECT_TIMEOUT_SECONDS,
                read_timeout=READ_TIMEOUT_SECONDS,
                retries={"total_max_attempts": 1},
                signature_version=botocore.UNSIGNED if self._is_anonymous else None,
            )
            self._client = session.create_client("s3", config=config)

    @contextmanager
    def open_object(
        self, bucket: str, key: str, cached_version: str | None
    ) -> Iterator[RemoteContent | None]:
        """Request an object, unless its ETag is `cached_version`."""
        condition = {"IfNoneMatch": cached_version} if cached_version else {}
        with self._translate_errors():
            try:
                response = self._client.get_object(Bucket=bucket, Key=key, **condition)
            except exceptions.ClientError as error:
                if not condition or _get_status(error) != HTTPStatus.NOT_MODIFIED:
                    raise
                response = None
        if response is None:
            yield None
            return

        def copy_body(writer: LimitedWriter) -> None:
            try:
                for chunk in response["Body"].iter_chunks(CHUNK_BYTES):
                    writer.write(chunk)
            except exceptions.BotoCoreError:
                raise IncompleteDownloadError("the download was truncated or corrupt") from None

        with closing(response["Body"]):
            yield RemoteContent(response.get("ETag"), response.get("ContentLength"), copy_body)

    def list_keys(self, bucket: str, prefix: str, is_recursive: bool) -> list[str]:
        """List the keys with `prefix`; those with a later slash only if `is_recursive`."""
        delimiter = {} if is_recursive else {"Delimiter": "/"}
        with self._translate_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=bucket, Prefix=prefix, **delimiter)
            return [item["Key"] for page in pages for item in page.get("Contents", [])]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            hint = _ANONYMOUS_HINT if self._is_anonymous else _SIGNED_HINT
            code = error.response.get("Error", {}).get("Code", "")
            if code == "NoSuchBucket":
                raise InputError("no such bucket. Check the URL and the endpoint.") from None
            if _get_status(error) == HTTPStatus.BAD_REQUEST:
                # S3 reports an expired token with this status.
                raise InputError(f"S3 rejected the request ({code}). {hint}") from None
            raise build_status_error(_get_status(error), hint) from None
        except exceptions.SSLError:
            raise build_certificate_error("AWS_CA_BUNDLE") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError):
            raise UnavailableError from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"the AWS configuration cannot be used: {error}") from None


def _get_status(error: exceptions.ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]
