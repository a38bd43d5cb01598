"""Read-only queries on a store, which a sweep may be writing at the same time."""

import glob
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import duckdb

from dmrun.runner.store import views
from dmrun.runner.store.columns import DETAIL_TABLE_COLUMNS
from dmrun.runner.store.database import open_database_if_current
from dmrun.runner.store.duckdb_utils import Connection, quote_literal, raise_if_out_of_resources
from dmrun.runner.store.paths import StorePaths, load_sql
from dmrun.utils.exceptions import DataWarning, InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import NoticeCollector, Progress

if TYPE_CHECKING:
    import pandas as pd

# The values of a query's positional or named placeholders.
QueryParameters = Sequence[object] | Mapping[str, object] | None

VIEW_NAMES_TEXT = ", ".join([*views.VIEW_NAMES, *DETAIL_TABLE_COLUMNS])
_EXPLAIN_OPTION_PATTERN = re.compile(r"(ANALY[SZ]E|VERBOSE)\b", re.IGNORECASE)
_EXPLAIN_OPTION_LIST_PATTERN = re.compile(r"\(\s*(ANALY[SZ]E|FORMAT)\b", re.IGNORECASE)
# The views that have the columns `experiment` and `dataset`.
PER_DATASET_VIEWS = (
    "datasets",
    "measures",
    "errors",
    "measures_wide",
    "errors_wide",
    "wide",
    "folds",
    "failures",
    "predictions",
    "map_points",
)


