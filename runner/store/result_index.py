"""DuckDB tables that relate stored results to current and previous plans.

``dmrun diff`` and ``dmrun gc`` share this definition of a sweep's previous run, so that ``gc``
retains exactly what ``diff`` reads.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from dmrun.runner.store.duckdb_utils import (
    Connection,
    format_parquet_scan,
    open_connection,
    raise_if_out_of_resources,
)
from dmrun.runner.store.inventory import StoreInventory
from dmrun.runner.store.paths import PlanFile, load_sql
from dmrun.runner.store.schemas import PLAN_SCHEMA, RESULT_SCHEMA

# Larger tables and joins spill to the connection's temporary directory.
MEMORY_LIMIT_BYTES = 2**30
# Each thread needs its own buffers within the memory limit.
MAX_THREAD_COUNT = 4
_KEY_COLUMNS = ("dataset_id", "unit_id", "run_id", "classes", "failure")


@contextmanager
def open_result_index(value_columns: Sequence[str] = ()) -> Iterator["ResultIndex"]:
    """Open an empty index, whose ``results`` also have the SQL expressions `value_columns`."""
    with open_connection() as connection:
        try:
            yield ResultIndex(connection, value_columns)
        except duckdb.Error as error:
            raise_if_out_of_resources(error)
            raise


class ResultIndex:
    """The tables of sql/index_tables.sql. Create it with `open_result_index`.

    A *state* is a further table with a row for each result of a plan that had been computed at some
    time. Its columns are those of sql/index_state.sql.

    Attributes
    ----------
    connection : Connection
        The database of the tables.
    plans : list of PlanFile
        The loaded plans, in the order of their ``plan_index``.
    """

    def __init__(self, connection: Connection, value_columns: Sequence[str]) -> None:
        self.connection = connection
        self.plans: list[PlanFile] = []
        self._store_directories: list[Path] = []
        self._result_columns = ", ".join([*_KEY_COLUMNS, *value_columns])
        default_thread_count = self.fetch_value("SELECT current_setting('threads')")
        connection.execute(
            f"""SET memory_limit = '{MEMORY_LIMIT_BYTES}B'; SET enable_external_file_cache = false;
                SET threads = {min(default_thread_count, MAX_THREAD_COUNT)}"""
        )
        # These empty tables supply the columns that files of an older format lack.
        connection.register("no_results", RESULT_SCHEMA.empty_table())
        connection.register("no_plans", PLAN_SCHEMA.empty_table())
        connection.execute(load_sql("index_tables").format(result_columns=self._result_columns))

    def fetch_value(self, query: str, parameters: object = None) -> int:
        """Return the only value of `query`, which is an integer or a boolean."""
        [(value,)] = self.connection.execute(query, parameters).fetchall()
        return value

    def load_results(self, inventory: StoreInventory) -> None:
        """Add the results of a store. ``file_index`` is a position in ``inventory.part_paths``."""
        store_index = len(self._store_directories)
        self._store_directories.append(inventory.store_paths.directory)
        if inventory.part_paths:
            scan = format_parquet_scan(inventory.part_paths)
            self.connection.execute(
                f"""INSERT INTO results BY NAME
                    SELECT {store_index} AS store_index, file_index, file_row_number,
                           {self._result_columns}
                    FROM (FROM no_results UNION ALL BY NAME
                          SELECT *, file_index, file_row_number FROM {scan})"""
            )

    def load_plan(self, plan: PlanFile) -> int:
        """Add the rows of `plan` unless they are loaded, and return its ``plan_index``."""
        if plan not in self.plans:
            rows = f"(FROM no_plans UNION ALL BY NAME FROM {format_parquet_scan([plan.path])})"
            query = load_sql("index_plan").format(plan_index=len(self.plans), plan_rows=rows)
            self.connection.execute(query)
            self.plans.append(plan)
        return self.plans.index(plan)

    def create_state(
        self, table: str, inventory: StoreInventory, plan: PlanFile, later_run_ids: Sequence[str]
    ) -> int:
        """Create the state `table` of `plan` before `later_run_ids`, and return its row count."""
        parameters = {
            "store_index": self._store_directories.index(inventory.store_paths.directory),
            "plan_index": self.load_plan(plan),
            "later_run_ids": list(later_run_ids),
        }
        query = f"CREATE OR REPLACE TABLE {table} AS {load_sql('index_state')}"
        return self.fetch_value(query, parameters)

    def create_previous_state(
        self, table: str, inventory: StoreInventory, sweep: str
    ) -> list[PlanFile]:
        """Create the state `table` of the previous run of `sweep`.

        That run is the newest whose plan differs from the current one in its results, and that had
        any. Where it left a result pending, the state has the newest result of a still earlier run.

        Returns
        -------
        list of PlanFile
            The previous run's plan, and then the earlier plans that supply a result. The list is
            empty, and `table` undefined, if the store has no such plan.
        """
        plans = iter(inventory.previous_plans.get(sweep, ()))
        for previous_plan in plans:
            if self._have_same_results(previous_plan, inventory.plans[sweep]):
                continue
            result_count = self._create_final_state(table, inventory, previous_plan)
            if result_count:
                break
        else:
            return []

        used_plans = [previous_plan]
        parameters = {"plan_index": self.load_plan(previous_plan)}
        planned_count = self.fetch_value(load_sql("index_planned_count"), parameters)
        for earlier_plan in plans:
            if result_count >= planned_count:
                break
            self._create_final_state("earlier_state", inventory, earlier_plan)
            added_count = self.fetch_value(load_sql("index_fill").format(table=table), parameters)
            if added_count:
                result_count += added_count
                used_plans.append(earlier_plan)
        return used_plans

    def _create_final_state(self, table: str, inventory: StoreInventory, plan: PlanFile) -> int:
        # Runs are ordered by the driver's clock. A result's time is that of a worker's clock.
        later_run_ids = inventory.list_run_ids(since=plan.replacement_time)
        return self.create_state(table, inventory, plan, later_run_ids)

    def _have_same_results(self, plan: PlanFile, other_plan: PlanFile) -> bool:
        plan_indices = [self.load_plan(plan), self.load_plan(other_plan)]
        return bool(self.fetch_value(load_sql("index_same_results"), plan_indices))
