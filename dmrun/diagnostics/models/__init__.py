"""Models that the property tests fit and compare."""
