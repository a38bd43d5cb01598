"""The text and HTML that represent a store in a shell or a notebook. Neither raises an error."""

import html
from collections.abc import Iterable, Sequence

import pyarrow as pa

from dmrun.runner.store.file_io import read_row_count
from dmrun.runner.store.inventory import read_sweep_name
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.reader import VIEW_NAMES_TEXT, StoreSnapshot
from dmrun.utils.errors import format_bytes, format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import NoticeCollector

MAX_DISPLAYED_ROW_COUNT = 20
MAX_DISPLAYED_NOTICE_COUNT = 5
# The status of a larger store can take many seconds and gigabytes, so only `Store.status` has it.
MAX_QUERIED_RESULT_COUNT = 2_000_000
_READ_ERRORS = (InputError, OSError, MemoryError, pa.ArrowException)


def format_store_text(store_paths: StorePaths) -> str:
    """Return one line with the store's path, sweeps and size, from file footers alone."""
    try:
        description, _ = _describe_files(store_paths)
    except _READ_ERRORS:
        description = "unreadable"
    return f"<dmrun store at {store_paths.directory}: {description}>"


def format_store_html(store_paths: StorePaths, notices: Sequence[str]) -> str:
    """Return the store's description, the status of its experiments and its first `notices`."""
    description = "unreadable"
    messages = list(notices)
    table = ""
    try:
        description, result_count = _describe_files(store_paths)
        if result_count > MAX_QUERIED_RESULT_COUNT:
            messages.insert(0, "Call status() for the progress of each experiment.")
        else:
            collector = NoticeCollector()
            with StoreSnapshot(store_paths.directory, collector) as snapshot:
                query = "SELECT sweep, experiment, done, failed, pending FROM status"
                table = _format_table(*snapshot.fetch_columns_and_rows(query))
            messages = [*map(str, collector.notices), *messages]
    except _READ_ERRORS as error:
        messages.insert(0, str(error))
    if len(messages) > MAX_DISPLAYED_NOTICE_COUNT:
        omitted_count = len(messages) - MAX_DISPLAYED_NOTICE_COUNT
        messages[MAX_DISPLAYED_NOTICE_COUNT:] = [format_count(omitted_count, "more notice")]
    location = html.escape(str(store_paths.directory))
    return (
        f"<div><p><b>dmrun store</b> at <code>{location}</code>: {html.escape(description)}</p>"
        f"{table}{_format_elements('p', messages)}"
        f"<details><summary>Views for <code>sql()</code></summary>{VIEW_NAMES_TEXT}</details></div>"
    )


def _describe_files(store_paths: StorePaths) -> tuple[str, int]:
    """Return a description of the store's contents, and its number of stored results."""
    with store_paths.acquire_read_lock():
        files = store_paths.list_current_files()
        sweeps = sorted(filter(None, map(read_sweep_name, files["plans"])))
        result_count = sum(map(read_row_count, files["parts"]))
        byte_count = sum(path.stat().st_size for path in files["parts"])
    description = format_count(len(sweeps), "sweep")
    if sweeps:
        description += f" ({format_list(map(repr, sweeps))})"
    description += f", {format_count(result_count, 'stored result')}, {format_bytes(byte_count)}"
    return description, result_count


def _format_table(column_names: list[str], rows: list[tuple]) -> str:
    if not rows:
        return ""
    body = "".join(
        f"<tr>{_format_elements('td', row)}</tr>" for row in rows[:MAX_DISPLAYED_ROW_COUNT]
    )
    if len(rows) > MAX_DISPLAYED_ROW_COUNT:
        remainder = format_count(len(rows) - MAX_DISPLAYED_ROW_COUNT, "more experiment")
        body += f'<tr><td colspan="{len(column_names)}">{remainder}</td></tr>'
    header = _format_elements("th", column_names)
    return f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"


def _format_elements(tag: str, values: Iterable[object]) -> str:
    texts = (f"{value:,}" if isinstance(value, int) else str(value) for value in values)
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
