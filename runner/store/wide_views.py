"""The views that have a column for each parameter, measure or classifier.

DuckDB's identifiers are case-insensitive, and users choose these three kinds of name
independently, so they can collide.
"""

import json
from collections.abc import Container

from dmrun.runner.store.duckdb_utils import Connection, quote_identifier, quote_literal
from dmrun.runner.store.paths import load_sql

KEY_COLUMNS = ("sweep", "experiment", "dataset")
# These measures duplicate the columns of the same names in `datasets`.
SHAPE_COLUMNS = ("n_samples", "n_features", "n_classes")
# The column type for each type that DuckDB infers from JSON. Any other becomes VARCHAR.
_PARAMETER_TYPES = {
    "UBIGINT": "BIGINT",
    "BIGINT": "BIGINT",
    "DOUBLE": "DOUBLE",
    "BOOLEAN": "BOOLEAN",
}


def create_wide_views(connection: Connection) -> None:
    """Create `datasets`, `measures_wide`, `errors_wide` and `wide`, from the views of views.sql."""
    _create_datasets_view(connection)
    _create_pivoted_view(connection, "measures", "measure", "value")
    _create_pivoted_view(connection, "errors", "classifier", "error")
    _create_joined_view(connection)


def _create_datasets_view(connection: Connection) -> None:
    """Create `datasets`, with a typed column for each generator or transform parameter."""
    [(structure_json,)] = connection.execute(
        """SELECT json_group_structure(params::JSON)
           FROM (SELECT DISTINCT params FROM planned_datasets)"""
    ).fetchall()
    structure = json.loads(structure_json or "null")
    json_types = structure if isinstance(structure, dict) else {}
    used_names = set(connection.sql("FROM dataset_facts").columns)
    expressions = ["*"]
    for name, json_type in sorted(json_types.items()):
        if name in SHAPE_COLUMNS:
            continue
        column_name = _make_unique_name(name, "parameter", used_names)
        used_names.add(column_name.lower())
        column_type = _PARAMETER_TYPES.get(str(json_type), "VARCHAR")
        value = f"(params ->> {quote_literal('/' + name)})::{column_type}"
        expressions.append(f"{value} AS {quote_identifier(column_name)}")
    select_list = ", ".join(expressions)
    connection.execute(f"CREATE VIEW datasets AS SELECT {select_list} FROM dataset_facts")


def _create_pivoted_view(connection: Connection, view: str, kind: str, value_column: str) -> None:
    """Create ``VIEW_wide``, with a column for each unit of this `kind`."""
    names_by_column = _assign_pivot_columns(connection, kind)
    keys = ", ".join(KEY_COLUMNS)
    query = f"SELECT {keys} FROM {view}"
    if names_by_column:
        when_clauses = "".join(
            f"WHEN {kind} = {quote_literal(name)} THEN {quote_literal(column_name)} "
            for column_name, names in names_by_column.items()
            for name in names
            if name != column_name
        )
        pivot_key = f"CASE {when_clauses} ELSE {kind} END" if when_clauses else kind
        long_query = f"SELECT {keys}, {pivot_key} AS title, {value_column} FROM {view}"
        column_list = ", ".join(map(quote_literal, names_by_column))
        query = f"PIVOT ({long_query}) ON title IN ({column_list}) USING max({value_column})"
    connection.execute(f"CREATE VIEW {view}_wide AS {query}")


def _assign_pivot_columns(connection: Connection, kind: str) -> dict[str, list[str]]:
    """Return the unit names of each pivot column.

    Names that differ only in case share a column, unless one sweep has both.
    """
    names_and_sweeps = connection.execute(
        f"""SELECT name, list(DISTINCT sweep) FROM raw_plans WHERE kind = '{kind}'
            GROUP BY name ORDER BY min(rowid)"""
    ).fetchall()
    names_by_key: dict[str, list[str]] = {}
    sweeps_by_key: dict[str, set[str]] = {}
    for name, sweeps in names_and_sweeps:
        key = name.lower()
        if key in KEY_COLUMNS or sweeps_by_key.get(key, set()) & set(sweeps):
            key = _make_unique_name(name, kind, {*KEY_COLUMNS, *names_by_key}).lower()
        names_by_key.setdefault(key, []).append(name)
        sweeps_by_key.setdefault(key, set()).update(sweeps)
    return {
        names[0] if names[0].lower() == key else key: names for key, names in names_by_key.items()
    }


def _create_joined_view(connection: Connection) -> None:
    """Create `wide`: each dataset whose classifiers all finished, with its errors and measures."""
    datasets = connection.sql("FROM datasets")
    fixed_columns = connection.sql("FROM dataset_facts").columns
    expressions = {name.lower(): f"datasets.{quote_identifier(name)}" for name in datasets.columns}
    numeric_parameters = {
        name.lower()
        for name, column_type in zip(datasets.columns, datasets.types)
        if str(column_type) in ("BIGINT", "DOUBLE") and name not in fixed_columns
    }
    for view, kind in (("errors_wide", "classifier"), ("measures_wide", "measure")):
        for name in connection.sql(f"FROM {view}").columns:
            if name in KEY_COLUMNS or (kind == "measure" and name in SHAPE_COLUMNS):
                continue
            result_column = f"{view}.{quote_identifier(name)}"
            alias = _make_unique_name(name, kind, expressions)
            expressions[alias.lower()] = f"{result_column} AS {quote_identifier(alias)}"
            if name.lower() in numeric_parameters:
                # The unprefixed name means the parameter only in the sweeps that set it.
                numeric_parameters.remove(name.lower())
                parameter_column = f"datasets.{quote_identifier(name)}"
                sweeps_query = f"SELECT sweep FROM datasets WHERE {parameter_column} IS NOT NULL"
                value = f"if(sweep IN ({sweeps_query}), {parameter_column}, {result_column})"
                expressions[name.lower()] = f"{value} AS {quote_identifier(name)}"
    connection.execute(load_sql("wide").format(columns=", ".join(expressions.values())))


def _make_unique_name(name: str, kind: str, used_names: Container[str]) -> str:
    """Prefix `name` with `kind` until its lower-case form is not in `used_names`."""
    while name.lower() in used_names:
        name = f"{kind}_{name}"
    return name
