"""Timestamps as a store records them."""

import datetime


def get_utc_now() -> datetime.datetime:
    """Return the UTC time without a time zone, which some Parquet and DuckDB clients mishandle."""
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
