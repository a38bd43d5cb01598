"""Comparison of the results of two runs of a sweep, or of two stores."""

import datetime
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from dmrun.runner.store.change_reasons import (
    PlanContext,
    describe_dataset_change,
    describe_run_change,
    describe_unit_change,
)
from dmrun.runner.store.duckdb_utils import quote_literal
from dmrun.runner.store.inventory import StoreInventory
from dmrun.runner.store.paths import PlanFile, load_sql
from dmrun.runner.store.result_index import ResultIndex, open_result_index
from dmrun.utils.records import Record

# The values of the column ``change``.
CHANGE_NAMES = ("changed", "added", "removed", "failed", "fixed")
# A classifier's result has changed if any of these has. The first that differs is shown.
SCORE_COLUMNS = (
    "error",
    "balanced_error",
    "auc",
    "average_precision",
    "log_loss",
    "brier",
    "f1",
    "mcc",
)
VALUE_COLUMNS = ("value", *SCORE_COLUMNS)
BATCH_ROW_COUNT = 50_000
# The ``plan_index`` of a sweep that one of two stores lacks.
_NO_PLAN_INDEX = -1


@dataclass(frozen=True)
class SweepComparison:
    """The totals of one sweep's comparison.

    Attributes
    ----------
    sweep : str
        The sweep's name.
    old_time, new_time : datetime or None
        The start of the last run on each side, in UTC, if it is recorded.
    counts : dict of str to int
        The number of results for each of `CHANGE_NAMES` that occurs. ``unchanged`` counts results
        that were computed twice with the same outcome, and ``pending`` those that the previous run
        had and the last one has yet to compute.
    """

    sweep: str
    old_time: datetime.datetime | None
    new_time: datetime.datetime | None
    counts: dict[str, int]

    @property
    def row_count(self) -> int:
        """The number of rows that the sweep has in the diff."""
        return sum(self.counts.get(change, 0) for change in CHANGE_NAMES)


@contextmanager
def open_result_diff() -> Iterator["ResultDiff"]:
    """Open an empty diff."""
    with open_result_index([*VALUE_COLUMNS, "hash(hardness) AS hardness_digest"]) as index:
        yield ResultDiff(index)


