"""Execution of a sweep plan on a cluster."""
