"""Argument handling and post-processing that several commands share."""
