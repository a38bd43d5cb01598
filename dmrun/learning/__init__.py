"""Preprocessing, model training and validation. It imports only `dmrun.utils` from dmrun."""
