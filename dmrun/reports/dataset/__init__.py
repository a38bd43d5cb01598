"""The report on one dataset."""
