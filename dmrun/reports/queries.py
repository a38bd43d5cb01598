"""Loading of the SQL templates in ``sql/``."""

from pathlib import Path

from dmrun.runner.store.reader import StoreSnapshot

SQL_DIRECTORY = Path(__file__).parent / "sql"


def load_report_query(name: str, **sql_fragments: str) -> str:
    """Load a query template and fill its placeholders.

    Parameters
    ----------
    name : str
        The template's file name, without ``.sql``.
    **sql_fragments : str
        The SQL for each placeholder. It is inserted verbatim, so quote names and values first.

    Returns
    -------
    str
    """
    template = (SQL_DIRECTORY / f"{name}.sql").read_text().strip()
    return template.format(**sql_fragments)


def format_subquery(sql: str) -> str:
    """Prepare a user's `sql`, which may end in a semicolon or a comment, for use in parentheses."""
    return f"{sql.strip().rstrip(';')}\n"


def fetch_rows(snapshot: StoreSnapshot, sql: str) -> list[tuple]:
    """Return the rows of the query `sql` on `snapshot`."""
    _, rows = snapshot.fetch_columns_and_rows(sql)
    return rows


def fetch_column(snapshot: StoreSnapshot, sql: str) -> list:
    """Return the values of the single-column query `sql` on `snapshot`."""
    return [value for (value,) in fetch_rows(snapshot, sql)]


def count_incomplete_datasets(snapshot: StoreSnapshot) -> dict[str, int]:
    """Return the number of datasets in `snapshot` that lack some result, by experiment."""
    return dict(fetch_rows(snapshot, load_report_query("incomplete_dataset_counts")))
