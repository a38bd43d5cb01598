"""Look-up of stored trials by dataset, for the tasks that assemble their searches."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from dmrun.runner.result import StoredTrial
from dmrun.runner.store.duckdb_utils import open_low_memory_connection
from dmrun.runner.store.paths import load_sql
from dmrun.runner.store.pending import create_parts_view

# A row can have the predictions for a whole dataset.
READ_BATCH_ROW_COUNT = 64


class TrialIndex:
    """A temporary copy of some stored trials, indexed by dataset id and stored unit id.

    The part files have no index and are replaced by compaction while a sweep runs, and the trials
    of all datasets may not fit in memory.
    """

    def __init__(self) -> None:
        # An empty path is a private file, which SQLite deletes when it is closed.
        self._database = sqlite3.connect("")
        self._database.execute(
            f"""CREATE TABLE trials (dataset_id, unit_id, {", ".join(StoredTrial._fields)},
                                     PRIMARY KEY (dataset_id, unit_id))"""
        )

    def load_trials(
        self, part_paths: list[Path], dataset_ids: Iterable[str], unit_ids: Iterable[str]
    ) -> None:
        """Replace the contents with the results of `unit_ids` on `dataset_ids` in `part_paths`."""
        self._database.execute("DELETE FROM trials")
        placeholders = ", ".join("?" * (2 + len(StoredTrial._fields)))
        with open_low_memory_connection() as connection:
            for name, ids in (("dataset", dataset_ids), ("unit", unit_ids)):
                table = pa.table({f"{name}_id": pa.array(list(ids), pa.string())})
                connection.register(f"selected_{name}s", table)
            create_parts_view(connection, "stored", part_paths)
            cursor = connection.execute(load_sql("stored_trials"))
            while rows := cursor.fetchmany(READ_BATCH_ROW_COUNT):
                self._database.executemany(f"REPLACE INTO trials VALUES ({placeholders})", rows)
        self._database.commit()

    def find_trial(self, dataset_id: str, stored_unit_id: str) -> StoredTrial:
        """Return the result of `stored_unit_id` on `dataset_id`, or else its latest failure."""
        query = "SELECT * FROM trials WHERE dataset_id = ? AND unit_id = ?"
        row = self._database.execute(query, (dataset_id, stored_unit_id)).fetchone()
        return StoredTrial(*row[2:]) if row else StoredTrial("it is missing from the store")

    def close(self) -> None:
        """Delete the copy."""
        self._database.close()
