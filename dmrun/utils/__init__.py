"""Errors, notices, progress, limits and other utilities that import no other layer."""
