"""Measures of class overlap, boundary complexity and separability."""
