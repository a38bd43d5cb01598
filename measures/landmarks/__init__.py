"""Measures that are scores of fast models."""
