"""The sweep files that are bundled with dmrun."""
