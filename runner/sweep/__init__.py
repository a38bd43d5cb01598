"""Validation of a sweep file and its expansion into a plan."""
