"""Batching, dispatch, retries and node monitoring, independent of Ray."""
