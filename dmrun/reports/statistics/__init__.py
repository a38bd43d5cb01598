"""Hypothesis tests and rank statistics over stored results."""