class ResultDiff:
    """The differences of the sweeps that were compared. Create it with `open_result_diff`.

    Attributes
    ----------
    comparisons : list of SweepComparison
        One entry for each compared sweep.
    """

    def __init__(self, index: ResultIndex) -> None:
        self.comparisons: list[SweepComparison] = []
        self._index = index
        self._connection = index.connection
        self._runs_by_id: dict[str, Record] = {}
        self._contexts = {_NO_PLAN_INDEX: PlanContext()}
        self._connection.execute(load_sql("diff_tables"))

    def load_store(self, inventory: StoreInventory) -> None:
        """Load the results of a store, before any of its sweeps is compared."""
        self._index.load_results(inventory)
        self._runs_by_id |= {run["run_id"]: run for run in inventory.runs.values()}

    def compare_runs(self, inventory: StoreInventory, sweep: str) -> bool:
        """Compare the last two runs of `sweep`, and return False if it has only one."""
        plan = inventory.plans[sweep]
        new_index = self._load_context(inventory, sweep, plan)
        self._index.create_state("new_state", inventory, plan, [])
        previous_plans = self._index.create_previous_state("old_state", inventory, sweep)
        start_time = previous_plans[0].replacement_time if previous_plans else None
        run_ids = self._exclude_unproductive_runs(inventory.list_run_ids(sweep, start_time))
        if previous_plans:
            old_indices = [self._load_context(inventory, sweep, item) for item in previous_plans]
            old_index = old_indices[0]
            old_time = self._contexts[old_index].start_time
            new_time = self._contexts[new_index].start_time
        elif len(run_ids) > 1:
            # The plan never changed, so compare it with itself before its last run.
            old_index = new_index
            old_time, new_time = (self._runs_by_id[run_id]["started"] for run_id in run_ids[-2:])
            later_run_ids = inventory.list_run_ids(since=new_time)
            self._index.create_state("old_state", inventory, plan, later_run_ids)
        else:
            return False
        self._create_repairs(run_ids)
        counts = self._add_changes(sweep, old_index, new_index, pending_change="pending")
        self.comparisons.append(SweepComparison(sweep, old_time, new_time, counts))
        return True

    def compare_stores(
        self, old: StoreInventory, old_sweep: str, new: StoreInventory, new_sweep: str
    ) -> None:
        """Compare `old_sweep` in the store `old` with `new_sweep` in `new`. One can be absent."""
        new_index = self._create_current_state("new_state", new, new_sweep)
        old_index = self._create_current_state("old_state", old, old_sweep)
        if _NO_PLAN_INDEX in (old_index, new_index):
            tables = ["old_state", "new_state"]
            empty_table, table = tables if old_index == _NO_PLAN_INDEX else reversed(tables)
            self._connection.execute(
                f"CREATE OR REPLACE TABLE {empty_table} AS FROM {table} LIMIT 0"
            )
        self._create_repairs([])
        counts = self._add_changes(new_sweep, old_index, new_index, pending_change="removed")
        old_time = self._contexts[old_index].start_time
        new_time = self._contexts[new_index].start_time
        self.comparisons.append(SweepComparison(new_sweep, old_time, new_time, counts))

    def read_rows(self) -> pa.RecordBatchReader:
        """Return a row for each changed result, in the order of the plans."""
        query = """SELECT * EXCLUDE (dataset_row, unit_row) FROM differences
                    ORDER BY sweep, dataset_row, unit_row"""
        return self._connection.sql(query).to_arrow_reader(BATCH_ROW_COUNT)

    def read_summary(self) -> pa.RecordBatchReader:
        """Return a row for each measure or classifier, change and metric."""
        return self._connection.sql(load_sql("diff_summary")).to_arrow_reader(BATCH_ROW_COUNT)

    def _create_current_state(self, table: str, inventory: StoreInventory, sweep: str) -> int:
        """Create the state `table` if the store has `sweep`, and return the plan's index."""
        if sweep not in inventory.plans:
            return _NO_PLAN_INDEX
        self._index.create_state(table, inventory, inventory.plans[sweep], [])
        return self._load_context(inventory, sweep, inventory.plans[sweep])

    def _load_context(self, inventory: StoreInventory, sweep: str, plan: PlanFile) -> int:
        plan_index = self._index.load_plan(plan)
        rows = self._fetch_records("FROM plan_metadata WHERE plan_index = ?", [plan_index])
        self._contexts[plan_index] = PlanContext(
            spec=next(json.loads(row["spec"]) for row in rows if row["entry"] == "sweep"),
            files={row["source_file"]: row for row in rows if row["entry"] == "file"},
            run=inventory.get_last_run(sweep, plan),
        )
        return plan_index

    def _exclude_unproductive_runs(self, run_ids: list[str]) -> list[str]:
        """Return the runs that stored a result, up to the last that stored a success."""
        query = "SELECT run_id, bool_or(failure IS NULL) FROM results GROUP BY run_id"
        has_success_by_run = dict(self._connection.execute(query).fetchall())
        productive_ids = [run_id for run_id in run_ids if run_id in has_success_by_run]
        while productive_ids and not has_success_by_run[productive_ids[-1]]:
            productive_ids.pop()
        return productive_ids

    def _create_repairs(self, run_ids: list[str]) -> None:
        parameters = {"run_ids": run_ids[:-1], "last_run_id": run_ids[-1] if run_ids else None}
        self._connection.execute(load_sql("diff_repairs"), parameters)

    def _add_changes(
        self, sweep: str, old_index: int, new_index: int, pending_change: str
    ) -> dict[str, int]:
        """Store the differences between the two states with their reasons, and count them."""
        parameters = {
            "sweep": sweep,
            "old_plan_index": old_index,
            "new_plan_index": new_index,
            "pending_change": pending_change,
        }
        self._connection.execute(_build_changes_query(), parameters)

        def get_context(row: Record | None, default_index: int) -> PlanContext:
            return self._contexts[row["plan_index"] if row else default_index]

        for entry, describe_change, keys in (
            ("unit", describe_unit_change, "old_unit_row, new_unit_row"),
            (
                "dataset",
                describe_dataset_change,
                "dataset_plan_index, old_setting, new_setting, has_new_dataset_id",
            ),
        ):
            # Rows with equal keys have the same reason, so any pair of plan rows represents them.
            query = load_sql("diff_causes").format(entry=entry, keys=keys)
            causes = self._fetch_records(query, [sweep])
            for cause in causes:
                old_row = cause.pop("old_row")
                new_row = cause.pop("new_row")
                old_context = get_context(old_row, old_index)
                reasons = describe_change(old_row, new_row, old_context, self._contexts[new_index])
                cause["reason"] = "; ".join(reasons) or None
            self._insert_records(f"{entry}_reasons", causes)

        query = """SELECT DISTINCT sweep, old_run_id, new_run_id FROM changes
                   WHERE sweep = ? AND change = 'changed'"""
        causes = self._fetch_records(query, [sweep])
        for cause in causes:
            runs = (self._runs_by_id.get(cause[key]) for key in ("old_run_id", "new_run_id"))
            cause["reason"] = describe_run_change(*runs)
        self._insert_records("run_reasons", causes)

        query = "SELECT change, count(*) FROM changes WHERE sweep = ? GROUP BY change"
        return dict(self._connection.execute(query, [sweep]).fetchall())

    def _fetch_records(self, query: str, parameters: Sequence[object]) -> list[Record]:
        return self._connection.sql(query, params=parameters).to_arrow_table().to_pylist()

    def _insert_records(self, table: str, records: list[Record]) -> None:
        if records:
            self._connection.register("new_records", pa.Table.from_pylist(records))
            self._connection.execute(f"INSERT INTO {table} BY NAME FROM new_records")


def _build_changes_query() -> str:
    def format_shown_value(side: str) -> str:
        cases = " ".join(f"WHEN '{name}' THEN {side}_{name}" for name in VALUE_COLUMNS)
        return f"CASE shown_metric {cases} END"

    value_columns = [
        f"""old_result.{name} AS old_{name}, new_result.{name} AS new_{name},
            values_differ(old_result.{name}, new_result.{name}) AS {name}_differs"""
        for name in VALUE_COLUMNS
    ]
    # A NULL on one side counts only in the main metric, since older formats lack some columns.
    main_cases = [
        f"""WHEN main_metric = '{name}'
                AND coalesce({name}_differs, coalesce(old_{name}, new_{name}) IS NOT NULL)
            THEN '{name}'"""
        for name in VALUE_COLUMNS
    ]
    other_cases = [f"WHEN {name}_differs THEN '{name}'" for name in SCORE_COLUMNS]
    return load_sql("diff_changes").format(
        value_columns=", ".join(value_columns),
        score_names=", ".join(map(quote_literal, SCORE_COLUMNS)),
        changed_metric=f"CASE {' '.join(main_cases + other_cases)} END",
        old_value=format_shown_value("old"),
        new_value=format_shown_value("new"),
    )
