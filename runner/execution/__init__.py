"""Execution of jobs in threads and worker processes on one machine."""
