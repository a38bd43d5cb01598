"""OpenML tasks: descriptions from the openml library, and files through the download cache.

The library's own cache is not used, because it is never revalidated, its writes are not atomic,
and its downloads have no size limit.
"""

import json
import logging
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit
from xml.parsers.expat import ExpatError

from dmrun.datasets.remote.cache import compute_file_digest
from dmrun.datasets.remote.download import ContentOpener, DownloadRequest, fetch_file, fetch_json
from dmrun.datasets.remote.errors import (
    READ_TIMEOUT_SECONDS,
    IncompleteDownloadError,
    ServerFaultError,
    UnavailableError,
    require_extra,
)
from dmrun.datasets.remote.openml_splits import convert_to_fold_table
from dmrun.datasets.remote.openml_task import OpenMLTask
from dmrun.datasets.remote.sources import build_file_name
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress

with require_extra("openml"):
    import openml
    from openml import exceptions

    from dmrun.datasets.remote.https import open_url, translate_request_errors

UNKNOWN_TASK_CODE = 151
DATABASE_FAULT_CODE = 107
# The library's configuration is global.
_CONFIG_LOCK = threading.Lock()


def fetch_task(task_id: int, progress: Progress) -> OpenMLTask:
    """Return the current description of the task `task_id`, or else the cached one."""
    description = fetch_json(
        f"openml:{task_id}",
        f"{openml.config.server} task {task_id}",
        lambda: asdict(_query_task(task_id)),
        progress,
    )
    return OpenMLTask(**json.loads(description))


def fetch_task_data(task: OpenMLTask, progress: Progress) -> Path:
    """Return the ARFF file of `task`, which is downloaded once for each checksum."""

    def verify_checksum(path: Path) -> None:
        if compute_file_digest(path, "md5") != task.data_md5:
            raise IncompleteDownloadError("the data does not match OpenML's MD5 checksum")

    has_checksum = task.data_md5 is not None
    request = DownloadRequest(
        source_name=f"openml:{task.task_id}",
        key=f"{task.data_url} {task.data_md5} {task.dataset_name}",
        file_name=build_file_name(f"{task.dataset_name}.arff"),
        open_content=_build_opener(task.data_url, is_verified_by_caller=has_checksum),
        finalize=verify_checksum if has_checksum else None,
        is_immutable=has_checksum,
    )
    return fetch_file(request, progress)


def fetch_task_splits(task: OpenMLTask, progress: Progress) -> Path:
    """Return the fold table of `task`. OpenML never changes the splits of a task's data."""
    request = DownloadRequest(
        source_name=f"openml:{task.task_id}",
        key=f"{task.splits_url} {task.data_md5} {task.split_count}",
        file_name=f"openml-{task.task_id}-splits.parquet",
        open_content=_build_opener(task.splits_url, is_verified_by_caller=True),
        finalize=partial(convert_to_fold_table, split_count=task.split_count),
        is_immutable=True,
    )
    return fetch_file(request, progress)


def _build_opener(url: str, is_verified_by_caller: bool) -> ContentOpener:
    """Return an opener of `url`, with the user's API key, which a private dataset requires."""
    parts = urlsplit(url)
    if urlsplit(openml.config.server).scheme == "https":
        parts = parts._replace(scheme="https")  # Old descriptions have http URLs.
    if openml.config.apikey:
        parameters = [*parse_qsl(parts.query), ("api_key", openml.config.apikey)]
        parts = parts._replace(query=urlencode(parameters))
    return partial(open_url, parts.geturl(), is_verified_by_caller=is_verified_by_caller)


def _query_task(task_id: int) -> OpenMLTask:
    """Call `_describe_task` in a daemon thread, because the library's requests have no timeout."""
    future: Future[OpenMLTask] = Future()

    def run_query() -> None:
        try:
            with _translate_errors(task_id):
                future.set_result(_describe_task(task_id))
        except Exception as error:
            future.set_exception(error)

    with _override_library_config():
        threading.Thread(target=run_query, daemon=True).start()
        try:
            return future.result(READ_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UnavailableError("OpenML does not respond") from None


@contextmanager
def _override_library_config() -> Iterator[None]:
    """Give the library an empty cache and no retries, and keep it from configuring logging."""
    # The library calls `logging.info`, which installs a handler if the root logger has none.
    null_handler = logging.NullHandler()
    with _CONFIG_LOCK, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        config = openml.config.get_config_as_dict()
        logging.root.addHandler(null_handler)
        openml.config.set_root_cache_directory(directory)
        openml.config.set_retry_policy(config["retry_policy"], n_retries=1)
        try:
            yield
        finally:
            logging.root.removeHandler(null_handler)
            openml.config.set_root_cache_directory(config["cachedir"])
            openml.config.set_retry_policy(config["retry_policy"], config["connection_n_retries"])


def _describe_task(task_id: int) -> OpenMLTask:
    task = openml.tasks.get_task(task_id)
    if type(task) is not openml.OpenMLClassificationTask:
        raise _build_task_type_error(repr(task.task_type))
    dataset = task.get_dataset()
    parameters = task.estimation_procedure["parameters"] or {}
    split_count = None
    if task.estimation_procedure["type"] in ("crossvalidation", "holdout"):
        repeat_count = int(parameters.get("number_repeats") or 1)
        split_count = repeat_count * int(parameters.get("number_folds") or 1)
    creators = dataset.creator if isinstance(dataset.creator, list) else [dataset.creator]
    excluded_attributes = [dataset.row_id_attribute, *(dataset.ignore_attribute or [])]
    return OpenMLTask(
        task_id=task_id,
        dataset_id=task.dataset_id,
        dataset_name=dataset.name,
        target=task.target_name,
        excluded_attributes=list(filter(None, excluded_attributes)),
        data_url=str(dataset.url),
        data_md5=dataset.md5_checksum,
        splits_url=str(task.estimation_procedure["data_splits_url"]),
        split_count=split_count,
        licence=dataset.licence,
        citation=dataset.citation,
        creator=", ".join(filter(None, creators)) or None,
    )


def _build_task_type_error(task_type: str) -> InputError:
    return InputError(f"the task's type is {task_type}. Use a Supervised Classification task.")


@contextmanager
def _translate_errors(task_id: int) -> Iterator[None]:
    try:
        with translate_request_errors():
            yield
    except InputError:
        raise
    except (exceptions.OpenMLPrivateDatasetError, exceptions.OpenMLNotAuthorizedError):
        raise InputError(
            "access is denied. Set a valid API key with `openml configure apikey`."
        ) from None
    except exceptions.OpenMLServerException as error:
        if error.code == UNKNOWN_TASK_CODE:
            raise InputError(
                f"OpenML has no task {task_id}. Use the id of a task, not of a dataset."
            ) from None
        reason = f"OpenML reports error {error.code}, {error.message.removesuffix(' - None')!r}"
        if error.code == DATABASE_FAULT_CODE:
            raise ServerFaultError(reason) from None
        raise InputError(f"{reason}.") from None
    except (exceptions.OpenMLServerError, ExpatError, KeyError):
        raise ServerFaultError("OpenML returned an error page instead of the task") from None
    except NotImplementedError:
        raise _build_task_type_error("not classification") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"the openml library cannot read the task ({error}).") from None
