"""Formatting of property results as English text."""
