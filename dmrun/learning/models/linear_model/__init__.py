"""Linear and additive models, and their solvers."""
