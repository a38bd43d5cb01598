"""Type inference and parsing of columns."""
