"""Encoding of typed features as input matrices for models."""
