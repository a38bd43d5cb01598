"""Access to the cells of a `RawTable`."""


def get_rows(table):
    """Return the cells of `table` as a list of rows."""
    return [list(row) for row in zip(*(column.to_pylist() for column in table.columns))]
