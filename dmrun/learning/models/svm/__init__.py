"""Support vector machines and their solvers."""