class StoreSnapshot:
    """A context manager that queries a store as it was when the snapshot was created.

    Parameters
    ----------
    directory : path-like
        The store's directory.
    progress : Progress, optional
        Receives a notice for each corrupt file, which is then skipped. Without it, a corrupt file
        raises `InputError`.
    sweep : str, optional
        Restrict the views to this sweep.
    in_place : bool, default=False
        Read the part files directly, to save the memory of a copy. Only the writer may do so.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        progress: Progress | None = None,
        *,
        sweep: str | None = None,
        in_place: bool = False,
    ) -> None:
        self._store_paths = StorePaths(directory)
        self._progress = progress
        self._reported_corrupt_paths: set[Path] = set()
        self._store_paths.check_format_version()
        with ExitStack() as resources:
            # A query on a detail table reads the part files later, and needs this plan's results.
            resources.enter_context(self._store_paths.acquire_snapshot_lock())
            with self._store_paths.acquire_read_lock():
                self._connection, self._catalog = self._open_database(in_place)
            resources.callback(self._connection.close)
            self._disable_external_access()
            if sweep is not None:
                self.restrict_to_sweep(sweep)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._resources.close()

    def fetch_columns_and_rows(
        self, query: str, parameters: QueryParameters = None
    ) -> tuple[list[str], list[tuple]]:
        """Run a read-only `query`, and return its column names and its rows."""
        with self._execute_query(query, parameters) as result:
            return [column[0] for column in result.description], result.fetchall()

    def fetch_records(self, query: str, parameters: QueryParameters = None) -> list[dict[str, Any]]:
        """Run a read-only `query`, and return a dict for each row."""
        column_names, rows = self.fetch_columns_and_rows(query, parameters)
        return [dict(zip(column_names, row)) for row in rows]

    def fetch_dataframe(self, query: str, parameters: QueryParameters = None) -> "pd.DataFrame":
        """Run a read-only `query`, and return its result as a DataFrame."""
        with self._execute_query(query, parameters) as result:
            return result.df()

    def restrict_to_sweep(self, sweep: str) -> None:
        """Restrict the views to one sweep, replacing any earlier restriction."""
        self.restrict_to_sweeps([sweep])

    def restrict_to_sweeps(self, sweeps: Iterable[str]) -> None:
        """Restrict the views to `sweeps`, replacing any earlier restriction."""
        sweep_list = ", ".join(map(quote_literal, sweeps)) or "NULL"
        self._filter_views(views.VIEW_NAMES, f"sweep IN ({sweep_list})")

    def restrict_to_experiments(self, experiments: Iterable[tuple[str, str]]) -> None:
        """Restrict `units` and the per-dataset views to these ``(sweep, experiment)`` pairs."""
        pair_list = ", ".join(
            f"({quote_literal(sweep)}, {quote_literal(experiment)})"
            for sweep, experiment in experiments
        )
        self._filter_views((*PER_DATASET_VIEWS, "units"), f"(sweep, experiment) IN ({pair_list})")

    @contextmanager
    def enable_family_exclusion(self, sweep: str) -> Iterator[Callable[[list[str]], None]]:
        """Restrict the views to `sweep`, and yield a function that excludes families from them.

        Each call of that function replaces the families that the previous call excluded.
        """
        connection = self._connection
        self.restrict_to_sweep(sweep)
        for view in PER_DATASET_VIEWS:
            # Materialize the view, since `wide` would otherwise be recomputed for every query.
            connection.execute(f"CREATE OR REPLACE TEMP TABLE all_{view} AS FROM {view}")
        connection.execute(
            "CREATE OR REPLACE TEMP TABLE excluded_datasets (experiment VARCHAR, dataset VARCHAR)"
        )
        for view in PER_DATASET_VIEWS:
            query = f"FROM all_{view} ANTI JOIN excluded_datasets USING (experiment, dataset)"
            connection.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS {query}")

        def exclude_families(families: list[str]) -> None:
            connection.execute("DELETE FROM excluded_datasets")
            connection.execute(load_sql("exclude_families"), [families])

        try:
            yield exclude_families
        finally:
            self.restrict_to_sweep(sweep)

    def _open_database(self, in_place: bool) -> tuple[Connection, str]:
        """Return a connection with every view, and the name of the catalog that holds them."""
        files = self._store_paths.list_current_files()
        files_fingerprint = self._store_paths.compute_fingerprint(files)
        connection = open_database_if_current(self._store_paths, files_fingerprint)
        if connection:
            return connection, "results"
        if in_place:
            return views.open_in_place_database(self._store_paths), "memory"
        return views.load_in_memory_database(files, self._report_corrupt_file), "memory"

    def _disable_external_access(self) -> None:
        # The part files stay readable, since a query on a detail table reads them.
        parts_directory = str(self._store_paths.parts_directory)
        allowed_directories = {parts_directory, glob.escape(parts_directory)}
        self._connection.execute(
            f"""SET allowed_directories = [{", ".join(map(quote_literal, allowed_directories))}];
                SET enable_external_access = false; SET lock_configuration = true"""
        )

    def _filter_views(self, view_names: Iterable[str], condition: str) -> None:
        for view in view_names:
            query = f"FROM {self._catalog}.main.{view} WHERE {condition}"
            self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS {query}")

    @contextmanager
    def _execute_query(self, query: str, parameters: QueryParameters) -> Iterator[Connection]:
        try:
            if not query.strip(" \n;"):
                raise InputError(f"the query is empty. The views are {VIEW_NAMES_TEXT}.")
            if not _is_read_only(query):
                raise InputError("the store is read-only, so only queries can be run.")
            detail_table_names = [
                name
                for name in DETAIL_TABLE_COLUMNS
                if re.search(rf"\b{name}\b", query, re.IGNORECASE)
            ]
            with self._store_paths.acquire_read_lock() if detail_table_names else nullcontext():
                if detail_table_names:
                    self._create_detail_views(detail_table_names)
                yield self._connection.execute(query, parameters)
        except duckdb.Error as error:
            raise_if_out_of_resources(error)
            # DuckDB raises one exception type for an unknown table, function or type.
            is_unknown_table = "Table with name" in str(error)
            hint = f"\nThe views are {VIEW_NAMES_TEXT}." if is_unknown_table else ""
            raise InputError(f"the query failed. {error}{hint}") from error

    def _create_detail_views(self, table_names: list[str]) -> None:
        part_paths = self._store_paths.list_current_files()["parts"]
        intact_paths = views.exclude_corrupt_files(part_paths, self._report_corrupt_file)
        for table_name in table_names:
            query = views.build_detail_query(table_name, intact_paths)
            self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {table_name} AS {query}")

    def _report_corrupt_file(self, path: Path) -> None:
        hint = "Run the sweep again to recompute it."
        if self._progress is None:
            raise InputError(f"{path} is corrupt. {hint}")
        if path not in self._reported_corrupt_paths:
            self._reported_corrupt_paths.add(path)
            message = f"{path} is corrupt and was skipped. {hint}"
            notice = Notice.warning(NoticeCode.CORRUPT_FILE_SKIPPED, message, path=path)
            self._progress.report_notice(notice)


def _is_read_only(query: str) -> bool:
    """Return whether `query` only reads. Raise `duckdb.Error` if it cannot be parsed."""
    statements = duckdb.extract_statements(query)
    statement_types = {statement.type.name for statement in statements}
    if statement_types == {"SELECT"}:
        return True
    if statement_types == {"EXPLAIN"}:
        # EXPLAIN ANALYZE runs its statement.
        return all(_is_read_only(_strip_explain(statement.query)) for statement in statements)
    # A PIVOT parses as several statements but, like any query, is valid as a subquery.
    try:
        return bool(duckdb.extract_statements(f"FROM ({query.strip().rstrip(';')}\n)"))
    except duckdb.ParserException:
        return False


def _strip_explain(statement: str) -> str:
    """Return the statement that follows ``EXPLAIN`` and its options in `statement`."""
    encoded = statement.encode()
    # The text from each token after EXPLAIN to the end. The offsets count bytes.
    tails = [
        encoded[offset:].decode(errors="replace")
        for offset, token_type in duckdb.tokenize(statement)
        if token_type != duckdb.token_type.comment
    ][1:]
    if _EXPLAIN_OPTION_LIST_PATTERN.match(tails[0]):
        return next(tail[1:] for tail in tails if tail.startswith(")"))
    return next((tail for tail in tails if not _EXPLAIN_OPTION_PATTERN.match(tail)), "")


def check_read_only_query(query: str) -> None:
    """Raise `InputError` unless `query` is a valid read-only query. It is not run."""
    try:
        if not _is_read_only(query):
            raise InputError("sql must be a query.")
    except duckdb.Error as error:
        raise InputError(f"sql: {str(error).splitlines()[0]}.") from error


class Store:
    """A store of results. Each query sees the results that were written before it starts.

    It is path-like, so a function that takes a store's directory also takes this object.

    Parameters
    ----------
    directory : path-like, default="results"
        The store's directory.
    notices : sequence of str, default=()
        The notices of the sweep that returned this store.

    Attributes
    ----------
    directory : Path
        The absolute path of the store.
    notices : list of str
        As passed.
    """

    def __init__(
        self, directory: str | os.PathLike[str] = "results", notices: Sequence[str] = ()
    ) -> None:
        store_paths = StorePaths(directory)
        store_paths.check_format_version()
        self.directory = store_paths.directory
        self.notices = list(notices)

    def __repr__(self) -> str:
        from dmrun.runner.store.display import format_store_text

        return format_store_text(StorePaths(self.directory))

    def _repr_html_(self) -> str:
        from dmrun.runner.store.display import format_store_html

        return format_store_html(StorePaths(self.directory), self.notices)

    def __fspath__(self) -> str:
        return str(self.directory)

    def sql(self, query: str, parameters: QueryParameters = None) -> "pd.DataFrame":
        """Run a read-only query.

        Parameters
        ----------
        query : str
            DuckDB SQL over the store's views.
        parameters : sequence or mapping, optional
            The values of the ``?`` or ``$name`` placeholders in `query`.

        Returns
        -------
        DataFrame
            The result. A corrupt file is skipped, with a `DataWarning`.
        """
        collector = NoticeCollector()
        with StoreSnapshot(self.directory, collector) as snapshot:
            frame = snapshot.fetch_dataframe(query, parameters)
        for notice in collector.notices:
            warnings.warn(DataWarning(notice), stacklevel=2)
        frame.attrs.update(collector.build_frame_attrs())
        return frame

    def status(self) -> "pd.DataFrame":
        """Return each experiment's counts of done, failed and pending results.

        ``reasons`` has the most frequent reasons of failure, as in ``dmrun status``.
        """
        return self.sql(load_sql("status"))
