"""Detection of dependent rows: groups, duplicates and drift."""
