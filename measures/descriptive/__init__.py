"""Descriptive, statistical and information-theoretic measures."""
