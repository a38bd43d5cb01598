"""The result store: Parquet files are the source of truth, and DuckDB queries them."""
